package config

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

type daemonDraft struct {
	setting.Daemon
	autostartSet bool
	ready        *setting.Probe
}

func (l *loader) decodeDaemon(block hclfile.Value) {
	if !setting.MadeOf(block.Key, setting.Alphanumerics+"_-") {
		block.Errorf("daemon %q cannot be part of a fact's key; use only letters, digits, _ and - in its name", block.Key)
	}
	d := l.daemons.Open(block, daemonDraft{Daemon: setting.Daemon{Name: block.Key, StartTimeout: 90 * time.Second, StopTimeout: 30 * time.Second}})
	block.Decode(hclfile.Fields{
		"unit":          hclfile.Parsed(&d.Unit, setting.UnitName),
		"command":       setting.Command(&d.Command),
		"after":         hclfile.Strings(&d.After),
		"start_timeout": hclfile.PositiveDuration(&d.StartTimeout),
		"stop_timeout":  hclfile.PositiveDuration(&d.StopTimeout),
		"ready":         setting.Ready(&d.ready),
		"autostart": func(v hclfile.Value) {
			d.autostartSet = true
			hclfile.Bool(&d.Autostart)(v)
		},
		"on_change": func(v hclfile.Value) {
			fields := hclfile.Fields{"facts": hclfile.Strings(&d.OnChange.Facts), "action": hclfile.Parsed(&d.OnChange.Action, action)}
			if v.Decode(fields) && (len(d.OnChange.Facts) == 0 || d.OnChange.Action == "") {
				v.Errorf(`on_change needs both its settings; write facts = ["cni.*"] and action = "SIGHUP"`)
			}
		},
	})
}

func action(text string) (string, error) {
	if lower := strings.ToLower(text); lower == "reload" || lower == "restart" {
		return lower, nil
	}
	if signal := "SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG"); unix.SignalNum(signal) != 0 {
		return signal, nil
	}
	return "", fmt.Errorf(`cannot be %q; write "reload", "restart" or a signal such as "SIGHUP"`, text)
}

func (l *loader) finishDaemons() {
	names := l.daemons.Labels()
	for _, name := range names {
		d, at := l.daemons[name].Value, l.daemons[name].At
		if (d.Unit == "") == (d.Command == nil) {
			at.Errorf(`daemon %q needs exactly one of unit = "name.service" and command = ["/path/to/program"]`, name)
		}
		if !d.autostartSet {
			d.Autostart = d.Command != nil
		}
		if d.ready != nil {
			d.Ready = *d.ready
		}
		for _, earlier := range d.After {
			if l.daemons[earlier] == nil {
				at.Errorf("daemon %q is after %q, which has no daemon block; %s", name, earlier, hclfile.Suggest(earlier, names))
			}
		}
		l.config.Daemons = append(l.config.Daemons, d.Daemon)
	}

	cleared := map[string]bool{}
	for _, name := range names {
		if cycle := l.cycleFrom([]string{name}, cleared); cycle != nil {
			l.daemons[cycle[0]].At.Errorf("daemons wait for each other (%s); remove one from an after list", strings.Join(cycle, " after "))
			return
		}
	}
}

// cycleFrom returns a cycle that is reached from the end of path, or nil.
func (l *loader) cycleFrom(path []string, cleared map[string]bool) []string {
	name := path[len(path)-1]
	if first := slices.Index(path, name); first < len(path)-1 {
		return path[first:]
	}
	if d := l.daemons[name]; d != nil && !cleared[name] {
		for _, earlier := range d.Value.After {
			if cycle := l.cycleFrom(append(path, earlier), cleared); cycle != nil {
				return cycle
			}
		}
	}
	cleared[name] = true
	return nil
}
