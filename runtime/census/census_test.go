package census

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/internal/testwait"
	"github.com/reapshim/reapshim/runtime/internal/fakecontainer"
	"github.com/reapshim/reapshim/runtime/procfs"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func open(t testing.TB, p *fakecontainer.Process, g fakecontainer.Cgroup) *Census {
	t.Helper()
	return must(Open(Container{PID: p.PID, CgroupsPath: string(g)}))(t)
}

// stage starts a container with a PID namespace and a cgroup of its own.
func stage(t testing.TB) (*Census, *fakecontainer.Process, fakecontainer.Cgroup) {
	t.Helper()
	g := fakecontainer.NewCgroup(t)
	p := g.Start(t)
	return open(t, p, g), p, g
}

// expect takes a snapshot, and checks the size of each pile.
func expect(t *testing.T, c *Census, piles ...int) model.Snapshot {
	t.Helper()
	s := must(c.Scan(true))(t)
	var got []int
	for _, p := range s.Parents {
		got = append(got, len(p.Zombies))
	}
	if !slices.Equal(got, piles) {
		t.Fatalf("found piles of %v, want %v", got, piles)
	}
	return s
}

func TestZombiesHaveParentNameAndStatus(t *testing.T) {
	t.Parallel()
	c, p, _ := stage(t)
	p.Do(t, "sleepers 3")
	expect(t, c)

	const name = "a) Z 1 (\n\x1b"
	p.Do(t, "name %x", name)
	before := Now()
	inner := p.Do(t, "zombies 1 0")
	p.Do(t, "zombies 1 7")
	p.Do(t, "killed")
	s := expect(t, c, 3)

	parent := s.Parents[0]
	membership := must(os.ReadFile(procfs.Path(p.PID, "cgroup")))(t)
	if parent.PID != p.PID || parent.InnerPID != 1 || parent.Name != name || parent.Cgroup != string(membership) || parent.LastWait != 0 {
		t.Errorf("parent is %+v", parent)
	}
	for i, status := range []int{0, 7 << 8, 9} {
		z := parent.Zombies[i]
		if z.Status != status || z.Name != name || z.Started() < before-model.Tick || z.Died < z.Started() || z.Died > s.Now {
			t.Errorf("zombie %d is %+v, want status %d and times from %v to %v", i, z, status, before, s.Now)
		}
	}
	if got := c.InnerPID(parent.Zombies[0].PID); strconv.Itoa(got) != inner {
		t.Errorf("inner pid is %d, want %s", got, inner)
	}
	testwait.Eventually(t, "the cheap count to agree", func() bool {
		usage, _, err := c.Usage()
		dead, _, failure := c.Count(usage.Used)
		return err == nil && failure == nil && dead == 3
	})
}

func TestAgesLastAndDeparturesAreSeen(t *testing.T) {
	t.Parallel()
	c, p, _ := stage(t)
	p.Do(t, "zombies 3 0")
	first := expect(t, c, 3).Parents[0]
	time.Sleep(50 * time.Millisecond)
	p.Do(t, "zombies 1 0")
	second := expect(t, c, 4).Parents[0]
	if !slices.Equal(second.Zombies[:3], first.Zombies) || second.Zombies[3].Died <= first.Zombies[0].Died {
		t.Fatalf("zombies %+v became %+v", first.Zombies, second.Zombies)
	}

	time.Sleep(2 * model.Tick)
	p.Do(t, "sleepers 1")
	if parent := expect(t, c, 4).Parents[0]; second.LastStart != second.Zombies[3].Started() || parent.LastStart <= second.LastStart {
		t.Errorf("the last start went from %v to %v", second.LastStart, parent.LastStart)
	}

	p.Do(t, "reap 1")
	third := expect(t, c, 3)
	if gone := third.Departures; len(gone) != 1 || gone[0].PID != first.Zombies[0].PID || gone[0].Delay < 50*time.Millisecond {
		t.Errorf("the departures are %+v, want the first zombie after 50ms or more", gone)
	}
	if third.Parents[0].Zombies[0] != first.Zombies[1] {
		t.Errorf("after the first zombie went: %+v", third.Parents[0])
	}
}

