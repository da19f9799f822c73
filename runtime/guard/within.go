package guard

import (
	"sync/atomic"
	"time"
)

// maxAbandoned bounds the threads that hung calls may hold.
const maxAbandoned = 16

var abandoned atomic.Int32

// Within returns fn's result, or false if fn panics or takes longer than limit.
// It is for calls that may hang in the kernel, on a container's mount for one,
// and so cannot be cancelled. Such a call is left behind; while too many are,
// Within does not call fn at all.
func Within[T any](name string, limit time.Duration, fn func() T) (result T, ok bool) {
	if abandoned.Load() >= maxAbandoned {
		return result, false
	}
	done := make(chan T, 1)
	var settled atomic.Bool // by the end of fn or by the limit, whichever is first
	go func() {
		_ = Do(name, func() { done <- fn() })
		close(done)
		if settled.Swap(true) {
			abandoned.Add(-1)
		}
	}()
	select {
	case result, ok = <-done:
	case <-time.After(limit):
		if !settled.Swap(true) {
			abandoned.Add(1)
		}
	}
	return result, ok
}
