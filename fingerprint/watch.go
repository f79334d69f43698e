package fingerprint

import "time"

// A Watcher is a [Fingerprinter] that knows when its facts may have changed. One
// that is not runs on the agent's slow poll.
type Watcher interface {
	Fingerprinter
	// Watch is called at the start and on every reload, never during a run. For a [Plugin]'s
	// fingerprinter it is also called after each run, so hints may follow what the run found.
	Watch() Hints
}

// Hints say when to run a fingerprinter again. An event only means "run again":
// bursts collapse, and the run is not told what happened.
type Hints struct {
	// Paths are files or directories, which need not exist. A directory covers its files
	// and those of its direct subdirectories. Symbolic links are followed, and a mount on
	// the way counts as a change. procfs's mountinfo and sys/kernel/hostname can be watched
	// too. While a path does not answer, the source is stale and does not run.
	Paths []string
	// Network is for any change of a link or its speed, an address, a route or a policy rule.
	Network bool
	// Subsystems are those of kernel uevents, such as "pci".
	Subsystems []string
	// Interval, if not zero, takes the place of the agent's poll interval.
	Interval time.Duration
	// Wake is for events of the fingerprinter's own.
	Wake <-chan struct{}
}

// WithHints makes a [Watcher] of a fingerprinter that needs no closing.
func WithHints(f Fingerprinter, hints Hints) Watcher { return hinted{f, hints} }

type hinted struct {
	Fingerprinter
	hints Hints
}

func (h hinted) Watch() Hints { return h.hints }
