package check

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/kmsg"
)

// saveWait is how long a verdict waits for the disk. A save that takes longer goes on.
const saveWait = 100 * time.Millisecond

// logReader is a check's place in the shared kernel log.
type logReader struct {
	log          *kmsg.Log
	subscription *kmsg.Subscription
	outdated     bool // the log must be read again from its start
	missing      bool
}

func (r *logReader) close() {
	if r.subscription != nil {
		r.subscription.Close()
	}
	r.subscription, r.missing = nil, false
}

func (c *check) checkKernelLog(ctx context.Context) verdict {
	r := &c.kernelLog
	type machine struct {
		bootID string
		fifo   bool
	}
	log := r.log
	m, err := files.Guarded(ctx, &c.guard, log.Path(), func() (machine, error) {
		info, err := os.Stat(log.Path())
		return machine{log.BootID(), err == nil && info.Mode()&fs.ModeNamedPipe != 0}, nil
	})
	if err != nil {
		return c.lines.verdict(err)
	}
	if restored := c.lines.begin(m.bootID, m.fifo); restored || r.outdated || r.subscription == nil {
		// The old one ends last, since a FIFO's past goes with its last subscriber.
		next := log.Subscribe(c.lines.newReader())
		r.close()
		r.subscription, r.outdated = next, false
	}
	err = r.subscription.Sync(ctx)
	r.missing = errors.Is(err, fs.ErrNotExist)

	saving, cancel := context.WithTimeout(ctx, saveWait)
	defer cancel()
	saveErr := c.guard.Do(saving, "state_dir", c.lines.keepSaved)
	v := c.lines.verdict(err)
	if saveErr != nil && saving.Err() == nil {
		v.warning = "the lines that matched may not outlast a restart: " + saveErr.Error()
	}
	return v
}
