package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

const (
	// maxReplyEvents, with maxEvent, keeps a reply to about 4 MiB.
	maxReplyEvents = 1000
	maxWarnings    = 10
)

// History answers a query. It holds one page of histories at a time.
func (m *Member) History(ctx context.Context, query api.FleetHistoryQuery) (api.FleetHistory, error) {
	r := historyReply{FleetHistory: api.FleetHistory{Events: []api.FleetEvent{}}, prefixes: query.Prefixes}
	if query.Since > 0 {
		r.from = time.Now().Add(-query.Since)
	}
	var err error
	switch {
	case m.local: // its own store is on disk already
		if name := m.configuredName(); query.Node == "" || query.Node == name {
			var own history
			own.catchUp(m.facts)
			r.add(name, own)
		}
	case query.Node != "":
		var entry kv.Entry
		if entry, err = m.kv.Get(ctx, historyKey(query.Node)); err == nil {
			r.addEntry(entry)
		}
	default:
		_, err = m.kv.Scan(ctx, historyPrefix, "", r.addEntry)
	}
	if err != nil {
		return api.FleetHistory{}, err
	}
	if r.keepNewest(); r.DroppedUntil.Before(r.from) {
		r.DroppedUntil = time.Time{}
	}
	return r.FleetHistory, nil
}

type historyReply struct {
	api.FleetHistory
	from     time.Time
	prefixes []string
}

func (r *historyReply) addEntry(entry kv.Entry) bool {
	if h, err := kv.Decode[history](entry); err == nil {
		r.add(nameOf(historyPrefix, entry.Key), h)
	} else if len(r.Warnings) < maxWarnings {
		r.Warnings = append(r.Warnings, err.Error())
	}
	return true
}

func (r *historyReply) add(node string, h history) {
	r.DroppedUntil = later(r.DroppedUntil, h.DroppedUntil)
	for _, e := range h.Events {
		if e.Time.Before(r.from) {
			continue
		}
		if len(r.prefixes) > 0 {
			// What a large event left out may have matched.
			if e.Changes = slices.DeleteFunc(e.Changes, r.unselected); len(e.Changes) == 0 && e.Omitted == 0 {
				continue
			}
		}
		r.Events = append(r.Events, api.FleetEvent{Node: node, Time: e.Time, Trigger: e.Trigger, Changes: e.Changes, Omitted: e.Omitted})
	}
	if len(r.Events) > 2*maxReplyEvents {
		r.keepNewest()
	}
}

func (r *historyReply) unselected(change client.Change) bool {
	return !slices.ContainsFunc(r.prefixes, func(prefix string) bool {
		prefix = strings.TrimSuffix(prefix, "*")
		return strings.HasPrefix(change.Key, prefix) || strings.HasPrefix(change.Key, "unique."+prefix)
	})
}

func (r *historyReply) keepNewest() {
	slices.SortStableFunc(r.Events, func(a, b api.FleetEvent) int {
		return cmp.Or(a.Time.Compare(b.Time), strings.Compare(a.Node, b.Node))
	})
	if over := len(r.Events) - maxReplyEvents; over > 0 {
		r.DroppedUntil = later(r.DroppedUntil, r.Events[over-1].Time)
		r.Events = slices.Delete(r.Events, 0, over)
	}
}
