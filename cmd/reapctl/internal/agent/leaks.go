package agent

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

// The reasons of events. The last two are Normal events that follow a warning.
const (
	leakReason      = "ZombieLeak"
	typoReason      = "ReapshimIgnored"
	misjudgedReason = "ReapshimWouldMisjudge"
	collectedReason = "ZombiesCollected"
	goneReason      = "ZombiesGone"
)

const (
	// maxWarnings is for one reading; the other pods have their turn in the next.
	maxWarnings = 5
	// retryAfter is the wait after an event that could not be posted.
	retryAfter = time.Minute
	maxMessage = report.MaxEventMessage
)

// leaks decides which pods to tell of their zombies. It reads no clock.
type leaks struct {
	// A parent leaks if it holds this many zombies for this long, or if the
	// collector has had to step in, or would have.
	zombies int
	after   time.Duration
	// every is the least time between two warnings of one pod, unless the first has
	// been overtaken.
	every time.Duration

	// started is when the agent did. An earlier one has told of what came before.
	started time.Time

	containers map[string]history // by keyOf; nil before the first reading
	quietUntil map[record.Pod]time.Time
}

type history struct {
	pileSince   time.Time // zero while no parent holds enough
	failedForks uint64    // as last read
	cannotFork  bool      // forks have failed since the last event, among zombies

	// The rest is about the last event.
	told         *report.Topic // nil if there has been none
	toldOfForks  bool          // it said that forks have failed
	escalated    bool          // it, or one since the pod's last turn, came early for that reason
	collected    uint64        // how many had been collected
	wouldCollect int           // the most that a rehearsal has forecast
	misjudged    bool          // the pod knows of a rehearsal's mistake
	retryAt      time.Time     // of an event that is out of turn
}

// notice is an event that is due.
type notice struct {
	container record.Target
	reason    string
	topic     report.Topic
	news      string // the first sentence, if any
	outOfTurn bool
}

func (n notice) message() string { return report.EventMessage(n.container, n.topic, n.news) }

func keyOf(c record.Target) string { return c.Namespace + "/" + c.ID }

// due takes in a reading and returns the events to post. Report each to posted.
func (l *leaks) due(containers []record.Target, now time.Time) (notices []notice) {
	if l.quietUntil == nil {
		l.quietUntil = map[record.Pod]time.Time{}
	}
	maps.DeleteFunc(l.quietUntil, func(_ record.Pod, until time.Time) bool { return !now.Before(until) })

	histories := map[string]history{}
	for _, c := range containers {
		h := l.observe(c, now)
		if c.Pod.Name != "" && len(notices) < maxWarnings {
			_, quiet := l.quietUntil[c.Pod]
			if n, ok := h.followUp(c, quiet); ok && !now.Before(h.retryAt) {
				n.outOfTurn = true
				notices = append(notices, n)
				h.retryAt = now.Add(retryAfter)
			} else if n, ok := l.judge(c, h, now); ok && !quiet {
				notices = append(notices, n)
				l.quietUntil[c.Pod] = now.Add(min(retryAfter, l.every))
			}
		}
		histories[keyOf(c)] = h
	}
	l.containers = histories
	return notices
}

// observe returns a container's history, brought up to date.
func (l *leaks) observe(c record.Target, now time.Time) history {
	h := l.containers[keyOf(c)]
	switch {
	case c.Census == nil: // not seen this time
		return h
	case len(c.Parents) == 0 || c.Parents[0].Zombies < l.zombies:
		h.pileSince = time.Time{}
	case h.pileSince.IsZero():
		h.pileSince = now
	}
	pids, _ := c.Tightest()
	failed := c.Pids.FailedForks + c.PodPids.FailedForks
	if l.containers == nil && pids.Used < pids.Limit {
		h.failedForks = failed // they may be days old, and it can fork now
	}
	// Zombies are to blame if they fill a tenth of the limit.
	toBlame := pids.Limit > 0 && uint64(c.Zombies)*10 >= pids.Limit && len(c.Parents) > 0
	h.cannotFork = (h.cannotFork || failed > h.failedForks) && toBlame
	h.failedForks = failed
	return h
}

