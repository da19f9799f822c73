package procfs

import (
	"bytes"
	"fmt"
	"strconv"
)

// Syscall is the system call that a thread is blocked in.
type Syscall struct {
	Number int // as the thread's own ABI counts, or one of the values below
	Args   [6]uint64
	SP, PC uint64 // PC is past the instruction
}

// Values of Syscall.Number for a thread that shows no call.
const (
	NoSyscall = -1 // it is blocked elsewhere, as in a page fault
	Running   = -2 // it may be anywhere, in a call too
)

// ReadSyscall reads /proc/PID/task/TID/syscall, which takes the right to trace
// the process. It fails if tid belongs to another process.
func ReadSyscall(pid, tid int) (Syscall, error) {
	data, err := ReadFile(TaskPath(pid, tid, "syscall"))
	if err != nil {
		return Syscall{}, err
	}
	return ParseSyscall(data)
}

// ParseSyscall parses "running", a negative number with SP and PC, or a call's
// number with six arguments, SP and PC:
//
//	202 0x7f0 0x80 0x0 0x0 0x0 0x0 0x7ffd 0x46e8a3
func ParseSyscall(data []byte) (Syscall, error) {
	fields := bytes.Fields(data)
	switch {
	case len(fields) == 1 && string(fields[0]) == "running":
		return Syscall{Number: Running}, nil
	case len(fields) != 3 && len(fields) != 9:
		return Syscall{}, fmt.Errorf("syscall: %d fields", len(fields))
	}
	number, err := strconv.ParseInt(string(fields[0]), 10, 32)
	if err != nil {
		return Syscall{}, fmt.Errorf("syscall: %w", err)
	}
	if (number < 0) != (len(fields) == 3) {
		return Syscall{}, fmt.Errorf("syscall: number %d with %d fields", number, len(fields))
	}
	values := make([]uint64, len(fields)-1)
	for i, field := range fields[1:] {
		if values[i], err = strconv.ParseUint(string(field), 0, 64); err != nil {
			return Syscall{}, fmt.Errorf("syscall: %w", err)
		}
	}
	s := Syscall{Number: max(int(number), NoSyscall), SP: values[len(values)-2], PC: values[len(values)-1]}
	copy(s.Args[:], values[:len(values)-2])
	return s, nil
}
