package reapctl

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

var eagerly = map[string]string{"reapshim/collect": "eager", "reapshim/grace": "1s"}

// stockPod runs a container that holds n zombies, under the stock handler. That
// keeps the pod's annotations out of the bundle.
func stockPod(t *testing.T, d *node.Daemon, name string, n int, annotations map[string]string) *node.PodContainer {
	t.Helper()
	parts := strings.Split(name, "/")
	pod := d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: parts[0], Name: parts[1], Annotations: annotations})
	c := pod.Run(t, node.PodContainerSpec{Name: parts[2], Args: forget(fmt.Sprint(n))})
	awaitZombies(t, c, n)
	return c
}

// untilExec waits until the shell has become sleep. It starts no process, because a test
// could take that one's moment as a zombie for the leak.
const untilExec = `until read name </proc/$$/comm; [ $name = sleep ]; do :; done`

type counted interface{ Zombies(node.T) []procfs.Stat }

func awaitZombies(t *testing.T, c counted, n int) {
	t.Helper()
	node.Eventually(t, fmt.Sprint(n, " zombies"), func() bool { return len(c.Zombies(t)) == n })
}

func hasZombies(t *testing.T, c counted, want int) {
	t.Helper()
	if n := len(c.Zombies(t)); n != want {
		t.Errorf("%d zombies, want %d", n, want)
	}
}

func TestCollectUnderTheStockShim(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	app := stockPod(t, d, "shop/cart/app", 9, nil)
	contains(t, expect(t, 0, d, "explain", "containerd://"+app.ID, patient), "Command: /fixture forget 9 wc", "Next: reapctl collect shop/cart/app")
	contains(t, expect(t, 0, d, "collect", "--dry-run", "shop/cart", patient), "would collect 9 of 9")
	hasZombies(t, app, 9)

	d.Stop(t)
	result := run(t, d, "collect", "shop/cart", patient)
	d.Start(t)
	if result.Code != 0 || result.Stderr != "" || !strings.Contains(result.Stdout, "collected 9 of 9") {
		t.Errorf("with containerd down: %+v", result)
	}
	hasZombies(t, app, 0)

	t.Run("the evidence is shown, and failures without any are warned of", func(t *testing.T) {
		proven := d.Run(t, node.Spec{Shim: node.Stock, Args: node.Sh("(" + untilExec + "; false) & exec sleep 1000")})
		awaitZombies(t, proven, 1)
		contains(t, expect(t, 0, d, "explain", proven.ID, patient), "Evidence for 1 (never-waits)")
		if result := run(t, d, "collect", proven.ID, patient); result.Code != 0 || result.Stderr != "" {
			t.Errorf("with evidence: %+v", result)
		}
		for _, shim := range []node.Shim{node.Stock, node.Ours} {
			c := d.Run(t, node.Spec{Shim: shim, Args: []string{"/fixture", "neglect", "launch", "10", "0"}, Stdin: true})
			awaitZombies(t, c, 10)
			contains(t, run(t, d, "collect", c.ID, patient).Stderr, "Warning:", "taking the status of 2 failed children from fixture[")
			hasZombies(t, c, 0)
		}
	})

	t.Run("a paused container", func(t *testing.T) {
		c := d.Run(t, node.Spec{Shim: node.Stock, Args: forget("3")})
		awaitZombies(t, c, 3)
		node.Must(t, c.Task.Pause(c.Context(t)))
		result := finish(t, inOwnCgroupNamespace(t, command(t, d, "collect", c.ID, patient)))
		node.Must(t, c.Task.Resume(c.Context(t)))
		contains(t, result.Stdout, "collected 0 of 3", "skipped (frozen)")
		contains(t, finish(t, inOwnCgroupNamespace(t, command(t, d, "collect", c.ID, patient))).Stdout, "collected 3 of 3")
	})

	t.Run("a pause during a collection", func(t *testing.T) {
		const n = 3000
		c := d.Run(t, node.Spec{Shim: node.Stock, Image: loadgen.Image(t), Args: []string{loadgen.Path}, Stdin: true})
		loadgen.Do(t, c, "leak", n)
		collect := start(t, command(t, d, "collect", c.ID, patient))
		node.Eventually(t, "the collection to begin", func() bool {
			children, err := procfs.Children(c.PID())
			return err == nil && len(children) < n
		})
		node.Must(t, c.Task.Pause(c.Context(t)))
		t.Log(collect.stdout.AwaitEOF(t))
		// A checkpoint would fail on a tracer.
		if status, err := procfs.ReadStatus(c.PID()); err != nil || status.TracerPID != 0 {
			t.Errorf("the paused parent is traced by %d (%v)", status.TracerPID, err)
		}
		node.Must(t, c.Task.Resume(c.Context(t)))
		loadgen.Do(t, c, "leak", 1)
		expect(t, 0, d, "collect", c.ID, patient)
		hasZombies(t, c, 0)
	})

	t.Run("a sandboxed runtime", func(t *testing.T) {
		c := d.Run(t, node.Spec{Shim: node.Stock, Args: forget("3")})
		awaitZombies(t, c, 3)
		// This is all that tells the two apart when runsc stands in for runc.
		node.WriteFile(t, filepath.Join(c.Bundle(), "runtime"), "/usr/local/bin/runsc")
		contains(t, expect(t, 1, d, "collect", c.ID, patient), "sandboxed runtime gVisor")
		contains(t, expect(t, 1, nil, "collect", "--pid", fmt.Sprint(c.PID()), patient), "sandboxed runtime gVisor")
		hasZombies(t, c, 3)
	})

	t.Run("two collectors", func(t *testing.T) {
		const n = 600
		c := d.Run(t, node.Spec{Shim: node.Stock, Image: loadgen.Image(t), Args: []string{loadgen.Path}, Stdin: true})
		loadgen.Do(t, c, "leak", n)
		awaitZombies(t, c, n)
		lock, err := os.Open(procfs.Path(c.PID(), "mem"))
		node.Must(t, err)
		node.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
		contains(t, expect(t, 3, d, "collect", c.ID, patient), "collected 0 of", "another helper is still at work")
		node.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
		node.Must(t, lock.Close())

		collected := 0
		args := []string{"collect", c.ID, "-o", "json", patient}
		for _, b := range []background{start(t, command(t, d, args...)), start(t, command(t, d, args...))} {
			collected += decode(t, node.Result{Stdout: b.stdout.AwaitEOF(t)})[0].Collected
		}
		if hasZombies(t, c, 0); collected != n {
			t.Errorf("the two have collected %d of %d", collected, n)
		}
		loadgen.Do(t, c, "leak", 1)
	})
}

