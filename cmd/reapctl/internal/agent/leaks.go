package agent

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/text"
)

const (
	leakReason = "ZombieLeak"
	typoReason = "ReapshimIgnored"

	// maxWarnings is for one reading; the other pods have their turn in the next.
	maxWarnings = 5
	// retryAfter is the wait after an event that could not be posted.
	retryAfter = time.Minute
	// maxMessage is what the API server takes in an event's note.
	maxMessage = 1024
)

// leaks decides which pods to warn of. It reads no clock.
type leaks struct {
	// A parent leaks if it holds this many zombies for this long, or if the
	// collector has had to step in.
	zombies int
	after   time.Duration
	// every is the least time between two warnings of one pod.
	every time.Duration

	// started is when the agent did. An earlier one has told of what came before.
	started time.Time

	containers map[string]history // by keyOf; nil before the first reading
	quietUntil map[record.Pod]time.Time
}

type history struct {
	pileSince   time.Time // zero while no parent holds enough
	warnedOf    uint64    // how many had been collected at the last warning
	failedForks uint64    // as last read
	cannotFork  bool      // forks have failed since the last warning, among zombies
}

type warning struct {
	container       record.Target
	reason, message string
}

func keyOf(c record.Target) string { return c.Namespace + "/" + c.ID }

// due takes in a reading and returns the warnings to post. Report each to posted.
func (l *leaks) due(containers []record.Target, now time.Time) []warning {
	if l.quietUntil == nil {
		l.quietUntil = map[record.Pod]time.Time{}
	}
	maps.DeleteFunc(l.quietUntil, func(_ record.Pod, until time.Time) bool { return !now.Before(until) })

	var warnings []warning
	histories := map[string]history{}
	for _, c := range containers {
		h := l.containers[keyOf(c)]
		switch {
		case c.Census == nil: // not seen this time
		case len(c.Parents) == 0 || c.Parents[0].Zombies < l.zombies:
			h.pileSince = time.Time{}
		case h.pileSince.IsZero():
			h.pileSince = now
		}
		if c.Census != nil {
			pids, _ := c.Tightest()
			failed := c.Pids.FailedForks + c.PodPids.FailedForks
			if l.containers == nil && pids.Used < pids.Limit {
				h.failedForks = failed // they may be days old, and it can fork now
			}
			// Zombies are to blame if they fill a tenth of the limit.
			h.cannotFork = (h.cannotFork || failed > h.failedForks) && pids.Limit > 0 && uint64(c.Zombies)*10 >= pids.Limit && len(c.Parents) > 0
			h.failedForks = failed
		}
		histories[keyOf(c)] = h

		if _, quiet := l.quietUntil[c.Pod]; quiet || c.Pod.Name == "" || len(warnings) == maxWarnings {
			continue
		}
		if finding, leaking := l.judge(c, h, now); leaking {
			what := strings.TrimSpace(finding.What + " " + finding.Outlook)
			if h.cannotFork && c.Census != nil {
				pids, _ := c.Tightest()
				what = fmt.Sprintf("Forks have failed at the pids limit of %d. %s", pids.Limit, what)
			}
			message := fmt.Sprintf("Container %s: %s Action: %s Fix: %s", c.Name, what, finding.Action, finding.Fix)
			warnings = append(warnings, warning{c, leakReason, text.Clean(message, maxMessage)})
			l.quietUntil[c.Pod] = now.Add(min(retryAfter, l.every))
		}
	}
	l.containers = histories
	return warnings
}

func (l *leaks) judge(c record.Target, h history, now time.Time) (record.Finding, bool) {
	switch {
	case c.Census != nil && (h.cannotFork || keepsFailures(c) || !h.pileSince.IsZero() && now.Sub(h.pileSince) >= l.after):
		return report.PileFinding(c, c.Parents[0], report.OnNode), true
	case c.Collected() > h.warnedOf && c.LastCollected != nil && !c.LastCollected.Time.Before(l.started):
		return report.CollectedFinding(c), true
	}
	return record.Finding{}, false
}

// keepsFailures reports whether a pod meets its limit until somebody changes a setting.
func keepsFailures(c record.Target) bool {
	return len(c.Parents) > 0 && c.Parents[0].Reason == string(policy.KeepsFailures)
}

func (l *leaks) posted(w warning, now time.Time) {
	c := w.container
	l.quietUntil[c.Pod] = now.Add(l.every)
	h := l.containers[keyOf(c)]
	h.cannotFork = false
	h.warnedOf = c.Collected()
	l.containers[keyOf(c)] = h
}
