package gpu

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const (
	maxCode = 99999

	// A line must start as the driver's do, so that no other message can quote one. A line
	// that was pasted for a drill may keep what dmesg or the journal put before it.
	lineStart = `^(?:kernel: )?(?:\[[^\]]*\] )?`
	address   = `(?:PCI:)?([[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2})(?:\.[0-7])?`

	// lostLines is how many more lines the driver's message about a lost GPU can have.
	lostLines = 2
)

// These are compiled at their first use, since most machines never log such a line.
var (
	xidLine      = lazyRegexp(lineStart + `(?:NVRM: (Xid)|(?:nvidia-nvswitch\d*:? )?(SXid)) \(` + address + `[^)]*\): (\d{1,5})\b`)
	driverLine   = lazyRegexp(lineStart + `NVRM: (?:.*?\bGPU (?:at )?` + address + `)?`)
	severityWord = lazyRegexp(`\b(?:Non-?f|F)atal\b`)
)

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// event is an error that the kernel log reports. Equal ones count as one.
type event struct {
	// Device is a PCI address without its function, as an Xid gives it.
	Device string `json:"device"`
	Switch bool   `json:"switch,omitempty"` // it is an SXid, and Device an NVSwitch
	Code   int    `json:"code"`
	// Severe is for the codes whose class depends on the rest of the line.
	Severe bool `json:"severe,omitempty"`
}

// lineReader finds events in the kernel log's records, which it must be given in order.
type lineReader struct {
	device    string // that the driver named last
	linesLeft int    // of the driver's, in which that device is still meant
}

func (r *lineReader) read(text string) (event, bool) {
	if !strings.Contains(text, "NVRM: ") && !strings.Contains(text, "SXid (") {
		return event{}, false
	}
	if match := xidLine().FindStringSubmatch(text); match != nil {
		e := event{Device: deviceAt(match[3]), Switch: match[2] != ""}
		e.Code, _ = strconv.Atoi(match[4])
		e.Severe = severe(e, text[len(match[0]):])
		return e, true
	}

	match := driverLine().FindStringSubmatch(text)
	switch {
	case match == nil:
		return event{}, false
	case match[1] != "":
		r.device, r.linesLeft = deviceAt(match[1]), lostLines
	case r.linesLeft == 0:
		return event{}, false
	default:
		r.linesLeft--
	}
	return event{Device: r.device, Code: xidOffTheBus}, strings.Contains(text, "fallen off the bus")
}

// severe reads the rest of an event's line. The last word counts, because a process's name
// comes before it.
func severe(e event, rest string) bool {
	severity := func() string {
		words := append([]string{""}, severityWord().FindAllString(rest, -1)...)
		return words[len(words)-1]
	}
	switch {
	case e.Switch: // the lines after an SXid's first have no such word, nor has a shutdown for heat
		return severity() == "Fatal" || strings.Contains(rest, "Shutting Down")
	case e.Code >= firstNVLinkXid && e.Code <= lastNVLinkXid:
		return !strings.HasPrefix(severity(), "Non")
	case e.Code == xidRecoveryAction: // "changed from 0x0 (None) to 0x1 (GPU Reset Required)"
		action := rest[strings.LastIndex(rest, "(")+1:]
		return strings.Contains(action, "Reset") || strings.Contains(action, "Reboot")
	}
	return false
}

// deviceAt spells the domain, bus and device of a PCI address as sysfs does, or returns "".
func deviceAt(pci string) string {
	var domain, bus, device uint32
	if _, err := fmt.Sscanf(pci, "%x:%x:%x", &domain, &bus, &device); err != nil {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x", domain, bus, device)
}
