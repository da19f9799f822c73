package procfs

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

// TicksPerSecond is USER_HZ, the unit of the times in Stat. It is 100 on every
// architecture that we support.
const TicksPerSecond = 100

// Stat holds fields of /proc/PID/stat.
type Stat struct {
	PID         int
	Name        string // raw: pass it through text.Clean before showing it
	State       byte
	PPID        int
	Session     int
	Flags       uint64 // the kernel's PF_* flags
	ChildFaults uint64 // cminflt: rises whenever the process collects a child
	UserTicks   uint64 // utime
	CPUTicks    uint64 // utime + stime
	Threads     int
	StartTime   uint64 // ticks since boot; with PID it identifies a process
	WaitStatus  int    // of a zombie, as wait4 would return it
}

// Zombie reports whether the process is dead and can be collected. State Z
// with other threads is a live process whose main thread has exited.
func (s Stat) Zombie() bool { return s.State == 'Z' && s.Threads <= 1 }

// ReadStat reads /proc/PID/stat.
func ReadStat(pid int) (Stat, error) { return readStat(Path(pid, "stat")) }

// ReadTaskStat is ReadStat for one thread. It does not add up the others, and
// it fails if tid belongs to another process.
func ReadTaskStat(pid, tid int) (Stat, error) {
	return readStat(TaskPath(pid, tid, "stat"))
}

func readStat(path string) (Stat, error) {
	data, err := ReadFile(path)
	if err != nil {
		return Stat{}, err
	}
	return ParseStat(data)
}

// ParseStat parses a line such as
//
//	412 (a) b) Z 7 7 7 0 -1 4227084 98 0 0 0 0 0 0 0 20 0 1 0 5731 0 0 ... 1792
//
// The name may hold anything, so it ends at the last parenthesis.
func ParseStat(data []byte) (Stat, error) {
	open := bytes.IndexByte(data, '(')
	end := bytes.LastIndexByte(data, ')')
	if open < 1 || end < open {
		return Stat{}, errors.New("stat: no name in parentheses")
	}
	pid, err := strconv.Atoi(string(data[:open-1]))
	if err != nil {
		return Stat{}, fmt.Errorf("stat: pid: %w", err)
	}
	s := Stat{PID: pid, Name: string(data[open+1 : end])}

	const lastField = 52
	position := 2 // as proc_pid_stat(5) numbers the fields
	for field := range bytes.FieldsSeq(data[end+1:]) {
		position++
		number := func() (n uint64) {
			n, err = strconv.ParseUint(string(field), 10, 64)
			return n
		}
		switch position {
		case 3:
			s.State = field[0]
		case 4:
			s.PPID = int(number())
		case 6:
			// A process that is being released shows -1.
			s.Session, err = strconv.Atoi(string(field))
		case 9:
			s.Flags = number()
		case 11:
			s.ChildFaults = number()
		case 14:
			s.UserTicks = number()
		case 15:
			s.CPUTicks = s.UserTicks + number()
		case 20:
			s.Threads = int(number())
		case 22:
			s.StartTime = number()
		case lastField:
			s.WaitStatus = int(number())
		}
		if err != nil {
			return Stat{}, fmt.Errorf("stat: field %d: %w", position, err)
		}
	}
	if position < lastField {
		return Stat{}, fmt.Errorf("stat: %d fields, want %d", position, lastField)
	}
	return s, nil
}
