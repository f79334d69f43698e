package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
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
		{"cordon", "Cordons", needing("kube-apiserver", measureCordon)},
		{"nfd", "In place of NFD", needing("kube-apiserver", measureNFD)},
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
		{"fleet", "Fleet", needing("etcd", measureFleet)},
		{"listing", "Listing a large fleet", needing("etcd", measureListing)},
		{"ui", "The page", measurePage},
		{"rollout", "Rollouts", needing("etcd", measureRollout)},
		{"canary", "Bytes of a rollout with a canary", needing("etcd", measureCanary)},
		{"gate", "Bytes at a shut gate", needing("etcd", measureGate)},
		{"status", "The status of a large rollout", needing("etcd", measureStatus)},
	}
}

// longSections run only when they are named.
func longSections() []section {
	return []section{{"rollout-10000", "A rollout to 10,000 nodes", needing("etcd", measureHugeRollout)}}
}

// needing leaves a section out where a program is missing.
func needing(program string, run func(*bench) error) func(*bench) error {
	return func(b *bench) error {
		if path, _ := exec.LookPath(program); path == "" {
			b.printf("\nNot measured: %s is not on PATH. %s\n", program, howToGet)
			return nil
		}
		return run(b)
	}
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
