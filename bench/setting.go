package main

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
)

// howToGet ends the message that Nomad, etcd or kube-apiserver is missing.
const howToGet = `With micromamba on PATH, "make bench" installs it.`

// describeSetting says what is measured, and on what.
func (b *bench) describeSetting() error {
	whorl, err := version(b.whorl)
	if err != nil {
		return err
	}
	nomad := "Nomad is not on PATH, so whorl's figures stand alone, and targets set against Nomad are not judged. " + howToGet
	if b.nomad != "" {
		if nomad, err = version(b.nomad); err != nil {
			return err
		}
		if nomad != "Nomad v1.11.3" {
			nomad += ", though the targets are set against v1.11.3"
		}
	}
	release := "The release " + releaseName + " was not built, so targets set against it are not judged. It needs git's history: use a full clone, or git fetch --unshallow."
	if b.release != "" {
		if release, err = version(b.release); err != nil {
			return err
		}
	}
	load, _, _ := strings.Cut(procField("/proc/loadavg", ""), " ")
	b.printf("- %s\n- %s\n- %s\n- %s, %d cores, Linux %s, load average %s at the start\n", whorl, release, nomad,
		procField("/proc/cpuinfo", "model name"), runtime.NumCPU(), procField("/proc/sys/kernel/osrelease", ""), load)
	if b.plugins != debianPlugins {
		b.printf("- CNI plugins from %s, though the targets are set with Debian's\n", b.plugins)
	}
	return nil
}

func version(program string) (string, error) {
	command := exec.Command(program, "version")
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	first, _, _ := strings.Cut(string(out), "\n")
	return first, nil
}
