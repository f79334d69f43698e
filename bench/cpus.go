package main

import (
	"errors"
	"fmt"
	"path/filepath"
)

const (
	cpuSamples = 21
	cpuLimit   = 0.35
)

func measureCPUs(b *bench) error {
	programs := []string{b.whorl}
	if b.release != "" {
		programs = append(programs, b.release)
	}
	var turns []timing
	for _, program := range programs {
		s, err := b.newSite(usualNetworks)
		if err != nil {
			return err
		}
		root := filepath.Join(s.dir, "root")
		if err := writeLargeMachine(root); err != nil {
			return err
		}
		w, err := startAgent(s, "agent", signalsOnly, program, "agent", "-root", root)
		if err != nil {
			return err
		}
		defer w.close()
		// An agent that could not read the machine would be quick for the wrong reason.
		if err := errors.Join(
			w.checkComplete(fact{"cpu.totalcompute", fmt.Sprint(largeCPUs * nominalMHz)}),
			w.checkComplete(fact{"numa.node1.cores", socketCPUs(1)}),
		); err != nil {
			return w.explain(err)
		}
		turns = append(turns, w.turn(s, timeHangUp))
	}
	took, err := takeTurns(cpuSamples, turns...)
	if err != nil {
		return err
	}
	b.ratioTable("whorl"+timeColumns, releaseName)
	b.row(b.releaseCells(fmt.Sprintf("SIGHUP to visible with %d CPUs", largeCPUs), took[0], optional(took, 1), cpuLimit)...)
	return nil
}
