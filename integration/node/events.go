package node

import (
	"context"
	"slices"
	"sync"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/typeurl/v2"
	"google.golang.org/protobuf/proto"
)

const markTopic = "/node/mark"

// Event is one event from containerd's bus.
type Event struct {
	Topic string
	// Payload is, for instance, an *events.TaskExit. It is nil if the test
	// does not import its type.
	Payload proto.Message
}

// Events records a daemon's events, until the daemon or the test ends.
type Events struct {
	daemon *Daemon
	mu     sync.Mutex
	seen   []Event
}

// Events starts recording. No event published after it returns is missed.
func (d *Daemon) Events(t T) *Events {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	e := &Events{daemon: d}
	envelopes, errs := d.Client.Subscribe(ctx)
	go func() {
		for {
			select {
			case envelope := <-envelopes:
				e.record(envelope)
			case <-errs:
				return
			}
		}
	}()
	e.Sync(t)
	return e
}

func (e *Events) record(envelope *events.Envelope) {
	decoded, _ := typeurl.UnmarshalAny(envelope.Event)
	payload, _ := decoded.(proto.Message)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.seen = append(e.seen, Event{Topic: envelope.Topic, Payload: payload})
}

// Sync waits until all that the daemon has published so far is recorded.
func (e *Events) Sync(t T) {
	t.Helper()
	ctx, mark := Context(t, "default"), unique("mark")
	Eventually(t, "the event stream", func() bool {
		Must(t, e.daemon.Client.EventService().Publish(ctx, markTopic, &eventtypes.TaskStart{ContainerID: mark}))
		return len(e.Of(mark)) > 0
	})
}

// Of returns the events so far whose payload has this container's id.
func (e *Events) Of(id string) []Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(e.seen), func(event Event) bool {
		about, ok := event.Payload.(interface{ GetContainerID() string })
		return !ok || about.GetContainerID() != id
	})
}

// Await waits for a container's first event on a topic.
func (e *Events) Await(t T, id, topic string) Event {
	t.Helper()
	var found Event
	Eventually(t, topic+" of "+id, func() bool {
		return slices.ContainsFunc(e.Of(id), func(event Event) bool {
			found = event
			return event.Topic == topic
		})
	})
	return found
}
