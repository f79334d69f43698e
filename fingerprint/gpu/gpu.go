package gpu

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

// fingerprinter lays the faults of the kernel log over the driver's last answer. Only the
// run of a reload waits for the driver. Any other asks it in the background, so that no
// run is under way, or held back for having been slow, when a fault comes.
type fingerprinter struct {
	driver *driver
	faults *faults
	saver  *saver
	wake   chan struct{} // for the agent
	urgent chan struct{} // for a run that waits for the driver

	watching atomic.Bool // the agent runs the source between reloads

	// Only runs, and calls that never overlap one, use these.
	config       config
	kernelLog    *kmsg.Log
	subscription *kmsg.Subscription // nil until there is a GPU
	asked        bool               // a query has been started
	reloaded     bool               // no run has waited for the driver under this config
	logMissing   bool
	saidMissing  bool
}

func newFingerprinter(c config) *fingerprinter {
	f := &fingerprinter{faults: newFaults(), wake: make(chan struct{}, 1), urgent: make(chan struct{}, 1)}
	f.driver, f.saver = &driver{changed: f.wake}, &saver{faults: f.faults}
	f.configure(c)
	return f
}

func (f *fingerprinter) configure(c config) {
	f.config, f.reloaded = c, true
	f.driver.use(c.query)
	f.faults.use(c.classes)
}

// UseKernelLog implements [kmsg.User].
func (f *fingerprinter) UseKernelLog(log *kmsg.Log) { f.kernelLog = log }

// Watch includes the kernel log only while there is none, since the log's own reader is
// told of each line.
func (f *fingerprinter) Watch() fingerprint.Hints {
	hints := f.config.query.Hints()
	if hints.Wake = f.wake; f.logMissing {
		hints.Paths = append(hints.Paths, f.kernelLog.Path())
	}
	return hints
}

func (f *fingerprinter) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	f.watching.Store(f.config.agent.Watch.Enabled)
	a, err := f.driverAnswer(ctx)
	if err != nil {
		return fingerprint.Result{}, err
	}
	f.follow(a.report)
	warnings := f.syncKernelLog(ctx)

	select {
	case <-f.urgent: // this run reports it
	default:
	}
	logged := f.faults.current()
	if err := f.saver.saveBriefly(); err != nil {
		warnings = append(warnings, "faults from the kernel log may not outlast a restart: "+err.Error())
	}
	result, err := describe(a, logged)
	result.Warnings = append(result.Warnings, warnings...)
	return result, err
}

func (f *fingerprinter) driverAnswer(ctx context.Context) (answer, error) {
	if !f.reloaded && f.watching.Load() {
		f.driver.request()
		return f.driver.latest(), nil
	}
	// The first query may hang, so the kernel's list of cards stands in until it ends.
	if !f.asked {
		f.asked = true
		cards := f.config.query.Cards()
		f.driver.presume(cards)
		f.follow(cards)
	}
	// A fault may end the wait only if a later run will bring the driver's answer.
	var urgent <-chan struct{}
	if f.watching.Load() && f.saver.logger() != nil {
		urgent = f.urgent
	}
	a := f.driver.await(ctx, urgent)
	if errors.Is(ctx.Err(), context.Canceled) {
		return answer{}, ctx.Err()
	}
	f.reloaded = false
	return a, nil
}

// follow starts to read the kernel log once there is a GPU, or a fault of one that is gone.
func (f *fingerprinter) follow(report nvidia.Report) {
	if f.subscription == nil && len(report.GPUs) == 0 && f.faults.empty() {
		return
	}
	f.faults.setMachine(f.kernelLog.BootID(), report.GPUs)
	if f.subscription == nil {
		var lines lineReader
		f.subscription = f.kernelLog.Subscribe(func(record kmsg.Record) {
			if e, found := lines.read(record.Text); found {
				f.onEvent(e, record)
			}
		})
	}
}

// onEvent wakes the source only for news, so that a flood of one Xid causes no runs.
func (f *fingerprinter) onEvent(e event, record kmsg.Record) {
	news, fatal := f.faults.add(e, record)
	switch {
	case news:
		if fatal && !record.Old {
			signal(f.urgent)
		}
		signal(f.wake)
	case fatal && !record.Old && f.watching.Load(): // the GPU may have been reset since the first
		f.driver.request()
	}
}

// syncKernelLog returns a warning if the log cannot be read. A root that has none was given
// none on purpose, so that is logged once and does not degrade the source.
func (f *fingerprinter) syncKernelLog(ctx context.Context) (warnings []string) {
	const loss = "GPU health does not cover Xids"
	if f.subscription == nil {
		return nil
	}
	err := f.subscription.Sync(ctx)
	f.logMissing = errors.Is(err, fs.ErrNotExist)
	switch log := f.saver.logger(); {
	case err == nil, ctx.Err() != nil:
	case !f.logMissing:
		return []string{loss + ": " + err.Error()}
	case log != nil && !f.saidMissing:
		f.saidMissing = true
		log.Warn(loss, "error", err)
	}
	return nil
}

// Clear forgets the faults from the kernel log whose keys, such as gpu.3, start with one
// of the prefixes at a dot. With no prefix it forgets all. It returns their keys, and an
// error if the clearing may not outlast a restart. Any goroutine may call it.
func (f *fingerprinter) Clear(prefixes []string) (cleared []string, err error) {
	cleared = f.faults.clear(prefixes)
	if len(cleared) > 0 {
		signal(f.wake)
	}
	return cleared, f.saver.saveNow()
}

// Persist keeps the faults in stateDir until Release.
func (f *fingerprinter) Persist(stateDir string, log hclog.Logger) error {
	return f.saver.open(stateDir, log)
}

// Release stops writing in stateDir.
func (f *fingerprinter) Release() { f.saver.close() }

func (f *fingerprinter) Close() error {
	if f.subscription != nil {
		f.subscription.Close()
	}
	f.driver.close()
	return nil
}

// signal sends on a channel with room for one, and never blocks.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
