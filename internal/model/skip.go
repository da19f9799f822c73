package model

import "time"

// SkipReason is a stable code that says why not every child was collected.
// Package collect lists them.
type SkipReason string

// Skip says why zombies that were to be collected are still there. It holds no
// text that the workload chose, and is part of reapctl's JSON output.
type Skip struct {
	Reason SkipReason `json:"reason"`
	Detail string     `json:"detail"`
	// Retry says that a better moment may come soon.
	Retry bool `json:"-"`
}

func (s *Skip) Error() string { return s.Detail }

// Tracing is the state that one visit to a parent passes to the next. It keeps us
// from repeating what is harmless only once, such as restarting a timeout.
type Tracing struct {
	// PutOff holds, by thread, the last wait whose timeout we have restarted.
	PutOff map[int]Postponed
	// Barred is set once a seccomp filter has refused a call that we need. A filter
	// cannot be removed, so there is no point in trying again.
	Barred *Skip
}

// Postponed is a wait whose timeout a visit has restarted.
type Postponed struct {
	// Switches is the thread's count of voluntary context switches, which
	// stays the same for as long as that wait lasts.
	Switches uint64
	// WindowEnd is until when it may be restarted again.
	WindowEnd time.Time
}