func TestAWaitingParentIsSeenToWait(t *testing.T) {
	t.Parallel()
	c, p, _ := stage(t)
	p.Do(t, "zombies 1 0")
	p.Do(t, "wait")
	testwait.Eventually(t, "the wait", func() bool { return expect(t, c, 1).Parents[0].LastWait > 0 })
}

func TestAProcessWithoutItsMainThreadIsNoZombie(t *testing.T) {
	t.Parallel()
	c, p, _ := stage(t)
	p.Do(t, "child")
	p.Do(t, "tell zombies 2 0")
	child := expect(t, c, 2).Parents[0].PID
	p.Do(t, "tell behead")
	testwait.Eventually(t, "state Z", func() bool { return must(procfs.ReadStat(child))(t).State == 'Z' })
	if s := expect(t, c, 2); s.Parents[0].PID != child {
		t.Errorf("found %+v, want only the children of %d", s.Parents, child)
	}
}

func TestNestedNamespacesAndSubCgroupsAreTheContainers(t *testing.T) {
	t.Parallel()
	c, p, g := stage(t)
	p.Do(t, "nested")
	p.Do(t, "tell zombies 2 0")
	nested := expect(t, c, 2).Parents[0]
	if nested.InnerPID <= 1 {
		t.Errorf("inner pid is %d, want the one in the container's namespace", nested.InnerPID)
	}
	g.Child(t, "system.slice/a.service").Adopt(t, nested.PID)
	p.Do(t, "tell zombies 1 0")
	p.Do(t, "zombies 1 0")
	expect(t, c, 3, 1)
}

func TestAThreadMayBeInASubCgroupOfItsOwn(t *testing.T) {
	t.Parallel()
	c, p, g := stage(t)
	p.Do(t, "zombies 2 0")
	sub := g.Child(t, "threads").Dir()
	list := "/tasks"
	if !c.cgroup.v1 {
		list = "/cgroup.threads"
		must(0, os.WriteFile(sub+"/cgroup.type", []byte("threaded"), 0))(t)
	}
	must(0, os.WriteFile(sub+list, []byte(strconv.Itoa(p.PID)), 0))(t)
	testwait.Eventually(t, "the count", func() bool { return expect(t, c, 2).Container.Dead == 2 })
}

func TestTheFirstProcessMayHaveMovedDown(t *testing.T) {
	t.Parallel()
	top := fakecontainer.NewCgroup(t)
	for name, container := range map[string]Container{
		"absolute":            {CgroupsPath: string(top) + "/absolute"},
		"k8s/relative":        {CgroupsPath: "k8s/relative"},
		"a.slice/cri-x.scope": {CgroupsPath: "a.slice:cri:x"},
		"by-id":               {ID: "by-id"},
	} {
		t.Run(name, func(t *testing.T) {
			g := top.Child(t, name)
			p := g.Start(t)
			p.Do(t, "child")
			p.Do(t, "tell zombies 2 0")
			g.Child(t, "init.scope/"+path.Base(name)).Adopt(t, p.PID)
			container.PID = p.PID
			expect(t, must(Open(container))(t), 2)
		})
	}
}

