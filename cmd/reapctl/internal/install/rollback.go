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
func (in *installer) revive(ctx context.Context) error {
	in.say("An earlier run did not finish, and containerd does not answer")
	if err := in.restart(ctx); err != nil {
		return in.rollBack(ctx, err)
	}
	return nil
}

// rollBack undoes the unfinished run. It returns cause, with how that went.
func (in *installer) rollBack(ctx context.Context, cause error) error {
	if in.record.Pending == nil {
		return cause
	}
	in.say("Rolling back: %s", firstLine(cause))
	err := in.restoreConfig()
	restart := in.restarted || in.containerd.Handlers.Check(in.record.Goal) != nil
	if err != nil {
		// The files were not restored, so a restart could take containerd down. If
		// it is down already, restart it anyway: the files may work as they are.
		_, askErr := cri.Ask(ctx, in.record.Address)
		restart = askErr != nil
	}
	err = errors.Join(err, in.restoreReportOnly(err == nil))
	mayRestart := !in.noRestart && in.record.Unit != ""
	if restart && mayRestart {
		err = errors.Join(err, in.bringBack(ctx))
	}
	if err != nil {
		return fmt.Errorf("%w\nThe rollback failed too: %w\nSee `journalctl -u %s`, and run this again to retry. The old text of each file is in %s",
			cause, err, in.record.Unit, recordPath)
	}
	if err := in.finish(); err != nil {
		return errors.Join(cause, err)
	}
	return rolledBack{cause: cause, dropped: in.dropped, needsRestart: restart && !mayRestart}
}

func (in *installer) bringBack(ctx context.Context) error {
	if in.restart(ctx) == nil {
		return nil
	}
	// k3s and rke2 try again by themselves after a failed start.
	patience, cancel := context.WithTimeout(ctx, in.timeout)
	defer cancel()
	return in.await(patience)
}

// rolledBack is the error of a run whose changes have been taken out again.
type rolledBack struct {
	cause        error
	dropped      []string
	needsRestart bool
}

func (r rolledBack) Error() string {
	text := r.cause.Error() + "\nThe change was rolled back"
	outcome := ", and containerd is running as before"
	if len(r.dropped) > 0 {
		text += " without " + strings.Join(r.dropped, " and ")
		outcome = ", and containerd is running"
	}
	if r.needsRestart {
		outcome = ": restart containerd to apply that"
	}
	return text + outcome
}
