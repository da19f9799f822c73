package program

import "syscall"

// releaseStdio swaps our standard streams for O_PATH descriptors. One of those
// does not hold a pipe open, so the reader sees the end when the workload closes
// its own. Yet /proc/1/fd/N still leads there.
func releaseStdio() {
	for fd := range 3 {
		reopen(fd, oPath)
	}
}

// openStdio undoes that, for as long as the container may be checkpointed.
func openStdio() {
	const flags = syscall.O_NONBLOCK | syscall.O_NOCTTY
	reopen(0, syscall.O_RDONLY|flags)
	reopen(1, syscall.O_WRONLY|flags)
	reopen(2, syscall.O_WRONLY|flags)
}

// reopen closes fd if it cannot be opened anew, as without /proc.
func reopen(fd int, flags uintptr) {
	name := path{bytes: make([]byte, shortPath)}
	name.add("/proc/self/fd/")
	name.addNumber(fd)
	if handle := open(&name, flags); handle >= 0 {
		dup(handle, fd)
		closeFD(handle)
	} else {
		closeFD(fd)
	}
}
