package program

import (
	"syscall"
	"unsafe"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// openChannels makes the two pipes to the shim. containerd passes no
// descriptor beyond the standard three, so they land where the shim looks.
func openChannels() bool {
	const flags = syscall.O_NONBLOCK | syscall.O_CLOEXEC
	var reports, signals [2]int32
	return pipe(&reports, flags) == 0 && pipe(&signals, flags) == 0 &&
		reports[0] == wire.ReportsFD && signals[1] == wire.SignalsFD+1
}

// roomForNames returns how many more orphans are worth a report of their own:
// the shim lists only so many a second.
func roomForNames() int {
	const backlog = 128
	return backlog - unread(wire.ReportsFD)/int(unsafe.Sizeof(wire.Report{}))
}

// send never waits for the shim. If the pipe is full it makes room, so that the
// newest report, and with it the exact total, is always there to be read.
func send(report *wire.Report) {
	record := unsafe.Slice((*byte)(unsafe.Pointer(report)), unsafe.Sizeof(*report))
	// A pipe gains room a page at a time, and a page may be 64 kB.
	for tries := 0; write(wire.ReportsFD+1, record) < 0 && tries < 64; tries++ {
		dropOldest()
	}
}

func dropOldest() {
	var oldest [1024]byte
	read(wire.ReportsFD, oldest[:])
}

// readName fills name with the process's name, or with zeros without /proc.
func readName(pid int, name *[16]byte) {
	*name = [16]byte{}
	if n := len(readProc(pid, "/comm", name[:])); n > 0 {
		name[n-1] = 0 // the line feed
	}
}

// readProc reads the start of a file under /proc/PID.
func readProc(pid int, file string, buffer []byte) string {
	name := path{bytes: make([]byte, shortPath)}
	name.add("/proc/")
	name.addNumber(pid)
	name.add(file)
	fd := open(&name, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY)
	if fd < 0 {
		return ""
	}
	n := read(fd, buffer)
	closeFD(fd)
	return unsafe.String(&buffer[0], max(n, 0))
}
