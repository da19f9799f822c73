package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
)

// connect is look, for a run that may have to bring containerd back first.
func (s *site) connect(ctx context.Context) error {
	err := s.look(ctx)
	if err != nil && s.record.Pending != nil && s.record.Unit != "" && !s.dryRun && !s.noRestart {
		return s.revive(ctx)
	}
	return err
}

func (s *site) install(ctx context.Context, result *result) error {
	err := s.connect(ctx)
	if err == nil {
		result.goal = s.installation()
		err = s.converge(ctx, result.goal, result)
	}
	if undone, ok := errors.AsType[rolledBack](err); ok && s.record.Goal.Handler != plan.Active {
		// Pods may have started with the handler in the moments that it was there.
		err := s.withdraw(ctx, newResult())
		undone.needsRestart = undone.needsRestart && !s.restarted
		return errors.Join(undone, err)
	}
	if err != nil {
		return err
	}
	result.addWarnings(append(s.checkInit(result.goal), s.checkRunningShims()...))
	return result.describePods(s)
}

// installation is the goal of install.
func (s *site) installation() plan.Goal {
	goal := at(s.record.Goal, s.target())
	goal.Handler, goal.Default = plan.Active, s.makeDefault
	switch {
	case !s.makeDefault || !s.initGiven && s.inheritsInit():
		goal.Init = plan.InitInherited
	case s.init:
		goal.Init = plan.InitAll
	default:
		goal.Init = plan.InitOnRequest
	}
	return goal
}

// inheritsInit reports whether every pod gets the init because the node was set
// up before --init existed. Its pods may have come to rely on that.
func (s *site) inheritsInit() bool {
	last := s.record.Goal
	if last.Default {
		return last.Init == plan.InitInherited
	}
	// Such a run may not have finished. decide reports files that cannot be read.
	node, err := s.readNode()
	if err != nil {
		return false
	}
	handlers, _ := node.Handlers()
	return slices.Contains(last.Binaries(), handlers.DefaultPath())
}

func (s *site) uninstall(ctx context.Context, result *result) error {
	err := s.connect(ctx)
	if _, ok := errors.AsType[rolledBack](err); err != nil && !ok {
		return err
	}
	return s.withdraw(ctx, result)
}

// withdraw removes all that no pod needs.
func (s *site) withdraw(ctx context.Context, result *result) error {
	goal := s.removal()
	if err := s.converge(ctx, goal, result); err != nil {
		return err
	}
	// A pod may have taken the handler between our look and the restart.
	if again := s.removal(); goal.Handler == plan.Absent && again != goal {
		goal = again
		if err := s.converge(ctx, goal, result); err != nil {
			return err
		}
	}

	if goal.Handler == plan.Retired {
		result.keep("the handler reap, now with the stock shim, for %s", podNames(s.podsNamingUs()))
	}
	users, err := s.shimUsers()
	switch {
	case err != nil:
		return err
	case len(users) > 0:
		// report-only stays too: that shim would start a restarted container.
		for _, path := range slices.Sorted(maps.Keys(users)) {
			result.keep("%s, for %s that it started", path, count(users[path], "running container"))
		}
		return nil
	case s.noRestart && result.Restart:
		result.keep("%s, until containerd has been restarted", s.shimPath())
		return nil
	}
	return s.removeShim(goal, result)
}

func (s *site) removeShim(goal plan.Goal, result *result) error {
	changes, err := reportOnlyChange(false)
	if err != nil {
		return err
	}
	result.addChanges(changes)
	for _, path := range goal.Paths() {
		installed := exists(path)
		if installed {
			result.Changed, result.Shim, result.shimPaths = true, "remove", append(result.shimPaths, path)
		}
		if s.dryRun {
			continue
		}
		if err := host.Remove(path); err != nil {
			return fmt.Errorf("removing the shim: %w", err)
		}
		if installed {
			s.say("Removed %s", path)
		}
	}
	if s.dryRun {
		return nil
	}
	if err := s.write(changes); err != nil || goal.Handler != plan.Absent {
		return err
	}
	return s.record.remove()
}

// say reports progress. It goes on if nobody is left to read it.
func (s *site) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.progress, format+"\n", args...)
}
