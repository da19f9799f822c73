package shim

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/api"
	"github.com/reapshim/reapshim/shim/exits"
)

// slowUpstream stands in for upstream's service. It grants every request, and
// answers Start and Delete only once beforeAnswer has returned.
type slowUpstream struct {
	taskapi.TTRPCTaskService
	pid          uint32
	beforeAnswer func()
}

func (u *slowUpstream) Create(context.Context, *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	return &taskapi.CreateTaskResponse{Pid: u.pid}, nil
}

func (u *slowUpstream) Pause(context.Context, *taskapi.PauseRequest) (*emptypb.Empty, error) {
	return nil, nil
}

func (u *slowUpstream) Resume(context.Context, *taskapi.ResumeRequest) (*emptypb.Empty, error) {
	return nil, nil
}

func (u *slowUpstream) Start(context.Context, *taskapi.StartRequest) (*taskapi.StartResponse, error) {
	u.beforeAnswer()
	return &taskapi.StartResponse{Pid: u.pid}, nil
}

func (u *slowUpstream) Delete(context.Context, *taskapi.DeleteRequest) (*taskapi.DeleteResponse, error) {
	u.beforeAnswer()
	return &taskapi.DeleteResponse{Pid: u.pid}, nil
}

// testService makes requests about one container, whose process sleeps.
type testService struct {
	*service
	t        *testing.T
	upstream *slowUpstream
	bundle   string
}

const testID = "app"

func newTestService(t *testing.T) testService {
	sleeper := exec.Command("cat")
	input, err := sleeper.StdinPipe()
	bundle := t.TempDir()
	if err = errors.Join(err, sleeper.Start(), os.WriteFile(filepath.Join(bundle, "config.json"), []byte("{}"), 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = input.Close(), sleeper.Wait() })
	upstream := &slowUpstream{pid: uint32(sleeper.Process.Pid), beforeAnswer: func() {}}
	s := &service{TTRPCTaskService: upstream, ctx: t.Context(), children: newChildTracker(nil), hub: exits.New(t.Context(), nil)}
	return testService{s, t, upstream, bundle}
}

func (s testService) check(_ any, err error) {
	if err != nil {
		s.t.Error(err)
	}
}

func (s testService) create() {
	s.check(s.Create(s.ctx, &taskapi.CreateTaskRequest{ID: testID, Bundle: s.bundle}))
}
func (s testService) start()  { s.check(s.Start(s.ctx, &taskapi.StartRequest{ID: testID})) }
func (s testService) delete() { s.check(s.Delete(s.ctx, &taskapi.DeleteRequest{ID: testID})) }

// overtake makes a request, and calls meanwhile before upstream's answer arrives.
func (s testService) overtake(request, meanwhile func()) {
	s.upstream.beforeAnswer = func() {
		s.upstream.beforeAnswer = func() {}
		meanwhile()
	}
	request()
}

// watched asks the status service whether the container gets a census.
func (s testService) watched() bool {
	response, err := s.reaperService().Status(s.ctx, &api.StatusRequest{ContainerId: testID})
	if err != nil {
		s.t.Fatal(err)
	}
	return response.Containers[0].Census != nil || response.Containers[0].CensusError != ""
}

func TestThePhaseFollowsUpstream(t *testing.T) {
	s := newTestService(t)
	defer s.delete()
	pause := func() { s.check(s.Pause(s.ctx, &taskapi.PauseRequest{ID: testID})) }
	resume := func() { s.check(s.Resume(s.ctx, &taskapi.ResumeRequest{ID: testID})) }
	exit := func(pid uint32) func() { return func() { s.noteExit(testID, pid) } }
	pid := s.upstream.pid
	restore := func() {
		s.upstream.pid = 0
		s.create()
		s.upstream.pid = pid
	}
	for i, step := range []struct {
		do      func()
		want    phase
		watched bool
	}{
		{s.create, created, false},
		{resume, created, false},
		{s.start, running, true},
		{pause, frozen, true},
		{resume, running, true},
		{exit(pid + 1), running, true}, // an exec's
		{exit(pid), exited, false},
		{resume, exited, false},
		{restore, preparing, false},
		{s.start, running, true},
	} {
		step.do()
		if got := s.containers.get(testID).snapshot().phase; got != step.want || s.watched() != step.watched {
			t.Fatalf("step %d: the phase is %d and not %d, or watched is not %v", i, got, step.want, step.watched)
		}
	}
}

func TestALateStartLeavesTheNextContainerAlone(t *testing.T) {
	s := newTestService(t)
	s.create()
	s.overtake(s.start, func() {
		s.delete()
		s.create()
	})
	defer s.delete()
	if s.watched() {
		t.Error("a container that has not been started is watched")
	}
}

func TestALateDeleteLeavesTheNextContainerAlone(t *testing.T) {
	s := newTestService(t)
	s.create()
	s.overtake(s.delete, func() {
		s.create()
		s.start()
	})
	defer s.delete()
	if !s.watched() {
		t.Error("a running container is not watched")
	}
}

func TestNoWatcherOutlivesADeleteThatRacesStart(t *testing.T) {
	s := newTestService(t)
	for round := range 500 {
		s.create()
		c := s.containers.get(testID)
		// Upstream answers both at the same moment.
		var arrived, requests sync.WaitGroup
		arrived.Add(2)
		s.upstream.beforeAnswer = func() {
			arrived.Done()
			arrived.Wait()
		}
		requests.Go(s.start)
		requests.Go(s.delete)
		requests.Wait()
		if watcher := c.snapshot().watcher; c.snapshot().watchBegan {
			if _, err := watcher.Report(t.Context()); !errors.Is(err, watch.ErrStopped) {
				watcher.Stop()
				t.Fatalf("round %d: the deleted container's watcher answers with %v", round, err)
			}
		}
	}
}
