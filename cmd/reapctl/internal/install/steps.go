package install

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/runtime/settings"
)

// steps is all that a run has decided to do, before it does any of it.
type steps struct {
	goal    plan.Goal
	config  []plan.Change // to containerd's files
	naming  []string      // those that name our shim now
	restart bool
	// reportOnly holds the change, if any, to reapshim's own config.
	reportOnly []plan.Change
	// shim is the binary to put in place, or nil if it is there.
	shim *string
}

// decide changes nothing on the node.
func (s *site) decide(ctx context.Context, goal plan.Goal) (st steps, err error) {
	st.goal = goal
	node, err := s.readNode()
	if err != nil {
		return st, err
	}
	if st.config, err = plan.Make(node, goal); err != nil {
		return st, err
	}
	st.naming = node.Naming(goal.Shim)
	st.restart = len(st.config) > 0 || s.live.Handlers.Check(goal) != nil
	if st.restart && !s.noRestart {
		if err := s.findUnit(ctx, node); err != nil {
			return st, err
		}
		s.warnOfEdits(node)
	}
	if goal.Handler != plan.Active {
		return st, nil
	}

	if onDisk, err := node.Handlers(); err != nil {
		return st, err
	} else if err := plan.Agree(onDisk, s.live.Handlers); err != nil && st.restart {
		return st, fmt.Errorf("%w: restart containerd to apply the edits in %s first, or name the right file with --config", err, node.Config)
	}
	if st.reportOnly, err = reportOnlyChange(s.reportOnly); err != nil {
		return st, err
	}
	st.shim, err = s.newShim(ctx)
	return st, err
}

// warnOfEdits names the files that containerd has not yet been started with.
func (s *site) warnOfEdits(node plan.Node) {
	socket, err := os.Stat(s.record.Address)
	if err != nil || s.record.Pending != nil {
		return
	}
	for _, path := range slices.Sorted(maps.Keys(node.Files)) {
		if file, err := os.Stat(path); err == nil && file.ModTime().After(socket.ModTime()) {
			s.say("Note: %s was edited after containerd started. The restart applies those edits too, and a rollback keeps them", path)
		}
	}
}

func reportOnlyChange(on bool) ([]plan.Change, error) {
	before, err := host.Read(settings.DefaultPath, host.MaxText)
	if err != nil {
		if !on {
			return nil, nil // a line of ours is not in what cannot be read
		}
		return nil, err
	}
	after, err := plan.ReportOnly(before, on)
	if err != nil || plan.Same(before, after) {
		return nil, err
	}
	return []plan.Change{{Path: settings.DefaultPath, Before: before, After: after}}, nil
}

// newShim returns the binary to install, or nil if that very one is installed
// and runs.
func (s *site) newShim(ctx context.Context) (binary *string, err error) {
	source := s.shim
	if source == "" {
		if source, err = host.FindShim(); err != nil {
			return nil, err
		}
	}
	if binary, err = host.Read(source, host.MaxShim); err != nil {
		return nil, err
	} else if binary == nil {
		return nil, fmt.Errorf("the shim %s does not exist", source)
	}
	installed, err := host.Read(s.shimPath(), host.MaxShim)
	if err != nil {
		return nil, err
	}
	if plan.Same(installed, binary) {
		if _, err := host.ShimVersion(ctx, s.shimPath()); err == nil {
			return nil, nil
		}
	}
	return binary, nil
}

// putShim replaces the binary by rename: running shims keep the old one, and
// containerd finds a whole one at that path at every moment.
func (s *site) putShim(ctx context.Context, binary string) error {
	err := host.Write(s.shimPath(), binary, 0o755, func(path string) error {
		// Not the mode of the old one, which may be why it is replaced.
		if err := os.Chmod(path, 0o755); err != nil {
			return err
		}
		_, err := host.ShimVersion(ctx, path)
		return err
	})
	if err == nil {
		s.say("Installed %s", s.shimPath())
	}
	return err
}

// write makes changes, unless someone has changed a file since it was read.
func (s *site) write(changes []plan.Change) error {
	for _, c := range changes {
		now, err := host.Read(c.Path, host.MaxText)
		if err != nil {
			return err
		}
		if !plan.Same(now, c.Before) {
			return fmt.Errorf("%s has changed since it was read", c.Path)
		}
		verb := "Wrote"
		if c.After == nil {
			verb, err = "Removed", host.Remove(c.Path)
		} else {
			err = host.Write(c.Path, *c.After, 0o644, nil)
		}
		if err != nil {
			// No context lines: errors reach pod logs, and a neighbouring line may hold a registry password.
			return fmt.Errorf("changing %s: %w\n\nIf that file is managed elsewhere, make this change there:\n\n%s", c.Path, err, diff(c, 0))
		}
		s.say("%s %s", verb, c.Path)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
