package install

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/cri"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/internal/shimname"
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
	// shim is the binary to install, and shimPaths lists where it is not yet.
	shim      string
	shimPaths []string
	// links lists the links to it that are still to be made.
	links []string
	// cannotRestart is what would stop the run. A dry run goes on, for its diff.
	cannotRestart error
}

// decide changes nothing on the node.
func (in *installer) decide(ctx context.Context, goal plan.Goal) (st steps, err error) {
	st.goal = goal
	node, err := in.readNode()
	if err != nil {
		return st, err
	}
	if st.config, err = plan.Make(node, goal); err != nil {
		return st, err
	}
	st.naming = node.Naming(goal.Paths()...)
	st.restart = len(st.config) > 0 || in.containerd.Handlers.Check(goal) != nil
	if st.restart && !in.noRestart {
		st.cannotRestart = in.findUnit(ctx, node)
		if st.cannotRestart != nil && !in.dryRun {
			return st, st.cannotRestart
		}
		in.warnOfEdits(node)
	}
	lost, err := in.lostShims()
	switch {
	case err != nil:
		return st, err
	case goal.Handler != plan.Active && st.restart && len(lost) > 0:
		return st, fmt.Errorf("%s. Run %s first, which puts it back, or remove those pods", describeLost(lost), in.reinstall())
	case goal.Handler != plan.Active:
		return st, nil
	}

	onDisk, err := node.Handlers()
	if err != nil {
		return st, err
	}
	if err := plan.Agree(onDisk, in.containerd.Handlers); err != nil && st.restart {
		return st, fmt.Errorf("%w: restart containerd to apply the edits in %s first, or name the right file with --config", err, node.Config)
	}
	if st.reportOnly, err = reportOnlyChange(in.reportOnly); err != nil {
		return st, err
	}
	if st.shim, err = in.readShim(); err != nil {
		return st, err
	}
	needed := append(lost, goal.DefaultShim())
	for _, binary := range goal.Binaries() {
		link := plan.LinkTo(binary)
		if target, _ := os.Readlink(link); target != shimname.Binary && slices.Contains(needed, link) {
			st.links = append(st.links, link)
		}
	}
	st.shimPaths, err = outdated(ctx, goal, st.shim, needed)
	return st, err
}

// warnOfEdits names the files that containerd has not yet been started with.
func (in *installer) warnOfEdits(node plan.Node) {
	socket, err := os.Stat(in.record.Address)
	if err != nil || in.record.Pending != nil {
		return
	}
	for _, path := range slices.Sorted(maps.Keys(node.Files)) {
		if file, err := os.Stat(path); err == nil && file.ModTime().After(socket.ModTime()) {
			in.say("Note: %s was edited after containerd started. The restart applies those edits too, and a rollback keeps them", path)
		}
	}
}

func reportOnlyChange(on bool) ([]plan.Change, error) {
	before, err := host.Read(settings.DefaultPath, host.MaxText)
	if err != nil {
		if !on {
			return nil, nil // install cannot have added its line to a file that it cannot read
		}
		return nil, fmt.Errorf("reading the node config, for --report-only: %w", err)
	}
	after, err := plan.ReportOnly(before, on)
	if err != nil || plan.Same(before, after) {
		return nil, err
	}
	return []plan.Change{{Path: settings.DefaultPath, Before: before, After: after}}, nil
}

// readShim returns the binary to install.
func (in *installer) readShim() (_ string, err error) {
	source := in.shim
	if source == "" {
		if source, err = host.FindShim(); err != nil {
			return "", err
		}
	}
	binary, err := host.Read(source, host.MaxShim)
	if err != nil {
		return "", fmt.Errorf("reading the shim to install: %w", err)
	} else if binary == nil {
		return "", fmt.Errorf("the shim %s does not exist", source)
	}
	return *binary, nil
}

// outdated lists the goal's paths that lack the binary. One that is not needed,
// by itself or through its link, is never created, but is kept up to date: a copy
// of our handler, or a script, may still name it.
func outdated(ctx context.Context, goal plan.Goal, binary string, needed []string) (paths []string, err error) {
	for _, path := range goal.Binaries() {
		installed, err := host.Read(path, host.MaxShim)
		if err != nil {
			return nil, fmt.Errorf("reading the installed shim: %w", err)
		}
		if installed == nil && !slices.Contains(needed, path) && !slices.Contains(needed, plan.LinkTo(path)) {
			continue
		}
		current := plan.Same(installed, &binary)
		if path == goal.Shim && current {
			_, err := host.ShimVersion(ctx, path)
			current = err == nil
		}
		if !current {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// putShims replaces each binary by rename: running shims keep the old one, and
// containerd finds a whole one at that path at every moment.
func (in *installer) putShims(ctx context.Context, st steps) error {
	for _, path := range st.shimPaths {
		err := host.Write(path, st.shim, 0o755, func(candidate string) error {
			// Write keeps the old file's mode, but a wrong mode may be the very fault
			// that this run repairs.
			if err := os.Chmod(candidate, 0o755); err != nil || path != st.goal.Shim {
				return err
			}
			if _, err := host.ShimVersion(ctx, candidate); err != nil {
				return err
			}
			return cri.StartShim(ctx, in.record.Address, candidate)
		})
		if err != nil {
			return fmt.Errorf("installing %s: %w", path, err)
		}
		in.say("Installed %s", path)
	}
	for _, link := range st.links {
		if err := host.Link(link, shimname.Binary); err != nil {
			return fmt.Errorf("linking the default handler's name to the shim: %w", err)
		}
		in.say("Installed %s", link)
	}
	return nil
}

// write makes changes, unless someone has changed a file since it was read.
func (in *installer) write(changes []plan.Change) error {
	for _, c := range changes {
		now, err := host.Read(c.Path, host.MaxText)
		if err != nil {
			return fmt.Errorf("reading a config again before changing it: %w", err)
		}
		if !plan.Same(now, c.Before) {
			return fmt.Errorf("%s has changed since it was read", c.Path)
		}
		verb := "Wrote"
		if c.After == nil {
			verb = "Removed"
			err = host.Remove(c.Path)
		} else {
			err = host.Write(c.Path, *c.After, 0o644, nil)
		}
		if err != nil {
			// No context lines: errors reach pod logs, and a neighbouring line may hold a registry password.
			return fmt.Errorf("changing %s: %w\n\nIf that file is managed elsewhere, make this change there:\n\n%s", c.Path, err, diff(c, 0))
		}
		in.say("%s %s", verb, c.Path)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
