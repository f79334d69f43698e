package cli

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/internal/nvidia"
)

// Set by make, with -ldflags -X.
var version, commit string

// build names the source of this binary.
type build struct {
	Version string `json:"version"`
	Commit  string `json:"commit"`
}

// thisBuild takes what make did not set from what the Go toolchain recorded.
func thisBuild() build {
	b := build{version, commit}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = cmp.Or(b.Commit, setting.Value)
			}
		}
	}
	return build{cmp.Or(b.Version, "(devel)"), cmp.Or(b.Commit, "unknown")}
}

func (a *app) versionCommand() *cli.Command {
	return &cli.Command{
		Name:        "version",
		Usage:       "print the version and the commit",
		Description: examples("whorl version -json"),
		Flags:       []cli.Flag{jsonFlag()},
		Action:      a.printVersion,
	}
}

func (a *app) printVersion(_ context.Context, cmd *cli.Command) error {
	v := struct {
		build
		Go       string `json:"go"`
		Platform string `json:"platform"`
		NVML     bool   `json:"nvml"`
	}{thisBuild(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, nvidia.HasNVML}
	if cmd.Bool("json") {
		printJSON(a.out, v)
		return nil
	}
	nvml := "with NVML"
	if !v.NVML {
		nvml = "without NVML"
	}
	a.out.line(fmt.Sprintf("whorl %s, commit %s (%s, %s, %s)", v.Version, v.Commit, v.Go, v.Platform, nvml))
	return nil
}
