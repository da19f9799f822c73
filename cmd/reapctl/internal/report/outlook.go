package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

// outlook says where a pile is heading if nobody collects it.
func outlook(c record.Target, p model.Pile) string {
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	if p.PerMinute > 0 {
		say("The pile grows by about %g a minute.", p.PerMinute)
	}
	pids, ofPod := c.Tightest()
	limit := fmt.Sprintf("The pids limit of %d", pids.Limit)
	if ofPod {
		limit = fmt.Sprintf("The pod's pids limit of %d", pids.Limit)
	}
	var growth float64
	for _, pile := range c.Parents {
		growth += pile.PerMinute
	}
	switch {
	case pids.Limit == 0:
	case pids.Used >= pids.Limit+pids.Lent:
		say("%s is used up, so every fork fails.", limit)
	case pids.Used >= pids.Limit:
		say("%s is used up, and forks draw on the loan.", limit)
	case p.PerMinute > 0:
		say("%s is reached in about %s if nothing is collected.", limit, roughly(float64(pids.Limit-pids.Used)/growth))
	}
	if program := c.Programs[p.HostPID]; program.MaxProcesses > 0 {
		say("The parent's ulimit -u is %d: its forks fail once user %d has that many threads and zombies on the whole node.",
			program.MaxProcesses, program.UID)
	}
	return strings.Join(sentences, " ")
}

func roughly(minutes float64) string {
	switch d := time.Duration(min(minutes, 1e7) * float64(time.Minute)); {
	case d < 2*time.Minute:
		return Count(max(1, int(d.Seconds())), "second")
	case d < 2*time.Hour:
		return Count(int(d.Minutes()), "minute")
	case d < 48*time.Hour:
		return Count(int(d.Hours()), "hour")
	default:
		return Count(int(d.Hours()/24), "day")
	}
}

// Command is how the reader types the command collect.
type Command string

// OnNode is the Command for a reader on the node.
const OnNode Command = "reapctl collect"

// next returns the command that clears a pile, unless it would be refused or is
// not needed.
func next(c record.Target, p model.Pile, collect Command) string {
	switch {
	case c.Refusal != nil, p.Skip != nil, p.Due > 0, p.Reason == string(policy.Evidence), p.Reason == string(policy.LeftAlone):
		return ""
	case c.Kind == record.KindProcess:
		return fmt.Sprintf("reapctl collect --pid %d", p.HostPID)
	}
	// Whoever creates a container chooses its pod's name, and this line gets pasted into a shell.
	target := c.Label()
	if !pastable(target) {
		target = c.ID
	}
	if !pastable(target) {
		return ""
	}
	return string(collect) + " " + target
}

func pastable(word string) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"
	return strings.Trim(word, plain) == "" && !strings.HasPrefix(word, "-")
}

// byHand tells what clears a pile that no shim watches, and at what risk.
func byHand(p model.Pile) string {
	text := " reapctl collect clears the zombies now, with no restart, and reapctl agent --collect can keep them down." + evidence(p.Evidence)
	if n := p.UnprovenFailures; n > 0 {
		text += fmt.Sprintf(" For %s there is no evidence: a parent that still means to wait would lose the failure.", Count(n, "failed child"))
	}
	return text
}

// keptInCheck reports whether a parent is between two collections. The policy's
// reason, that it may yet wait, would then contradict what has been seen of it.
func keptInCheck(c record.Target, p model.Pile) bool {
	resting := slices.Contains([]policy.Reason{policy.Unproven, policy.Few, policy.Young, policy.NotGrowing}, policy.Reason(p.Reason))
	byPile := c.Settings == nil || c.Settings.Collect != settings.CollectEager
	return resting && byPile && p.PerMinute > 0 && c.LastCollected != nil && c.LastCollected.ParentName == p.Name
}

// fromProbes points to exec probes, whose orphans come from sessions of their own.
func fromProbes(p model.Pile) string {
	watchdogs := len(p.Children) > 0 && p.Children[0].Name == "timeout"
	if p.PID != 1 || p.Shape != model.Orphans || !watchdogs && p.Evidence[model.OtherSession] == 0 {
		return ""
	}
	return " They look like what an exec probe leaves behind: see the pod's liveness, readiness and startup probes."
}
