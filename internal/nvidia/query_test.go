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

// slowQuery takes a second for each look, and numbers them in DriverVersion.
// Like a stuck driver, it ignores cancellation until then.
func slowQuery(t *testing.T) *Query {
	var looks, running atomic.Int32
	return &Query{look: func(ctx context.Context) (Report, error) {
		if running.Add(1) > 1 {
			t.Error("two looks ran at once")
		}
		defer running.Add(-1)
		number := looks.Add(1)
		time.Sleep(time.Second)
		return Report{DriverVersion: strconv.Itoa(int(number))}, ctx.Err()
	}}
}

// ask starts a run, and sends the number of its look, or its error.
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

func TestOnlyRunsOfTheSameMomentShareALook(t *testing.T) {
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
		leaver, stayer := ask(ctx, q), ask(t.Context(), q)
		cancel()
		mentions(t, <-leaver, "context canceled")
		same(t, <-stayer, "1")

		ctx, cancel = context.WithCancel(t.Context())
		leaver = ask(ctx, q)
		cancel()
		synctest.Wait()
		same(t, <-ask(t.Context(), q), "3")
		mentions(t, <-leaver, "context canceled")
	})
}

func TestPanicIsAnError(t *testing.T) {
	q := &Query{look: func(context.Context) (Report, error) { panic("odd card") }}
	_, err := q.Run(t.Context())
	mentions(t, err, "panic: odd card")
}
