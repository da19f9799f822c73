package agent

import (
	"context"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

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
		for _, w := range append(a.leaks.due(containers, time.Now()), typos.due(containers, time.Now())...) {
			pod := w.container.Pod.String()
			event := kube.PodEvent{
				Namespace: w.container.Pod.Namespace, Pod: w.container.Pod.Name, UID: w.container.Pod.UID,
				Node: a.nodeName, Reason: w.reason, Message: w.message,
			}
			if err := client.PostEvent(ctx, event); err != nil {
				a.metrics.podEvents.WithLabelValues("failed").Inc()
				a.log.Error("cannot post an event", "pod", pod, "error", err)
				continue
			}
			if w.reason == typoReason {
				typos.posted(w)
			} else {
				a.leaks.posted(w, time.Now())
			}
			a.metrics.podEvents.WithLabelValues("posted").Inc()
			a.log.Info("posted an event", "pod", pod, "message", w.message)
		}
	}
}