func TestOtherContainersAreNeverCounted(t *testing.T) {
	t.Parallel()
	t.Run("host namespace", func(t *testing.T) {
		top := fakecontainer.NewCgroup(t)
		ours, theirs := top.Child(t, "c1"), top.Child(t, "c11")
		p := ours.StartOnHost(t)
		p.Do(t, "zombies 1 0")
		theirs.StartOnHost(t).Do(t, "zombies 2 0")
		if parent := expect(t, open(t, p, ours), 1).Parents[0]; parent.InnerPID != p.PID {
			t.Errorf("inner pid is %d, want %d", parent.InnerPID, p.PID)
		}
	})
	t.Run("shared namespace", func(t *testing.T) {
		top := fakecontainer.NewCgroup(t)
		sandbox, app := top.Child(t, "sandbox"), top.Child(t, "app")
		p := sandbox.Start(t)
		p.Do(t, "child")
		child := must(procfs.Children(p.PID))(t)[0]
		app.Adopt(t, child)
		p.Do(t, "zombies 1 0")
		p.Do(t, "tell zombies 2 0")
		expect(t, open(t, p, sandbox), 1)
		expect(t, must(Open(Container{PID: child, CgroupsPath: string(app)}))(t), 2)
	})
	t.Run("same cgroup, or one below", func(t *testing.T) {
		c, p, g := stage(t)
		p.Do(t, "zombies 1 0")
		g.Start(t).Do(t, "zombies 2 0")
		g.Child(t, "below").Start(t).Do(t, "zombies 3 0")
		g.StartOnHost(t).Do(t, "zombies 4 0")
		expect(t, c, 1)
		if tree := must(c.Tree())(t); len(tree) != 2 {
			t.Errorf("tree is %+v, want a parent and its zombie", tree)
		}
	})
}

func TestLimitsAreTheContainersAndThePodsOnly(t *testing.T) {
	t.Parallel()
	for above, podMax := range map[string]int{
		"pod0a1b-2c3d": 500, "kubepods-burstable-pod0a1b_2c3d.slice": 500, "burstable": 0,
	} {
		t.Run(above, func(t *testing.T) {
			pod := fakecontainer.NewCgroup(t).Child(t, above)
			g := pod.Child(t, "app")
			pod.Limit(t, 500)
			g.Limit(t, 300)
			p := g.Start(t)
			p.Do(t, "zombies 20 0")
			pod.Child(t, "sidecar").Start(t).Do(t, "zombies 30 0")
			c := open(t, p, g)
			testwait.Eventually(t, "the counts", func() bool {
				s := expect(t, c, 20)
				return s.Container.Max == 300 && s.Container.Dead == 20 && s.Container.Used > 20 &&
					s.Pod.Max == podMax && s.Pod.Dead == min(podMax, 50)
			})
		})
	}
}

func TestFailedForksAreNoticedWhereverTheyHappen(t *testing.T) {
	t.Parallel()
	pod := fakecontainer.NewCgroup(t).Child(t, "pod1")
	g := pod.Child(t, "app")
	p, sidecar := g.Child(t, "sub").Start(t), pod.Child(t, "sidecar").Start(t)

	c := open(t, p, g)
	pod.Limit(t, 100)
	if s := expect(t, c); s.Pod.FailedForks+s.Container.FailedForks != 0 || len(s.Overruns) != 0 {
		t.Fatalf("before any failure: %+v", s)
	}

	pod.Limit(t, 1)
	sidecar.Do(t, "overfork")
	first := expect(t, c)
	pod.Limit(t, 100)
	// The container has no growing pile, so its pod's trouble is not held against it.
	if first.Pod.FailedForks != 1 || c.podLimit.passed == 0 || len(first.Overruns) != 0 || first.Container.FailedForks != 0 {
		t.Errorf("after the sidecar hit the pod's limit: %+v", first)
	}
	if again := expect(t, c); c.podLimit.passed != 0 {
		t.Errorf("an old failure was dated anew: %+v", again)
	}

	g.Limit(t, 1)
	p.Do(t, "overfork")
	if s := expect(t, c); s.Container.FailedForks != 1 || len(s.Overruns) != 1 {
		t.Errorf("after a sub-cgroup hit the container's limit: %+v", s)
	}
}

func TestOurInitsZombiesCountOnlyIfTheyLast(t *testing.T) {
	t.Parallel()
	_, p, g := stage(t)
	c := must(Open(Container{PID: p.PID, CgroupsPath: string(g), Init: true}))(t)
	p.Do(t, "zombies 1 0")
	began := Now()
	var s model.Snapshot
	testwait.Eventually(t, "the zombie", func() bool {
		s = must(c.Scan(true))(t)
		return s.Zombies() == 1
	})
	if s.Now-began < initAllowance {
		t.Errorf("listed after %v", s.Now-began)
	}
}

