// Package collect makes a live parent call wait4 for dead children that it
// neglects. The work is done with ptrace, in a helper process that
// may be killed at any instruction without harm to the parent.
//
// Helper (this file) starts that process, or takes one from a Pool. The helper
// (helper.go) chooses a thread (choose.go) and borrows it for a millisecond at a time
// (borrow.go).
package collect

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
)

// HelperArg is the first argument of the helper process. A program that
// collects must call HelperMain when it is started with it.
const HelperArg = "collect-helper"

const (
	// RunLimit is when a helper is asked to finish, if no context has ended first.
	RunLimit = 20 * time.Second
	// exitGrace is how long a helper gets to finish, and then to die. Killing
	// it is safe, but only a helper that finishes is wholly invisible.
	exitGrace = time.Second
	// freezerPoll is well below the time that CRIU takes to start.
	freezerPoll = 10 * time.Millisecond
)

// Process names a process in a way that survives the reuse of its pid.
type Process = model.Process

// Request names the dead children to collect from one parent.
type Request struct {
	Parent Process
	// Cgroup is the content of the parent's /proc/PID/cgroup, as the census saw it.
	Cgroup string
	// Children are collected in this order.
	Children []Process
}

// Haste says how long a helper may wait for a safe moment, and what it may risk.
type Haste struct {
	// Urgent says that a limit has been passed. A timer may then be late, and a
	// thread that computes may be stopped.
	Urgent bool
	// Patience is how long it may wait for a good moment.
	Patience time.Duration
}

// Spawner starts a command. Its wait function returns once the process has
// ended. The command's standard streams are files, so nothing needs copying.
type Spawner func(*exec.Cmd) (wait func() error, err error)

// order is the helper's input. It watches its standard input while it works, and
// takes the end of it as the request to finish.
type order struct {
	Request
	Memory model.Tracing
	// IfPidfds says to collect nothing from a parent that may not use pidfds.
	IfPidfds bool
	// MayBeCheckpointed says that a checkpoint may find a thread on its stub.
	MayBeCheckpointed bool
	// Kernel is nil until a helper has probed it.
	Kernel *Kernel
	Haste
	// ReadRuntime says only to read the parent's executable.
	ReadRuntime bool
}

// report is one line of the helper's output. It reports as it goes, so that
// little is lost if it is killed.
type report struct {
	Trying    []int            `json:",omitempty"` // zombies now, and next in turn
	Thread    int              `json:",omitempty"` // the one that is to collect them
	List      [2]uint64        `json:",omitzero"`  // the start and end of any list that it is given
	Collected []int            `json:",omitempty"` // the outcome of the last Trying
	Memory    *model.Tracing   `json:",omitempty"`
	Runtime   evidence.Runtime `json:",omitzero"`
	Kernel    *Kernel          `json:",omitempty"`
	Done      bool             `json:",omitempty"`
	Skip      *skip            `json:",omitempty"`
}

// Freezer shows a pause or a checkpoint to a caller that is not told of them. A
// helper that still traced a thread would make the checkpoint fail.
type Freezer interface {
	Frozen() bool
	// AwaitThaw lets a container that has just been thawed catch up with its children.
	AwaitThaw()
}

// Helper collects from one parent after another. It gets a process when one is
// needed and keeps it until Close, because a start costs more than a visit. It is not
// safe for concurrent use.
type Helper struct {
	Spawn Spawner
	// Pool and Freezer may be nil. Without a Pool, Close ends the process.
	Pool    *Pool
	Freezer Freezer
	process *helperProcess
}

// Collect makes parent wait for the zombies of take, in that order, and returns
// the pids of those that it collected. It reads and updates memory. It returns
// within three seconds of the end of ctx, whatever the parent does.
//
// A zombie that had gone already is no error. The error is a *model.Skip unless
// no helper could be started.
func (h *Helper) Collect(ctx context.Context, parent model.Parent, take []model.Zombie, haste Haste, memory *model.Tracing) ([]int, error) {
	if len(take) == 0 {
		return nil, nil
	}
	if memory.Barred != nil {
		return nil, memory.Barred
	}
	o := order{Request: Request{Parent: parent.Process(), Cgroup: parent.Cgroup}, Memory: *memory, Haste: haste, Kernel: probed.Load()}
	o.MayBeCheckpointed = h.Freezer != nil
	for _, z := range take {
		o.Children = append(o.Children, z.Process())
		o.IfPidfds = o.IfPidfds || z.Evidence == model.NoPidfd
	}
	return h.carryOut(ctx, o, func(r report) {
		if r.Memory != nil {
			*memory = *r.Memory
		}
	})
}

