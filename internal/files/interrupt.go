package files

import "context"

// Interruptibly abandons work that takes no context, such as reading a dead mount.
func Interruptibly[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
