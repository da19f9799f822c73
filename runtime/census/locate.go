package census

import (
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/reapshim/reapshim/runtime/procfs"
)

const cgroupMount = "/sys/fs/cgroup"

// SharedCgroup is the CgroupsPath of a container that has no cgroup of its own, as
// under rootless Podman on cgroup v1. Only its PID namespace tells its processes from
// others. Its limits are those of the cgroup that it is in, and are not ours to raise.
const SharedCgroup = "(shared)"

// locate returns the container's topmost cgroup, in the hierarchy that has a controller.
func locate(c Container, controller string) (cgroup, error) {
	membership, err := procfs.ReadFile(procfs.Path(c.PID, "cgroup"))
	if err != nil {
		return cgroup{}, err
	}
	current, v1, err := cgroupPath(string(membership), controller)
	if err != nil {
		return cgroup{}, err
	}
	mount := mountOf(controller, v1)
	candidates := topCandidates(c, current)
	if c.CgroupsPath == SharedCgroup {
		candidates = nil
		// A record of forks would slow down everybody else in the cgroup.
		if controller != "perf_event" && current == path.Clean(current) {
			candidates = []string{strings.TrimSuffix(current, "/")}
		}
	}
	for _, candidate := range candidates {
		if isDir(mount + candidate) {
			return cgroup{dir: mount + candidate, v1: v1}, nil
		}
	}
	return cgroup{}, fmt.Errorf("found no cgroup of the container's own under %s: process %d is in %q", mount, c.PID, current)
}

func mountOf(controller string, v1 bool) string {
	switch {
	case v1:
		return cgroupMount + "/" + controller
	case isDir(cgroupMount + "/unified"):
		return cgroupMount + "/unified"
	}
	return cgroupMount
}

// PidsCgroup picks out of a /proc/PID/cgroup the one that counts pids, and says where
// its hierarchy is mounted.
func PidsCgroup(membership string) (current, mount string) {
	current, v1, _ := cgroupPath(membership, "pids") // Open reports the error
	return current, mountOf("pids", v1)
}

func isDir(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// cgroupPath picks the path out of /proc/PID/cgroup: that of "8:pids:/a/b" on
// cgroup v1, or else that of "0::/a/b".
func cgroupPath(membership, controller string) (current string, v1 bool, err error) {
	for line := range strings.Lines(membership) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		controllers, name, _ := strings.Cut(rest, ":")
		switch {
		case !strings.HasPrefix(name, "/"):
		case strings.Contains(","+controllers+",", ","+controller+","):
			return name, true, nil
		case controllers == "":
			current = name
		}
	}
	if current == "" {
		return "", false, fmt.Errorf("the node has neither cgroup v2 nor the %s controller of cgroup v1", controller)
	}
	return current, false, nil
}

// topCandidates returns the paths that the container's topmost cgroup may
// have, the likeliest first, given where its first process is now. That
// process may have moved into a sub-cgroup, as systemd does, or if it is
// privileged, out of the container's cgroup altogether.
func topCandidates(c Container, current string) []string {
	var candidates []string
	add := func(name string) {
		// A path with ".." lies outside the reader's cgroup namespace, and
		// the root cgroup is everybody's.
		if name != "/" && name != "" && name == path.Clean(name) {
			candidates = append(candidates, name)
		}
	}
	switch slice, unit, ok := systemdUnit(c.CgroupsPath); {
	case ok:
		add(outermost(current, unit))
		add(path.Join(expandSlice(slice), unit))
		add(outermost(current, c.CgroupsPath)) // the cgroupfs driver takes it literally
	case path.IsAbs(c.CgroupsPath):
		add(path.Clean(c.CgroupsPath))
		add(outermost(current, path.Clean(c.CgroupsPath)[1:]))
	case c.CgroupsPath != "":
		add(outermost(current, path.Clean("/" + c.CgroupsPath)[1:]))
	case c.ID != "":
		// runc's own choices for a spec that names no cgroup.
		add(outermost(current, c.ID))
		add(outermost(current, "runc-"+c.ID+".scope"))
		if len(candidates) == 0 {
			add(current)
		}
	default:
		add(current)
	}
	return candidates
}

// outermost cuts current after the first place where it runs through the
// components of tail. A container can name its own sub-cgroups, so a later
// match proves nothing.
func outermost(current, tail string) string {
	at := strings.Index(current+"/", "/"+tail+"/")
	if at < 0 {
		return ""
	}
	return current[:at+1+len(tail)]
}

// systemdUnit reads the systemd driver's notation, "slice:prefix:name".
func systemdUnit(cgroupsPath string) (slice, unit string, ok bool) {
	parts := strings.Split(cgroupsPath, ":")
	if len(parts) != 3 || strings.Contains(cgroupsPath, "/") {
		return "", "", false
	}
	slice = parts[0]
	unit = parts[2]
	if slice == "" {
		slice = "system.slice"
	}
	if !strings.HasSuffix(unit, ".slice") {
		unit = parts[1] + "-" + unit + ".scope"
	}
	return slice, unit, true
}

// expandSlice turns "a-b.slice" into "/a.slice/a-b.slice".
func expandSlice(slice string) string {
	name := strings.TrimSuffix(slice, ".slice")
	if name == "-" {
		return "/"
	}
	var dirs string
	for i, r := range name {
		if r == '-' {
			dirs += "/" + name[:i] + ".slice"
		}
	}
	return dirs + "/" + slice
}

// isPod reports whether the kubelet made a cgroup of this name for one pod:
// "podUID", or "kubepods-burstable-podUID.slice" under the systemd driver. Any
// other cgroup above a container may be shared with strangers.
func isPod(name string) bool {
	if unit, ok := strings.CutSuffix(name, ".slice"); ok {
		name = unit[strings.LastIndexByte(unit, '-')+1:]
	}
	uid, ok := strings.CutPrefix(name, "pod")
	return ok && uid != "" && strings.Trim(uid, "0123456789abcdef-_") == ""
}
