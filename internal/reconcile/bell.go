package reconcile

// Bell makes the channels that [Loop.Want] returns. The zero value is ready, and
// its owner's lock must guard it.
type Bell struct {
	waiting chan struct{}
}

// Wait returns a channel that the next Ring closes.
func (b *Bell) Wait() <-chan struct{} {
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

// Ring wakes everyone who waits.
func (b *Bell) Ring() {
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}
