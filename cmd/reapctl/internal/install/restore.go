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
func (in *installer) restoreConfig() error {
	run := in.record.Pending
	changes := slices.DeleteFunc(slices.Clone(run.Changes), func(c plan.Change) bool { return c.Path == settings.DefaultPath })
	if len(changes) == 0 {
		return nil
	}
	edited := run.Mixed
	for _, c := range slices.Backward(changes) {
		now, err := host.Read(c.Path, host.MaxText)
		switch {
		case err != nil:
			return fmt.Errorf("reading a config to restore it: %w", err)
		case plan.Same(now, c.Before):
		case plan.Same(now, c.After):
			if err := in.write([]plan.Change{{Path: c.Path, Before: now, After: c.Before}}); err != nil {
				return err
			}
		default:
			edited = true
		}
	}
	node, err := host.ReadNode(run.Release, in.record.Config)
	switch {
	case !edited && !slices.ContainsFunc(node.Naming(in.record.Goal.Paths()...), run.isCopy):
		return nil
	case err != nil:
		return err
	}
	return in.planBack(node)
}

// planBack edits the files towards the last goal that was reached, or as near
// to it as the user's edits allow.
func (in *installer) planBack(node plan.Node) error {
	goal := in.record.Goal
	changes, err := plan.Make(node, goal)
	if err != nil && goal.Default {
		refusal := err
		goal.Default = false
		goal.Init = plan.InitInherited
		if changes, err = plan.Make(node, goal); err == nil {
			in.drop("--default", refusal)
		}
	}
	if err == nil {
		err = in.write(changes)
	}
	if err == nil {
		in.record.Goal = goal
	}
	return err
}

// restoreReportOnly puts our line in the node config back as it was, and keeps
// whatever else has been written there since. It takes the line out only if
// containerd's files are restored, as it may be what keeps pods unchanged.
func (in *installer) restoreReportOnly(configRestored bool) error {
	run := in.record.Pending
	i := run.index(settings.DefaultPath)
	// With no install to go back to, withdraw takes the line out, once our shim
	// runs no pod.
	if i < 0 || in.record.Goal.Handler != plan.Active {
		return nil
	}
	had := plan.HasReportOnly(run.Changes[i].Before)
	now, err := host.Read(settings.DefaultPath, host.MaxText)
	if err != nil || plan.HasReportOnly(now) == had || !had && !configRestored {
		return err
	}
	changes, err := reportOnlyChange(had)
	if err != nil {
		// The user has edited the file since, and the edit rules out our line. Keep
		// the edit: containerd starts with or without the line.
		in.drop("--report-only", err)
		return nil
	}
	return in.write(changes)
}

// drop notes a flag of the earlier install that the rollback must go without.
func (in *installer) drop(flag string, why error) {
	in.say("Note: %s was not put back: %s", flag, firstLine(why))
	in.dropped = append(in.dropped, flag)
}
