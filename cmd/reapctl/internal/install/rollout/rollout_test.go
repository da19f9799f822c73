package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
)

func TestMayTake(t *testing.T) {
	for _, c := range []struct {
		holder       string
		exists, want bool
	}{
		{"", false, true},
		{"me", true, true},
		{"other", false, true},
		{"other", true, false},
	} {
		if got, reason := mayTake("me", c.holder, c.exists); got != c.want || reason == "" {
			t.Errorf("holder %q, exists %v: got %v (%s)", c.holder, c.exists, got, reason)
		}
	}
}

func TestLabelAfter(t *testing.T) {
	for _, c := range []struct {
		action    string
		remaining []string
		want      labelChange
	}{
		{"install", nil, addLabel},
		{"uninstall", nil, removeLabel},
		{"uninstall", []string{"the handler, for two pods"}, keepLabel},
	} {
		if got := labelAfter(c.action, plan{Remaining: c.remaining}); got != c.want {
			t.Errorf("%s leaving %q: got %s, want %s", c.action, c.remaining, got, c.want)
		}
	}
}

// fakeCluster loses some requests, and the answers to some that it carried out.
type fakeCluster struct {
	sync.Mutex
	loss     float64
	random   *rand.Rand
	holder   string
	version  int
	ready    map[string]bool
	labelled map[string]bool
}

func newFakeCluster(loss float64, nodes ...string) *fakeCluster {
	c := &fakeCluster{loss: loss, random: rand.New(rand.NewPCG(1, 2)), ready: map[string]bool{}, labelled: map[string]bool{}}
	for _, node := range nodes {
		c.ready[node] = true
	}
	return c
}

func (c *fakeCluster) serve(request func() error) error {
	c.Lock()
	defer c.Unlock()
	if c.random.Float64() < c.loss {
		return errors.New("request lost")
	}
	err := request()
	if c.random.Float64() < c.loss {
		return errors.New("answer lost")
	}
	return err
}

func (c *fakeCluster) Lease(context.Context, string, string) (l kube.Lease, err error) {
	err = c.serve(func() error {
		l = kube.Lease{Holder: c.holder, Version: strconv.Itoa(c.version)}
		return nil
	})
	return l, err
}

func (c *fakeCluster) SetHolder(_ context.Context, seen kube.Lease, holder string) error {
	return c.serve(func() error {
		if seen.Version != strconv.Itoa(c.version) {
			return errors.New("conflict")
		}
		c.holder = holder
		c.version++
		return nil
	})
}

func (c *fakeCluster) NodeReady(_ context.Context, name string) (ready, exists bool, err error) {
	err = c.serve(func() error {
		ready, exists = c.ready[name]
		return nil
	})
	return ready, exists, err
}

func (c *fakeCluster) LabelNode(_ context.Context, node, _, value string) error {
	return c.serve(func() error {
		c.labelled[node] = value != ""
		return nil
	})
}

func (c *fakeCluster) pod(t *testing.T, node string) *rollout {
	return &rollout{node: node, state: t.TempDir(), api: c, log: io.Discard, pause: 100 * time.Microsecond}
}

type fakeInstaller struct {
	restart   bool
	noRestart bool
	busy      error
	refusal   error
	change    func() error
}

func (f *fakeInstaller) idle() error         { return f.busy }
func (f *fakeInstaller) plan() (plan, error) { return plan{Restart: f.restart}, f.refusal }

func (f *fakeInstaller) run() error {
	err := f.change()
	f.restart = f.restart && (err != nil || f.noRestart)
	return err
}

