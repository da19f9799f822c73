package shim

import (
	"context"
	"sync"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/events"
	upstream "github.com/containerd/containerd/v2/pkg/shim"

	"github.com/reapshim/reapshim/runtime/guard"
)

// eventGate passes the stock events on unchanged and in order, but for those of
// a container that Create took back. Under runc that container never existed.
type eventGate struct {
	upstream.Publisher

	mu        sync.Mutex
	undecided map[string]chan struct{}
	takenBack map[life]int // how many events are still to be dropped
}

// life is one attempt to create a container.
type life struct {
	id  string
	pid uint32
}

// hold delays the container's create event, and so all events behind it, until
// the first call of settle. That call names the pid of a container that is
// taken back, or 0.
func (g *eventGate) hold(id string) (settle func(takenBack uint32)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.undecided == nil {
		g.undecided, g.takenBack = map[string]chan struct{}{}, map[life]int{}
	}
	decided := make(chan struct{})
	g.undecided[id] = decided

	var once sync.Once
	return func(pid uint32) {
		once.Do(func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			if pid != 0 {
				g.takenBack[life{id, pid}] = 3 // create, exit and delete
			}
			delete(g.undecided, id)
			close(decided)
		})
	}
}

// Publish runs on upstream's forwarding goroutine, not in a request.
func (g *eventGate) Publish(ctx context.Context, topic string, event events.Event) error {
	dropped := false
	_ = guard.Do("publish", func() { dropped = g.isTakenBack(event) })
	if dropped {
		return nil
	}
	return g.Publisher.Publish(ctx, topic, event)
}

// isTakenBack waits, for a create event, until that is settled.
func (g *eventGate) isTakenBack(event events.Event) bool {
	var of life
	switch e := event.(type) {
	case *eventtypes.TaskCreate:
		of = life{e.ContainerID, e.Pid}
		g.mu.Lock()
		decided := g.undecided[of.id]
		g.mu.Unlock()
		if decided != nil {
			<-decided
		}
	case *eventtypes.TaskExit:
		of = life{e.ContainerID, e.Pid}
	case *eventtypes.TaskDelete:
		of = life{e.ContainerID, e.Pid}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	left := g.takenBack[of]
	if left > 1 {
		g.takenBack[of]--
	} else {
		delete(g.takenBack, of)
	}
	return left > 0
}
