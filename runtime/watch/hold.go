package watch

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
)

const (
	// holdPatience bounds the wait for a helper to end, so that a stuck helper
	// cannot block a pause or a delete.
	holdPatience = 5 * time.Second
	// thawTime is how long automatic collection stays off after a hold. Zombies age
	// while their parent is frozen, so the parent needs time to reap them itself.
	thawTime = 2 * time.Second
)

var errHeld = &model.Skip{Reason: Held, Detail: "the container is being paused or checkpointed", Retry: true}

// holds keeps helpers away from a container that is being paused or checkpointed.
type holds struct {
	mu     sync.Mutex
	count  int
	thawed time.Duration // thawTime after the last hold was released
	// visits holds the running visits. The key is closed when the visit has ended,
	// and the value cancels it.
	visits map[chan struct{}]context.CancelFunc
}

// unlessHeld calls visit with a context that a new hold cancels. If there is a
// hold already, it returns errHeld instead.
func (h *holds) unlessHeld(ctx context.Context, visit func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan struct{})
	h.mu.Lock()
	if h.count > 0 {
		h.mu.Unlock()
		return errHeld
	}
	if h.visits == nil {
		h.visits = map[chan struct{}]context.CancelFunc{}
	}
	h.visits[ended] = cancel
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.visits, ended)
		close(ended)
	}()
	return visit(ctx)
}

// recent reports whether there is a hold, or was one a moment ago.
func (h *holds) recent(now time.Duration) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.count > 0 || now < h.thawed
}

func (h *holds) add() (release func()) {
	h.mu.Lock()
	h.count++
	visits := maps.Clone(h.visits)
	h.mu.Unlock()
	for _, cancel := range visits {
		cancel()
	}
	patience, cancel := context.WithTimeout(context.Background(), holdPatience)
	defer cancel()
	for ended := range visits {
		select {
		case <-ended:
		case <-patience.Done():
		}
	}
	return sync.OnceFunc(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.count--
		h.thawed = census.Now() + thawTime
	})
}
