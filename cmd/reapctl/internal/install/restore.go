package install

import (
	"fmt"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/runtime/settings"
)

// restoreConfig puts back the old text of each of containerd's files that still
// has our new one. From a file that has been edited since, it takes only what is
// ours.
func (s *site) restoreConfig() error {
	journal := s.record.Pending
	changes := slices.DeleteFunc(slices.Clone(journal.Changes), func(c plan.Change) bool { return c.Path == settings.DefaultPath })
	if len(changes) == 0 {
		return nil
	}
	edited := journal.Mixed
	for _, c := range slices.Backward(changes) {
		now, err := host.Read(c.Path, host.MaxText)
		switch {
		case err != nil:
			return fmt.Errorf("reading a config to restore it: %w", err)
		case plan.Same(now, c.Before):
		case plan.Same(now, c.After):
			if err := s.write([]plan.Change{{Path: c.Path, Before: now, After: c.Before}}); err != nil {
				return err
			}
		default:
			edited = true
		}
	}
	node, err := host.ReadNode(journal.Release, s.record.Config)
	switch {
	case !edited && !slices.ContainsFunc(node.Naming(s.record.Goal.Paths()...), journal.isCopy):
		return nil
	case err != nil:
		return err
	}
	return s.planBack(node)
}

// planBack edits the files towards the last goal that was reached, or as near
// to it as the user's edits allow.
func (s *site) planBack(node plan.Node) error {
	goal := s.record.Goal
	changes, err := plan.Make(node, goal)
	if refusal := err; refusal != nil && goal.Default {
		goal.Default = false
		if changes, err = plan.Make(node, goal); err == nil {
			s.drop("--default", refusal)
		}
	}
	if err == nil {
		err = s.write(changes)
	}
	if err == nil {
		s.record.Goal = goal
	}
	return err
}

// restoreReportOnly puts our line in the node config back as it was, and keeps
// whatever else has been written there since. It takes the line out only if
// containerd's files are restored, as it may be what keeps pods unchanged.
func (s *site) restoreReportOnly(configRestored bool) error {
	journal := s.record.Pending
	i := journal.index(settings.DefaultPath)
	// With no install to go back to, withdraw takes the line out, once our shim
	// runs no pod.
	if i < 0 || s.record.Goal.Handler != plan.Active {
		return nil
	}
	had := plan.HasReportOnly(journal.Changes[i].Before)
	now, err := host.Read(settings.DefaultPath, host.MaxText)
	if err != nil || plan.HasReportOnly(now) == had || !had && !configRestored {
		return err
	}
	changes, err := reportOnlyChange(had)
	if err != nil {
		// The user's later text stands, and containerd does not depend on it.
		s.drop("--report-only", err)
		return nil
	}
	return s.write(changes)
}

// drop notes a flag of the earlier install that the rollback must go without.
func (s *site) drop(flag string, why error) {
	s.say("Note: %s was not put back: %s", flag, firstLine(why))
	s.dropped = append(s.dropped, flag)
}
