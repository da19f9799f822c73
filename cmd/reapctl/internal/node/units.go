package node

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// cgroupPath picks a path out of /proc/PID/cgroup: that of the first of the
// hierarchies in which the process is not in the root. "" is cgroup v2.
//
// Seen from a pod's cgroup namespace, the host's cgroups begin with one ".." for
// each level up to the root.
func cgroupPath(cgroups string, hierarchies ...string) string {
	for _, hierarchy := range hierarchies {
		for line := range strings.Lines(cgroups) {
			fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
			if len(fields) < 3 || !slices.Contains(strings.Split(fields[1], ","), hierarchy) {
				continue
			}
			if name := path.Clean("/" + fields[2]); name != "/" {
				return name
			}
		}
	}
	return "/"
}

// unitOf returns the systemd unit of a cgroup. What lies below a unit is its own
// business, even if it is named like another.
func unitOf(cgroup string) string {
	for name := range strings.SplitSeq(cgroup, "/") {
		if isUnit(name) {
			return name
		}
	}
	return ""
}

func isUnit(name string) bool { return path.Ext(name) == ".service" || path.Ext(name) == ".scope" }

// containerName matches what the kubelet, Docker, CRI-O, Podman and LXC put
// into the names of their cgroups.
var containerName = regexp.MustCompile(`[0-9a-f]{64}|kubepods|lxc\.payload\.[^/\n]+`)

// The node itself may be a container, as under kind.
var cgroupsOfInit = sync.OnceValue(func() string {
	cgroups, _ := procfs.ReadFile(procfs.Path(1, "cgroup"))
	return string(cgroups)
})

// InContainer reports whether a /proc/PID/cgroup looks like that of a process
// in a container, of any runtime.
func InContainer(cgroups string) bool {
	return slices.ContainsFunc(containerName.FindAllString(cgroups, -1), func(name string) bool { return !strings.Contains(cgroupsOfInit(), name) })
}

// inPod reports whether a cgroup is in one of the node's pods.
func inPod(cgroup string) bool {
	return strings.Count(cgroup, "kubepods") > strings.Count(cgroupPath(cgroupsOfInit(), "pids", ""), "kubepods")
}

// Unit is a systemd service or scope that has a cgroup.
type Unit struct {
	Name, Cgroup string
	dir          string
}

// Units lists the units from their cgroups, and so needs no word with systemd.
func Units() (units []Unit) {
	root := "/sys/fs/cgroup"
	if _, err := os.Stat(root + "/systemd/cgroup.procs"); err == nil {
		root += "/systemd"
	}
	for queue := []string{"/"}; len(queue) > 0; queue = queue[1:] {
		entries, _ := os.ReadDir(root + queue[0]) // a slice may go at any time
		for _, entry := range entries {
			switch cgroup := path.Join(queue[0], entry.Name()); {
			case !entry.IsDir() || InContainer(cgroup):
			case isUnit(cgroup):
				units = append(units, Unit{entry.Name(), cgroup, root + cgroup})
			case path.Ext(cgroup) == ".slice":
				queue = append(queue, cgroup)
			}
		}
	}
	return units
}

// Scope says where to find the unit's zombies. If the unit has no process, the
// error satisfies procfs.Gone.
func (u Unit) Scope() (census.Container, error) {
	// The oldest process is the likeliest to last as long as the unit.
	var processes []model.Process
	_ = filepath.WalkDir(u.dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "cgroup.procs" || InContainer(name) {
			return nil //nolint:nilerr // a cgroup may go at any time
		}
		list, _ := procfs.ReadFile(name)
		pids, _ := procfs.ParseInts(list)
		for _, pid := range pids {
			if p, err := procfs.Identify(pid); err == nil {
				processes = append(processes, p)
			}
		}
		return nil
	})
	if len(processes) == 0 {
		return census.Container{}, fmt.Errorf("find a process of %s: %w", u.Name, fs.ErrNotExist)
	}
	oldest := slices.MinFunc(processes, func(a, b model.Process) int { return cmp.Compare(a.StartTime, b.StartTime) })
	return census.Container{PID: oldest.PID, StartTime: oldest.StartTime, CgroupsPath: u.Cgroup, Scope: census.WholeCgroup}, nil
}
