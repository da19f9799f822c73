package collector_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/shim/api"
)

const limit = 100

// slower gives an emulated machine more time to start the helper.
func slower() int { return int(node.Scale(1)) }

// atTheLimit returns a leaker's arguments: it starts with a third of the limit, and
// then leaks its share of 20% a second until it has used the limit up three times.
func atTheLimit(leakers int) string {
	return fmt.Sprint(limit/3/leakers, 50*slower()*leakers, 3*limit/leakers)
}

func awaitFailedFork(t *testing.T, output func() string) {
	t.Helper()
	node.Eventually(t, "a fork to fail", func() bool {
		return strings.Contains(strings.ToLower(output()), "resource temporarily unavailable")
	})
}

// These race against the clock, so they run before the parallel tests load the
// machine. All settings are the defaults.
func TestForkKeepsWorkingAtTheLimit(t *testing.T) {
	var checks []func()
	later := func(check func()) { checks = append(checks, check) }

	for _, leaker := range []struct {
		program
		script string
	}{
		{golang, "exec @ forget %s"},
		{golang, "exec @ kill %s"},
		{golang, "exec @ mixed %s"},
		{muslStatic, "exec @ forget %s"},
		{busybox, adopting("sleep infinity")},
	} {
		later(leakUnder(t, limit, leaker.spec(t, fmt.Sprintf(leaker.script, atTheLimit(1))), nil))
	}

	// Its children live for three seconds, so they would fill the limit at the full rate.
	later(leakUnder(t, limit, golang.spec(t, fmt.Sprint("exec @ linger ", limit/3, 150*slower(), limit)), nil))
	later(leakUnder(t, 300, muslStatic.spec(t, fmt.Sprint("exec @ pool ", 48, 2000*slower(), 8)), asPID1))
	later(leakUnder(t, 1000, muslStatic.spec(t, fmt.Sprintf(adopting("@ epoll"), fmt.Sprint(0, 10*slower(), 1600))), asPID1))
	later(leakInPod(t, node.Stock, 1))
	later(leakInPod(t, node.Ours, 1))
	later(leakInPod(t, node.Ours, 2))
	later(leakBesideALateWaiter(t))
	later(leakUnderANewLimit(t))
	for _, check := range checks {
		check()
	}
	// These need some CPU, so each has the node to itself.
	leakUnder(t, 1000, muslStatic.spec(t, fmt.Sprint("exec @ pool ", 300, 1500*slower(), 10)), asPID1)()
	leakUnder(t, limit, muslStatic.spec(t, "exec @ toil"), nil)()
}

// leakUnder runs a leaker that would fill a limit.
func leakUnder(t *testing.T, pids int64, spec node.Spec, annotations map[string]string) (check func()) {
	spec.Pids = pids
	stock, ours := run(t, spec, node.Stock, nil), run(t, spec, node.Ours, annotations)
	return func() {
		awaitFailedFork(t, func() string { return stock.Stdout.String() + stock.Stderr.String() })
		stock.Delete(t)
		await(t, ours.Stdout.String, "done")
		if status := statusOf(t, ours.Bundle()); status.Census.ContainerPids.FailedForks != 0 || status.Collected == 0 {
			t.Errorf("%q: %v", spec.Args, status)
		}
		ours.Delete(t)
	}
}

// leakInPod limits a pod, as a kubelet's podPidsLimit does, and none of its containers.
func leakInPod(t *testing.T, shim node.Shim, leakers int) (check func()) {
	pod := node.Shared(t).RunPod(t, node.PodSpec{Shim: shim})
	node.Must(t, os.WriteFile(filepath.Join(node.PidsDir(pod.Config.Linux.CgroupParent), "pids.max"), fmt.Append(nil, limit), 0))
	var checks []func()
	for range leakers {
		c := runInPod(t, pod, "exec @ forget "+atTheLimit(leakers))
		checks = append(checks, outcome(t, shim, func() string { return c.Logs(t) }))
	}
	return func() {
		for _, check := range checks {
			check()
		}
	}
}

func leakBesideALateWaiter(t *testing.T) (check func()) {
	spec := golang.spec(t, muslStatic.command+" forget "+atTheLimit(1)+" & @ launch 15 0; sleep infinity")
	spec.Pids = limit
	c := run(t, spec, node.Ours, nil)
	return func() {
		await(t, c.Stdout.String, "done")
		release(t, c, intact)
	}
}

func leakUnderANewLimit(t *testing.T) (check func()) {
	c := run(t, muslStatic.spec(t, "exec @ forget "+atTheLimit(1)), node.Ours, nil)
	c.LimitPids(t, limit)
	return func() {
		await(t, c.Stdout.String, "done")
		if status := statusOf(t, c.Bundle()); status.Census.ContainerPids.Limit != limit || status.Collected == 0 {
			t.Errorf("after the update: %v", status)
		}
	}
}