func TestCollectAllKeepsToTheRules(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	node.SetConfig(t, "[[rule]]\nnamespace = 'bank'\nreport-only = true")
	stock, ours := stockPod(t, d, "shop/old/app", 4, nil), d.Run(t, node.Spec{ID: "ours", Args: forget("5")})
	etcd, ruled := stockPod(t, d, "kube-system/etcd-1/etcd", 2, nil), stockPod(t, d, "bank/core/app", 2, nil)
	off := stockPod(t, d, "shop/off/app", 2, map[string]string{"reapshim/collect": "off"})
	typo := stockPod(t, d, "shop/typo/app", 2, map[string]string{"reapshim/collect": "of"})
	awaitZombies(t, ours, 5)

	contains(t, expect(t, 4, d, "collect", "--all", patient), "shop/old/app: collected 4 of 4", "ours: collected 5 of 5",
		"etcd and the API server are left alone", "says report-only", "which --all respects", `"of" is not allowed`)
	for _, c := range []*node.PodContainer{etcd, ruled} {
		// No address is given: the process leads to its containerd.
		contains(t, expect(t, 3, nil, "collect", "--pid", fmt.Sprint(c.PID(t)), patient), "left (left-alone)")
	}
	contains(t, expect(t, 1, d, "collect", "shop/typo", patient), fmt.Sprint("reapctl collect --pid ", typo.PID(t)))
	contains(t, expect(t, 0, d, "explain", "shop/typo", patient), "reapctl collects nothing here", `"of" is not allowed`)
	for c, want := range map[counted]int{stock: 0, ours: 0, etcd: 2, ruled: 2, off: 2, typo: 2} {
		hasZombies(t, c, want)
	}

	node.SetConfig(t, "report_only = true")
	contains(t, expect(t, 1, d, "collect", "shop/off", patient), "config is broken", "report_only")
	node.SetConfig(t, "")
	contains(t, run(t, d, "collect", "--all", "shop/off", patient).Stdout, "which --all respects")
	contains(t, expect(t, 0, d, "collect", "shop/off", patient), "collected 2 of 2")
	contains(t, expect(t, 0, d, "collect", "--pid", fmt.Sprint(typo.PID(t)), patient), "collected 2 of 2")
	contains(t, expect(t, 2, d, "collect", "--all", "--pid=2"), "name one container or pod")
}

