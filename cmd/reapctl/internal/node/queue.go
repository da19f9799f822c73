package node

import (
	"sync"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

const (
	maxEvents = 4096
	maxSums   = 1024
)

// Queue lies between the watchers and an output that may stall, as a pager does.
// ttrpc drops a stream that is not read for a second, so the queue always takes
// an event, and sums those that it has no room for.
type Queue struct {
	wake chan struct{}

	mu     sync.Mutex
	events []record.Event
	sums   map[sumKey]*record.Summary // of the events beyond maxEvents
}

type sumKey struct {
	container record.Identity
	by        model.By
}

// NewQueue returns an empty queue.
func NewQueue() *Queue {
	return &Queue{wake: make(chan struct{}, 1), sums: map[sumKey]*record.Summary{}}
}

func (q *Queue) add(e record.Event) {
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
		more = &record.Summary{Time: e.Exit.Time, By: e.Exit.By, Count: 1}
	}
	key := sumKey{e.Container, more.By}
	if q.sums[key] == nil && len(q.sums) >= maxSums {
		key.container = record.Identity{}
	}
	if sum := q.sums[key]; sum != nil {
		sum.Time = more.Time
		sum.Count = model.Sum(sum.Count, more.Count)
		return
	}
	q.sums[key] = more
	q.events = append(q.events, record.Event{Container: key.container, Summary: more})
}

// Wake delivers when there may be events to take.
func (q *Queue) Wake() <-chan struct{} { return q.wake }

// Take empties the queue.
func (q *Queue) Take() []record.Event {
	q.mu.Lock()
	defer q.mu.Unlock()
	events := q.events
	q.events = nil
	clear(q.sums)
	return events
}
