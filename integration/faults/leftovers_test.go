//go:build faults

package faults

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const tasksFolder = "io.containerd.runtime.v2.task"

// The kinds of things that can be left behind.
const (
	process    = "process"
	mount      = "mount"
	cgroup     = "cgroup"
	descriptor = "descriptor"
	file       = "file"
	socket     = "socket file"
)

// leftovers lists things by their kind.
type leftovers map[string][]string

func (l leftovers) add(kind string, things ...string) {
	if len(things) > 0 {
		l[kind] = append(l[kind], things...)
	}
}

// awaitNoLeftovers fails the test unless all that is not excused goes away. It
// returns the kinds that are left.
func awaitNoLeftovers(t node.T, find func() leftovers, excused []string) []string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), node.Scale(30*time.Second))
	defer cancel()
	var left leftovers
	var kinds []string
	if !clock.Until(ctx, 250*time.Millisecond, func() bool {
		left = find()
		kinds = slices.Sorted(maps.Keys(left))
		return !slices.ContainsFunc(kinds, func(kind string) bool { return !slices.Contains(excused, kind) })
	}) {
		t.Errorf("left behind: %q", left)
	}
	return kinds
}

// traces finds what bears a container's id, anywhere on the node, and those of
// its known processes that are still there. A zombie bears no id.
func traces(t node.T, d *node.Daemon, id string, known ...procfs.Stat) leftovers {
	left := leftovers{}
	for _, p := range known {
		if exists(p) {
			left.add(process, describe(p))
		}
	}
	for _, p := range node.Processes(t) {
		cgroups, _ := procfs.ReadFile(procfs.Path(p.PID, "cgroup"))
		arguments, _ := procfs.ReadFile(procfs.Path(p.PID, "cmdline"))
		if strings.Contains(string(cgroups)+string(arguments), id) {
			left.add(process, describe(p))
		}
	}
	left.add(mount, mentioning(id, strings.Split(node.ReadFile(t, "/proc/self/mountinfo"), "\n"))...)
	left.add(descriptor, mentioning(id, loadgen.Descriptors(d.PID()))...)
	for kind, folders := range map[string][]string{
		cgroup: {"/sys/fs/cgroup/*", "/sys/fs/cgroup/*/*", "/sys/fs/cgroup/kubepods/*", "/sys/fs/cgroup/*/kubepods/*"},
		file:   {filepath.Join(d.Dir, tasksFolder, "*"), filepath.Join(d.Root, tasksFolder, "*"), "/run/containerd/runc/*"},
	} {
		for _, folder := range folders {
			matches, _ := filepath.Glob(folder + "/*" + id + "*")
			left.add(kind, matches...)
		}
	}
	return left
}

func mentioning(id string, lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.Contains(line, id) })
}

func describe(p procfs.Stat) string { return fmt.Sprintf("%d (%s) %c", p.PID, p.Name, p.State) }

// ofSubject finds what is left of the subject, also inside the shim.
func (s *scene) ofSubject() leftovers {
	left := traces(s.t, s.d, s.spec.ID, s.processes...)
	if !exists(s.shim) {
		return left
	}
	children, _ := procfs.Children(s.shim.PID)
	for _, pid := range children {
		if child, err := procfs.ReadStat(pid); err == nil && pid != s.bystander.PID() {
			left.add(process, describe(child))
		}
	}
	allowed := anonymous(s.descriptors)
	if s.ours {
		allowed = append(allowed, "socket") // to the event bus, from the first reaped exit on
	}
	for _, target := range anonymous(loadgen.Descriptors(s.shim.PID)) {
		if i := slices.Index(allowed, target); i >= 0 {
			allowed = slices.Delete(allowed, i, i+1)
		} else if s.ours || target != "anon_inode:[pidfd]" { // the stock shim's go at its next garbage collection
			left.add(descriptor, target)
		}
	}
	return left
}

// anonymous makes all sockets alike, because a containerd that restarts
// replaces them.
func anonymous(targets []string) []string {
	targets = slices.Clone(targets)
	for i, target := range targets {
		if strings.HasPrefix(target, "socket:") {
			targets[i] = "socket"
		}
	}
	return targets
}

// ofShim finds what is left of the bystander, and of the shim that goes with it.
func (s *scene) ofShim() leftovers {
	left := traces(s.t, s.d, s.bystander.ID, s.shim)
	if _, err := os.Stat(strings.TrimPrefix(s.socket, "unix://")); err == nil {
		left.add(socket, s.socket)
	}
	return left
}
