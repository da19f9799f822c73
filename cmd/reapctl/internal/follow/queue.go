package follow

import (
	"math"
	"sync"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
)

const (
	maxEvents = 4096
	maxSums   = 1024
)

// Event is an exit or a summary. It is part of the JSON output.
type Event struct {
	Container inventory.Identity `json:"container"`
	Exit      *inventory.Exit    `json:"exit,omitempty"`
	Summary   *Summary           `json:"summary,omitempty"`
}

// Summary stands for exits that are not listed one by one.
type Summary struct {
	Time  time.Time `json:"time"`
	By    string    `json:"by"`
	Count uint64    `json:"count"`
}

// Queue lies between the shims and an output that may stall, as a pager does.
// ttrpc drops a stream that is not read for a second, so the queue always takes
// an event, and sums those that it has no room for.
type Queue struct {
	wake chan struct{}

	mu     sync.Mutex
	events []Event
	sums   map[sumKey]*Summary // of the events beyond maxEvents
}

type sumKey struct {
	container inventory.Identity
	by        string
}

// NewQueue returns an empty queue.
func NewQueue() *Queue {
	return &Queue{wake: make(chan struct{}, 1), sums: map[sumKey]*Summary{}}
}

func (q *Queue) add(e Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case q.wake <- struct{}{}:
	default:
	}
	if len(q.events) < maxEvents {
		q.events = append(q.events, e)
		return
	}

	more := e.Summary
	if e.Exit != nil {
		more = &Summary{Time: e.Exit.Time, By: e.Exit.By, Count: 1}
	}
	key := sumKey{e.Container, more.By}
	if q.sums[key] == nil && len(q.sums) >= maxSums {
		key.container = inventory.Identity{}
	}
	if sum := q.sums[key]; sum != nil {
		sum.Time, sum.Count = more.Time, sum.Count+min(more.Count, math.MaxUint64-sum.Count)
		return
	}
	q.sums[key] = more
	q.events = append(q.events, Event{Container: key.container, Summary: more})
}

// Wake delivers when there may be events to take.
func (q *Queue) Wake() <-chan struct{} { return q.wake }

// Take empties the queue.
func (q *Queue) Take() []Event {
	q.mu.Lock()
	defer q.mu.Unlock()
	events := q.events
	q.events = nil
	clear(q.sums)
	return events
}
