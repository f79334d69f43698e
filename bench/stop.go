package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	stopSamples = 8
	stopLimit   = time.Second
)

func measureStop(b *bench) error {
	b.table("SIGTERM to exit", "whorl"+timeColumns, "Target", "Result")
	for _, row := range []struct {
		measure string
		disturb func(*whorl, *site) error
	}{
		{"Idle", func(w *whorl, _ *site) error { return w.settle() }},
		{"In a storm of SIGHUPs", startStorm},
		{"With a hung CNI plugin", hangPlugin},
	} {
		took, err := repeat(stopSamples, func() (time.Duration, error) { return b.timeStop(row.disturb) })
		if err != nil {
			return err
		}
		b.row(row.measure, took.String(), fmt.Sprint("each under ", stopLimit),
			b.judge("Stop: "+row.measure, took.percentile(100) < milliseconds(stopLimit)))
	}
	return nil
}

func (b *bench) timeStop(disturb func(*whorl, *site) error) (time.Duration, error) {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return 0, err
	}
	if err := os.Mkdir(extraPlugins(s), 0o755); err != nil {
		return 0, err
	}
	s.cniPath = extraPlugins(s) + ":" + s.cniPath
	w, err := b.startWhorl(s, "whorl", defaults)
	if err != nil {
		return 0, err
	}
	defer w.close()
	node, err := w.node()
	if err != nil {
		return 0, err
	}
	if err := w.readers[0].block(fmt.Sprint(node.Index)); err != nil {
		return 0, err
	}
	if err := disturb(w, s); err != nil {
		return 0, err
	}
	return w.terminate()
}

func extraPlugins(s *site) string { return filepath.Join(s.dir, "cni", "bin") }

// startStorm sends about a thousand SIGHUPs a second until the agent is gone.
func startStorm(w *whorl, _ *site) error {
	go func() {
		for w.hangUp() == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	time.Sleep(changeGap)
	return nil
}

// hangPlugin returns while a reload waits for a plugin that never answers.
func hangPlugin(w *whorl, s *site) error {
	draft := filepath.Join(s.dir, "hung")
	script := "#!/bin/sh\necho $$ >\"${0%/*}/../../hung.pid\"\nexec sleep 600\n"
	if err := os.WriteFile(draft, []byte(script), 0o755); err != nil {
		return err
	}
	if err := os.Rename(draft, filepath.Join(extraPlugins(s), "bridge")); err != nil {
		return err
	}
	if err := w.hangUp(); err != nil {
		return err
	}
	time.Sleep(changeGap)
	return w.until(func() error {
		text, _ := os.ReadFile(draft + ".pid")
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err == nil {
			_, err = statFields(pid)
		}
		if err != nil {
			return fmt.Errorf("the hung plugin is not running: %w", err)
		}
		return nil
	})
}