func TestUpdateCostsLittleOnceTheLeakerIsKnown(t *testing.T) {
	t.Parallel()
	c, p, _ := stage(t)
	p.Do(t, "sleepers 200")
	p.Do(t, "zombies 5 0")
	full := expect(t, c, 5)
	testwait.Eventually(t, "a cheap update", func() bool {
		s := must(c.Scan(false))(t)
		return s.Zombies() == 5 && s.Cost < full.Cost/3
	})
	p.Do(t, "child")
	p.Do(t, "tell zombies 2 0")
	testwait.Eventually(t, "the second leaker", func() bool { return must(c.Scan(false))(t).Zombies() == 7 })
}

func TestAPileBeyondTheBoundKeepsItsOldestAndNewest(t *testing.T) {
	t.Parallel()
	c, p, _ := stage(t)
	c.maxZombies = 50
	oldest := p.Do(t, "zombies 1 0")
	for range 3 {
		newest := p.Do(t, "zombies 60 0")
		s := expect(t, c, 50)
		zombies := s.Parents[0].Zombies
		first, last := c.InnerPID(zombies[0].PID), c.InnerPID(zombies[49].PID)
		if !s.Truncated || strconv.Itoa(first) != oldest || strconv.Itoa(last) != newest {
			t.Fatalf("truncated %v, from %d to %d; want from %s to %s", s.Truncated, first, last, oldest, newest)
		}
	}
}

func TestTreeListsTheLivingAndTheDead(t *testing.T) {
	t.Parallel()
	c, p, _ := stage(t)
	p.Do(t, "name %x", "top")
	p.Do(t, "sleepers 1")
	p.Do(t, "zombies 1 3")
	tree := must(c.Tree())(t)
	slices.SortFunc(tree, func(a, b Process) int { return a.InnerPID - b.InnerPID })
	if len(tree) != 3 || tree[0].PID != p.PID || tree[0].InnerPID != 1 || tree[0].PPID != os.Getpid() || tree[0].Name != "top" ||
		tree[1].PPID != p.PID || tree[1].Zombie || tree[2].PPID != p.PID || !tree[2].Zombie || tree[2].Status != 3<<8 {
		t.Errorf("tree is %+v", tree)
	}
}

func TestAnEndedContainerIsGone(t *testing.T) {
	t.Parallel()
	g := fakecontainer.NewCgroup(t).Child(t, "app")
	p := g.Start(t)
	c := open(t, p, g)
	p.Kill()
	expect(t, c)
	if _, err := Open(Container{PID: p.PID}); !procfs.Gone(err) {
		t.Errorf("Open: %v", err)
	}
	testwait.Eventually(t, "the cgroup's removal", func() bool { return os.Remove(g.Dir()) == nil })
	if _, err := c.Scan(true); !procfs.Gone(err) {
		t.Errorf("Take: %v", err)
	}
}

// The first process has ended, and its pid has passed to another container's.
func TestAStrangerWithTheSamePidIsNotTheContainer(t *testing.T) {
	t.Parallel()
	_, p, _ := stage(t)
	stranger := must(procfs.Identify(p.PID))(t)
	if _, err := Open(Container{PID: p.PID, StartTime: stranger.StartTime - 1}); !procfs.Gone(err) {
		t.Errorf("Open: %v", err)
	}
	c := must(Open(Container{PID: p.PID, StartTime: stranger.StartTime}))(t)
	running := c.Running()
	if c.first.StartTime--; !running || c.Running() {
		t.Errorf("running: the process itself %v, an earlier one with its pid %v", running, c.Running())
	}
}

func TestAWrongCgroupIsAnErrorAndNotAGuess(t *testing.T) {
	t.Parallel()
	_, p, _ := stage(t)
	_, err := Open(Container{PID: p.PID, CgroupsPath: "/no/such/cgroup"})
	if err == nil || procfs.Gone(err) || !strings.Contains(err.Error(), "no cgroup of the container's own") {
		t.Errorf("Open: %v", err)
	}
}