func collectedBy(container, namespace, pod string, n int) string {
	return fmt.Sprintf(`reapshim_reaped_total{by="collector",container=%q,namespace=%q,pod=%q} %d`, container, namespace, pod, n)
}

func TestAgentCollectsWhereNoShimDoes(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	watched := d.Run(t, node.Spec{ID: "watched", Args: forget("3")})
	eager := stockPod(t, d, "shop/eager/app", 4, eagerly)
	plain := stockPod(t, d, "shop/plain/app", 5, nil)
	off := stockPod(t, d, "shop/off/app", 2, map[string]string{"reapshim/collect": "off"})
	typo := stockPod(t, d, "shop/typo/app", 2, map[string]string{"reapshim/colect": "off"})
	etcd := stockPod(t, d, "kube-system/etcd-1/etcd", 2, eagerly)
	passive := startAgent(t, d)
	passive.await(t, `reapshim_zombies{container="app",namespace="shop",pod="eager"} 4`)

	// An opt-out that cannot be read must not be overridden.
	parent := hostProcess(eager.PID(t))
	d.Stop(t)
	a := serve(t, start(t, inOwnCgroupNamespace(t, command(t, d, "agent", "--collect", "--listen=127.0.0.1:0", "--interval=300ms", patient))))
	a.await(t, `reapshim_container_refused{container="app",namespace="shop",pod="eager",reason="annotations-unknown"} 1`)
	hasZombies(t, parent, 4)
	d.Start(t)

	a.await(t, collectedBy("app", "shop", "eager", 4))
	a.await(t, `reapshim_container_refused{container="app",namespace="shop",pod="typo",reason="bad-annotation"} 1`)
	contains(t, a.stderr.String(), "collected zombies", "reapshim/colect")
	hasZombies(t, plain, 5)

	node.SetConfig(t, "collect = 'eager'\ngrace = '1s'\nunknown = 1")
	a.await(t, `reapshim_container_refused{container="app",namespace="shop",pod="plain",reason="bad-node-config"} 1`)
	hasZombies(t, plain, 5)
	node.SetConfig(t, "collect = 'eager'\ngrace = '1s'")
	a.await(t, collectedBy("app", "shop", "plain", 5))
	a.await(t, collectedBy("default/watched", "", "", 3))

	// By the time a later pod has been served, the others have had their chance.
	d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: "shop", Name: "later"}).Run(t, node.PodContainerSpec{Name: "app", Args: forget("6")})
	contains(t, a.await(t, collectedBy("app", "shop", "later", 6)), collectedBy("app", "shop", "eager", 4))
	for c, want := range map[counted]int{eager: 0, plain: 0, watched: 0, off: 2, typo: 2, etcd: 2} {
		hasZombies(t, c, want)
	}
	if strings.Contains(a.stderr.String(), `"collected zombies" container=watched`) {
		t.Error("the agent has done the work of a shim")
	}
}

func TestAgentTakesOverFromAShimThatStandsBy(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{ID: "ours", Args: forget("3")})
	node.SetConfig(t, "from-a-later-release = true")
	agentCommand := command(t, d, "agent", "--collect", "--listen=127.0.0.1:0", "--interval=300ms", patient)
	a := serve(t, start(t, withOwnConfig(t, agentCommand, "collect = 'eager'\ngrace = '1s'")))
	a.stderr.Await(t, `"collected zombies" container=ours`)
	awaitZombies(t, c, 0)
}

