package report

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

// LossWarning warns that a parent loses failed children without evidence.
func LossWarning(label, verb string, p model.Pile) string {
	return Clean(fmt.Sprintf(
		"Warning: %s: %s the status of %s from %s[%d], with no evidence that it will never wait. If it does wait, it may take a failure for a success.",
		label, verb, Count(p.UnprovenFailures, "failed child"), p.Name, p.PID))
}

// outcomes yields each outcome of a document, with its label.
func outcomes(d record.Collections) iter.Seq2[string, record.Outcome] {
	return func(yield func(string, record.Outcome) bool) {
		for _, c := range d.Containers {
			if !yield(c.Label(), c.Outcome) {
				return
			}
		}
		for _, p := range d.Host {
			if !yield(p.Label(), p.Outcome) {
				return
			}
		}
	}
}

// rehearsed reports whether an outcome is that of a dry run under report-only.
func rehearsed(o record.Outcome) bool {
	return o.DryRun && len(o.Parents) > 0 && !slices.ContainsFunc(o.Parents, func(p model.CollectedPile) bool { return p.Forecast == nil })
}

// Collections returns the text of collect.
func Collections(d record.Collections) string {
	var out strings.Builder
	say := func(format string, args ...any) { out.WriteString(Clean(fmt.Sprintf(format, args...)) + "\n") }
	for label, o := range outcomes(d) {
		switch {
		case o.CutShort:
			say("%s: %s. Some may have been collected: run it again, or raise --timeout", label, o.Error)
		case o.Error != "":
			say("%s: %s", label, o.Error)
		case o.Zombies == 0:
			say("%s: no zombies", label)
		case rehearsed(o):
			would := 0
			for _, p := range o.Parents {
				would += p.Forecast.WouldCollect
			}
			say("%s: nothing is collected under report-only. Without it, reapshim would have collected %d of %s", label, would, Count(o.Zombies, "zombie"))
		case o.DryRun:
			say("%s: would collect %d of %s", label, o.Due, Count(o.Zombies, "zombie"))
		default:
			say("%s: collected %d of %s", label, o.Collected, Count(o.Zombies, "zombie"))
		}
		for _, p := range o.Parents {
			if rehearsed(o) {
				say("  %s[%d] (%s): %s", p.Name, p.PID, children(p.Pile), forecast(*p.Forecast, p.Zombies))
				continue
			}
			taken := p.Collected
			if o.DryRun {
				taken = p.Due
			}
			say("  %s[%d]: %d of %d (%s)", p.Name, p.PID, taken, p.Zombies, children(p.Pile))
			if p.Skip != nil {
				say("    skipped (%s): %s", p.Skip.Reason, p.Skip.Detail)
			} else if p.Due == 0 {
				say("    left (%s): %s", p.Reason, p.Detail)
			}
		}
	}
	return cmp.Or(out.String(), "No container holds zombies.\n")
}

// CollectionError returns the error that collect ends with. It counts as left what
// was refused, and not what was too young: a busy container always has some of those.
func CollectionError(d record.Collections, all bool) error {
	var total, failed, cutShort, left int
	for _, o := range outcomes(d) {
		total++
		if o.Error != "" {
			failed++
		}
		if o.CutShort {
			cutShort++
		}
		for _, p := range o.Parents {
			if p.Reason == string(policy.LeftAlone) && !rehearsed(o) {
				left += p.Zombies
			} else if p.Skip != nil && !o.DryRun {
				left += p.Due - p.Collected
			}
		}
	}
	code := exitcode.Incomplete
	if failed == total && !all {
		code = exitcode.Failed
	}
	switch {
	case cutShort > 0:
		return exitcode.With(code, errors.New("the collection was cut short, and some statuses may be gone"))
	case failed > 0 && code == exitcode.Failed:
		return errors.New("nothing was collected")
	case failed > 0:
		return exitcode.With(code, fmt.Errorf("nothing was collected from %s", Count(failed, "container")))
	case left > 0:
		return exitcode.With(exitcode.Found, fmt.Errorf("%s cannot be collected", Count(left, "zombie")))
	}
	return nil
}
