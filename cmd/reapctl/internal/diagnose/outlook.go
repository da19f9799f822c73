package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

// outlook says where a pile is heading if nobody collects it.
func outlook(c inventory.Container, p model.Pile) string {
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
	case pids.Used >= pids.Limit:
		say("%s is used up, so every fork fails.", limit)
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

// next returns the command that clears a pile, unless it would be refused or is
// not needed.
func next(c inventory.Container, p model.Pile) string {
	switch {
	case c.Refusal != nil, p.Skip != nil, p.Due > 0, p.Reason == string(policy.Evidence), p.Reason == string(policy.LeftAlone):
		return ""
	case c.OneProcess:
		return fmt.Sprintf("reapctl collect --pid %d", p.HostPID)
	}
	// Whoever creates a container chooses its pod's name, and this line gets pasted into a shell.
	target := c.Bundle.Label()
	if strings.Trim(target, "abcdefghijklmnopqrstuvwxyz0123456789/.-") != "" || strings.HasPrefix(target, "-") {
		target = c.Bundle.ID
	}
	return "reapctl collect " + target
}

// byHand tells what clears a pile that no shim watches, and at what risk.
func byHand(p model.Pile) string {
	text := " reapctl collect clears the zombies now, with no restart, and reapctl agent --collect can keep them down." + evidence(p.Evidence)
	if n := UnprovenFailures(p); n > 0 {
		text += fmt.Sprintf(" For %s there is no evidence: a parent that still means to wait would lose the failure.", Count(n, "failed child"))
	}
	return text
}

// UnprovenFailures counts a parent's failed children that have no evidence. Shims
// of release 3bdb0da count only the failures, and know no evidence.
func UnprovenFailures(p model.Pile) int {
	if p.UnprovenFailures > 0 || len(p.Evidence) > 0 {
		return p.UnprovenFailures
	}
	failed := 0
	for _, group := range p.Children {
		failed += group.Failed
	}
	return failed
}

// keptInCheck reports whether a parent is between two collections. The policy's
// reason, that it may yet wait, would then contradict what has been seen of it.
func keptInCheck(c inventory.Container, p model.Pile) bool {
	resting := slices.Contains([]policy.Reason{policy.Unproven, policy.Few, policy.Young, policy.NotGrowing}, policy.Reason(p.Reason))
	byPile := c.Settings == nil || c.Settings.Collect != "eager"
	return resting && byPile && p.PerMinute > 0 && c.LastCollected != nil && c.LastCollected.Parent == p.Name
}

// fromProbes points to exec probes, whose orphans come from sessions of their own.
func fromProbes(p model.Pile) string {
	watchdogs := len(p.Children) > 0 && p.Children[0].Name == "timeout"
	if p.PID != 1 || p.Shape != model.Orphans || !watchdogs && p.Evidence[model.OtherSession] == 0 {
		return ""
	}
	return " They look like what an exec probe leaves behind: see the pod's liveness, readiness and startup probes."
}
