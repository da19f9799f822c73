package collect

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// reading says what a stop does to a thread that waits for data from a descriptor.
// It neither opens the file nor asks its file system, which may be the workload's own.
func (t tracee) reading(fd uint64) wait {
	path := procfs.Path(int(t), "fd/"+strconv.Itoa(int(int32(fd))))
	link := make([]byte, 32)
	if n, err := unix.Readlink(path, link); err == nil {
		switch string(link[:n]) {
		case "anon_inode:[eventfd]", "anon_inode:[timerfd]", "anon_inode:[signalfd]", "anon_inode:inotify":
			return wait{effect: resumes}
		}
	}
	const (
		ttyMajor      = 5
		firstPtyMajor = 136
		lastPtyMajor  = 143
	)
	switch kind, major := t.fileType(fd); {
	case kind == unix.S_IFIFO:
		return wait{effect: resumes}
	case kind == unix.S_IFSOCK, kind == unix.S_IFCHR && (major == ttyMajor || major >= firstPtyMajor && major <= lastPtyMajor):
		return wait{effect: postpones} // unless its options say otherwise
	}
	return wait{effect: harms}
}

// options refines the answer of reading for a socket or terminal, from the options
// set on it. That needs a copy of the descriptor, and our copy would keep a socket
// open after the parent closed it. So call it only for a thread that has long been
// blocked on the descriptor, which keeps the socket open anyway.
func (t tracee) options(fd uint64) wait {
	switch kind, _ := t.fileType(fd); {
	case kind == unix.S_IFCHR:
		return t.withCopy(fd, terminalWait)
	case kind == unix.S_IFSOCK && !tagsSockets(int(t)) && !tagsSockets(os.Getpid()):
		return t.withCopy(fd, socketWait)
	}
	return wait{effect: postpones}
}

func (t tracee) isPipe(fd uint64) bool {
	kind, _ := t.fileType(fd)
	return kind == unix.S_IFIFO
}

func (t tracee) fileType(fd uint64) (kind uint16, major uint32) {
	var stat unix.Statx_t
	path := procfs.Path(int(t), "fd/"+strconv.Itoa(int(int32(fd))))
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat) // an error leaves no type
	return stat.Mode & unix.S_IFMT, stat.Rdev_major
}

// withCopy asks a copy of the descriptor for its options. Before Linux 5.6 there is
// none, and the wait may have any timeout.
func (t tracee) withCopy(fd uint64, ask func(fd int) (wait, error)) wait {
	unsure := wait{effect: postpones}
	status, err := procfs.ReadStatus(int(t))
	if err != nil {
		return unsure
	}
	process, err := unix.PidfdOpen(status.TGID, 0)
	if err != nil {
		return unsure
	}
	defer unix.Close(process)
	ours, err := unix.PidfdGetfd(process, int(int32(fd)), 0)
	if err != nil {
		return unsure
	}
	defer unix.Close(ours)
	if w, err := ask(ours); err == nil {
		return w
	}
	return unsure
}

// tagsSockets reports whether cgroup v1 may give a process's traffic a class or a
// priority. The kernel would replace a socket's with ours as we copy it.
func tagsSockets(pid int) bool {
	cgroups, _ := procfs.ReadFile(procfs.Path(pid, "cgroup"))
	for line := range strings.Lines(string(cgroups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for controller, file := range map[string]string{"net_cls": "net_cls.classid", "net_prio": "net_prio.ifpriomap"} {
			if len(fields) < 3 || !strings.Contains(fields[1], controller) {
				continue
			}
			tags, err := procfs.ReadFile(filepath.Join("/sys/fs/cgroup", fields[1], fields[2], file))
			if err != nil || !allZero(string(tags)) {
				return true
			}
		}
	}
	return false
}

// allZero reports whether each line is "0", or a name and "0".
func allZero(lines string) bool {
	for line := range strings.Lines(lines) {
		if line != "0\n" && !strings.HasSuffix(line, " 0\n") {
			return false
		}
	}
	return true
}

func socketWait(fd int) (wait, error) {
	least, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT)
	if err != nil || least > 1 {
		return wait{effect: harms}, err
	}
	timeout, err := unix.GetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO)
	if err != nil || timeout.Nano() == 0 {
		return wait{effect: resumes}, err
	}
	return wait{effect: postpones, timeout: time.Duration(timeout.Nano())}, nil
}

func terminalWait(fd int) (wait, error) {
	mode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	switch {
	case err != nil:
		return wait{}, err
	case mode.Lflag&unix.ICANON != 0, mode.Cc[unix.VMIN] == 1:
		return wait{effect: resumes}, nil
	case mode.Cc[unix.VMIN] == 0:
		return wait{effect: postpones, timeout: time.Duration(mode.Cc[unix.VTIME]) * time.Second / 10}, nil
	}
	return wait{effect: harms}, nil
}
