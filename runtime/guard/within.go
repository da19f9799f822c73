package guard

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Each hung call holds a thread, and Go ends a process that has 10,000.
const (
	maxHungPerTarget = 8
	maxHung          = 1024
)

// ErrHung is the answer of Await while earlier calls are still stuck.
var ErrHung = errors.New("earlier reads are still stuck in the kernel")

// hung counts the calls that their callers have given up on.
var hung = struct {
	sync.Mutex
	total    int
	byTarget map[string]int
}{byTarget: map[string]int{}}

// Await returns fn's result, or an error if fn panics or ctx ends first. It is
// for calls that may hang in the kernel and so cannot be cancelled: a lookup on
// a container's mount, or a read of /proc while the process is stuck in exec.
//
// Such a call is left behind. While a few with the same name and target are,
// Await does not call fn at all. The target, a container for instance, keeps
// one that hangs from using up the share of the others.
func Await[T any](ctx context.Context, name, target string, fn func() (T, error)) (T, error) {
	var none, result T
	key := name + " " + target
	hung.Lock()
	full := hung.byTarget[key] >= maxHungPerTarget || hung.total >= maxHung
	hung.Unlock()
	if full {
		return none, ErrHung
	}

	done := make(chan error, 1)
	go func() {
		var err error
		if panicked := Do(name, func() { result, err = fn() }); panicked != nil {
			err = panicked
		}
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		countHung(key, 1)
		go func() {
			<-done
			countHung(key, -1)
		}()
		return none, ctx.Err()
	}
}

func countHung(key string, change int) {
	hung.Lock()
	defer hung.Unlock()
	hung.total += change
	hung.byTarget[key] += change
	if hung.byTarget[key] == 0 {
		delete(hung.byTarget, key)
	}
}

// Within is Await with a time limit, for a function that cannot fail.
func Within[T any](name string, limit time.Duration, fn func() T) (result T, ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	result, err := Await(ctx, name, "", func() (T, error) { return fn(), nil })
	return result, err == nil
}