// A pile that fills the limit in one go is there before any loan.
func TestAContainerThatCannotForkRecovers(t *testing.T) {
	t.Parallel()
	spec := muslStatic.spec(t, "exec @ flood")
	spec.Pids = limit
	c := run(t, spec, node.Ours, nil)
	await(t, c.Stdout.String, "refused")
	await(t, c.Stdout.String, "recovered")
	awaitZombies(t, c, 0, limit*3/4)
}

// Use is far below the limit again by the time that anyone looks.
func TestAShortPeakIsNoticed(t *testing.T) {
	t.Parallel()
	spec := muslStatic.spec(t, "exec @ peaks")
	spec.Pids = limit
	c := run(t, spec, node.Ours, nil)
	await(t, c.Stdout.String, "recovered")
	node.Eventually(t, "the log", func() bool { return strings.Contains(c.Daemon.LogOf(c.ID), "reason=pressure") })
	if output := c.Stdout.String(); strings.Contains(output, "refused") {
		t.Errorf("a fork has failed: %q", output)
	}
}

// Python would read each lost failure as a success.
func TestFailuresAreKeptEvenAtTheLimit(t *testing.T) {
	t.Parallel()
	spec := python.spec(t, "exec @ failures")
	spec.Pids = limit
	c := run(t, spec, node.Default, nil)
	await(t, c.Stdout.String, "holding")
	parent := awaitParent(t, c, "the report", func(p *api.Parent) bool { return p.Reason == "keeps-failures" })
	if !strings.Contains(parent.Detail, "reapshim/collect to eager") {
		t.Errorf("the shim reports %v", parent)
	}
	release(t, c, intact)
}

// Neither can be lent.
func TestMemoryAndALimitThatPodsShare(t *testing.T) {
	freed := muslStatic.spec(t, "exec @ freed")
	freed.Opts = append(freed.Opts, oci.WithMemoryLimit(64<<20), oci.WithMemorySwap(64<<20))
	batch := run(t, freed, node.Default, nil)
	defer func() { batch.Stdout.Await(t, "waited for 150\n") }()

	spec := muslStatic.spec(t, fmt.Sprint("exec @ hoard ", 0, 10*slower(), 1500))
	spec.Opts = append(spec.Opts, oci.WithMemoryLimit(64<<20), oci.WithMemorySwap(64<<20))
	stock, ours := run(t, spec, node.Stock, nil), run(t, spec, node.Default, nil)
	for _, check := range []func(){leakBelowASharedLimit(t, node.Stock), leakBelowASharedLimit(t, node.Default)} {
		check()
	}
	if result := stock.Result(t); result.Code == 0 {
		t.Errorf("64 MiB were enough under the stock shim: %+v", result)
	}
	await(t, ours.Stdout.String, "done")
}

var php = interpreted("scanner.php", "command -v php")

// The limit counts a user's processes on the whole machine, so each has a user of its own.
func TestUlimit(t *testing.T) {
	t.Parallel()
	users := map[node.Shim]uint32{node.Stock: 43211, node.Default: 43212}
	atOnce(t, map[string]node.Shim{"stock": node.Stock, "ours": node.Default}, func(t *testing.T, shim node.Shim) {
		spec := php.spec(t, "exec prlimit --nproc=100 @")
		spec.Opts = append(spec.Opts, oci.WithUIDGID(users[shim], users[shim]))
		outcome(t, shim, run(t, spec, shim, nil).Stdout.String)()
	})
}

// leakBelowASharedLimit limits a cgroup above the pod's, as a kubelet does with kubepods.
func leakBelowASharedLimit(t *testing.T, shim node.Shim) (check func()) {
	above := "/kubepods-" + shim.Handler()
	pod := node.Shared(t).RunPod(t, node.PodSpec{Shim: shim, Edit: func(config *cri.PodSandboxConfig) {
		config.Linux.CgroupParent = above + config.Linux.CgroupParent
	}})
	node.Must(t, os.WriteFile(filepath.Join(node.PidsDir(above), "pids.max"), fmt.Append(nil, 2*limit), 0))
	c := runInPod(t, pod, fmt.Sprint("exec @ forget ", 0, 40*slower(), 4*limit))
	return outcome(t, shim, func() string { return c.Logs(t) })
}

// outcome returns the check that a leaker fails under the stock shim alone.
func outcome(t *testing.T, shim node.Shim, output func() string) (check func()) {
	if shim == node.Stock {
		return func() { awaitFailedFork(t, output) }
	}
	return func() { await(t, output, "done") }
}

func runInPod(t *testing.T, pod *node.Pod, script string) *node.PodContainer {
	return pod.Run(t, node.PodContainerSpec{
		Args: muslStatic.spec(t, script).Args,
		Edit: func(c *cri.ContainerConfig) {
			c.Mounts = append(c.Mounts, &cri.Mount{HostPath: programDir(), ContainerPath: programs})
		},
	})
}
