package exits

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	eventsapi "github.com/containerd/containerd/api/services/ttrpc/events/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/log"
	"github.com/containerd/ttrpc"
	"github.com/containerd/typeurl/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/reapshim/reapshim/internal/model"
)

const (
	topicExit    = "/reap/exit"
	topicSummary = "/reap/summary"

	typeExit    = "application/vnd.reapshim.exit.v1"
	typeSummary = "application/vnd.reapshim.summary.v1"
)

// Event is one message for containerd's bus.
//
// The payload is a Descriptor because ctr prints only types that it was built
// with, and of those this one carries free fields and is no event of
// containerd's. A subscriber that goes by type could take a TaskExit for the
// death of the container.
type Event struct {
	Topic   string
	Payload *types.Descriptor
}

func exitEvent(r model.Exit) Event {
	fields := map[string]string{
		"container": r.ContainerID,
		"by":        string(r.By),
		"pid":       strconv.Itoa(r.InnerPID),
		"status":    strconv.Itoa(r.Status),
		"time":      r.Time.UTC().Format(time.RFC3339Nano),
	}
	if r.Name != "" {
		fields["name"] = r.Name
	}
	if r.ParentName != "" {
		fields["parent"] = r.ParentName
	}
	if r.Evidence != "" {
		fields["evidence"] = string(r.Evidence)
	}
	if r.Signal != 0 {
		fields["signal"] = strconv.Itoa(r.Signal)
	}
	return Event{topicExit, &types.Descriptor{MediaType: typeExit, Annotations: fields}}
}

func summaryEvent(s Summary) Event {
	return Event{topicSummary, &types.Descriptor{MediaType: typeSummary, Annotations: map[string]string{
		"container": s.ContainerID,
		"by":        string(s.By),
		"count":     strconv.FormatUint(s.Count, 10),
	}}}
}

// Publisher delivers events. The hub calls it from one goroutine.
type Publisher interface {
	// Publish may block for as long as ctx lasts. After an error the hub counts
	// the event again, so it must not be delivered later.
	Publish(ctx context.Context, event Event) error
}

// forward moves a feed to the bus. While the bus fails, the exits pile up as
// sums, and the feed offers those again once a second.
func forward(ctx context.Context, feed *Feed, publisher Publisher) {
	failing := false
	for ctx.Err() == nil {
		batch, err := feed.Next(ctx)
		if err != nil {
			return
		}
		rest, err := publish(ctx, publisher, batch)
		if err != nil {
			if feed.isClosed() {
				return
			}
			if !failing {
				log.G(ctx).WithError(err).Warn("cannot publish reaped exits; summing them until containerd answers")
			}
			feed.putBack(rest)
		}
		failing = err != nil
	}
}

// publish stops at the first error, and returns what was not delivered.
func publish(ctx context.Context, publisher Publisher, b Batch) (Batch, error) {
	for ; len(b.Records) > 0; b.Records = b.Records[1:] {
		if err := publisher.Publish(ctx, exitEvent(b.Records[0])); err != nil {
			return b, err
		}
	}
	for ; len(b.Summaries) > 0; b.Summaries = b.Summaries[1:] {
		if err := publisher.Publish(ctx, summaryEvent(b.Summaries[0])); err != nil {
			return b, err
		}
	}
	return b, nil
}

// Bus publishes to containerd over a connection of its own.
//
// We cannot use upstream's publisher. It keeps a goroutine for each failed event
// and retries it later, after we have counted the event again. It also has a
// single queue and connection, so our events would delay /tasks/exit.
type Bus struct {
	socket string
	client *ttrpc.Client
}

// NewBus returns a publisher for containerd's ttrpc address. It connects when
// there is something to send, and takes the namespace from the hub's context.
func NewBus(ttrpcAddress string) *Bus {
	return &Bus{socket: strings.TrimPrefix(ttrpcAddress, "unix://")}
}

// Publish sets no deadline: a stopped containerd still reads the request when
// it goes on, and the event would be counted twice.
func (b *Bus) Publish(ctx context.Context, event Event) error {
	namespace, err := namespaces.NamespaceRequired(ctx)
	if err != nil {
		return err
	}
	payload, err := typeurl.MarshalAnyToProto(event.Payload)
	if err != nil {
		return err
	}
	request := &eventsapi.ForwardRequest{Envelope: &types.Envelope{
		Timestamp: timestamppb.Now(),
		Namespace: namespace,
		Topic:     event.Topic,
		Event:     payload,
	}}

	// An old connection may be to a containerd that has since been restarted.
	if b.client != nil && b.send(ctx, request) == nil {
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", b.socket)
	if err != nil {
		return fmt.Errorf("connect to containerd: %w", err)
	}
	b.client = ttrpc.NewClient(conn)
	return b.send(ctx, request)
}

func (b *Bus) send(ctx context.Context, request *eventsapi.ForwardRequest) error {
	_, err := eventsapi.NewTTRPCEventsClient(b.client).Forward(ctx, request)
	if err != nil {
		_ = b.client.Close()
		b.client = nil
	}
	return err
}
