package procfs

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

// Status holds fields of /proc/PID/status. In a signal set, bit N-1 stands
// for signal N.
type Status struct {
	State     byte
	TGID      int
	PPID      int
	TracerPID int
	// NSpid is the pid in each PID namespace, from the reader's to the
	// process's own.
	NSpid   []int
	Threads int
	Seccomp int // 0 off, 1 strict, 2 filter

	// UIDs and GIDs are the real, effective, saved and file system ids.
	UIDs, GIDs, Groups []int
	EffectiveCaps      uint64

	Pending, SharedPending, Blocked, Ignored, Caught uint64

	// Sleeps and Preemptions count the thread's voluntary and other switches.
	Sleeps, Preemptions uint64

	// ThreadFeatures is x86_Thread_features, which lists "shstk" where a
	// shadow stack is in use.
	ThreadFeatures string
}

// ReadStatus reads /proc/PID/status. A thread id will do for pid.
func ReadStatus(pid int) (Status, error) {
	data, err := ReadFile(Path(pid, "status"))
	if err != nil {
		return Status{}, err
	}
	return ParseStatus(data)
}

// ParseStatus parses lines such as "NSpid:\t4021\t7". The kernel escapes line
// feeds in the name, so a process cannot forge a line.
func ParseStatus(data []byte) (Status, error) {
	var s Status
	for line := range bytes.Lines(data) {
		key, value, _ := bytes.Cut(line, []byte(":"))
		if err := s.set(key, bytes.TrimSpace(value)); err != nil {
			return Status{}, fmt.Errorf("status: %s: %w", key, err)
		}
	}
	if s.State == 0 {
		return Status{}, errors.New("status: no state")
	}
	return s, nil
}

func (s *Status) set(key, value []byte) (err error) {
	decimal := func(to *int) { *to, err = strconv.Atoi(string(value)) }
	bits := func(to *uint64) { *to, err = strconv.ParseUint(string(value), 16, 64) }
	switch string(key) {
	case "State":
		if len(value) > 0 {
			s.State = value[0]
		}
	case "Tgid":
		decimal(&s.TGID)
	case "PPid":
		decimal(&s.PPID)
	case "TracerPid":
		decimal(&s.TracerPID)
	case "NSpid":
		s.NSpid, err = ParseInts(value)
	case "Uid":
		s.UIDs, err = ParseInts(value)
	case "Gid":
		s.GIDs, err = ParseInts(value)
	case "Groups":
		s.Groups, err = ParseInts(value)
	case "CapEff":
		bits(&s.EffectiveCaps)
	case "Threads":
		decimal(&s.Threads)
	case "Seccomp":
		decimal(&s.Seccomp)
	case "SigPnd":
		bits(&s.Pending)
	case "ShdPnd":
		bits(&s.SharedPending)
	case "SigBlk":
		bits(&s.Blocked)
	case "SigIgn":
		bits(&s.Ignored)
	case "SigCgt":
		bits(&s.Caught)
	case "voluntary_ctxt_switches":
		s.Sleeps, err = strconv.ParseUint(string(value), 10, 64)
	case "nonvoluntary_ctxt_switches":
		s.Preemptions, err = strconv.ParseUint(string(value), 10, 64)
	case "x86_Thread_features":
		s.ThreadFeatures = string(value)
	}
	return err
}
