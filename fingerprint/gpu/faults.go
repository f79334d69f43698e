package gpu

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

// maxEntries bounds the distinct events that are kept. Past it only fatal ones of real
// devices are, up to as many again, so that no flood can hide one.
const maxEntries = 1024

// entry is what is remembered of one event. Harmless ones are kept too, since a reload
// may make them fatal.
type entry struct {
	event
	// Seq and Time are those of its latest record. They keep a line that is read again
	// after a restart from undoing a clearing.
	Seq     uint64        `json:"seq"`
	Time    time.Duration `json:"time"`
	Cleared bool          `json:"cleared,omitempty"`
	// OfGPU is set once the device has been seen as a GPU, which may vanish later.
	OfGPU bool `json:"of_gpu,omitempty"`
}

func (e *entry) before(seq uint64, at time.Duration) bool { return e.Seq < seq || e.Time < at }

// faults are the events of one boot.
type faults struct {
	mu      sync.Mutex
	classes classes
	bootID  string
	gpus    []nvidia.GPU    // as the last run numbered them
	devices map[string]bool // of every GPU that has been seen
	entries []*entry        // oldest first
	byEvent map[event]*entry
	version uint64 // rises with each change that must be saved
}

func newFaults() *faults { return &faults{devices: map[string]bool{}, byEvent: map[event]*entry{}} }

func (f *faults) use(c classes) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.classes = c
}

func (f *faults) empty() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.entries) == 0
}

// setMachine forgets the events of another boot. An unknown boot id is no evidence of one.
func (f *faults) setMachine(bootID string, gpus []nvidia.GPU) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if bootID != "" && f.bootID != "" && bootID != f.bootID && len(f.entries) > 0 {
		f.entries, f.byEvent = nil, map[event]*entry{}
		f.version++
	}
	f.bootID, f.gpus = cmp.Or(bootID, f.bootID), gpus
	for _, gpu := range gpus {
		f.devices[deviceAt(gpu.PCI)] = true
	}
	for _, e := range f.entries {
		if !e.OfGPU && f.devices[e.Device] {
			e.OfGPU = true
			f.version++
		}
	}
}

// add reports whether the event is news, and whether it is fatal.
func (f *faults) add(e event, record kmsg.Record) (news, fatal bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fatal = f.classes.isFatal(e)
	known := f.byEvent[e]
	switch {
	case known != nil && !record.Bare && !known.before(record.Seq, record.Time):
		return false, false
	case known != nil:
		news, known.Cleared = known.Cleared, false
	case len(f.entries) < maxEntries, len(f.entries) < 2*maxEntries && fatal && (e.Switch || f.devices[e.Device]):
		news, known = true, f.insert(entry{event: e, OfGPU: f.devices[e.Device]})
	default:
		return false, fatal
	}
	known.Seq, known.Time = max(known.Seq, record.Seq), max(known.Time, record.Time)
	if news {
		f.version++
	}
	return news, fatal
}

func (f *faults) insert(e entry) *entry {
	f.entries, f.byEvent[e.event] = append(f.entries, &e), &e
	return &e
}

// current returns the fatal events that have not been cleared, oldest first.
func (f *faults) current() (fatal []entry) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.entries {
		if !e.Cleared && f.classes.isFatal(e.event) {
			fatal = append(fatal, *e)
		}
	}
	return fatal
}

// concerns reports whether an event is about a GPU. An NVSwitch serves all of them.
func (e event) concerns(gpu nvidia.GPU) bool {
	if e.Switch {
		return !gpu.SetAside
	}
	return strings.HasPrefix(gpu.PCI, e.Device+".")
}

// clear returns the keys of the fatal events that it has cleared.
func (f *faults) clear(prefixes []string) (cleared []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.entries {
		keys := f.keys(e.event)
		if e.Cleared || !slices.ContainsFunc(keys, func(key string) bool { return selected(key, prefixes) }) {
			continue
		}
		e.Cleared = true
		f.version++
		if f.classes.isFatal(e.event) {
			cleared = append(cleared, keys...)
		}
	}
	slices.Sort(cleared)
	return slices.Compact(cleared)
}

// keys names the GPUs that an event concerns, or its address if there is none.
func (f *faults) keys(e event) (keys []string) {
	for i, gpu := range f.gpus {
		if e.concerns(gpu) {
			keys = append(keys, "gpu."+strconv.Itoa(i))
		}
	}
	if keys == nil {
		return []string{"gpu." + e.Device}
	}
	return keys
}

// selected also takes the full key of a fact that the fault changes.
func selected(key string, prefixes []string) bool {
	return len(prefixes) == 0 || slices.ContainsFunc(prefixes, func(prefix string) bool {
		prefix = strings.TrimSuffix(prefix, ".")
		return strings.HasPrefix(key+".", prefix+".") || prefix == key+".health" || prefix == key+".reason" || prefix == keyHealthy
	})
}

// savedFaults is the content of the state file.
type savedFaults struct {
	BootID  string  `json:"boot_id"`
	Entries []entry `json:"entries"`
}

func (f *faults) snapshot() (saved savedFaults, version uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	saved.BootID = f.bootID
	for _, e := range f.entries {
		saved.Entries = append(saved.Entries, *e)
	}
	return saved, f.version
}

// restore adds saved events to those that a standby has already read from the log.
func (f *faults) restore(saved savedFaults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bootID = cmp.Or(f.bootID, saved.BootID); f.bootID != saved.BootID {
		return
	}
	for _, s := range saved.Entries[:min(len(saved.Entries), 2*maxEntries)] {
		switch known := f.byEvent[s.event]; {
		case known == nil:
			f.insert(s)
		case !s.before(known.Seq, known.Time):
			*known = s
		}
	}
}
