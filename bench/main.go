// Command bench measures whorl beside a Nomad client, its own release and a minimal server, and prints Markdown tables.
// It exits 1 if a target is missed, and 2 if it could not measure. Run it with
// "make bench"; docs/performance.md gives the method of each row.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

type section struct {
	name  string
	title string
	run   func(*bench) error
}

func sections() []section {
	return []section{
		{"reload", "Reload", measureReload},
		{"watch", "Changes with no signal", measureWatch},
		{"cordon", "Cordons", measureCordon},
		{"nfd", "In place of NFD", measureNFD},
		{"start", "Start", measureStart},
		{"idle", "Idle", measureIdle},
		{"growth", "Growth", measureGrowth},
		{"release-reload", "Reload, beside the release and the floor", measureReleaseReload},
		{"release-watch", "Changes with no signal, beside the release and the floor", measureReleaseWatch},
		{"release-start", "Restart, beside the release and the floor", measureReleaseStart},
		{"networks", "Many networks", measureNetworks},
		{"links", "Many links", measureLinks},
		{"cpus", "Many CPUs", measureCPUs},
		{"rules", "Rules", measureRules},
		{"stalled", "Readers that have stopped reading", measureStalled},
		{"stop", "Stop", measureStop},
		{"upgrade", "Upgrade, beside a restart of Nomad", measureUpgrade},
		{"fleet", "Fleet", measureFleet},
		{"listing", "Listing a large fleet", measureListing},
		{"ui", "The page", measurePage},
		{"rollout", "Rollouts", measureRollout},
		{"canary", "Bytes of a rollout with a canary", measureCanary},
		{"gate", "Bytes at a shut gate", measureGate},
		{"status", "The status of a large rollout", measureStatus},
	}
}

// longSections run only when they are named.
func longSections() []section {
	return []section{{"rollout-10000", "A rollout to 10,000 nodes", measureHugeRollout}}
}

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

func choose(only string) ([]section, error) {
	all := sections()
	if only == "" {
		return all, nil
	}
	all = append(all, longSections()...)
	var names []string
	for _, s := range all {
		names = append(names, s.name)
	}
	var chosen []section
	for name := range strings.SplitSeq(only, ",") {
		i := slices.Index(names, strings.TrimSpace(name))
		if i < 0 {
			return nil, fmt.Errorf("there is no section %q; choose from %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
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

// scratch holds the agents' directories. whorl watches every directory on the way to one,
// so under a shared /tmp other programs' files would keep it from being idle.
const scratch = "/var/tmp"

// mountScratch puts a new temporary directory at [scratch], in this namespace only.
func mountScratch() (cleanUp func(), err error) {
	dir, err := os.MkdirTemp("", "whorl-bench-")
	if err != nil {
		return nil, err
	}
	if err := syscall.Mount(dir, scratch, "", syscall.MS_BIND, ""); err != nil {
		return nil, errors.Join(fmt.Errorf("mounting %s on %s: %w", dir, scratch, err), os.Remove(dir))
	}
	return func() {
		_ = syscall.Unmount(scratch, syscall.MNT_DETACH)
		_ = os.RemoveAll(dir)
	}, nil
}

func cleanUpOnInterrupt(cleanUp func()) {
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM)
	<-interrupted
	cleanUp()
	os.Exit(2)
}
