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

// connect is askContainerd, for a run that may have to bring containerd back first.
func (in *installer) connect(ctx context.Context) error {
	err := in.askContainerd(ctx)
	if err != nil && in.record.Pending != nil && in.record.Unit != "" && !in.dryRun && !in.noRestart {
		return in.revive(ctx)
	}
	return err
}

func (in *installer) install(ctx context.Context, result *result) error {
	err := in.connect(ctx)
	if err == nil {
		result.goal = in.installation()
		err = in.converge(ctx, result.goal, result)
	}
	if undone, ok := errors.AsType[rolledBack](err); ok && in.record.Goal.Handler != plan.Active {
		// Pods may have started with the handler in the moments that it was there.
		err := in.withdraw(ctx, newResult())
		undone.needsRestart = undone.needsRestart && !in.restarted
		return errors.Join(undone, err)
	}
	if err != nil {
		return err
	}
	if !in.dryRun {
		result.strays = in.findStrays(ctx)
	}
	result.addWarnings(slices.Concat(result.strays.findings(), in.checkInit(result.goal), in.checkRunningShims()))
	return result.describePods(in)
}

// installation is the goal of install.
func (in *installer) installation() plan.Goal {
	goal := in.record.Goal
	goal.Handler = plan.Active
	goal.Default = in.makeDefault
	switch {
	case !in.makeDefault || !in.initGiven && in.inheritsInit():
		goal.Init = plan.InitInherited
	case in.init:
		goal.Init = plan.InitAll
	default:
		goal.Init = plan.InitOnRequest
	}
	return in.moved(goal)
}

// inheritsInit reports whether every pod gets the init because the node was set
// up before --init existed. Its pods may have come to rely on that.
func (in *installer) inheritsInit() bool {
	last := in.record.Goal
	switch run := in.record.Pending; {
	case run != nil && run.InitChosen:
		return false
	case last.Default:
		return last.Init == plan.InitInherited
	case slices.Contains(last.Binaries(), in.containerd.Handlers.DefaultPath()):
		// The record does not say --default, but containerd starts our binary as its
		// default. An unfinished run wrote that, and containerd has restarted since.
		return true
	}
	// If containerd has not restarted since such a run, only its files show it.
	// Ignore an error here: decide reads the files again, and reports it.
	node, err := in.readNode()
	if err != nil {
		return false
	}
	handlers, _ := node.Handlers()
	return slices.Contains(last.Binaries(), handlers.DefaultPath())
}

func (in *installer) uninstall(ctx context.Context, result *result) error {
	err := in.connect(ctx)
	if _, ok := errors.AsType[rolledBack](err); err != nil && !ok {
		return err
	}
	return in.withdraw(ctx, result)
}

// withdraw removes all that no pod needs.
func (in *installer) withdraw(ctx context.Context, result *result) error {
	goal := in.removal()
	if err := in.converge(ctx, goal, result); err != nil {
		return err
	}
	// A pod may have taken the handler between our question and the restart.
	if again := in.removal(); goal.Handler == plan.Absent && again != goal {
		goal = again
		if err := in.converge(ctx, goal, result); err != nil {
			return err
		}
	}

	if goal.Handler == plan.Retired {
		result.keep("the handler reap, now with the stock shim, for %s", podNames(in.podsNamingUs()))
	}
	users, err := in.shimUsers()
	switch {
	case err != nil:
		return err
	case len(users) > 0:
		// Keep report-only too. The shims of those pods go on following the node config.
		for _, path := range slices.Sorted(maps.Keys(users)) {
			result.keep("%s, for what it started: %s", path, joinNames(users[path]))
		}
		return nil
	case in.noRestart && result.Restart:
		result.keep("%s, until containerd has been restarted", in.shimPath())
		return nil
	}
	return in.removeShim(ctx, goal, result)
}

func (in *installer) removeShim(ctx context.Context, goal plan.Goal, result *result) error {
	changes, err := reportOnlyChange(false)
	if err != nil {
		return err
	}
	if len(changes) > 0 && slices.ContainsFunc(host.Agents(ctx), func(a host.Agent) bool { return a.Collects }) {
		in.say("Note: report-only stays in %s, because the agent would begin to collect without it", changes[0].Path)
		changes = nil
	}
	result.addChanges(changes)
	for _, path := range goal.Paths() {
		installed := exists(path)
		if installed {
			result.Changed = true
			result.Shim = "remove"
			result.shimPaths = append(result.shimPaths, path)
		}
		if in.dryRun {
			continue
		}
		if err := host.Remove(path); err != nil {
			return fmt.Errorf("removing the shim: %w", err)
		}
		if installed {
			in.say("Removed %s", path)
		}
	}
	if in.dryRun {
		return nil
	}
	if err := in.write(changes); err != nil || goal.Handler != plan.Absent {
		return err
	}
	return in.record.remove()
}

// say reports progress. It goes on if nobody is left to read it.
func (in *installer) say(format string, args ...any) {
	_, _ = fmt.Fprintf(in.progress, format+"\n", args...)
}
