package shim

import (
	"fmt"
	"os/exec"
	"sync"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"
	runc "github.com/containerd/go-runc"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/guard"
)

// maxUnsorted bounds the exits that wait for a start to finish.
const maxUnsorted = 1024

// childTracker tells the orphans that the shim adopts as subreaper from its own
// children: runc, the helper, containers and execs. Upstream's loop reaps them
// all, and tells only pid and status.
//
// A child can exit before we learn its pid. So while any start is under way,
// unknown exits wait.
type childTracker struct {
	adopted func(runc.Exit) // called with mu held

	mu       sync.Mutex
	own      map[int]bool // nil once nobody reads exits any more
	starts   int
	unsorted []runc.Exit
}

func newChildTracker(adopted func(runc.Exit)) *childTracker {
	return &childTracker{adopted: adopted, own: map[int]bool{}}
}

// attach connects the tracker to upstream's reaper. Call it after
// NewTaskService, which also sets runc.Monitor.
func (t *childTracker) attach() {
	runc.Monitor = monitor{reaper.Default, t}
	subscription := reaper.Default.Subscribe()
	go func() {
		_ = guard.Do("subreaper", func() {
			for exit := range subscription {
				guard.Failpoint("subreaper-exit")
				t.exited(exit)
			}
		})
		// A subscriber that does not read would delay every exit in the pod.
		reaper.Default.Unsubscribe(subscription)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.own = nil
	}()
}

// starting runs start, which returns the pid of a child of our own, or 0.
func (t *childTracker) starting(start func() (pid int)) {
	t.mu.Lock()
	t.starts++
	t.mu.Unlock()

	pid := start()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.starts--
	if pid != 0 && t.own != nil {
		t.own[pid] = true
	}
	if len(t.unsorted) > 0 {
		_ = guard.Do("subreaper-sort", t.sort)
	}
}

func (t *childTracker) exited(exit runc.Exit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsorted = append(t.unsorted, exit)
	t.sort()
}

func (t *childTracker) sort() {
	waiting := t.unsorted
	t.unsorted = nil
	force := len(waiting) > maxUnsorted
	for _, exit := range waiting {
		switch {
		case t.own[exit.Pid]:
			delete(t.own, exit.Pid)
		case t.starts > 0 && !force:
			t.unsorted = append(t.unsorted, exit)
		default:
			t.adopted(exit)
		}
	}
}

// spawn starts a command of our own. Upstream's loop takes its status, so
// cmd.Run would fail.
func (t *childTracker) spawn(cmd *exec.Cmd) (wait func() error, err error) {
	m := monitor{reaper.Default, t}
	subscription, err := m.Start(cmd)
	if err != nil {
		return nil, err
	}
	// Read at once: the caller may have other things to do before it waits.
	result := make(chan error, 1)
	go func() { //nolint:gocritic // it runs no code of ours
		status, err := m.Monitor.Wait(cmd, subscription)
		if err == nil && status != 0 {
			err = fmt.Errorf("exit status %d", status)
		}
		result <- err
	}()
	return func() error {
		defer closePidfd(cmd)
		return <-result
	}, nil
}

// monitor tells the tracker of each command that go-runc starts.
type monitor struct {
	*reaper.Monitor
	tracker *childTracker
}

func (m monitor) Start(cmd *exec.Cmd) (chan runc.Exit, error) { return m.enter(cmd, m.Monitor.Start) }

func (m monitor) StartLocked(cmd *exec.Cmd) (chan runc.Exit, error) {
	return m.enter(cmd, m.Monitor.StartLocked)
}

func (m monitor) Wait(cmd *exec.Cmd, exited chan runc.Exit) (int, error) {
	defer closePidfd(cmd)
	return m.Monitor.Wait(cmd, exited)
}

// closePidfd does what cmd.Wait leaves to the garbage collector when it finds
// the child already reaped. Release also sets the pid to -1, and without a pidfd
// a signal goes by pid, so then it is not called.
func closePidfd(cmd *exec.Cmd) {
	if cmd.Process.WithHandle(func(uintptr) {}) == nil {
		_ = cmd.Process.Release() //nolint:forbidigo // with a pidfd, a later signal is refused
	}
}

func (m monitor) enter(cmd *exec.Cmd, start func(*exec.Cmd) (chan runc.Exit, error)) (exited chan runc.Exit, err error) {
	m.tracker.starting(func() int {
		if exited, err = start(cmd); err != nil {
			return 0
		}
		return cmd.Process.Pid
	})
	return exited, err
}

// reportAdopted records an orphan. Only a container in the host's PID namespace
// can leave us one; of several such we know only the pod.
func (s *service) reportAdopted(exit runc.Exit) {
	owner := ""
	for _, c := range s.containers.list() {
		switch {
		case c.sandbox || c.settings.Disabled || !c.snapshot().hostPID:
		case owner == "":
			owner = c.id
		default:
			owner = s.id
		}
	}
	if owner != "" {
		s.hub.Add(model.Exit{ContainerID: owner, InnerPID: exit.Pid, Status: exit.Status, Time: exit.Timestamp, By: model.ByShim})
	}
}
