package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
)

const withdrawTimeout = 15 * time.Second

// Withdraw deletes whorl's keys from every destination that the config or the
// state names, and returns how many each held. One failure does not stop the rest.
// The caller holds state_dir.
func Withdraw(ctx context.Context, stateDir string, kinds []Kind, publishers []Settings, log hclog.Logger) (map[string]int, error) {
	file := newRecordFile(stateDir, kinds, log)
	saved, err := file.load()
	if err != nil {
		return nil, err
	}
	left := record{}
	maps.Copy(left, saved)
	maps.Copy(left, configured(publishers, saved))

	counts := map[string]int{}
	var failures []error
	for _, destination := range slices.Sorted(maps.Keys(left)) {
		count, err := withdraw(ctx, newPublisher(left[destination], log))
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", destination, err))
			continue
		}
		counts[destination] = count
		delete(left, destination)
	}
	return counts, errors.Join(append(failures, file.save(left))...)
}

func withdraw(ctx context.Context, p *publisher) (int, error) {
	defer p.closeTarget()
	ctx, cancel := context.WithTimeout(ctx, withdrawTimeout)
	defer cancel()
	held, err := p.target.Held(ctx)
	if err != nil {
		return 0, err
	}
	if len(held) > 0 || p.node != nil {
		err = p.target.Write(ctx, held, map[string]string{})
	}
	count := len(held)
	if c, ok := p.target.(counter); ok {
		count = c.CountKeys(held)
	}
	return count, cmp.Or(err, p.withdrawCordons(ctx))
}
