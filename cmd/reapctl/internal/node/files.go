package node

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	continuity "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// allPIDs lists the processes in /proc.
func allPIDs() ([]int, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBlind, err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBlind, err)
	}
	pids := make([]int, 0, len(names))
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// nameOf returns "" for a process that is gone. Reading a name cannot block, as
// reading a command line can.
func nameOf(pid int) string {
	name, _ := procfs.ReadFile(procfs.Path(pid, "comm"))
	return strings.TrimSuffix(string(name), "\n")
}

func link(path string) string {
	target, _ := os.Readlink(path)
	return target
}

// inRoot returns our path to what a process with that root knows as path. A link
// such as /var/run must not lead back into our own files.
func inRoot(root, path string) string {
	if root == "" {
		return path
	}
	resolved, err := continuity.RootPath(root, path)
	if err != nil {
		return root + path
	}
	return resolved
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func ownedBy(path string, uid int) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && int(stat.Uid) == uid
}
