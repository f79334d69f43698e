package cli

import (
	"context"
	"fmt"
	"runtime"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/internal/buildinfo"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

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
		buildinfo.Info
		Go       string `json:"go"`
		Platform string `json:"platform"`
		NVML     bool   `json:"nvml"`
	}{buildinfo.Get(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, nvidia.HasNVML}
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
