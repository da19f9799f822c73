// Package collect makes a live parent call wait4 for dead children that it
// neglects. The work is done with ptrace, in a short-lived helper process that
// may be killed at any instruction without harm to the parent.
//
// Helper (this file) starts that process. The helper (helper.go) chooses a thread
// (choose.go) and borrows it for a millisecond at a time (borrow.go).
package collect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
	"github.com/reapshim/reapshim/runtime/procfs"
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
	Collected []int            `json:",omitempty"` // the outcome of the last Trying
	Memory    *model.Tracing   `json:",omitempty"`
	Runtime   evidence.Runtime `json:",omitempty"`
	Kernel    *Kernel          `json:",omitempty"`
	Done      bool             `json:",omitempty"`
	Skip      *skip            `json:",omitempty"`
}

// Helper collects from one parent after another. It starts its process when one
// is needed and keeps it until Close, because a start costs more than a visit.
// It is not safe for concurrent use.
type Helper struct {
	Spawn   Spawner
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

func (h *Helper) carryOut(ctx context.Context, o order, heard func(report)) (collected []int, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if h.process == nil {
		if h.process, err = startHelper(h.Spawn); err != nil {
			return nil, fmt.Errorf("start the collection helper: %w", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, RunLimit)
	defer cancel()
	process := h.process
	undisturbed := context.AfterFunc(ctx, func() { //nolint:gocritic // neither call can panic
		_ = process.input.Close()
		_ = process.output.SetReadDeadline(time.Now().Add(exitGrace))
	})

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
	if !undisturbed() || !last.Done || last.Skip != nil && last.Skip.Reason == Unresponsive {
		exit = process.end(last.Done)
		h.process = nil
	}
	if len(unsure.Trying) > 0 {
		awaitReturn(ctx, o.Parent.PID, unsure.Thread)
		collected = append(collected, vanished(unsure.Trying)...)
	}
	switch {
	case last.Done && last.Skip == nil:
		return collected, nil
	case last.Done:
		return collected, skipf(last.Skip.Reason, "%s", last.Skip.Detail)
	case ctx.Err() != nil:
		return collected, errInterrupted
	default:
		return collected, skipf(HelperFailed, "the helper ended before it was done: %v", exit)
	}
}

// Close ends the helper's process, if there is one.
func (h *Helper) Close() {
	if h.process != nil {
		_ = h.process.end(true) // it is idle, so closing its input ends it
		h.process = nil
	}
}

// awaitReturn waits until a thread that a lost helper may have left on its stub
// is back in its own code, for on the way it may finish one wait4. The stub
// never sleeps, and takes microseconds.
func awaitReturn(ctx context.Context, pid, tid int) {
	// Ignore the cancellation of ctx, which is often why the helper has ended.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), exitGrace)
	defer cancel()
	runTime := func() (total time.Duration) {
		schedstat, _ := procfs.ReadFile(procfs.TaskPath(pid, tid, "schedstat"))
		_, _ = fmt.Sscan(string(schedstat), &total) // not every kernel has the file
		return total
	}
	before := runTime()
	clock.Until(ctx, 10*time.Millisecond, func() bool {
		status, err := procfs.ReadStatus(tid)
		return err != nil || status.State == 'S' || status.State == 'Z' || runTime()-before > 10*time.Millisecond
	})
}

// vanished returns the pids of a dead helper's last batch that no longer exist.
// The parent was not reaping them a moment ago, so we count them as collected.
func vanished(pids []int) (gone []int) {
	for _, pid := range pids {
		if pidIsFree(pid) {
			gone = append(gone, pid)
		}
	}
	return gone
}

// pidIsFree reports whether no process has the pid. It avoids reading
// /proc/PID/stat, because that read blocks during an exec, and a workload can make
// an exec last forever.
func pidIsFree(pid int) bool {
	_, err := os.Lstat(procfs.Path(pid, "stat"))
	return procfs.Gone(err)
}

type helperProcess struct {
	process       Process
	input, output *os.File
	reports       *json.Decoder
	exited        chan error
}

func startPlainly(cmd *exec.Cmd) (wait func() error, err error) { return cmd.Wait, cmd.Start() }

func startHelper(spawn Spawner, args ...string) (*helperProcess, error) {
	stdin, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	output, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, input.Close())
	}
	defer stdout.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{os.Args[0], HelperArg}, args...),
		Env: []string{"GOMAXPROCS=2"}, Dir: "/",
		Stdin: stdin, Stdout: stdout,
	}
	wait, err := spawn(cmd)
	if err != nil {
		return nil, errors.Join(err, input.Close(), output.Close())
	}
	// If the helper has gone already, this is no process, and gets no signal.
	process, _ := procfs.Identify(cmd.Process.Pid)
	h := &helperProcess{process, input, output, json.NewDecoder(output), make(chan error, 1)}
	guard.Go("collect-wait", func() { h.exited <- wait() })
	return h, nil
}

// end makes sure that the helper goes, and returns how it did. One that hangs
// in a file system of the workload's may outlast SIGKILL; it is left behind,
// and its lock on the parent keeps others from joining it.
func (h *helperProcess) end(done bool) error {
	defer h.output.Close()
	_ = h.input.Close()
	if !done {
		_ = procfs.Signal(h.process, unix.SIGKILL, nil)
	}
	select {
	case err := <-h.exited:
		return err
	case <-time.After(exitGrace):
		_ = procfs.Signal(h.process, unix.SIGKILL, nil)
		return errors.New("it does not exit")
	}
}
