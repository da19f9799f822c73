//go:build faults

package faults

import (
	"sync"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// stage is a point in a container's life. At those in -ing, but for running,
// something is under way and is held still.
type stage int

const (
	launching  stage = iota // the bundle is written, and the shim has not seen it
	creating                // runc has created the container, and the shim does not know yet
	created                 // and not started
	starting                // runc has started it, and the shim does not know yet
	running                 // and idle
	executing               // likewise for an exec
	paused                  // by the freezer
	collecting              // our helper is halfway through a pile of zombies
	stopping                // the workload is handling SIGTERM
	exited                  // and not deleted
	deleting                // the shim is about to call runc
)

func (st stage) String() string {
	return [...]string{
		"launching", "creating", "created", "starting", "running", "executing",
		"paused", "collecting", "stopping", "exited", "deleting",
	}[st]
}

func span(first, last stage) (stages []stage) {
	for st := first; st <= last; st++ {
		stages = append(stages, st)
	}
	return stages
}

func (s *scene) create() (err error) {
	s.subject, err = s.d.Create(s.t, s.spec)
	return err
}

func (s *scene) hold(point string, request func() error) {
	s.resume = sync.OnceFunc(s.barrier.hold(point, request))
}

// reach takes the subject to a stage.
func (s *scene) reach(st stage) {
	t := s.t
	switch st {
	case launching:
		s.hold(beforeShimStart, s.create)
		return
	case creating:
		s.hold(afterRuncCreate, s.create)
		s.track(s.firstPID())
		return
	}
	node.Must(t, s.create())
	c := s.subject
	s.track(c.PID())
	switch st {
	case created:
		return
	case starting:
		s.hold(afterRuncStart, func() error { return c.Start(t) })
		c.Stdout.Await(t, "ready")
		return
	}
	node.Must(t, c.Start(t))
	c.Stdout.Await(t, "ready")

	switch st {
	case executing:
		spec, err := c.Record.Spec(c.Context(t))
		node.Must(t, err)
		spec.Process.Args = []string{"sleep", "infinity"}
		exec, err := c.Task.Exec(c.Context(t), "probe", spec.Process, cio.NullIO)
		node.Must(t, err)
		s.hold(afterRuncExec, func() error { return exec.Start(c.Context(t)) })
	case paused:
		node.Must(t, c.Task.Pause(c.Context(t)))
	case collecting:
		if !s.ours {
			loadgen.Do(t, c, "leak", pile)
			return
		}
		helper := s.catchHelper()
		s.resume = sync.OnceFunc(func() { signal(helper, syscall.SIGCONT) })
	case stopping:
		loadgen.Do(t, c, "linger", 0)
		c.Signal(t, syscall.SIGTERM)
		c.Stdout.Await(t, "stopping")
	case exited, deleting:
		s.stop(c)
		s.events[0].Await(t, c.ID, "/tasks/exit")
		if st == deleting {
			s.hold(beforeRuncDelete, func() error {
				_, err := c.Task.Delete(c.Context(t))
				return err
			})
		}
	}
}

// pile takes the helper some twenty stops of the parent.
const pile = 1000

// catchHelper has the subject leak until a helper is seen at work on it, and
// stops that helper while it still has zombies to collect.
func (s *scene) catchHelper() procfs.Stat {
	t := s.t
	workloads, err := procfs.Children(s.subject.PID())
	node.Must(t, err)
	workload := workloads[0]
	zombies := func() int {
		children, _ := procfs.Children(workload)
		return len(children)
	}
	for deadline := time.Now().Add(node.Scale(2 * time.Minute)); time.Now().Before(deadline); {
		loadgen.Do(t, s.subject, "leak", pile-zombies())
		for polls := 0; time.Now().Before(deadline); polls++ {
			time.Sleep(time.Millisecond)
			status, err := procfs.ReadStatus(workload)
			node.Must(t, err)
			if status.TracerPID == 0 {
				if polls%100 == 0 && zombies() == 0 {
					break
				}
				continue
			}
			tracer, _ := procfs.ReadStatus(status.TracerPID)
			helper, err := procfs.ReadStat(tracer.TGID)
			if err != nil {
				continue
			}
			signal(helper, syscall.SIGSTOP)
			node.Eventually(t, "the helper to stop", func() bool {
				helper, err = procfs.ReadStat(tracer.TGID)
				return err != nil || helper.State == 'T'
			})
			if err == nil && zombies() > pile/10 {
				s.track(helper.PID)
				return helper
			}
			signal(helper, syscall.SIGCONT)
		}
	}
	t.Fatalf("no helper was caught at work; the workload holds %d zombies", zombies())
	return procfs.Stat{}
}

// signal spares a process that has taken over the pid.
func signal(p procfs.Stat, sig syscall.Signal) {
	if exists(p) {
		_ = syscall.Kill(p.PID, sig)
	}
}

func (s *scene) awaitState(c *node.Container, want client.ProcessStatus) {
	node.Eventually(s.t, c.ID+" to be in state '"+string(want)+"'", func() bool { return s.state(c) == want })
}
