package node

import (
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// allTasks is Tasks for every containerd of the node that runs a container.
func allTasks() []string {
	dirs := slices.Collect(shimTasks(func(string) bool { return true }))
	for _, d := range knownDaemons {
		if d.hasBundles() {
			dirs = append(dirs, filepath.Join(d.State, tasksName))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// tasksOfShims finds a state directory that is in no usual place.
func tasksOfShims(address string) string {
	for tasks := range shimTasks(func(theirs string) bool { return samePath(theirs, address) }) {
		return tasks
	}
	return ""
}

// shimTasks yields the directory of each shim's bundles. containerd's API does not
// tell it, but every shim has the daemon's address on its command line and a
// bundle as its working directory.
func shimTasks(wanted func(address string) bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil || !isShimOf(pid, wanted) {
				continue
			}
			cwd := procfs.Path(pid, "cwd")
			bundle, err := os.Readlink(cwd)
			tasks := filepath.Dir(filepath.Dir(bundle))
			// A process in a container can take a shim's name and arguments, but its
			// directory is then not the one that we see under that path.
			if err == nil && filepath.Base(tasks) == tasksName && sameFile(cwd, bundle) && ownedByUs(tasks) && !yield(tasks) {
				return
			}
		}
	}
}

func isShimOf(pid int, wanted func(address string) bool) bool {
	// The name comes first because reading it cannot block, as cmdline can.
	name, err := procfs.ReadFile(procfs.Path(pid, "comm"))
	if err != nil || !strings.HasPrefix(string(name), "containerd-shim") {
		return false
	}
	cmdline, err := procfs.ReadFile(procfs.Path(pid, "cmdline"))
	if err != nil {
		return false
	}
	args := strings.Split(string(cmdline), "\x00")
	i := slices.Index(args, "-address")
	return i >= 0 && i+1 < len(args) && wanted(args[i+1])
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// ownedByUs keeps another user of the node from showing us bundles of their own.
func ownedByUs(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && int(stat.Uid) == os.Geteuid()
}
