package shim

import (
	"context"
	"sync"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/events"
	upstream "github.com/containerd/containerd/v2/pkg/shim"

	"github.com/reapshim/reapshim/runtime/guard"
)

// eventFilter forwards upstream's events unchanged and in order. It drops only the
// events of a container that Create made and then deleted without starting it:
// with plain runc, containerd would never have heard of that container.
type eventFilter struct {
	upstream.Publisher
	exited func(id string, pid uint32) // called for each exit, before its event is forwarded

	mu        sync.Mutex
	undecided map[string]chan struct{}
	toDrop    map[attempt]int // how many events are still to be dropped
}

// attempt identifies one try at creating a container. A retry has the same id but
// a new pid.
type attempt struct {
	id  string
	pid uint32
}

// hold delays the container's create event, and so all later events, until the
// first call of settle. Pass settle the pid of a container that is being deleted
// unstarted to drop its events, or 0 to forward them.
func (f *eventFilter) hold(id string) (settle func(deletedPID uint32)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.undecided == nil {
		f.undecided = map[string]chan struct{}{}
		f.toDrop = map[attempt]int{}
	}
	decided := make(chan struct{})
	f.undecided[id] = decided

	var once sync.Once
	return func(pid uint32) {
		once.Do(func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			if pid != 0 {
				f.toDrop[attempt{id, pid}] = 3 // create, exit and delete
			}
			delete(f.undecided, id)
			close(decided)
		})
	}
}

// Publish runs on upstream's forwarding goroutine, not in a request.
func (f *eventFilter) Publish(ctx context.Context, topic string, event events.Event) error {
	dropped := false
	_ = guard.Do("publish", func() {
		if exit, ok := event.(*eventtypes.TaskExit); ok {
			f.exited(exit.ContainerID, exit.Pid)
		}
		dropped = f.shouldDrop(event)
	})
	if dropped {
		return nil
	}
	return f.Publisher.Publish(ctx, topic, event)
}

// shouldDrop reports whether an event belongs to a container that was deleted
// unstarted. For a create event that is on hold, it first waits for settle.
func (f *eventFilter) shouldDrop(event events.Event) bool {
	var of attempt
	switch e := event.(type) {
	case *eventtypes.TaskCreate:
		of = attempt{e.ContainerID, e.Pid}
		f.mu.Lock()
		decided := f.undecided[of.id]
		f.mu.Unlock()
		if decided != nil {
			<-decided
		}
	case *eventtypes.TaskExit:
		of = attempt{e.ContainerID, e.Pid}
	case *eventtypes.TaskDelete:
		of = attempt{e.ContainerID, e.Pid}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	left := f.toDrop[of]
	if left > 1 {
		f.toDrop[of]--
	} else {
		delete(f.toDrop, of)
	}
	return left > 0
}
