package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/cri"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
)

// converge brings containerd to the goal, or back to where it was.
func (in *installer) converge(ctx context.Context, goal plan.Goal, result *result) error {
	st, err := in.decide(ctx, goal)
	if err != nil {
		return err
	}
	result.add(in, st)
	if in.dryRun {
		return st.cannotRestart
	}
	if err := in.begin(st); err != nil {
		return err
	}
	if err := in.apply(ctx, st); err != nil {
		return in.rollBack(ctx, err)
	}
	if st.restart && in.noRestart {
		return nil // the next run finishes this one, after the user has restarted containerd
	}
	in.record.Goal = goal
	if goal.Handler != plan.Active && in.record.Version == 0 {
		return nil
	}
	return in.finish()
}

// finish records that no run is under way. Only then may a link go: until then a
// rollback could bring back a config that names it.
func (in *installer) finish() error {
	in.record.Pending.close()
	in.record.Pending = nil
	if err := in.record.save(); err != nil {
		return err
	}
	in.removeUnusedLinks()
	return nil
}

// begin records what the run is about to change, so that it can be undone.
func (in *installer) begin(st steps) error {
	r := in.record
	changes := slices.Concat(st.reportOnly, st.config)
	if r.Pending == nil && len(changes) == 0 && !st.restart && len(st.shimPaths) == 0 && len(st.links) == 0 {
		return nil
	}
	if r.Pending == nil {
		r.Pending = &unfinishedRun{Naming: st.naming, Release: in.containerd.Release, Handlers: in.foreignHandlers(), CNI: in.containerd.CNI}
	}
	r.Pending.add(changes)
	r.Pending.InitChosen = r.Pending.InitChosen || st.goal.Init != plan.InitInherited
	for _, c := range changes {
		r.willWrite(c.Path)
	}
	for _, path := range st.shimPaths {
		r.willWrite(path)
	}
	// Record the new path now, so that a rollback recognises it as our shim.
	if st.goal.Shim != r.Goal.Shim {
		r.Goal.OtherShim = st.goal.Shim
	}
	return r.save()
}

func (in *installer) foreignHandlers() []string {
	return slices.DeleteFunc(in.containerd.Handlers.Names(), func(name string) bool {
		// 1.x gives the table default_runtime the name "default".
		return name == plan.HandlerName || name == plan.DefaultHandlerName || name == "default"
	})
}

// apply goes in an order in which the node boots after every step: the shim is
// there before a config names it, and report-only holds before a pod can reach
// the shim, and for as long as the change may still be rolled back.
func (in *installer) apply(ctx context.Context, st steps) error {
	if err := in.putShims(ctx, st); err != nil {
		return err
	}
	var first, last []plan.Change
	if in.reportOnly {
		first = st.reportOnly
	} else {
		last = st.reportOnly
	}
	if err := in.write(slices.Concat(first, st.config)); err != nil {
		return err
	}
	if st.restart && in.noRestart {
		return in.write(last)
	}
	if st.restart {
		if err := in.restart(ctx); err != nil {
			return err
		}
	}
	if err := in.verify(ctx, st.goal); err != nil {
		return err
	}
	return in.write(last)
}

func (in *installer) restart(ctx context.Context) error {
	in.say("Restarting %s; %s", in.record.Unit, in.record.Unit.RestartEffect())
	ctx, cancel := context.WithTimeout(ctx, in.timeout)
	defer cancel()
	in.restarted = true
	if err := in.record.Unit.Restart(ctx); err != nil {
		return err
	}
	return in.await(ctx)
}

func (in *installer) await(ctx context.Context) error {
	answer, err := cri.Await(ctx, in.record.Address)
	if err == nil {
		in.containerd = answer
	}
	return err
}

// ifIntended ends the error for a difference that the user's own edit may have
// caused. The rollback restarts containerd with that edit, so the next run sees no
// difference.
const ifIntended = " (if an edit of yours did that, run this again)"

// verify checks that containerd has what we added, can start it, and has lost
// nothing by it.
func (in *installer) verify(ctx context.Context, goal plan.Goal) error {
	if err := in.containerd.Handlers.Check(goal); err != nil {
		return fmt.Errorf("containerd did not take the new config: %w", err)
	}
	if goal.Handler == plan.Active {
		// If DefaultShim is the link, starting it also starts the binary.
		if err := cri.StartShim(ctx, in.record.Address, goal.DefaultShim()); err != nil {
			return fmt.Errorf("checking %s: %w", goal.DefaultShim(), err)
		}
	}
	before := in.record.Pending
	// Compare only after an install. Once uninstall has removed our template, k3s
	// may render a newer base template, which has other handlers and CNI settings.
	if before == nil || len(before.Changes) == 0 || goal.Handler != plan.Active {
		return nil
	}
	for _, name := range before.Handlers {
		if _, ok := in.containerd.Handlers.ByName[name]; !ok {
			return fmt.Errorf("with the new config containerd has lost the handler %s%s", name, ifIntended)
		}
	}
	if in.containerd.CNI != before.CNI {
		return errors.New("with the new config containerd's CNI settings are different" + ifIntended)
	}
	return nil
}
