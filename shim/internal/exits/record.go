package exits

import (
	"math"
	"syscall"
	"time"
)

// By names who took a dead process's status.
type By string

// The three ways in which a process that nobody waits for is put to rest.
const (
	ByInit      By = "init"      // an orphan that our PID 1 adopted
	ByShim      By = "shim"      // an orphan that the shim adopted as subreaper
	ByCollector By = "collector" // a child that its live parent neglected
)

// maxName leaves room for the kernel's 15 bytes, each of them escaped.
const maxName = 64

// Record is the exit of one process.
type Record struct {
	// ContainerID is, for ByShim, the pod's sandbox unless only one container
	// can have left the orphan: the shim learns just a pid and a status.
	ContainerID string
	// PID is as the container sees it.
	PID int
	// Name may come raw from the container. It is empty for ByShim.
	Name string
	// Parent is, for ByCollector, the raw name of the parent that neglected it.
	Parent string
	// Status is as wait4 returns it.
	Status int
	// Time is when the status was taken. Add fills in a zero Time.
	Time time.Time
	By   By
}

// Signal returns the signal that ended the process, or 0.
func (r Record) Signal() int {
	if status := syscall.WaitStatus(r.Status); status.Signaled() {
		return int(status.Signal())
	}
	return 0
}

// ExitStatus returns the status as containerd reports one: the exit code, or
// 128 plus the signal.
func (r Record) ExitStatus() int {
	if signal := r.Signal(); signal != 0 {
		return 128 + signal
	}
	return r.Status >> 8 & 0xff
}

// Summary stands for exits that a reader does not get one by one.
type Summary struct {
	// ContainerID is empty where a reader fell so far behind that the exits of
	// several containers had to share one sum.
	ContainerID string
	By          By
	Count       uint64
}

// Batch is what a reader gets at once. Every exit is in exactly one batch, as a
// record or in a summary's count.
type Batch struct {
	Records   []Record
	Summaries []Summary
}

// Tally is what the hub knows of one container.
type Tally struct {
	Init, Shim, Collector uint64
	// Recent holds the last few records, oldest first.
	Recent []Record
	// LastCollected outlasts Recent, because it names a program at fault.
	LastCollected Record
}

func (t *Tally) count(by By, n uint64) {
	switch by {
	case ByInit:
		t.Init = sum(t.Init, n)
	case ByShim:
		t.Shim = sum(t.Shim, n)
	case ByCollector:
		t.Collector = sum(t.Collector, n)
	}
}

// sum saturates. A container can forge its init's counts, and a counter must
// still never go down.
func sum(a, b uint64) uint64 {
	return a + min(b, math.MaxUint64-a)
}
