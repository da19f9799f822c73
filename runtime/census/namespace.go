package census

import (
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// namespace identifies a PID namespace.
type namespace struct {
	inode uint64
	depth int // how far below the reader's it is nested
}

func namespaceOf(pid int) (namespace, error) {
	status, err := procfs.ReadStatus(pid)
	if err != nil {
		return namespace{}, err
	}
	var stat unix.Stat_t
	name := procfs.Path(pid, "ns/pid")
	if err := unix.Stat(name, &stat); err != nil {
		return namespace{}, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	return namespace{inode: stat.Ino, depth: max(0, len(status.NSpid)-1)}, nil
}

// contains reports whether pid lives in n or in a namespace nested in it. The
// cgroup alone does not settle whose a process is: nothing stops two
// containers from being given the same cgroup, or one below the other's.
func (n namespace) contains(pid int) bool {
	if n.depth == 0 {
		return true
	}
	fd, err := unix.Open(procfs.Path(pid, "ns/pid"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	for err == nil { // the kernel refuses to go above the reader's namespace
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Ino == n.inode {
			_ = unix.Close(fd)
			return true
		}
		child := fd
		fd, err = unix.IoctlRetInt(child, unix.NS_GET_PARENT)
		_ = unix.Close(child)
	}
	return false
}

// Holds reports whether a census of the container would count the zombies of pid.
func Holds(c Container, pid int) bool {
	n, err := namespaceOf(c.PID)
	if err != nil || !n.contains(pid) {
		return false
	}
	g, _ := locate(c, "pids") // no cgroup has no processes
	dirs, _, _ := g.subtree()
	members, _ := processes(dirs)
	return members[pid]
}
