// Package check runs the config's check blocks. Each is a source of its own, check.<name>,
// so it has its own events, interval and deadline, and is unread until it answers.
//
// These always hold:
//
//   - A check that cannot tell has no ok, gives its reason, and names its keys as unknown.
//   - A run ends at its timeout, whatever the file system does.
//   - A reason holds nothing that drifts, such as free bytes or a count of lines.
package check

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/probe"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	defaultInterval = 10 * time.Second
	defaultTimeout  = 5 * time.Second

	maxChecks  = 1000
	maxName    = 63
	maxPattern = 4096
	maxCount   = 1000

	kindNames = "file, read, sysctl, mount, disk, command, socket, tcp, http, unit, kernel_log"
)

// spec is the blocks of one name.
type spec struct {
	name, root        string
	interval, timeout time.Duration
	kinds             []string // exactly one in a valid config

	path    string // of file, read, sysctl, mount, disk or socket, as the host sees it
	minFree threshold
	probe   probe.Probe
	unit    string
	pattern *regexp.Regexp
	count   int
	within  time.Duration

	kindSettings []kindSetting
}

// kindSetting is a setting that only one kind takes.
type kindSetting struct {
	at   hclfile.Value
	kind string
}

// Plugin declares the block check "NAME" { ... }.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "check", Blocks: []string{"check"}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		drafts := setting.Drafts[spec]{}
		err := s.Decode(hclfile.Fields{"check": hclfile.Labelled(func(block hclfile.Value) {
			if !setting.MadeOf(block.Key, setting.Alphanumerics+"_-") || len(block.Key) > maxName {
				block.Errorf("check %.80q cannot be part of a fact's key; use up to %d letters, digits, _ and - in its name", block.Key, maxName)
			}
			if len(drafts) == maxChecks && drafts[block.Key] == nil {
				block.Errorf("there are more than %d checks; report the rest from one external fingerprinter", maxChecks)
			}
			block.Decode(drafts.Open(block, spec{name: block.Key, root: s.Root(), interval: defaultInterval, timeout: defaultTimeout, count: 1}).fields())
		})})
		var group setting.Group
		for _, name := range drafts.Labels() {
			if draft := drafts[name]; draft.At.Valid(draft.Value.validate) {
				group.Members = append(group.Members, draft.Value.plugin())
			}
		}
		return group, err
	}}
}

func (s *spec) fields() hclfile.Fields {
	fields := hclfile.Fields{
		"interval": hclfile.PositiveDuration(&s.interval),
		"timeout":  hclfile.PositiveDuration(&s.timeout),
		"min_free": s.onlyFor("disk", hclfile.Parsed(&s.minFree, parseThreshold)),
		"within":   s.onlyFor("kernel_log", hclfile.PositiveDuration(&s.within)),
		"count": s.onlyFor("kernel_log", func(v hclfile.Value) {
			if v.Valid(hclfile.Int(&s.count)) && (s.count < 1 || s.count > maxCount) {
				v.Errorf("count cannot be %d; write a number from 1 to %d", s.count, maxCount)
			}
		}),
	}
	path := hclfile.Parsed(&s.path, parsePath)
	for kind, decode := range (hclfile.Fields{
		"file": path, "read": path, "mount": path, "disk": path, "socket": path,
		"sysctl":     hclfile.Parsed(&s.path, parseSysctl),
		"command":    setting.Command(&s.probe.Command),
		"tcp":        notEmpty(setting.HostPort(&s.probe.TCP), &s.probe.TCP),
		"http":       notEmpty(setting.Address(&s.probe.HTTP, "http", "https"), &s.probe.HTTP),
		"unit":       hclfile.Parsed(&s.unit, setting.UnitName),
		"kernel_log": hclfile.Parsed(&s.pattern, parsePattern),
	}) {
		fields[kind] = func(v hclfile.Value) {
			if decode(v); !slices.Contains(s.kinds, kind) {
				s.kinds = append(s.kinds, kind)
			}
		}
	}
	return fields
}

func (s *spec) onlyFor(kind string, decode hclfile.Decoder) hclfile.Decoder {
	return func(v hclfile.Value) {
		s.kindSettings = append(s.kindSettings, kindSetting{v, kind})
		decode(v)
	}
}

// notEmpty keeps an empty address from making a probe that always passes.
func notEmpty(decode hclfile.Decoder, address *string) hclfile.Decoder {
	return func(v hclfile.Value) {
		if v.Valid(decode) && *address == "" {
			v.Errorf("%s is empty; write the address to check", v.Key)
		}
	}
}

func (s *spec) validate(at hclfile.Value) {
	switch {
	case len(s.kinds) == 0:
		at.Errorf("check %q has no kind; set exactly one of: %s", s.name, kindNames)
	case len(s.kinds) > 1:
		at.Errorf("check %q has more than one kind (%s); keep one, and give each other a check of its own", s.name, strings.Join(s.kinds, ", "))
	case s.kind() == "disk" && len(s.kindSettings) == 0:
		at.Errorf(`check %q has no min_free; add one, such as min_free = "10%%" or "50GiB"`, s.name)
	default:
		for _, other := range s.kindSettings {
			if other.kind != s.kind() {
				other.at.Errorf("%s has no effect beside %s, since it is a setting of %s; remove it", other.at.Key, s.kind(), other.kind)
			}
		}
	}
}

func (s *spec) kind() string { return s.kinds[0] }

func (s *spec) source() string { return "check." + s.name }

func (s *spec) plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name: s.source(), Prefixes: []string{s.source() + "."}, Timeout: s.timeout,
		// Any other kind may have to wait for a mount or a server. A successor must have
		// read its saved lines of the kernel log before it acts.
		Slow: s.kind() != "kernel_log",
		New:  func(fingerprint.Settings) (fingerprint.Fingerprinter, error) { return newCheck(s), nil },
	}
}

func parsePath(text string) (string, error) {
	if text == "" {
		return "", errors.New("is empty; write the path to check")
	}
	return setting.Absolute(text)
}

// parseSysctl follows sysctl.d: where the first separator is a dot, a slash stands for a
// dot in a name, such as that of a VLAN.
func parseSysctl(text string) (string, error) {
	name := strings.TrimSpace(text)
	if at := strings.IndexAny(name, "./"); at >= 0 && name[at] == '.' {
		name = strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	if strings.ContainsAny(name, "= \t\n") || slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return strings.Trim(part, ".") == "" }) {
		return "", fmt.Errorf(`cannot be %q; write only a name, such as "vm.swappiness", and compare its value in a rule or a condition`, text)
	}
	return sysctlDir + "/" + name, nil
}

func parsePattern(text string) (*regexp.Regexp, error) {
	if len(text) > maxPattern {
		return nil, fmt.Errorf("is longer than the limit of %d bytes; divide it between checks", maxPattern)
	}
	// A heredoc ends in a newline, which no line of the log has.
	pattern, err := regexp.Compile(strings.TrimSuffix(text, "\n"))
	switch {
	case err != nil:
		return nil, fmt.Errorf(`is not a regular expression (%w); write \\ before a character that stands for itself`, err)
	case pattern.String() == "":
		return nil, errors.New("is empty, so every line would match; write a regular expression")
	}
	return pattern, nil
}
