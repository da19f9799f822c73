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
func (s *site) converge(ctx context.Context, goal plan.Goal, result *result) error {
	st, err := s.decide(ctx, goal)
	if err != nil {
		return err
	}
	result.add(s, st)
	if s.dryRun {
		return st.cannotRestart
	}
	if err := s.begin(st); err != nil {
		return err
	}
	if err := s.apply(ctx, st); err != nil {
		return s.rollBack(ctx, err)
	}
	if st.restart && s.noRestart {
		return nil // the journal stays, for the run after the user's restart
	}
	s.record.Pending.close()
	s.record.Goal, s.record.Pending = goal, nil
	if goal.Handler != plan.Active && s.record.Version == 0 {
		return nil
	}
	s.removeUnusedLinks()
	return s.record.save()
}

// begin writes the journal.
func (s *site) begin(st steps) error {
	r := s.record
	changes := slices.Concat(st.reportOnly, st.config)
	if r.Pending == nil && len(changes) == 0 && !st.restart && len(st.shimPaths) == 0 && !st.link {
		return nil
	}
	if r.Pending == nil {
		r.Pending = &journal{Naming: st.naming, Release: s.live.Release, Handlers: s.foreignHandlers(), CNI: s.live.CNI}
	}
	r.Pending.add(changes)
	for _, c := range changes {
		r.willWrite(c.Path)
	}
	for _, path := range st.shimPaths {
		r.willWrite(path)
	}
	// A rollback of a move must know the new path for ours.
	if st.goal.Shim != r.Goal.Shim {
		r.Goal.OtherShim = st.goal.Shim
	}
	if st.goal.UsesLink() {
		r.Version = linkFormat
	}
	return r.save()
}

func (s *site) foreignHandlers() []string {
	return slices.DeleteFunc(s.live.Handlers.Names(), func(name string) bool {
		// 1.x gives the table default_runtime the name "default".
		return name == plan.HandlerName || name == plan.DefaultHandlerName || name == "default"
	})
}

// apply goes in an order in which the node boots after every step: the shim is
// there before a config names it, and report-only holds before a pod can reach
// the shim, and for as long as the change may still be rolled back.
func (s *site) apply(ctx context.Context, st steps) error {
	if err := s.putShims(ctx, st); err != nil {
		return err
	}
	first, last := st.reportOnly, []plan.Change(nil)
	if !s.reportOnly {
		first, last = last, first
	}
	if err := s.write(slices.Concat(first, st.config)); err != nil {
		return err
	}
	if st.restart && s.noRestart {
		return s.write(last)
	}
	if st.restart {
		if err := s.restart(ctx); err != nil {
			return err
		}
	}
	if err := s.verify(ctx, st.goal); err != nil {
		return err
	}
	return s.write(last)
}

func (s *site) restart(ctx context.Context) error {
	s.say("Restarting %s; %s", s.record.Unit, s.record.Unit.RestartEffect())
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	s.restarted = true
	if err := s.record.Unit.Restart(ctx); err != nil {
		return err
	}
	return s.await(ctx)
}

func (s *site) await(ctx context.Context) error {
	live, err := cri.Await(ctx, s.record.Address)
	if err == nil {
		s.live = live
	}
	return err
}

// The rollback's restart makes the user's own edits part of "before".
const ifIntended = " (if an edit of yours did that, run this again)"

// verify checks that containerd has what we added, can start it, and has lost
// nothing by it.
func (s *site) verify(ctx context.Context, goal plan.Goal) error {
	if err := s.live.Handlers.Check(goal); err != nil {
		return fmt.Errorf("containerd did not take the new config: %w", err)
	}
	if goal.Handler == plan.Active {
		// A link that works proves the binary too.
		if err := cri.StartShim(ctx, s.record.Address, goal.DefaultShim()); err != nil {
			return fmt.Errorf("checking %s: %w", goal.DefaultShim(), err)
		}
	}
	before := s.record.Pending
	// Without our template k3s may move to a newer base, with other defaults.
	if before == nil || len(before.Changes) == 0 || goal.Handler != plan.Active {
		return nil
	}
	for _, name := range before.Handlers {
		if _, ok := s.live.Handlers.ByName[name]; !ok {
			return fmt.Errorf("with the new config containerd has lost the handler %s%s", name, ifIntended)
		}
	}
	if s.live.CNI != before.CNI {
		return errors.New("with the new config containerd's CNI settings are different" + ifIntended)
	}
	return nil
}
