//go:build faults

// Package faults breaks things around the shim, and checks that no container
// comes to more harm than under the stock shim. `make test-faults` runs it, and
// docs/dev/faults.md describes it.
//
// A scene (this file) is two containers in one shim. A stage (stages_test.go)
// takes one of them to some point of its life, a fault (faults_test.go) strikes,
// and the scene is then carried on to its end as a kubelet would.
package faults

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
)

func TestMain(m *testing.M) { node.Main(m) }

type scene struct {
	t       *testing.T
	d       *node.Daemon
	ours    bool
	barrier *barrier

	spec    node.Spec       // of the subject
	subject *node.Container // nil until its creation has returned
	// The bystander shares the subject's shim, like the rest of a pod, and so
	// keeps the shim there to be examined once the subject is gone.
	bystander *node.Container

	shim        procfs.Stat
	socket      string
	descriptors []string      // what the shim may hold once the subject is gone
	processes   []procfs.Stat // that must not outlive the subject
	events      []*node.Events

	// resume lets go on whatever the stage has held up.
	resume func()
}

var scenes atomic.Int64

func newScene(t *testing.T, d *node.Daemon, shim node.Shim) *scene {
	s := &scene{t: t, d: d, ours: shim == node.Ours, barrier: newBarrier(t), resume: func() {}}
	s.events = append(s.events, d.Events(t))
	program := filepath.Join(d.Bin, "containerd-shim-runc-v2")
	if s.ours {
		program = d.Shim
	}
	// As in a pod, the shim goes by the id of its first container.
	name := fmt.Sprintf("%05d", scenes.Add(1))
	s.spec = node.Spec{
		ID:   "bystander-" + name,
		Shim: node.Shim(s.barrier.wrapShim(program)),
		Runc: &options.Options{BinaryName: s.barrier.wrapRunc(node.Program(t, "runc"))},
		Args: []string{loadgen.Path}, Image: loadgen.Image(t), Stdin: true, Pids: 2000,
		Annotations: map[string]string{loadgen.Group: "bystander-" + name, "reapshim/collect": "eager", "reapshim/grace": "1s"},
	}
	s.bystander = d.Run(t, s.spec)
	s.events[0].Await(t, s.bystander.ID, "/tasks/start")
	s.bystander.Stdout.Await(t, "ready")
	s.spec.ID = "subject-" + name

	s.shim = node.Stat(t, s.bystander.ShimPID(t))
	var err error
	s.socket, err = api.Address(s.bystander.Bundle())
	node.Must(t, err)
	// Our shim may have yet to open the pipes of the bystander's init.
	s.descriptors = slices.Concat(loadgen.Descriptors(s.shim.PID), loadgen.Descriptors(s.bystander.PID()))
	return s
}

// track notes a process that must be gone in the end.
func (s *scene) track(pid int) {
	if stat, err := procfs.ReadStat(pid); err == nil {
		s.processes = append(s.processes, stat)
	}
}

// firstPID returns the subject's PID 1, even while Create has not returned.
func (s *scene) firstPID() int {
	pid, err := strconv.Atoi(node.ReadFile(s.t, s.d.Bundle("default", s.spec.ID)+"/init.pid"))
	node.Must(s.t, err)
	return pid
}

// state returns "" for a container that has no task, or no longer.
func (s *scene) state(c *node.Container) (state client.ProcessStatus) {
	node.Eventually(s.t, "containerd to tell the state of "+c.ID, func() bool {
		ctx := c.Context(s.t)
		task, err := c.Record.Task(ctx, nil)
		var status client.Status
		if err == nil {
			status, err = task.Status(ctx)
		}
		state = status.Status
		return err == nil && state != client.Unknown || errdefs.IsNotFound(err)
	})
	return state
}

// fate is what became of one container.
type fate struct {
	// Kept says that it worked after the fault, until it was asked to stop.
	Kept bool
	// Status is what deleting its task returned, or none.
	Status int
	// Exits has the status of each /tasks/exit event about its first process.
	Exits []int
}