// ReadRuntime has the helper read the executable of parent, which it does not touch.
func (h *Helper) ReadRuntime(ctx context.Context, parent model.Parent) (runtime evidence.Runtime, err error) {
	o := order{Request: Request{Parent: parent.Process(), Cgroup: parent.Cgroup}, ReadRuntime: true}
	_, err = h.carryOut(ctx, o, func(r report) { runtime = r.Runtime })
	return runtime, err
}

// acquire makes sure that there is a process. Any wait for one comes out of the patience.
func (h *Helper) acquire(ctx context.Context, haste *Haste) (err error) {
	if h.process == nil && h.Pool != nil {
		began := time.Now()
		patience := haste.Patience / 2
		if haste.Urgent {
			patience = 0
		}
		h.process = h.Pool.take(ctx, patience)
		haste.Patience -= time.Since(began)
	}
	if h.process != nil && len(h.process.exited) > 0 { // it was killed while idle
		_ = h.process.end(true)
		h.process = nil
	}
	if h.process != nil {
		return nil
	}
	if h.process, err = startHelper(h.Spawn); err != nil {
		h.release()
		return fmt.Errorf("start the collection helper: %w", err)
	}
	return nil
}

// release follows acquire, once the process has ended or is no longer needed.
func (h *Helper) release() {
	if h.Pool != nil {
		h.Pool.give(h.process)
	} else if h.process != nil {
		_ = h.process.end(true) // it is idle, so closing its input ends it
	}
	h.process = nil
}

// Close ends the helper's process, or returns it to the pool.
func (h *Helper) Close() {
	if h.process != nil {
		h.release()
	}
}

func (h *Helper) frozen() bool { return h.Freezer != nil && h.Freezer.Frozen() }

// killIfFrozen watches the freezer until stop is called, which reports whether it has
// killed the process.
func (h *Helper) killIfFrozen(process *helperProcess) (stop func() (killed bool)) {
	if h.Freezer == nil {
		return func() bool { return false }
	}
	var mu sync.Mutex
	var stopped, killed bool
	var poll *time.Timer
	check := func() {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case stopped:
		case h.Freezer.Frozen():
			killed = true
			process.kill()
		default:
			poll.Reset(freezerPoll)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	poll = time.AfterFunc(freezerPoll, func() { _ = guard.Do("collect-freezer", check) })
	return func() bool {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		poll.Stop()
		return killed
	}
}

func (h *Helper) carryOut(ctx context.Context, o order, heard func(report)) (collected []int, err error) {
	if h.Freezer != nil {
		h.Freezer.AwaitThaw()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := h.acquire(ctx, &o.Haste); err != nil {
		return nil, err
	}
	switch { // there may have been a wait for the process
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case h.frozen():
		return nil, errPaused
	}
	ctx, cancel := context.WithTimeout(ctx, RunLimit)
	defer cancel()
	process := h.process
	undisturbed := context.AfterFunc(ctx, func() { //nolint:gocritic // neither call can panic
		_ = process.input.Close()
		_ = process.output.SetReadDeadline(time.Now().Add(exitGrace))
	})
	stopWatching := h.killIfFrozen(process)

	// A failed write shows as a helper that ends without its last report.
	_ = json.NewEncoder(process.input).Encode(o)
	var last, unsure report
	for !last.Done {
		last = report{}
		if process.reports.Decode(&last) != nil {
			break
		}
		collected = append(collected, last.Collected...)
		if !last.Done {
			unsure = last
		}
		heard(last)
		if last.Kernel != nil {
			probed.Store(last.Kernel)
		}
	}
	var exit error
	paused := stopWatching()
	if !undisturbed() || paused || !last.Done || last.Skip != nil && last.Skip.Reason == Unresponsive {
		exit = process.end(last.Done)
		h.process = nil
		h.release()
	}
	collected = append(collected, unsure.outcome(ctx)...)
	switch {
	case last.Done && last.Skip == nil:
		return collected, nil
	case last.Done:
		return collected, skipf(last.Skip.Reason, "%s", last.Skip.Detail)
	case paused:
		return collected, errPaused
	case ctx.Err() != nil:
		return collected, errInterrupted
	default:
		return collected, skipf(HelperFailed, "the helper ended before it was done: %v", exit)
	}
}
