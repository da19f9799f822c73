package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/testwait"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	cgroupRoot = "/sys/fs/cgroup"

	// cgroupName holds the pid and start time of the node's outer process.
	cgroupName = "reapshim-node-%d-%d"
)

// limits keep a runaway test from taking the machine with it. Each is written
// in the hierarchies that have the file.
var limits = map[string]string{
	"pids.max":              "16000",
	"memory.limit_in_bytes": "8G",
	"memory.max":            "8G",
}

// CgroupV2 reports whether the machine has the unified hierarchy alone.
func CgroupV2() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

// PidsDir returns a cgroup's directory in the hierarchy that counts pids.
func PidsDir(cgroup string) string {
	if CgroupV2() {
		return filepath.Join(cgroupRoot, cgroup)
	}
	return filepath.Join(cgroupRoot, "pids", cgroup)
}

// cgroup is the node's directory in each hierarchy.
type cgroup []string

func (c cgroup) String() string   { return strings.Join(c, "\n") }
func parseCgroup(s string) cgroup { return strings.Split(s, "\n") }

func hierarchies() ([]*mountinfo.Info, error) {
	return mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(m.FSType, "cgroup") || !strings.HasPrefix(m.Mountpoint, cgroupRoot), false
	})
}

// newCgroup returns what it has made so far even on error, for removal.
func newCgroup() (cgroup, error) {
	mounts, err := hierarchies()
	if err != nil {
		return nil, err
	}
	if len(mounts) == 0 {
		return nil, errors.New("no cgroups are mounted under " + cgroupRoot)
	}
	self, err := procfs.ReadStat(os.Getpid())
	if err != nil {
		return nil, err
	}
	var group cgroup
	for _, m := range mounts {
		parent := parentIn(m)
		sweep(parent)
		dir := filepath.Join(parent, fmt.Sprintf(cgroupName, self.PID, self.StartTime))
		if err := os.Mkdir(dir, 0o755); err != nil {
			return group, err
		}
		group = append(group, dir)
		if err := configure(dir); err != nil {
			return group, err
		}
	}
	return group, nil
}

// parentIn picks our own cgroup, so that its limits go on applying. On v2 a
// cgroup with processes cannot hand controllers down, which leaves the root.
func parentIn(m *mountinfo.Info) string {
	data, err := os.ReadFile("/proc/self/cgroup")
	if err != nil || m.FSType == "cgroup2" {
		return m.Mountpoint
	}
	for line := range strings.Lines(string(data)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controller, _, _ := strings.Cut(fields[1], ",")
		if slices.Contains(strings.Split(m.VFSOptions, ","), controller) {
			return filepath.Join(m.Mountpoint, strings.TrimPrefix(fields[2], m.Root))
		}
	}
	return m.Mountpoint
}

func configure(dir string) error {
	parent := filepath.Dir(dir)
	if CgroupV2() {
		if err := delegate(parent); err != nil {
			return err
		}
	} else {
		// A new v1 cpuset is empty and accepts no process.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(parent, name)); err == nil {
				if err := writeControl(dir, name, string(value)); err != nil {
					return err
				}
			}
		}
	}
	for name, value := range limits {
		if err := writeControl(dir, name, value); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// delegate offers the controllers that runc needs to the children of a v2 cgroup.
func delegate(dir string) error {
	available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for _, name := range strings.Fields(string(available)) {
		if slices.Contains([]string{"cpu", "cpuset", "io", "memory", "pids"}, name) {
			if err := writeControl(dir, "cgroup.subtree_control", "+"+name); err != nil {
				return err
			}
		}
	}
	return nil
}

func writeControl(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

func (c cgroup) join() error {
	for _, dir := range c {
		if err := writeControl(dir, "cgroup.procs", strconv.Itoa(os.Getpid())); err != nil {
			return err
		}
	}
	return nil
}

// remove retries, because a cgroup stays busy for a moment after its last exit.
func (c cgroup) remove() error {
	var errs []error
	for _, dir := range c {
		var err error
		testwait.Until(10*time.Second, func() bool { err = os.RemoveAll(dir); return err == nil })
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// sweep removes the empty cgroups of nodes whose outer process was killed.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		var pid int
		var start uint64
		if _, err := fmt.Sscanf(entry.Name(), cgroupName, &pid, &start); err != nil {
			continue
		}
		if owner, err := procfs.ReadStat(pid); procfs.Gone(err) || err == nil && owner.StartTime != start {
			_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
}

// thaw runs inside the node. On v1 a paused container withstands even SIGKILL,
// and would keep the node's PID 1 from exiting.
func thaw() {
	_ = filepath.WalkDir(cgroupRoot+"/freezer", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = writeControl(path, "freezer.state", "THAWED")
		}
		return nil
	})
}
