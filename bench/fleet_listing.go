package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"
)

const maxListingMiB = 80

// measureListing reads the high-water mark of one agent's memory, so each row includes those before it.
func measureListing(b *bench) error {
	f, err := b.startStoredFleet("lister")
	if err != nil {
		return err
	}
	defer f.close()
	w := f.agent

	b.printf("\n%d records, of %s MB in all.\n", listedNodes, figure(float64(f.bytes)/1e6))
	b.table("After", "Seconds", "The agent's peak, MiB", "Target", "Result")
	// command wants a text so many times in the output, which shows that every record was read.
	command := func(text string, times int, args ...string) func() error {
		return func() error {
			out, err := exec.Command(b.whorl, slices.Concat([]string{"fleet", args[0], "-address", "unix://" + w.socket}, args[1:])...).CombinedOutput()
			if got := bytes.Count(out, []byte(text)); err != nil || got != times {
				return fmt.Errorf("it printed %q %d times, not %d, and ended with: %s", text, got, times, out[max(0, len(out)-500):])
			}
			return nil
		}
	}
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"The start", func() error { return nil }},
		{"`whorl fleet nodes`", command("\nlisted-", listedNodes, "nodes")},
		{"`whorl fleet nodes -json`", command(`"name": "listed-`, listedNodes, "nodes", "-json")},
		{"`whorl fleet diff`", command(fmt.Sprintf("%d nodes: listed-", listedNodes/2), 2, "diff")},
		{"`GET /v1/fleet/nodes`, whole", func() error {
			nodes, err := w.api.FleetNodes(context.Background())
			if err == nil && len(nodes) < listedNodes {
				err = fmt.Errorf("it has %d nodes", len(nodes))
			}
			return err
		}},
	} {
		began := time.Now()
		if err := step.run(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		took := time.Since(began)
		peak, err := w.memory("VmHWM")
		if err != nil {
			return err
		}
		b.row(step.name, fmt.Sprintf("%.1f", took.Seconds()), figure(peak/(1<<20)), fmt.Sprint("at most ", maxListingMiB), b.judge(step.name, peak <= maxListingMiB<<20))
	}
	return nil
}
