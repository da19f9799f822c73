package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

type warning struct {
	container       record.Target
	reason, message string
}

// warn posts the events that each reading calls for.
func (a *agent) warn(ctx context.Context, client *kube.Client, readings <-chan []record.Target) {
	typos := typoWarnings{find: func() (node.Mistyped, error) { return a.mistyped(ctx) }}
	for {
		var containers []record.Target
		select {
		case containers = <-readings:
		case <-ctx.Done():
			return
		}
		for _, n := range a.leaks.due(containers, time.Now()) {
			if a.post(ctx, client, warning{n.container, n.reason, a.lookCloser(ctx, client, n).message()}) {
				a.leaks.posted(n, time.Now())
			}
		}
		for _, w := range typos.due(containers, time.Now()) {
			if a.post(ctx, client, w) {
				typos.posted(w)
			}
		}
	}
}

// lookCloser adds what is too costly for every reading, so that an event says what
// explain says. The event is true without it.
func (a *agent) lookCloser(ctx context.Context, client *kube.Client, n notice) notice {
	if n.topic.Held > 0 && !n.container.Watched() {
		found, _ := a.machine.Explain(ctx, []string{n.container.ID})
		if len(found) == 1 && slices.ContainsFunc(report.Topics(found[0].Target), n.topic.Is) {
			n.container.Census = found[0].Census
		}
	}
	if sameLeak(n.container, n.topic).FromOutside {
		ctx, cancel := context.WithTimeout(ctx, a.machine.Timeout)
		defer cancel()
		var err error
		if n.container.Probes, err = client.Probes(ctx, n.container.Identity); err != nil {
			a.log.Info("the event cannot name the probe", "pod", n.container.Pod.String(), "error", err)
		}
	}
	return n
}

func (a *agent) post(ctx context.Context, client *kube.Client, w warning) (posted bool) {
	pod := w.container.Pod
	event := kube.PodEvent{
		Namespace: pod.Namespace, Pod: pod.Name, UID: pod.UID, Node: a.nodeName,
		Reason: w.reason, Message: w.message, GoodNews: w.reason == collectedReason || w.reason == goneReason,
	}
	if err := client.PostEvent(ctx, event); err != nil {
		a.metrics.podEvents.WithLabelValues("failed").Inc()
		a.log.Error("cannot post an event", "pod", pod.String(), "error", err)
		return false
	}
	a.metrics.podEvents.WithLabelValues("posted").Inc()
	a.log.Info("posted an event", "pod", pod.String(), "message", w.message)
	return true
}

// forkRecordError returns why some container's watcher cannot record its forks.
func forkRecordError(containers []record.Target) error {
	for _, c := range containers {
		if c.Census != nil && c.ForkRecordError != "" {
			return errors.New(c.ForkRecordError)
		}
	}
	return nil
}
