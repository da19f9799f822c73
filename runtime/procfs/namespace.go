package procfs

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// PIDTranslator turns the reader's pids into those of one PID namespace.
type PIDTranslator struct {
	depth int // of that namespace below the reader's
	file  int // -1 if it could not be opened
}

// OpenPIDTranslator returns a translator for the namespace of the process pid,
// which lies depth levels below the reader's.
func OpenPIDTranslator(pid, depth int) PIDTranslator {
	file, _ := unix.Open(Path(pid, "ns/pid"), unix.O_RDONLY|unix.O_CLOEXEC, 0) // Translate can do without
	return PIDTranslator{depth, file}
}

// Translate returns the pid, always above 0, that a process has in the namespace.
// The process must be in that namespace, or in one below it.
func (t PIDTranslator) Translate(pid int) (int, error) {
	// From Linux 6.11 one call answers, in a fifteenth of the time.
	inner, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(t.file), unix.NS_GET_TGID_IN_PIDNS, uintptr(pid))
	if errno == 0 && int(inner) > 0 {
		return int(inner), nil
	}
	status, err := ReadStatus(pid)
	if err != nil {
		return 0, err
	}
	if t.depth < 0 || t.depth >= len(status.NSpid) || status.NSpid[t.depth] <= 0 {
		return 0, fmt.Errorf("process %d has no pid in that namespace", pid)
	}
	return status.NSpid[t.depth], nil
}

// Close releases the namespace.
func (t PIDTranslator) Close() { _ = unix.Close(t.file) }