func installerOf(restart bool, change func() error) installer {
	return &fakeInstaller{restart: restart, change: change}
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestOneNodeAtATimeOnALossyNetwork(t *testing.T) {
	var nodes []string
	for i := range 30 {
		nodes = append(nodes, fmt.Sprint("node-", i))
	}
	cluster := newFakeCluster(0.1, nodes...)
	var restarting atomic.Int32
	var all sync.WaitGroup
	for _, node := range nodes {
		r := cluster.pod(t, node)
		all.Go(func() {
			err := r.apply(t.Context(), "install", installerOf(true, func() error {
				if n := restarting.Add(1); n != 1 {
					t.Errorf("%d nodes restart at once", n)
				}
				time.Sleep(time.Millisecond)
				restarting.Add(-1)
				return nil
			}))
			if err := errors.Join(err, r.finish(t.Context())); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if len(cluster.labelled) != len(nodes) || cluster.holder != "" {
		t.Errorf("labelled %v, and the turn is with %q", cluster.labelled, cluster.holder)
	}
}

func TestAFailureHaltsTheRolloutAndIsNotRepeated(t *testing.T) {
	cluster := newFakeCluster(0, "a", "b")
	tries := 0
	failing := installerOf(true, func() error {
		tries++
		return errors.New("rolled back")
	})
	pod := cluster.pod(t, "a")
	for range 3 {
		if err := pod.apply(t.Context(), "install", failing); err == nil || !strings.Contains(err.Error(), "rolled back") {
			t.Errorf("got %v, want the installer's error", err)
		}
	}
	if err := cluster.pod(t, "b").apply(briefly(t), "install", failing); err == nil || !strings.Contains(err.Error(), "node a has not finished") {
		t.Errorf("the next node: %v", err)
	}
	if tries != 1 {
		t.Errorf("the installer ran %d times", tries)
	}
	if err := cluster.pod(t, "a").apply(t.Context(), "install", installerOf(true, func() error { return nil })); err != nil {
		t.Errorf("a new pod on the same node: %v", err)
	}
}

func TestANodeThatIsNotReadyKeepsTheTurnAndGetsNoLabel(t *testing.T) {
	cluster := newFakeCluster(0, "a")
	pod := cluster.pod(t, "a")
	err := pod.apply(t.Context(), "install", installerOf(true, func() error {
		cluster.ready["a"] = false
		return nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	if err := pod.finish(briefly(t)); err == nil || cluster.holder != "a" || cluster.labelled["a"] {
		t.Errorf("error %v, turn with %q, labelled %v", err, cluster.holder, cluster.labelled)
	}
}

func TestNoTurnIsNeededWithoutARestart(t *testing.T) {
	cluster := newFakeCluster(0, "a", "b")
	cluster.holder = "b"
	pod := cluster.pod(t, "a")
	err := errors.Join(pod.apply(t.Context(), "install", installerOf(false, func() error { return nil })), pod.finish(t.Context()))
	if err != nil || cluster.holder != "b" || !cluster.labelled["a"] {
		t.Errorf("error %v, turn with %q, labelled %v", err, cluster.holder, cluster.labelled)
	}
}

func TestARefusedNodeHoldsNobodyUp(t *testing.T) {
	cluster := newFakeCluster(0, "a")
	refuse := &fakeInstaller{restart: true, refusal: errors.New("cannot edit")}
	if err := cluster.pod(t, "a").apply(t.Context(), "install", refuse); err == nil || cluster.holder != "" {
		t.Errorf("error %v, turn with %q", err, cluster.holder)
	}
}

func TestANodeGetsNoLabelBeforeContainerdHasRestarted(t *testing.T) {
	cluster := newFakeCluster(0, "a")
	for _, restarted := range []bool{false, true} {
		pod := cluster.pod(t, "a")
		err := pod.apply(t.Context(), "install", &fakeInstaller{restart: !restarted, noRestart: true, change: func() error { return nil }})
		if err := errors.Join(err, pod.finish(t.Context())); err != nil || cluster.labelled["a"] != restarted || cluster.holder != "" {
			t.Errorf("restarted %v: error %v, turn with %q, labelled %v", restarted, err, cluster.holder, cluster.labelled)
		}
	}
}

func TestAPodWaitsForTheRunOfTheOneThatItReplaces(t *testing.T) {
	cluster := newFakeCluster(0, "a")
	busy := &fakeInstaller{restart: true, busy: errors.New("another is running")}
	if err := cluster.pod(t, "a").apply(briefly(t), "install", busy); err == nil || !strings.Contains(err.Error(), "while waiting: another") || cluster.holder != "" {
		t.Errorf("error %v, turn with %q", err, cluster.holder)
	}
}

func TestAnOldPodDoesNotPassOnTheTurnOfANewOneThatFailed(t *testing.T) {
	cluster := newFakeCluster(0, "a")
	old := cluster.pod(t, "a")
	start := func(restart bool) error {
		err := old.apply(t.Context(), "install", installerOf(restart, func() error { return nil }))
		return errors.Join(err, old.finish(t.Context()))
	}
	// The second start is after a reboot that has taken the handler away.
	if err := errors.Join(start(true), start(true)); err != nil || cluster.holder != "" {
		t.Fatalf("error %v, turn with %q", err, cluster.holder)
	}
	if cluster.pod(t, "a").apply(t.Context(), "install", installerOf(true, func() error { return errors.New("rolled back") })) == nil {
		t.Fatal("the new pod has not failed")
	}
	if err := start(false); err != nil || cluster.holder != "a" {
		t.Errorf("after a reboot: error %v, turn with %q", err, cluster.holder)
	}
}
