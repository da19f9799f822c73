package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

// This file says what reapshim does about a leak, and what the reader can do now.

// ptraceForbidden is package collect's reason, which only Linux can import.
const ptraceForbidden model.SkipReason = "ptrace-forbidden"

// action says what has been done, and what is being done.
func (l leak) action() string {
	var done string
	if n := l.cleared.Zombies; n > 0 {
		done = fmt.Sprintf("reapshim has collected %s so far.", Count(n, "zombie"))
	}
	if l.parents == 0 {
		return done
	}
	return sentences(done, l.present())
}

func (l leak) present() string {
	c := l.c
	p := l.held
	switch {
	case p.Forecast != nil:
		return "None, under report-only. Without it, reapshim " + forecast(*p.Forecast, p.Zombies)
	case c.Refusal != nil:
		return "None, and reapctl collects nothing here: " + sentence(c.Refusal.Detail)
	case c.Kind == record.KindProcess:
		return "None by this command."
	case c.Agent: // the agent acts, whatever the shim was told
	case !c.Ours():
		return "None: the container does not run under reapshim, and no agent collects here."
	case c.ConfigError != "":
		return "None by the shim, until the node's config is mended."
	case c.ShimStandsBy():
		return "None by the shim, while the node's config disables reapshim."
	case p.Reason == "":
		return "Not known: the shim gave no report."
	}

	text := fmt.Sprintf("Leaving them for now (%s): %s", p.Reason, sentence(p.Detail))
	switch {
	case p.Due > 0:
		text = fmt.Sprintf("Collecting %d (%s): %s", p.Due, p.Reason, sentence(p.Detail))
	case l.reason() == policy.Evidence:
		text = fmt.Sprintf("Collecting within seconds (%s): %s", p.Reason, sentence(p.Detail))
	case l.betweenCollections() && l.proven():
		text = "It collects the others once there is evidence for them too, or a limit is passed."
	case l.betweenCollections():
		text = "It collects again whenever a limit is passed, or its settings ask for that."
	}
	if p.Skip != nil {
		text += fmt.Sprintf(" The last attempt was skipped (%s): %s", p.Skip.Reason, sentence(p.Skip.Detail))
	}
	return text
}

// betweenCollections reports whether the policy's reason, that the parent may yet
// wait, would contradict what has been seen of it.
func (l leak) betweenCollections() bool {
	resting := []policy.Reason{policy.Unproven, policy.Few, policy.Young, policy.NotGrowing}
	return l.cleared.Zombies > 0 && l.perMinute() > 0 && slices.Contains(resting, l.reason())
}

// forecast says what a rehearsal makes of so many zombies, as the end of a sentence.
func forecast(f model.Forecast, zombies int) string {
	if f.WouldCollect == 0 {
		return fmt.Sprintf("would leave them (%s): %s", f.Reason, sentence(f.Detail))
	}
	return fmt.Sprintf("would have collected %d of %d (%s): %s", f.WouldCollect, zombies, f.Reason, sentence(f.Detail))
}

// Misjudgement warns of the statuses that a rehearsal would have taken from a
// program that went on to ask for them. It is empty if there are none.
func Misjudgement(c record.Target) string {
	if !c.Misjudged() {
		return ""
	}
	return fmt.Sprintf("Without report-only, reapshim would have collected %s that the program then waited for. "+
		"Set reapshim/collect to \"off\" for it, or raise the limit or the grace that it passed, before you turn collecting on.", Count(c.WaitedAfterAll, "zombie"))
}

// particulars is what explain adds to the action, and a pod's event has no room for.
func (l leak) particulars() string {
	p := l.held
	var parts []string
	if l.parents > 0 && l.c.Refusal == nil && (l.c.Kind == record.KindProcess || !l.c.Watched()) {
		parts = append(parts, "reapctl collect clears the zombies now, with no restart, and reapctl agent --collect can keep them down.")
		if n := p.UnprovenFailures; n > 0 {
			parts = append(parts, fmt.Sprintf("For %s there is no evidence: a parent that still means to wait would lose the failure.", Count(n, "failed child")))
		}
	}
	if l.reason() != policy.Evidence { // whose detail gives it
		parts = append(parts, evidence(merge(p, l.cleared).Evidence))
	}
	if age := time.Duration(p.DeadForSeconds) * time.Second; age > 0 && l.c.Watched() {
		parts = append(parts, fmt.Sprintf("The oldest has been dead for at least %v.", age))
	}
	return sentences(append(parts, l.lost())...)
}

// evidence returns a sentence for each kind of evidence, the most frequent first.
func evidence(counts map[model.Evidence]uint64) string {
	var parts []string
	for _, e := range slices.SortedFunc(maps.Keys(counts), func(a, b model.Evidence) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	}) {
		parts = append(parts, fmt.Sprintf("Evidence for %d (%s): %s", counts[e], e, sentence(cmp.Or(e.Meaning(), "a newer reapctl knows this kind"))))
	}
	return sentences(parts...)
}

// lost says what a node that refuses ptrace, the record of forks or a loan costs a pile.
func (l leak) lost() string {
	if l.parents == 0 {
		return ""
	}
	var parts []string
	if skip := l.held.Skip; skip != nil && skip.Reason == ptraceForbidden {
		parts = append(parts, "This node refuses ptrace, so no zombie can be collected here.")
	}
	if l.c.ForkRecordError != "" {
		parts = append(parts, noForkRecord(l.c))
	}
	if len(parts) > 0 && l.held.Shape != model.Neglected {
		parts = append(parts, "The annotation reapshim/init: always cures orphans without ptrace or that record.")
	}
	if l.c.LoanError != "" {
		parts = append(parts, fmt.Sprintf("No pids can be lent (%s), so a fork has to fail before a leak is collected.", l.c.LoanError))
	}
	return sentences(parts...)
}

func noForkRecord(c record.Target) string {
	return fmt.Sprintf("This node refuses the record of forks (%s), so orphans that look like the parent's own children stay, and who started them is not known.", c.ForkRecordError)
}

// Command is how the reader types the command collect.
type Command string

// OnNode is the Command for a reader on the node.
const OnNode Command = "reapctl collect"

// next returns the command that clears a pile, unless it would be refused or is
// not needed.
func (l leak) next(collect Command) string {
	p := l.held
	needless := l.parents == 0 || p.Due > 0 || p.Reason == string(policy.Evidence) || l.verdict() == record.Contained
	refused := l.c.Refusal != nil || p.Skip != nil || p.Reason == string(policy.LeftAlone)
	switch {
	case needless, refused:
		return ""
	case l.c.Kind == record.KindProcess:
		return fmt.Sprintf("reapctl collect --pid %d", p.HostPID)
	}
	return commandFor(string(collect), l.c)
}

// commandFor returns a command with its target, or "" if no name of that is safe.
// Whoever creates a container chooses its pod's name, and the line gets pasted into a shell.
func commandFor(command string, c record.Target) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"
	for _, target := range []string{c.Label(), c.ID} {
		if strings.Trim(target, plain) == "" && !strings.HasPrefix(target, "-") {
			return command + " " + target
		}
	}
	return ""
}
