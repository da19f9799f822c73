// Package exits counts the processes that a shim or the agent reaps or collects, and tells
// containerd's event bus and any other reader about them.
//
// Those who add exits never wait for those who read them. Each reader has a
// feed of fixed size, and what does not fit, or is over the reader's rate, is
// added to a sum.
package exits

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/text"
)

const (
	recentRecords = 8
	maxStreams    = 16

	// closeTimeout is how long a stalled reader can put off the shim's exit.
	closeTimeout = time.Second
)

// The bus is shared by every pod of the node and by containerd's own clients,
// so it gets far less than a reader who asked.
var (
	busLimit    = limit{perSecond: 10, burst: 50}
	streamLimit = limit{perSecond: 500, burst: 1000}
)

// Errors of Subscribe.
var (
	ErrClosed = errors.New("the shim is shutting down")
	ErrBusy   = errors.New("too many readers follow this shim's exits")
)

// Hub is one process's table of exits. All its methods may be called at once.
type Hub struct {
	startBus  func() // the bus costs no goroutine or socket before the first exit
	stopBus   context.CancelFunc
	readers   sync.WaitGroup // the bus and the streams; it grows only under mu, while not closed
	closeOnce sync.Once

	// mu is held only for work in memory, of bounded size.
	mu      sync.Mutex
	tallies map[string]*Tally
	bus     *Feed
	streams []*Feed
	closed  bool
}

// New returns a hub that sends its exits to publisher, if there is one, until Close.
func New(ctx context.Context, publisher Publisher) *Hub {
	// The shim's context ends before Close has sent the last sums.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	h := &Hub{
		stopBus: cancel,
		tallies: map[string]*Tally{},
		bus:     newFeed(busLimit),
	}
	h.startBus = sync.OnceFunc(func() {
		if publisher == nil {
			return // the feed that nobody reads is bounded
		}
		h.readers.Go(func() {
			_ = guard.Do("exits-bus", func() { forward(ctx, h.bus, publisher) })
		})
	})
	return h
}

// Add counts one exit and offers it to every reader. It never blocks.
func (h *Hub) Add(r model.Exit) {
	now := time.Now()
	if r.Time.IsZero() {
		r.Time = now
	}
	r.Name = text.Clean(r.Name, model.MaxName)
	r.ParentName = text.Clean(r.ParentName, model.MaxName)

	h.mu.Lock()
	defer h.mu.Unlock()
	tally := h.tally(r.ContainerID)
	tally.Add(r)
	if len(tally.Recent) == recentRecords {
		tally.Recent = slices.Delete(tally.Recent, 0, 1)
	}
	tally.Recent = append(tally.Recent, r)
	if r.By == model.ByCollector {
		tally.LastCollected = r
	}
	h.eachFeed(func(f *Feed) { f.add(r, now) })
}

// AddUnlisted counts n exits of which nothing more is known. It never blocks.
func (h *Hub) AddUnlisted(containerID string, by model.By, n uint64) {
	if n == 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tally(containerID).AddUnlisted(by, n)
	h.eachFeed(func(f *Feed) { f.addSummary(Summary{ContainerID: containerID, By: by, Count: n}) })
}

func (h *Hub) tally(containerID string) *Tally {
	tally := h.tallies[containerID]
	if tally == nil {
		tally = &Tally{}
		h.tallies[containerID] = tally
	}
	return tally
}

func (h *Hub) eachFeed(do func(*Feed)) {
	if h.closed {
		return
	}
	do(h.bus)
	h.startBus()
	for _, f := range h.streams {
		do(f)
	}
}

// Tally returns a container's totals.
func (h *Hub) Tally(containerID string) Tally {
	h.mu.Lock()
	defer h.mu.Unlock()
	var tally Tally
	if known := h.tallies[containerID]; known != nil {
		tally = *known
		tally.Recent = slices.Clone(known.Recent)
		tally.CollectedOn = maps.Clone(known.CollectedOn)
	}
	return tally
}

// Forget drops a deleted container's totals; readers still get its last exits.
// Stop whatever adds to the container first, or the entry comes back for good.
func (h *Hub) Forget(containerID string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.tallies, containerID)
}

// Subscribe returns a feed of the exits from now on. The caller must pass it to
// Unsubscribe. With replay, the feed starts with all that the hub knows of the
// exits so far: the recent ones as records, and the rest as sums.
func (h *Hub) Subscribe(replay bool) (*Feed, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, ErrClosed
	}
	if len(h.streams) == maxStreams {
		return nil, ErrBusy
	}
	f := newFeed(streamLimit)
	if replay {
		for id, tally := range h.tallies {
			f.replay(id, tally)
		}
	}
	h.streams = append(h.streams, f)
	h.readers.Add(1)
	return f, nil
}

// Unsubscribe ends a feed that Subscribe returned.
func (h *Hub) Unsubscribe(f *Feed) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i := slices.Index(h.streams, f); i >= 0 {
		h.streams = slices.Delete(h.streams, i, i+1)
		h.readers.Done()
	}
}

// Close ends every feed, and gives its reader a moment to take what is left.
func (h *Hub) Close() {
	h.closeOnce.Do(func() {
		defer h.stopBus()
		h.mu.Lock()
		h.eachFeed((*Feed).close)
		h.closed = true
		h.mu.Unlock()

		guard.Within("exits-close", closeTimeout, func() bool {
			h.readers.Wait()
			return true
		})
	})
}
