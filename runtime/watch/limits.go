package watch

import (
	"context"
	"sync"
	"time"

	"github.com/reapshim/reapshim/runtime/census"
)

// lock is a mutex that one can give up waiting for.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) take(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lock) release() { <-l }

// bucket allows a burst of events, and then one every so often.
type bucket struct {
	burst int
	every time.Duration
	full  time.Duration // when it will have filled up again
}

func (b *bucket) take(now time.Duration) bool {
	full := max(b.full, now) + b.every
	if full-now > time.Duration(b.burst)*b.every {
		return false
	}
	b.full = full
	return true
}

const (
	// holdPatience bounds the wait for a helper to end: no pause or delete
	// may hang on one.
	holdPatience = 5 * time.Second
	// thawTime lets a parent that was frozen catch up with its children,
	// who have aged meanwhile, before it is judged.
	thawTime = 2 * time.Second
)

// gate keeps helpers away from a container that is held.
type gate struct {
	mu     sync.Mutex
	holds  int
	thawed time.Duration      // when the last hold will be thawTime ago
	cancel context.CancelFunc // ends the running helper; nil if there is none
	ended  chan struct{}
}

// pass calls fn unless the gate is held. Only one pass runs at a time.
func (g *gate) pass(ctx context.Context, fn func(context.Context)) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g.mu.Lock()
	if g.holds > 0 {
		g.mu.Unlock()
		return false
	}
	g.cancel, g.ended = cancel, make(chan struct{})
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.cancel = nil
		close(g.ended)
	}()
	fn(ctx)
	return true
}

// closed reports whether the gate is held, or was a moment ago.
func (g *gate) closed(now time.Duration) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.holds > 0 || now < g.thawed
}

func (g *gate) hold() (release func()) {
	g.mu.Lock()
	g.holds++
	cancel, ended := g.cancel, g.ended
	g.mu.Unlock()
	if cancel != nil {
		cancel()
		select {
		case <-ended:
		case <-time.After(holdPatience):
		}
	}
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.holds--
		g.thawed = census.Now() + thawTime
	})
}
