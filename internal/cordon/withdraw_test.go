package cordon

import (
	"context"
	"errors"
	"testing"

	"github.com/hashicorp/go-hclog"
)

// unreadable is a scheduler whose every Read fails.
type unreadable struct {
	Scheduler
	err error
}

func (u unreadable) Read(context.Context) (Node, error) { return Node{}, u.err }
func (unreadable) Close()                               {}

type providerOf struct{ scheduler Scheduler }

func (p providerOf) Scheduler() (Scheduler, Settings) { return p.scheduler, Settings{} }

func TestOnlyAMissingNodeCountsAsWithdrawnUnread(t *testing.T) {
	refused := MissingRight{errors.New("403")}
	for cause, want := range map[error]error{ErrNoNode: nil, refused: refused} {
		if err := Withdraw(t.Context(), providerOf{unreadable{err: cause}}, hclog.NewNullLogger()); !errors.Is(err, want) {
			t.Errorf("after %q: got %v, want %v", cause, err, want)
		}
	}
}
