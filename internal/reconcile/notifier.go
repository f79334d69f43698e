package reconcile

// Notifier makes the channels that [Loop.Want] returns. The zero value is ready, and
// its owner's lock must guard it.
type Notifier struct {
	waiting chan struct{}
}

// Wait returns a channel that the next Broadcast closes.
func (b *Notifier) Wait() <-chan struct{} {
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

// Broadcast wakes everyone who waits.
func (b *Notifier) Broadcast() {
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}
