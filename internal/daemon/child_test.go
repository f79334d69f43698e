package daemon

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const idle = "while :; do sleep 0.05; done"

func TestChildrenStartInOrderAndStopInReverse(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.program(`trap 'sleep $2; echo -$1 >>order; exit' TERM; echo +$1 >>order; ` + idle)
	r.configure(`
		daemon "a" { command = ["$DIR/prog", "a", "0.3"], after = ["b"] }
		daemon "b" { command = ["$DIR/prog", "b", "0"], ready { command = ["test", "-e", "$DIR/go"] } }`)
	r.expect("b", Starting, "not ready yet")
	r.expect("a", Stopped, `waiting for "b"`)
	wantError(t, r.Signal(t.Context(), "b", syscall.SIGUSR1), "takes no signal")
	r.touch("go")
	testenv.Eventually(t, "a has started", func() bool { return r.words("order") == "+b +a" })
	r.Close()
	if got := r.words("order"); got != "+b +a -a -b" {
		t.Errorf("the order was %q", got)
	}
	if err := r.Ensure(t.Context(), "a", nil); !errors.Is(err, ErrClosed) {
		t.Errorf("Ensure after Close: %v", err)
	}
}

func TestAfterStartsNothingAndAStopEndsTheWait(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.configure(`
		daemon "a" { command = ["sleep", "600"], autostart = false, after = ["b"] }
		daemon "b" { command = ["sleep", "600"], autostart = false }
		daemon "c" { command = ["sleep", "600"], autostart = false, after = ["gone"] }
		daemon "gone" { command = ["$DIR/none"] }`)
	wantError(t, r.Ensure(t.Context(), "a", func(why string) {
		if !strings.Contains(why, `"b", which is stopped`) {
			t.Errorf("progress was %q", why)
		}
		testenv.Must(t, r.Stop(t.Context(), "a", nil))
	}), "told to stop")
	r.expect("b", Stopped, "")
	wantError(t, r.Ensure(t.Context(), "c", nil), `after "gone", which is missing`)
}

func TestTheIMEXDaemonWaitsToBeAdmitted(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.configure(`
		daemon "imex" { command = ["sleep", "600"] }
		imex { daemon = "imex", domain = "a", peers = ["192.0.2.1"] }`)
	r.expect("imex", Stopped, "IMEX slot")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	wantError(t, r.Restart(ctx, "imex", func(string) { cancel() }), "IMEX slot")
	r.Admit("imex")
	r.expect("imex", Running, "")
}

func TestEnsureDoesNotTrustAnOldCheck(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.touch("go")
	r.configure(`daemon "a" { command = ["sleep", "600"], start_timeout = "1s", ready { command = ["test", "-e", "$DIR/go"] } }`)
	first := r.expect("a", Running, "")
	testenv.Must(t, os.Remove(filepath.Join(r.dir, "go")))
	wantError(t, r.Ensure(t.Context(), "a", nil), "not ready within 1s")
	r.expect("a", Failed, "not ready within 1s")
	r.touch("go")
	testenv.Must(t, r.Ensure(t.Context(), "a", nil))
	if now, _ := r.Status("a"); now != first {
		t.Errorf("the status went from %+v to %+v", first, now)
	}
}

func TestADeadChildComesBackWithoutItsWorkers(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.program(`[ -e worker ] && exec sleep 600; sleep 600 & echo $! >worker; until [ -e die ]; do sleep 0.05; done; exit 3`)
	r.configure(`daemon "a" { command = ["$DIR/prog"] }`)
	first := r.expect("a", Running, "")
	r.touch("die")
	testenv.Eventually(t, "it runs again", func() bool {
		now, _ := r.Status("a")
		return now.State == Running && now.Invocation != first.Invocation && now.Started.After(first.Started)
	})
	if testenv.Alive(r.words("worker")) {
		t.Error("the first copy's worker is still there")
	}
}

func TestAChildThatIgnoresSIGTERMIsKilled(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.program(`trap '' TERM; sleep 600 & echo $$ $! >pids; wait`)
	r.configure(`daemon "a" { command = ["$DIR/prog"], stop_timeout = "100ms", ready { command = ["test", "-s", "$DIR/pids"] } }`)
	r.expect("a", Running, "")
	testenv.Must(t, r.Stop(t.Context(), "a", nil))
	for pid := range strings.FieldsSeq(r.words("pids")) {
		if testenv.Alive(pid) {
			t.Errorf("process %s is still there", pid)
		}
	}
	r.expect("a", Stopped, "")
}

func TestRequestsAtOnceNeverMakeASecondCopy(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.program(`exec 9>lock; flock -n 9 || echo twice >>faults; exec sleep 600`)
	r.configure(`daemon "a" { command = ["$DIR/prog"] }`)
	done := make(chan struct{})
	for _, request := range []func(context.Context, string, func(string)) error{r.Ensure, r.Restart, r.Restart, r.Stop} {
		go func() {
			for range 8 {
				_ = request(t.Context(), "a", nil) // they overrule each other
				time.Sleep(20 * time.Millisecond)
			}
			done <- struct{}{}
		}()
	}
	for i := range 4 {
		r.configure(`daemon "a" { command = ["$DIR/prog", "` + strconv.Itoa(i) + `"] }`)
		<-done
	}
	testenv.Must(t, r.Ensure(t.Context(), "a", nil))
	if r.words("faults") != "" {
		t.Error("two copies ran at once")
	}
}

func TestOutputIsBounded(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	o, err := newOutput(hclog.New(&hclog.LoggerOptions{Output: &log}))
	testenv.Must(t, err)
	_, err = o.writer.WriteString(strings.Repeat("x", 1<<20) + "\n\x1b[2J\n" + strings.Repeat("line\n", 3*windowLines) + "no newline")
	testenv.Must(t, err)
	if last := o.close(); last != "no newline" {
		t.Errorf("the last line is %q", last)
	}
	text := log.String()
	if lines := strings.Count(text, "\n"); lines != windowLines+1 || !strings.Contains(text, "dropping lines") {
		t.Errorf("the log has %d lines", lines)
	}
	if strings.Count(text, "x") > maxLine+1 || strings.Contains(text, "\x1b") {
		t.Error("the log has a whole long line, or an escape sequence")
	}
}
