package cordon

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// countLife is how long a group goes by its last count. With waitingPoll, it frees a
// deleted node's place within a minute.
const countLife = 30 * time.Second

// takePlace returns why the node gets no place, or "" if it has one.
func (r *round) takePlace(ctx context.Context) (full string, err error) {
	group := r.scheduler.Group()
	places, err := r.scheduler.Places(ctx, group)
	if err != nil {
		return "", err
	}
	if slices.Contains(places.Holders, r.node.ID) {
		return "", r.claim(ctx, group)
	}
	before := len(places.Holders)
	counted, err := r.recount(ctx, &places)
	if err != nil {
		return "", err
	}
	limit := r.settings.MaxCordoned.of(places.Members)
	if len(places.Holders) < limit {
		return "", r.join(ctx, group, places)
	}
	if counted && before > 0 {
		err = r.scheduler.SetPlaces(ctx, group, places)
	}
	return fmt.Sprintf("the group %q has %d cordoned, and max_cordoned = %s allows %d",
		r.settings.GroupName(), len(places.Holders), r.settings.MaxCordoned, limit), err
}

// recount counts the group and drops the holders that are gone, if that matters and nobody has lately.
func (r *round) recount(ctx context.Context, places *Places) (counted bool, err error) {
	limit := r.settings.MaxCordoned
	// Another node's clock may be ahead of this one's.
	recent := time.Since(places.Counted).Abs() < countLife
	if limit.needsCount() && (!recent || places.Members == 0) {
		if time.Since(r.countedAt) >= countLife {
			if r.members, err = r.scheduler.Count(ctx, r.settings.GroupName()); err != nil {
				return false, err
			}
			r.countedAt = time.Now()
		}
		places.Members, places.Counted, counted = max(r.members, 1), r.countedAt.UTC(), true
	}
	if recent || len(places.Holders) < limit.of(places.Members) {
		return counted, nil
	}
	var living []string
	for _, id := range places.Holders {
		exists, err := r.scheduler.Exists(ctx, id)
		if err != nil {
			return false, err
		}
		if exists {
			living = append(living, id)
		}
	}
	if places.Holders = living; !counted {
		places.Members, places.Counted = 0, time.Now().UTC()
	}
	return true, nil
}

// claim records the group before a place is taken there, so that no crash can lose the place.
func (r *round) claim(ctx context.Context, group string) error {
	if r.node.Group != group {
		if err := r.leave(ctx); err != nil {
			return err
		}
	}
	marks := r.node.Marks
	marks.Group, marks.Cordons = group, standing(r.node)
	if r.node.Group == group {
		return nil
	}
	return r.write(ctx, marks)
}

func (r *round) join(ctx context.Context, group string, places Places) error {
	if err := r.claim(ctx, group); err != nil {
		return err
	}
	places.Holders = append(places.Holders, r.node.ID)
	return r.scheduler.SetPlaces(ctx, group, places)
}

// keepPlace lists a node that is cordoned already, even past the cap, so that the others
// count it. It may lack a place after a change of settings, or if someone deleted the list.
func (r *round) keepPlace(ctx context.Context) error {
	group := r.scheduler.Group()
	places, err := r.scheduler.Places(ctx, group)
	switch {
	case err != nil:
		return err
	case slices.Contains(places.Holders, r.node.ID):
		return r.claim(ctx, group)
	}
	return r.join(ctx, group, places)
}

// leave gives up the place that the record says the node may hold.
func (r *round) leave(ctx context.Context) error {
	if r.node.Group == "" {
		return nil
	}
	places, err := r.scheduler.Places(ctx, r.node.Group)
	if at := slices.Index(places.Holders, r.node.ID); err == nil && at >= 0 {
		places.Holders = slices.Delete(places.Holders, at, at+1)
		err = r.scheduler.SetPlaces(ctx, r.node.Group, places)
	}
	if err != nil {
		return err
	}
	marks := r.node.Marks
	marks.Group, marks.Cordons = "", standing(r.node)
	return r.write(ctx, marks)
}