func TestAgentWarnsThePodThatItCollectsFrom(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	stockPod(t, d, "shop/web/app", 3, eagerly)
	kubeconfig, posted := mockAPIServer(t)
	startAgent(t, d, "--collect", "--pod-events", "--kubeconfig", kubeconfig)
	contains(t, posted.Await(t, "ZombieLeak"), "/namespaces/shop/events", `\"fixture\" (pid 1)`, "has collected")
}

func TestKillingTheAgentHarmsNothing(t *testing.T) {
	t.Parallel()
	const pile = 1500
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{Shim: node.Stock, Image: loadgen.Image(t), Args: []string{loadgen.Path}, Stdin: true, Annotations: eagerly})
	children := func() int {
		pids, err := procfs.Children(c.PID())
		node.Must(t, err)
		return len(pids)
	}
	for round := range 4 {
		loadgen.Do(t, c, "leak", pile-children())
		a := startAgent(t, d, "--collect")
		node.Eventually(t, "a collection to begin", func() bool { return children() < pile })
		helpers, _ := procfs.Children(a.Process.Pid)
		for _, pid := range helpers[:len(helpers)*(round%2)] { // as when its whole cgroup is killed
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		node.Must(t, a.Process.Kill())
		node.Eventually(t, "the parent to be untraced", func() bool {
			status, err := procfs.ReadStatus(c.PID())
			return err == nil && status.TracerPID == 0 && status.State == 'S'
		})
	}
	loadgen.Do(t, c, "leak", 1)
	c.Signal(t, syscall.SIGTERM)
	if code := c.Wait(t); code != loadgen.Graceful {
		t.Errorf("the workload exited with %d", code)
	}
}

func TestExplainNamesTheUsersLimit(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	for _, uid := range []uint32{0, 43210} {
		c := d.Run(t, node.Spec{Args: forget("2"), Opts: []oci.SpecOpts{node.Edit(func(s *specs.Spec) {
			s.Process.User.UID = uid
			s.Process.Rlimits = append(s.Process.Rlimits, specs.POSIXRlimit{Type: "RLIMIT_NPROC", Soft: 500, Hard: 600})
		})}})
		awaitZombies(t, c, 2)
		text := strings.Join(strings.Fields(expect(t, 0, d, "explain", c.ID, patient)), " ")
		if strings.Contains(text, "ulimit -u is 500") != (uid != 0) {
			t.Errorf("for user %d: %s", uid, text)
		}
	}
}

func TestSilenceIsNotTakenForHealth(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	stockPod(t, d, "shop/old/app", 3, nil)
	contains(t, expect(t, 5, d, "status", "-n", "shop", patient), "Write shop/ for all of them")
	start(t, command(t, d, "events", "shop/old", patient)).stderr.Await(t, "No events will come from shop/old/app")

	d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "crashing"}).Run(t, node.PodContainerSpec{Name: "app", Args: node.Sh("exit 7")}).Wait(t)
	if _, err := d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "typo"}).Try(t, node.PodContainerSpec{Name: "app", Args: []string{"slep"}}); err == nil {
		t.Fatal("a container without a command has started")
	}
	contains(t, expect(t, 0, d, "status", "shop/", patient), "shop/old app", "shop/crashing: no container of the pod is running")
	for pod, want := range map[string]string{"shop/crashing": "it ended with 7", "shop/typo": "slep"} {
		text := expect(t, 0, d, "explain", pod, patient)
		if contains(t, text, want); strings.Contains(text, "No zombies") {
			t.Errorf("%s reads as healthy:\n%s", pod, text)
		}
	}
}

// inOwnCgroupNamespace gives a command a pod's view of the node: every other
// process is in a cgroup that begins with "/..".
func inOwnCgroupNamespace(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	return inCgroup(t, "/pods/agent", append([]string{"unshare", "--cgroup"}, cmd.Args...)...)
}
