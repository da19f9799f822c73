package install

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/cri"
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
	if err != nil {
		// The files may do all the same. Only a containerd that is down has
		// nothing to lose by trying them.
		_, silent := cri.Ask(ctx, s.record.Address)
		restart = silent != nil
	}
	err = errors.Join(err, s.restoreReportOnly(err == nil))
	mayRestart := !s.noRestart && s.record.Unit != ""
	if restart && mayRestart {
		err = errors.Join(err, s.bringBack(ctx))
	}
	if err != nil {
		return fmt.Errorf("%w\nThe rollback failed too: %w\nSee `journalctl -u %s`, and run this again to retry. The old text of each file is in %s",
			cause, err, s.record.Unit, recordPath)
	}
	s.record.Pending.close()
	s.record.Pending = nil
	s.removeUnusedLinks()
	if err := s.record.save(); err != nil {
		return errors.Join(cause, err)
	}
	return rolledBack{cause: cause, dropped: s.dropped, needsRestart: restart && !mayRestart}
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

// rolledBack is the error of a run whose changes have been taken out again.
type rolledBack struct {
	cause        error
	dropped      []string
	needsRestart bool
}

func (r rolledBack) Error() string {
	text, outcome := r.cause.Error()+"\nThe change was rolled back", ", and containerd is running as before"
	if len(r.dropped) > 0 {
		text, outcome = text+" without "+strings.Join(r.dropped, " and "), ", and containerd is running"
	}
	if r.needsRestart {
		outcome = ": restart containerd to apply that"
	}
	return text + outcome
}
