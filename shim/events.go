package shim

import (
	"context"
	"sync"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/events"
	upstream "github.com/containerd/containerd/v2/pkg/shim"

	"github.com/reapshim/reapshim/runtime/guard"
)

// eventFilter passes the stock events on unchanged and in order, but for those of
// a container that Create took back. Under runc that container never existed.
type eventFilter struct {
	upstream.Publisher
	exited func(id string, pid uint32) // hears of each exit before anybody else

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
func (f *eventFilter) hold(id string) (settle func(takenBack uint32)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.undecided == nil {
		f.undecided = map[string]chan struct{}{}
		f.takenBack = map[life]int{}
	}
	decided := make(chan struct{})
	f.undecided[id] = decided

	var once sync.Once
	return func(pid uint32) {
		once.Do(func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			if pid != 0 {
				f.takenBack[life{id, pid}] = 3 // create, exit and delete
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
		dropped = f.isTakenBack(event)
	})
	if dropped {
		return nil
	}
	return f.Publisher.Publish(ctx, topic, event)
}

// isTakenBack waits, for a create event, until that is settled.
func (f *eventFilter) isTakenBack(event events.Event) bool {
	var of life
	switch e := event.(type) {
	case *eventtypes.TaskCreate:
		of = life{e.ContainerID, e.Pid}
		f.mu.Lock()
		decided := f.undecided[of.id]
		f.mu.Unlock()
		if decided != nil {
			<-decided
		}
	case *eventtypes.TaskExit:
		of = life{e.ContainerID, e.Pid}
	case *eventtypes.TaskDelete:
		of = life{e.ContainerID, e.Pid}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	left := f.takenBack[of]
	if left > 1 {
		f.takenBack[of]--
	} else {
		delete(f.takenBack, of)
	}
	return left > 0
}
