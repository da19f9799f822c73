package agent

import (
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/text"
)

// labels name a container in its metrics.
type labels struct{ namespace, pod, container string }

func labelsOf(c record.Target) labels {
	const maxLabel = 253 // the longest name of a pod
	l := labels{c.Pod.Namespace, c.Pod.Name, c.Name}
	switch {
	case c.Engine == record.Podman || c.UID != 0:
		l.container = c.Namespace + "/" + c.Label()
	// Docker's and nerdctl's go by their ids, so that no series changes with an upgrade.
	case c.Pod.Name == "" || c.Name == "" && !c.Sandbox:
		l.container = c.Namespace + "/" + c.ID
	}
	return labels{text.Clean(l.namespace, maxLabel), text.Clean(l.pod, maxLabel), text.Clean(l.container, maxLabel)}
}
