package agent

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/text"
)

// typoWarnings warns each pod once of its annotations that reapshim ignores.
type typoWarnings struct {
	find func() (node.Mistyped, error)

	done       map[record.Pod]bool // it has none, or has been warned
	quietUntil time.Time
}

// due asks containerd only while there are pods that are not done. Report each
// warning to posted.
func (t *typoWarnings) due(containers []record.Target, now time.Time) (warnings []warning) {
	present := map[record.Pod]bool{}
	unchecked := map[record.Pod]record.Target{}
	for _, c := range containers {
		// A sandbox alone has no containers yet for an annotation to name.
		present[c.Pod] = true
		if c.Pod.Name != "" && !c.Sandbox && !t.done[c.Pod] {
			unchecked[c.Pod] = c
		}
	}
	maps.DeleteFunc(t.done, func(pod record.Pod, _ bool) bool { return !present[pod] })
	if len(unchecked) == 0 || now.Before(t.quietUntil) {
		return nil
	}
	mistyped, err := t.find()
	if t.done == nil {
		t.done = map[record.Pod]bool{}
	}
	for pod, c := range unchecked {
		if found := mistyped.Of(pod); found == nil {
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

func (t *typoWarnings) posted(w warning) {
	t.done[w.container.Pod] = true
	t.quietUntil = time.Time{}
}

func (a *agent) mistyped(ctx context.Context) (node.Mistyped, error) {
	ctx, cancel := context.WithTimeout(ctx, a.machine.Timeout)
	defer cancel()
	all := node.Mistyped{}
	var errs []error
	for _, address := range *a.reader.services.Load() {
		found, err := node.FindMistyped(ctx, address)
		maps.Copy(all, found)
		errs = append(errs, err)
	}
	return all, errors.Join(errs...)
}
