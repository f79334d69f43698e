package changed

import "context"

// A Version identifies one result of a source. A nil one is unknown.
type Version *byte

// Facts is where a source may say how its result differs from an earlier one, so that nobody has to
// compare the two. Whoever offers it copies the result before the next run.
type Facts struct {
	Version, Base Version
	// Keys include each key that was added, changed or removed since Base.
	Keys []string
}

type factsKey struct{}

// WithFacts returns the context for a run, and what the run will have said.
func WithFacts(ctx context.Context) (context.Context, *Facts) {
	facts := &Facts{}
	return context.WithValue(ctx, factsKey{}, facts), facts
}

// WithoutFacts returns a context in which nobody asks.
func WithoutFacts(ctx context.Context) context.Context {
	return context.WithValue(ctx, factsKey{}, (*Facts)(nil))
}

// FactsOf returns nil if nobody asks.
func FactsOf(ctx context.Context) *Facts {
	facts, _ := ctx.Value(factsKey{}).(*Facts)
	return facts
}