func (f fate) equal(other fate) bool {
	return f.Kept == other.Kept && f.Status == other.Status && slices.Equal(f.Exits, other.Exits)
}

const none = -1

var unharmed = fate{true, loadgen.Graceful, []int{loadgen.Graceful}}

type outcome struct {
	Subject, Bystander fate
	Left               []string // the kinds of things that were left behind
}

func (o outcome) equal(other *outcome) bool {
	return o.Subject.equal(other.Subject) && o.Bystander.equal(other.Bystander)
}

// conclude runs the subject, if there is still one, and then ends both
// containers. While the subject runs it calls meanwhile, and before it deletes
// the subject, repair. Things left behind fail the test, unless their kind is
// among those excused.
func (s *scene) conclude(meanwhile, repair func(*scene), excused ...string) (o outcome) {
	o.Subject.Kept = s.revive(s.subject)
	if o.Subject.Kept {
		call(meanwhile, s)
		s.stop(s.subject)
	}
	call(repair, s)
	o.Subject.Status = s.remove(s.subject)
	o.Left = awaitNoLeftovers(s.t, s.ofSubject, excused)

	if o.Bystander.Kept = s.revive(s.bystander); o.Bystander.Kept {
		checkProbe(s.t, s.bystander.Exec)
		s.stop(s.bystander)
		// A shim publishes in order, so the subject's events have come too.
		node.Eventually(s.t, "the bystander's exit event", func() bool { return len(s.exits(s.bystander.ID)) > 0 })
	}
	o.Bystander.Status = s.remove(s.bystander)
	o.Left = append(o.Left, awaitNoLeftovers(s.t, s.ofShim, excused)...)

	s.events[len(s.events)-1].Sync(s.t)
	o.Subject.Exits, o.Bystander.Exits = s.exits(s.spec.ID), s.exits(s.bystander.ID)
	return o
}

func call(hook func(*scene), s *scene) {
	if hook != nil {
		hook(s)
	}
}

// revive starts or resumes a container as needed, and reports whether it runs.
func (s *scene) revive(c *node.Container) bool {
	if c.Task == nil {
		// Creation failed, as far as the client could tell.
		return false
	}
	switch s.state(c) {
	case client.Created:
		if err := c.Start(s.t); err != nil {
			s.t.Logf("starting %s: %v", c.ID, err)
			return false
		}
	case client.Paused:
		node.Must(s.t, c.Task.Resume(c.Context(s.t)))
	case client.Running:
	default:
		return false
	}
	loadgen.Do(s.t, c, "ping", 0)
	return true
}

func (s *scene) stop(c *node.Container) {
	c.Signal(s.t, syscall.SIGTERM)
	c.Wait(s.t)
}

// remove deletes a container, and returns the status that its task gave.
func (s *scene) remove(c *node.Container) int {
	ctx, code := c.Context(s.t), none
	task, err := c.Record.Task(ctx, nil)
	if err == nil {
		var status *client.ExitStatus
		if status, err = task.Delete(ctx, client.WithProcessKill); err == nil {
			code = int(status.ExitCode())
		}
	}
	if errdefs.IsNotFound(err) {
		err = nil
	}
	if c.Task != nil {
		c.Task.IO().Close() // a shim reads standard input for as long as it is open
	}
	if err = cmp.Or(err, c.Record.Delete(ctx, client.WithSnapshotCleanup)); err != nil {
		s.t.Errorf("deleting %s: %v", c.ID, err)
	}
	return code
}

func (s *scene) exits(id string) (statuses []int) {
	for _, events := range s.events {
		for _, event := range events.Of(id) {
			if exit, ok := event.Payload.(*eventtypes.TaskExit); ok && event.Topic == "/tasks/exit" && exit.GetID() == id {
				statuses = append(statuses, int(exit.GetExitStatus()))
			}
		}
	}
	return statuses
}

func exists(p procfs.Stat) bool {
	now, err := procfs.ReadStat(p.PID)
	return err == nil && now.StartTime == p.StartTime
}
