// Command bench measures whorl beside a Nomad client, its own release and a minimal server,
// and prints Markdown tables. It exits 1 if a target is missed, and 2 if it could not
// measure. Run it with "make bench"; docs/performance.md gives the method of each row.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
)

// bench is what the sections of one run share.
type bench struct {
	whorl       string
	floor       string
	release     string // empty if there is none
	nomad       string // empty if there is none
	nomadConfig string
	plugins     string

	report
	reloads *comparison // measured once, since two sections need it
}

func main() {
	b := &bench{report: report{out: os.Stdout}}
	flag.StringVar(&b.whorl, "whorl", "bin/whorl", "the `program` to measure")
	flag.StringVar(&b.floor, "floor", "bin/installed/floor", "the `program` that bench/floor builds")
	flag.StringVar(&b.release, "release", "bin/installed/release", "the released `program`")
	flag.StringVar(&b.nomadConfig, "nomad-config", "scripts/nomad-quiet.hcl", "the `file` that keeps Nomad on loopback")
	flag.StringVar(&b.plugins, "cni-path", defaultPlugins(), "the `directory` of CNI plugins")
	only := flag.String("only", "", "the `sections` to run, joined by commas (default all but rollout-10000)")
	flag.Parse()

	if err := b.run(*only); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if len(b.missed) > 0 {
		os.Exit(1)
	}
}

// debianPlugins are the CNI plugins that the targets were set with.
const debianPlugins = "/usr/lib/cni"

// defaultPlugins falls back on the plugins that scripts/with-tools has built.
func defaultPlugins() string {
	if _, err := os.Stat(debianPlugins + "/bridge"); err == nil {
		return debianPlugins
	}
	return cmp.Or(os.Getenv("WHORL_TEST_CNI_PATH"), debianPlugins)
}

func (b *bench) run(only string) error {
	chosen, err := choose(only)
	if err != nil {
		return err
	}
	if err := checkIsolated(); err != nil {
		return err
	}
	if _, err := os.Stat(b.plugins + "/bridge"); err != nil {
		return fmt.Errorf(`there are no CNI plugins: %w; let "make bench" download and build them, or install the package containernetworking-plugins`, err)
	}
	if path, err := exec.LookPath("nomad"); err == nil {
		b.nomad = path
	}
	if _, err := os.Stat(b.release); err != nil {
		b.release = ""
	}
	cleanUp, err := mountScratch()
	if err != nil {
		return err
	}
	defer cleanUp()
	go cleanUpOnInterrupt(cleanUp)

	if err := b.describeSetting(); err != nil {
		return err
	}
	for _, s := range chosen {
		b.printf("\n### %s\n", s.title)
		if err := s.run(b); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	b.printSummary()
	return nil
}

// checkIsolated keeps the benchmark's links and agents off a real machine. The benchmark is
// process 1, so its children die with it, and an error needs no clean-up.
func checkIsolated() error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	inUse := func(link net.Interface) bool { return link.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }
	if os.Getpid() != 1 || slices.ContainsFunc(links, inUse) {
		return errors.New(`it adds links and starts Nomad, so it needs namespaces of its own; run "make bench"`)
	}
	return nil
}
