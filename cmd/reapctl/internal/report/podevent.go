package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/text"
)

// MaxEventMessage is what the API server takes in an event's note.
const MaxEventMessage = 1024

// Topic is one of a container's leaks, as far as the agent needs it to decide on an
// event. Parent and Child name it from one reading to the next.
type Topic struct {
	Parent, Child string
	Verdict       record.Verdict
	// Held is what all such parents hold, and Largest what one does.
	Held, Largest, Collected, WouldCollect int
	// KeepsFailures says that the pod meets its limit until somebody changes a setting.
	KeepsFailures bool
	// Orphans says that the parent adopted them, and FromOutside that a probe may
	// have left them.
	Orphans, FromOutside bool
}

// Topics returns a container's leaks, those that hold the most first.
func Topics(c record.Target) (topics []Topic) {
	for _, l := range leaksOf(c) {
		t := Topic{
			Parent: l.pile().Name, Child: topChild(l.pile()), Verdict: l.verdict(),
			Held: l.held.Zombies, Largest: l.largest, Collected: l.cleared.Zombies,
			KeepsFailures: l.reason() == policy.KeepsFailures,
			Orphans:       l.cause().Orphans(),
			FromOutside:   l.cause() == model.Exec || l.cause() == model.LikelyExec,
		}
		if f := l.held.Forecast; f != nil {
			t.WouldCollect = f.WouldCollect
		}
		topics = append(topics, t)
	}
	return topics
}

// Is reports whether two topics are of one leak.
func (t Topic) Is(other Topic) bool { return t.Parent == other.Parent && t.Child == other.Child }

// EventMessage says in explain's sentences what was seen of a leak, what was done,
// and the next step. news comes first, and may be empty. Without a topic, the
// message is only the news.
func EventMessage(c record.Target, t Topic, news string) string {
	opening := sentences(fmt.Sprintf("Container %s:", text.Clean(c.Name, model.MaxName)), news)
	i := slices.IndexFunc(Topics(c), t.Is)
	if i < 0 || t == (Topic{}) {
		return text.Clean(opening, MaxEventMessage)
	}
	l := leaksOf(c)[i]
	next := commandFor("reapctl explain", c)
	// Collecting by hand would cost a batch its statuses.
	if collect := l.next(OnNode); collect != "" && l.verdict() == record.Leaking {
		next = collect
	}
	if next != "" {
		next = "Next, on the node: " + next
	}
	// What does not fit is left out, the least needed first. The fix and the next step stay.
	var message string
	for _, extras := range []struct {
		outlook string
		lines   int
	}{{l.outlook(), 3}, {l.outlook(), 1}, {"", 1}, {"", 0}} {
		message = Clean(sentences(opening, l.what(), extras.outlook, "Action:", l.action(), "Fix:", l.fix(), l.eventLines(extras.lines), next))
		if len(message) <= MaxEventMessage {
			return message
		}
	}
	share := (MaxEventMessage - len(next)) / 3
	return text.Clean(sentences(
		text.Clean(sentences(opening, l.what()), share-1), text.Clean("Action: "+l.action(), share-1), text.Clean("Fix: "+l.fix(), share-1), next,
	), MaxEventMessage)
}

func (l leak) eventLines(most int) string {
	heading, lines := callSites(l.source(), most)
	if len(lines) == 0 || !l.mayBeOwn() {
		return ""
	}
	return sentences("Line:", heading, strings.Join(lines, "; ")+".")
}
