package node

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// Stat describes a process that must be there, dead or alive.
func Stat(t T, pid int) procfs.Stat {
	t.Helper()
	stat, err := procfs.ReadStat(pid)
	Must(t, err)
	return stat
}

// Processes lists every process on the node, dead or alive.
func Processes(t T) []procfs.Stat {
	t.Helper()
	entries, err := os.ReadDir("/proc")
	Must(t, err)
	var all []procfs.Stat
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if stat, err := procfs.ReadStat(pid); err == nil {
			all = append(all, stat)
		}
	}
	return all
}

// zombiesOf walks the whole of /proc, so as to share no method with the census
// that it checks. A zombie is a container's if the container's cgroup holds its
// parent, if it is in the container's own PID namespace, or if the shim has it.
func zombiesOf(t T, id string, firstPID int) []procfs.Stat {
	t.Helper()
	first, err := procfs.ReadStat(firstPID)
	if err != nil || first.Zombie() {
		t.Fatalf("cannot count the zombies of %s: it is not running", id)
	}
	namespace := pidNamespace(firstPID)
	private := namespace != pidNamespace(os.Getpid())

	var zombies []procfs.Stat
	for _, p := range Processes(t) {
		if !p.Zombie() {
			continue
		}
		if inCgroupOf(id, p.PPID) || private && pidNamespace(p.PID) == namespace || p.PPID == first.PPID {
			zombies = append(zombies, p)
		}
	}
	return zombies
}

// Living lists the processes in a container's cgroup that have not exited.
func Living(t T, id string) []procfs.Stat {
	t.Helper()
	return slices.DeleteFunc(Processes(t), func(p procfs.Stat) bool {
		return p.Zombie() || !inCgroupOf(id, p.PID)
	})
}

func inCgroupOf(id string, pid int) bool {
	cgroups, _ := os.ReadFile(procfs.Path(pid, "cgroup"))
	return strings.Contains(string(cgroups), id)
}

func pidNamespace(pid int) string {
	link, _ := os.Readlink(procfs.Path(pid, "ns/pid"))
	return link
}
