//go:build faults

package faults

import (
	"slices"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/client"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// fault is something that goes wrong. All its hooks may be nil.
type fault struct {
	name   string
	stages []stage
	// ownDaemon is for a fault that would reach other tests' containers.
	ownDaemon bool
	// oursOnly says that the stock shim has nothing of the kind to go wrong.
	// Ours must then do as well as with no fault at all.
	oursOnly bool

	prepare   func(*scene) // before the subject is created
	strike    func(*scene) // at the stage
	settle    func(*scene) // once the stage has been let go on
	meanwhile func(*scene) // while the subject runs afterwards, if it does
	repair    func(*scene) // before the subject is deleted

	// synonyms replaces statuses of the subject before they are compared.
	synonyms map[int]int
	// stockLeaves names what the stock shim and containerd leave behind
	// themselves. The test fails if they stop doing so.
	stockLeaves map[stage][]string
	// racy says that they do so only when they lose a race.
	racy bool
}

func at(stages []stage, kinds ...string) map[stage][]string {
	byStage := map[stage][]string{}
	for _, st := range stages {
		byStage[st] = kinds
	}
	return byStage
}

func (f fault) play(t *testing.T, st stage, shim node.Shim) outcome {
	d := node.Shared(t)
	if f.ownDaemon {
		d = startDaemon(t)
	}
	s := newScene(t, d, shim)
	call(f.prepare, s)
	s.reach(st)
	// Also when the fault fails the test, so that the clean-up can work.
	defer s.resume()
	call(f.strike, s)
	s.resume()
	call(f.settle, s)
	o := s.conclude(f.meanwhile, f.repair, f.stockLeaves[st]...)
	t.Logf("%+v", o)
	if status, ok := f.synonyms[o.Subject.Status]; ok && slices.Equal(o.Subject.Exits, []int{o.Subject.Status}) {
		o.Subject.Status, o.Subject.Exits = status, []int{status}
	}
	return o
}

// check plays the fault at one stage under both shims. Ours must fare as the
// stock shim does, or else come to no harm at all.
func (f fault) check(t *testing.T, st stage) {
	var stock, ours *outcome
	under := func(shim node.Shim, result **outcome) {
		t.Run(shim.Handler(), func(t *testing.T) {
			o := f.play(t, st, shim)
			*result = &o
		})
	}
	if f.oursOnly {
		stock = undisturbed(st)
	} else {
		under(node.Stock, &stock)
	}
	under(node.Ours, &ours)
	if stock == nil || ours == nil {
		return // it has failed, or -run has left it out
	}
	if !ours.equal(stock) && !ours.equal(undisturbed(st)) {
		t.Errorf("ours gave %+v, and not %+v", *ours, *stock)
	}
	for _, kind := range f.stockLeaves[st] {
		if !f.racy && !slices.Contains(stock.Left, kind) {
			t.Errorf("the stock shim left no %s, so ours has no excuse for one", kind)
		}
	}
}

// undisturbed is the outcome of a stage without any fault. TestNoFault holds
// both shims to it.
func undisturbed(st stage) *outcome {
	o := &outcome{Subject: unharmed, Bystander: unharmed}
	o.Subject.Kept = st < exited
	if st == deleting {
		o.Subject.Status = none // the stage's own request has taken it
	}
	return o
}

// run checks each fault at each of its stages, in parallel.
func run(t *testing.T, faults ...fault) {
	t.Parallel()
	for _, f := range faults {
		for _, st := range f.stages {
			t.Run(f.name+"/"+st.String(), func(t *testing.T) {
				t.Parallel()
				f.check(t, st)
			})
		}
	}
}

var wholeLife = span(launching, deleting)

func TestNoFault(t *testing.T) {
	t.Parallel()
	for _, st := range wholeLife {
		for _, shim := range []node.Shim{node.Stock, node.Ours} {
			t.Run(st.String()+"/"+shim.Handler(), func(t *testing.T) {
				t.Parallel()
				if got, want := (fault{meanwhile: stillReaps}).play(t, st, shim), undisturbed(st); !got.equal(want) {
					t.Errorf("got %+v, want %+v", got, want)
				}
			})
		}
	}
}

func TestContainerd(t *testing.T) {
	bounce := func(end func(*node.Daemon, node.T)) func(*scene) {
		return func(s *scene) {
			end(s.d, s.t)
			s.d.Start(s.t)
			s.events = append(s.events, s.d.Events(s.t))
		}
	}
	run(t,
		fault{name: "killed", stages: wholeLife, ownDaemon: true, strike: bounce((*node.Daemon).Kill), meanwhile: stillReaps},
		fault{name: "restarted", stages: wholeLife, ownDaemon: true, strike: bounce((*node.Daemon).Stop), meanwhile: stillReaps},
	)
}

func TestShim(t *testing.T) {
	run(t, fault{
		name: "killed", stages: span(creating, deleting),
		strike: func(s *scene) { signal(s.shim, syscall.SIGKILL) },
		settle: func(s *scene) {
			s.awaitState(s.subject, "")
			s.awaitState(s.bystander, "")
		},
		stockLeaves: at(wholeLife, socket),
	})
}

// Under the stock shim the same signal goes to the workload, which is PID 1.
func TestInit(t *testing.T) {
	run(t, fault{
		name: "killed", stages: span(creating, stopping),
		// Upstream goes on to watch the dead container's cgroup for OOM kills.
		stockLeaves: at([]stage{creating}, descriptor),
		racy:        true,
		strike:      func(s *scene) { node.Must(s.t, syscall.Kill(s.firstPID(), syscall.SIGKILL)) },
		settle: func(s *scene) {
			// Under cgroup v1 not even SIGKILL gets through the freezer.
			_ = s.subject.Task.Resume(s.subject.Context(s.t))
			s.awaitState(s.subject, client.Stopped)
		},
	})
}

// A helper can be at work only while the workload is.
func TestHelper(t *testing.T) {
	stages := []stage{running, executing, stopping}
	killed := func(times int) func(*scene) {
		return func(s *scene) {
			for range times {
				helper := s.catchHelper()
				signal(helper, syscall.SIGKILL)
				node.Eventually(s.t, "the helper to go", func() bool { return !exists(helper) })
			}
		}
	}
	run(t,
		fault{name: "killed", stages: stages, oursOnly: true, strike: killed(1), meanwhile: stillCollects},
		fault{name: "killed-again-and-again", stages: []stage{running}, oursOnly: true, strike: killed(5), meanwhile: stillCollects},
		fault{name: "hangs", stages: []stage{running}, oursOnly: true, strike: func(s *scene) { s.catchHelper() }, meanwhile: stillCollects},
	)
}

func TestMidCollection(t *testing.T) {
	pause := func(s *scene) {
		node.Must(s.t, s.subject.Task.Pause(s.subject.Context(s.t)))
		for _, p := range node.Living(s.t, s.spec.ID) {
			if status, _ := procfs.ReadStatus(p.PID); status.TracerPID != 0 {
				s.t.Errorf("%s was frozen in the hands of a helper", describe(p))
			}
		}
	}
	remove := func(s *scene) {
		_, err := s.subject.Task.Delete(s.subject.Context(s.t), client.WithProcessKill)
		node.Must(s.t, err)
	}
	// As settle a request meets a helper that has just been let go on, and as
	// strike one that is stuck.
	stages := []stage{collecting}
	run(t,
		fault{name: "pause", stages: stages, settle: pause, meanwhile: stillCollects},
		fault{name: "pause-with-a-stuck-helper", stages: stages, strike: pause, meanwhile: stillCollects},
		fault{name: "delete", stages: stages, settle: remove},
		fault{name: "delete-with-a-stuck-helper", stages: stages, strike: remove},
	)
}