// judge returns the warning that a container has earned, if any.
func (l *leaks) judge(c record.Target, h history, now time.Time) (notice, bool) {
	if c.Census != nil && h.cannotFork {
		return forksFailed(c), true
	}
	lasts := !h.pileSince.IsZero() && now.Sub(h.pileSince) >= l.after
	collected := c.Collected() > h.collected && c.LastCollected != nil && !c.LastCollected.Time.Before(l.started)
	for _, t := range report.Topics(c) {
		switch {
		case t.KeepsFailures, lasts && t.Largest >= l.zombies,
			collected && t.Collected > 0 && t.Parent == c.LastCollected.ParentName,
			t.WouldCollect > 0 && c.WouldCollect() > h.wouldCollect:
			return notice{container: c, reason: leakReason, topic: t}, true
		}
	}
	return notice{}, false
}

func forksFailed(c record.Target) notice {
	pids, _ := c.Tightest()
	return notice{container: c, reason: leakReason, topic: report.Topics(c)[0], news: fmt.Sprintf("Forks have failed at the pids limit of %d.", pids.Limit)}
}

// followUp returns the event that is due because the last one is no longer true.
// Each needs an earlier event to overtake, so they cannot go on and on.
func (h history) followUp(c record.Target, quiet bool) (notice, bool) {
	if c.Misjudged() && !h.misjudged {
		return notice{container: c, reason: misjudgedReason, news: report.Misjudgement(c)}, true
	}
	if h.told == nil || c.Census == nil {
		return notice{}, false
	}
	told := *h.told
	now := sameLeak(c, told)
	pending := told.Held > 0 && (told.Verdict != record.Contained || told.Collected == 0 || h.toldOfForks)
	switch {
	case pending && now.Collected > told.Collected:
		news := fmt.Sprintf("Since the last event, reapshim has collected %s.", report.Count(now.Collected-told.Collected, "zombie"))
		if pids, _ := c.Tightest(); h.toldOfForks && pids.Used < pids.Limit+pids.Lent {
			news += " There is room to fork again."
		}
		return notice{container: c, reason: collectedReason, topic: now, news: news}, true
	case pending && now.Held <= told.Held/4:
		news := fmt.Sprintf("%q now holds %d of the %s of the last event. It has waited for the others or ended, or somebody has run reapctl collect.",
			told.Parent, now.Held, report.Count(told.Held, "zombie"))
		if told.Verdict == record.Holding {
			news += " Nothing needs doing."
		} else {
			news += " If they come back, that event has the fix."
		}
		return notice{container: c, reason: goneReason, news: news}, true
	case quiet && h.cannotFork && !h.toldOfForks && !h.escalated:
		return forksFailed(c), true
	}
	return notice{}, false
}

// sameLeak finds a topic in a later reading. Its most frequent child may have changed.
func sameLeak(c record.Target, earlier report.Topic) report.Topic {
	topics := report.Topics(c)
	i := slices.IndexFunc(topics, earlier.Is)
	if i < 0 {
		i = slices.IndexFunc(topics, func(t report.Topic) bool { return t.Parent == earlier.Parent && t.Orphans == earlier.Orphans })
	}
	if i < 0 {
		return report.Topic{}
	}
	return topics[i]
}

func (l *leaks) posted(n notice, now time.Time) {
	c := n.container
	h := l.containers[keyOf(c)]
	h.retryAt = time.Time{}
	if n.reason == misjudgedReason {
		h.misjudged = true
		l.containers[keyOf(c)] = h
		return
	}
	if _, quiet := l.quietUntil[c.Pod]; !n.outOfTurn || !quiet {
		l.quietUntil[c.Pod] = now.Add(l.every)
	}
	h.told = &n.topic
	if n.reason == leakReason {
		h.toldOfForks = h.cannotFork
		h.escalated = n.outOfTurn
	} else {
		h.told.Held = 0 // nothing is pending any more
		h.toldOfForks = false
	}
	h.cannotFork = false
	h.collected = c.Collected()
	h.wouldCollect = max(h.wouldCollect, c.WouldCollect())
	l.containers[keyOf(c)] = h
}
