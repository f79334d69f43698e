package nvidia

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// slowQuery takes a second for each read, and numbers them in DriverVersion.
// Like a stuck driver, it ignores cancellation until then.
func slowQuery(t *testing.T) *Query {
	var reads, running atomic.Int32
	return &Query{read: func(ctx context.Context) (Report, error) {
		if running.Add(1) > 1 {
			t.Error("two reads ran at once")
		}
		defer running.Add(-1)
		number := reads.Add(1)
		time.Sleep(time.Second)
		return Report{DriverVersion: strconv.Itoa(int(number))}, ctx.Err()
	}}
}

// ask starts a run, and sends the number of its read, or its error.
func ask(ctx context.Context, q *Query) <-chan string {
	result := make(chan string, 1)
	go func() {
		if report, err := q.Run(ctx); err != nil {
			result <- err.Error()
		} else {
			result <- report.DriverVersion
		}
	}()
	synctest.Wait()
	return result
}

func TestOnlyRunsOfTheSameMomentShareARead(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		q := slowQuery(t)
		first, second := ask(t.Context(), q), ask(t.Context(), q)
		time.Sleep(2 * shareWindow)
		late, later := ask(t.Context(), q), ask(t.Context(), q)
		same(t, []string{<-first, <-second, <-late, <-later}, []string{"1", "1", "2", "2"})
		same(t, <-ask(t.Context(), q), "3")
	})
}

func TestCancelledRunSpoilsNoOther(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		q := slowQuery(t)
		ctx, cancel := context.WithCancel(t.Context())
		cancelled, other := ask(ctx, q), ask(t.Context(), q)
		cancel()
		mentions(t, <-cancelled, "context canceled")
		same(t, <-other, "1")

		ctx, cancel = context.WithCancel(t.Context())
		cancelled = ask(ctx, q)
		cancel()
		synctest.Wait()
		same(t, <-ask(t.Context(), q), "3")
		mentions(t, <-cancelled, "context canceled")
	})
}

func TestPanicIsAnError(t *testing.T) {
	q := &Query{read: func(context.Context) (Report, error) { panic("odd card") }}
	_, err := q.Run(t.Context())
	mentions(t, err, "panic: odd card")
}
