package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/cri"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/runtime/settings"
)

// revive brings up a containerd that a killed run has left down: with the new
// config if that works, and else with the old.
func (s *site) revive(ctx context.Context) error {
	s.say("An earlier run did not finish, and containerd does not answer")
	if err := s.restart(ctx); err != nil {
		return s.rollBack(ctx, err)
	}
	return nil
}

// rollBack undoes the journal. It returns cause, with how that went.
func (s *site) rollBack(ctx context.Context, cause error) error {
	if s.record.Pending == nil {
		return cause
	}
	s.say("Rolling back: %s", firstLine(cause))
	err := s.restoreConfig()
	restart := s.restarted || s.live.Handlers.Check(s.record.Goal) != nil
	if err == nil {
		err = s.restoreReportOnly()
	} else {
		// The files may do all the same. Only a containerd that is down has
		// nothing to lose by trying them.
		_, silent := cri.Ask(ctx, s.record.Address)
		restart = silent != nil
	}
	if restart && !s.noRestart && s.record.Unit != "" {
		err = errors.Join(err, s.bringBack(ctx))
	}
	if err != nil {
		return fmt.Errorf("%w\nThe rollback failed too: %w\nSee `journalctl -u %s`, and run this again to retry. The old text of each file is in %s",
			cause, err, s.record.Unit, recordPath)
	}
	s.record.Pending.close()
	s.record.Pending = nil
	if err := s.record.save(); err != nil {
		return errors.Join(cause, err)
	}
	return rolledBack{cause}
}

func (s *site) bringBack(ctx context.Context) error {
	if s.restart(ctx) == nil {
		return nil
	}
	// k3s and rke2 try again by themselves after a failed start.
	patience, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return s.await(patience)
}

// rolledBack is the error of a run that left containerd as it found it.
type rolledBack struct{ error }

func (r rolledBack) Error() string {
	return r.error.Error() + "\nThe change was rolled back, and containerd is running as before"
}

// restoreConfig puts back the old text of each of containerd's files that still
// has our new one. From a file that has been edited since, it takes only what is
// ours.
func (s *site) restoreConfig() error {
	edited := s.record.Pending.Mixed
	for _, c := range slices.Backward(s.record.Pending.Changes) {
		if c.Path == settings.DefaultPath {
			continue
		}
		now, err := host.Read(c.Path, host.MaxText)
		switch {
		case err != nil:
			return err
		case plan.Same(now, c.Before):
		case plan.Same(now, c.After):
			if err := s.write([]plan.Change{{Path: c.Path, Before: now, After: c.Before}}); err != nil {
				return err
			}
		default:
			edited = true
		}
	}
	if !edited {
		return nil
	}
	node, err := host.ReadNode(s.record.Pending.Release, s.record.Config)
	if err != nil {
		return err
	}
	changes, err := plan.Make(node, s.record.Goal)
	if err != nil {
		return err
	}
	return s.write(changes)
}

// restoreReportOnly puts our line in the node config back as it was, and keeps
// whatever else has been written there since.
func (s *site) restoreReportOnly() error {
	journal := s.record.Pending
	i := journal.index(settings.DefaultPath)
	// With no install to go back to, withdraw takes the line out, once our shim
	// runs no pod.
	if i < 0 || s.record.Goal.Handler != plan.Active {
		return nil
	}
	had := plan.HasReportOnly(journal.Changes[i].Before)
	now, err := host.Read(settings.DefaultPath, host.MaxText)
	if err != nil || plan.HasReportOnly(now) == had {
		return err
	}
	changes, err := reportOnlyChange(had)
	if err != nil {
		return err
	}
	return s.write(changes)
}
