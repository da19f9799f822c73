package agent

import (
	"context"
	"maps"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/daemon"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/pods"
	"github.com/reapshim/reapshim/runtime/text"
)

// typoWarnings warns each pod once of its annotations that reapshim ignores.
type typoWarnings struct {
	find func() (map[bundle.Pod][]string, error)

	done       map[bundle.Pod]bool // it has none, or has been warned
	quietUntil time.Time
}

// due asks containerd only while there are pods that are not done. Report each
// warning to posted.
func (t *typoWarnings) due(containers []inventory.Container, now time.Time) (warnings []warning) {
	present, unchecked := map[bundle.Pod]bool{}, map[bundle.Pod]inventory.Container{}
	for _, c := range containers {
		// A sandbox alone has no containers yet for an annotation to name.
		if present[c.Pod] = true; c.Pod.Name != "" && !c.Sandbox && !t.done[c.Pod] {
			unchecked[c.Pod] = c
		}
	}
	maps.DeleteFunc(t.done, func(pod bundle.Pod, _ bool) bool { return !present[pod] })
	if len(unchecked) == 0 || now.Before(t.quietUntil) {
		return nil
	}
	mistyped, err := t.find()
	if t.done == nil {
		t.done = map[bundle.Pod]bool{}
	}
	for pod, c := range unchecked {
		if found := pods.Of(mistyped, pod); found == nil {
			t.done[pod] = err == nil
		} else if len(warnings) < maxWarnings {
			warnings = append(warnings, warning{c, typoReason, text.Clean(strings.Join(found, " "), maxMessage)})
		}
	}
	if err != nil || warnings != nil {
		t.quietUntil = now.Add(retryAfter)
	}
	return warnings
}

func (t *typoWarnings) posted(w warning) { t.done[w.container.Pod], t.quietUntil = true, time.Time{} }

func (a *agent) mistyped(ctx context.Context) (map[bundle.Pod][]string, error) {
	d, err := daemon.Find(a.address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	return pods.Mistyped(ctx, d.Address)
}
