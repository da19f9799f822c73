package model

import (
	"cmp"
	"math"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// By names who took a dead process's status.
type By string

// The three ways in which reapshim reaps a process that nobody waits for.
const (
	ByInit      By = "init"      // an orphan that our PID 1 adopted
	ByShim      By = "shim"      // an orphan that the shim adopted as subreaper
	ByCollector By = "collector" // a child that its live parent neglected
)

// Exit is a process that was reaped or collected. It is part of reapctl's JSON
// output. Its names are raw until it has passed through package exits.
type Exit struct {
	// ContainerID is, for ByShim, the pod's sandbox unless only one container
	// can have left the orphan: the shim learns just a pid and a status.
	ContainerID string    `json:"-"`
	Time        time.Time `json:"time"`
	By          By        `json:"by"`
	InnerPID    int       `json:"pid"`              // as the container saw it
	Name        string    `json:"name,omitempty"`   // empty for ByShim
	ParentName  string    `json:"parent,omitempty"` // only for ByCollector
	// Status and Signal are as Decode returns them.
	Status   int      `json:"status"`
	Signal   int      `json:"signal,omitempty"`
	Evidence Evidence `json:"evidence,omitempty"` // only for ByCollector
}

// Decode splits a status from wait4 as containerd does: the code is the exit
// code, or 128 plus the signal that ended the process.
func Decode(status int) (code, signal int) {
	s := syscall.WaitStatus(status)
	if s.Signaled() {
		return 128 + int(s.Signal()), int(s.Signal())
	}
	return status >> 8 & 0xff, 0
}

// Describe turns the result of Decode into "exit 2" or "SIGKILL".
func Describe(code, signal int) string {
	if signal == 0 {
		return "exit " + strconv.Itoa(code)
	}
	return cmp.Or(unix.SignalName(syscall.Signal(signal)), "signal "+strconv.Itoa(signal))
}

// Totals count a container's exits. They are part of reapctl's JSON output.
type Totals struct {
	ReapedByInit uint64 `json:"reaped_by_init"`
	ReapedByShim uint64 `json:"reaped_by_shim"`
	Collected    uint64 `json:"collected"`
	// CollectedFailures are those of the collected that did not exit with 0.
	CollectedFailures uint64 `json:"collected_failures,omitempty"`
	// CollectedOn splits the collected by their evidence.
	CollectedOn map[Evidence]uint64 `json:"collected_on,omitempty"`
}

// Add counts one exit.
func (t *Totals) Add(e Exit) {
	t.AddUnlisted(e.By, 1)
	if e.By != ByCollector {
		return
	}
	if t.CollectedOn == nil {
		t.CollectedOn = map[Evidence]uint64{}
	}
	t.CollectedOn[cmp.Or(e.Evidence, NoEvidence)]++
	if e.Status != 0 {
		t.CollectedFailures++
	}
}

// AddUnlisted counts n exits of which nothing more is known.
func (t *Totals) AddUnlisted(by By, n uint64) {
	switch by {
	case ByInit:
		t.ReapedByInit = Sum(t.ReapedByInit, n)
	case ByShim:
		t.ReapedByShim = Sum(t.ReapedByShim, n)
	case ByCollector:
		t.Collected = Sum(t.Collected, n)
	}
}

// Sum returns a + b, or the largest uint64 on overflow. A container can forge its
// init's counts, and must not be able to make a counter wrap around.
func Sum(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }
