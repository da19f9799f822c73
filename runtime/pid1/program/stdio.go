package program

import (
	"syscall"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// releaseStdio swaps our standard streams for O_PATH descriptors. One of those
// does not hold a pipe open, so the reader sees the end when the workload closes
// its own. Yet /proc/1/fd/N still leads there.
func releaseStdio(fromConsole bool) {
	for fd := range 3 {
		reopen(fd, oPath, fromConsole)
	}
}

// openStdio undoes that, for as long as the container may be checkpointed.
func openStdio(terminal bool) {
	if terminal {
		// CRIU cannot restore a terminal whose first holder is outside its
		// session. Anything else keeps the numbers, and /dev/console leads back.
		for fd := range 3 {
			dup(wire.ReportsFD, fd)
		}
		return
	}
	const flags = syscall.O_NONBLOCK | syscall.O_NOCTTY
	reopen(0, syscall.O_RDONLY|flags, false)
	reopen(1, syscall.O_WRONLY|flags, false)
	reopen(2, syscall.O_WRONLY|flags, false)
}

// reopen closes fd if it cannot be opened anew, as without /proc.
func reopen(fd int, flags uintptr, fromConsole bool) {
	name := path{bytes: make([]byte, shortPath)}
	if fromConsole {
		name.add("/dev/console")
	} else {
		name.add("/proc/self/fd/")
		name.addNumber(fd)
	}
	if handle := open(&name, flags); handle >= 0 {
		dup(handle, fd)
		closeFD(handle)
	} else {
		closeFD(fd)
	}
}
