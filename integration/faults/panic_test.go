//go:build faults

package faults

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/client"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
)

// failpoints is where a shim that is built with the tag faults looks.
const failpoints = "/run/reapshim-failpoints"

// provocations says what makes the shim run into a guard while the subject runs.
// With nil, any container's life does. TestPanic finds the other guards itself.
var provocations = map[string]func(*scene){
	"prepare": nil, "confirm": nil, "inspect": nil, "created": nil, "started": nil,
	"init-reports": nil, "init-signals": nil, "kill": nil, "deleted": nil, "shutdown": nil, "exits-close": nil,
	"publish": nil,

	"subreaper": nil, "subreaper-exit": nil,
	"subreaper-sort": probe,

	"init-report": order("orphans 1"),
	"exits-bus":   order("orphans 1"),
	"init-signal": signalThroughInit,
	"signal-set":  signalAWaiter,

	"updated": update,
	"stats":   askStats, "stats-learn": askStats, "stats-close": nil,
	"hold": pauseAndResume, "resumed": pauseAndResume,

	"watch": update, "watch-round": update,
	"collect-wait": order("leak 1"),

	"api-status": askStatus, "watch-report": askStatus,
	"api-collect": askCollect, "watch-collect": askCollect,
	"api-exits": askExits,
}

func checkProbe(t *testing.T, exec func(node.T, ...string) node.Result) {
	t.Helper()
	if result := exec(t, "sh", "-c", "exit 7"); result.Code != 7 {
		t.Errorf("a probe gave %+v", result)
	}
}

func probe(s *scene) { checkProbe(s.t, s.subject.Exec) }

func update(s *scene) { s.subject.LimitPids(s.t, 1999) }

func askStats(s *scene) {
	for range 2 { // the first reply is always upstream's
		_, err := s.subject.Task.Metrics(s.subject.Context(s.t))
		node.Must(s.t, err)
	}
}

func pauseAndResume(s *scene) {
	node.Must(s.t, s.subject.Task.Pause(s.subject.Context(s.t)))
	node.Must(s.t, s.subject.Task.Resume(s.subject.Context(s.t)))
}

// signalThroughInit sends a signal that the workload does not handle. The init
// leaves it to the shim whether such a one is dropped.
func signalThroughInit(s *scene) { node.Must(s.t, syscall.Kill(s.subject.PID(), syscall.SIGUSR1)) }

func signalAll(s *scene) {
	node.Must(s.t, s.subject.Task.Kill(s.subject.Context(s.t), syscall.SIGWINCH, client.WithKillAll))
}

// signalAWaiter signals a workload that sits in sigtimedwait, which makes the
// shim read the awaited set. The signal must arrive even if that fails.
func signalAWaiter(s *scene) {
	spec := s.spec
	spec.ID = ""
	c := s.d.Run(s.t, spec)
	defer c.Delete(s.t)
	c.Type(s.t, "await\n")
	c.Stdout.Await(s.t, "awaiting")
	node.Eventually(s.t, "the workload to be in sigtimedwait", func() bool {
		children, _ := procfs.Children(c.PID())
		workload := append(children, c.PID())[0]
		call, err := procfs.ReadSyscall(workload, workload)
		return err == nil && call.Number == unix.SYS_RT_SIGTIMEDWAIT
	})
	c.Signal(s.t, syscall.SIGUSR1)
	c.Stdout.Await(s.t, "done await")
}

// ask makes a request that may fail, or get no answer.
func ask(s *scene, request func(context.Context, *api.Client) error) {
	shim := loadgen.API(s.t, s.subject.Bundle())
	defer shim.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), node.Scale(2*time.Second))
	defer cancel()
	s.t.Logf("the request's error: %v", request(ctx, shim))
}

func askStatus(s *scene) {
	ask(s, func(ctx context.Context, shim *api.Client) error {
		_, err := shim.Status(ctx, &api.StatusRequest{})
		return err
	})
}

func askCollect(s *scene) {
	ask(s, func(ctx context.Context, shim *api.Client) error {
		_, err := shim.Collect(ctx, &api.CollectRequest{ContainerId: s.spec.ID})
		return err
	})
}

func askExits(s *scene) {
	ask(s, func(ctx context.Context, shim *api.Client) error {
		stream, err := shim.Exits(ctx, &api.ExitsRequest{})
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	})
}

// provokeAll makes every kind of request that a running container can get.
func provokeAll(s *scene) {
	for _, provoke := range []func(*scene){
		probe, update, askStats, pauseAndResume, order("orphans 1", "leak 1"), signalThroughInit, signalAWaiter, signalAll, askStatus, askCollect, askExits,
	} {
		provoke(s)
	}
}

// findGuards adds to provocations the guards that the shim runs into in a scene,
// so that a new guard is tested before anybody has listed it.
func findGuards(t *testing.T, d *node.Daemon) map[string]func(*scene) {
	reached := filepath.Join(failpoints, "reached")
	node.Must(t, os.MkdirAll(reached, 0o700))
	defer os.RemoveAll(reached)
	s := newScene(t, d, node.Ours)
	s.reach(running)
	s.conclude(provokeAll, nil)

	entries, err := os.ReadDir(reached)
	if len(entries) == 0 {
		t.Fatalf("the shim ran into no guard (%v)", err)
	}
	guards := map[string]func(*scene){}
	for _, entry := range entries {
		// A guard with a method's name fails its request: see TestPanicInARequest.
		if name := entry.Name(); name == strings.ToLower(name) {
			guards[name] = provokeAll
		}
	}
	maps.Copy(guards, provocations)
	return guards
}

// TestPanic makes one guard at a time panic whenever it is reached, from the
// shim's start to its end. Failpoints are the whole node's, so it is not parallel.
func TestPanic(t *testing.T) {
	d := node.StartDaemon(t, node.Config{Shim: node.ShimPath(t, "faults")})
	guards := findGuards(t, d)
	for _, name := range slices.Sorted(maps.Keys(guards)) {
		t.Run(name, func(t *testing.T) {
			node.WriteFile(t, filepath.Join(failpoints, name), "")
			defer os.Remove(filepath.Join(failpoints, name))
			panicked := func() bool { return strings.Contains(d.Log(), fmt.Sprintf(": failpoint %s\n", name)) }

			s := newScene(t, d, node.Ours)
			s.reach(running)
			got := s.conclude(func(s *scene) {
				if provoke := guards[name]; provoke != nil {
					node.Eventually(t, "the panic", func() bool {
						provoke(s)
						return panicked()
					})
				}
				// Whatever has broken, these must not have.
				if node.Stat(t, s.subject.PID()).Name != filepath.Base(loadgen.Path) { // so PID 1 is our init
					loadgen.Do(t, s.subject, "orphans", 2500) // more than its pipe holds
				}
				probe(s)
				update(s)
				pauseAndResume(s)
			}, nil)
			if want := undisturbed(running); !got.equal(want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
			node.Eventually(t, "the panic", panicked)
		})
	}
}
