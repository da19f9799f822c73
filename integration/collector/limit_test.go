package collector_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

const limit = 100

// atTheLimit returns a leaker's arguments: it starts with half of the limit, and
// then leaks its share of 5% a second until it has used the limit up one and a
// half times. An emulated machine gets more time to start the helper.
func atTheLimit(leakers int) string {
	interval := min(node.Scale(200*time.Millisecond), 600*time.Millisecond).Milliseconds()
	return fmt.Sprint(limit/2/leakers, interval*int64(leakers), limit/leakers)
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
		{golang, "exec @ linger %s"},
		{golang, "exec @ mixed %s"},
		{muslStatic, "exec @ forget %s"},
		{busybox, adopting("sleep infinity")},
	} {
		later(leakUnder(t, limit, leaker.spec(t, fmt.Sprintf(leaker.script, atTheLimit(1))), nil))
	}

	slower := min(node.Scale(1), 3)
	later(leakUnder(t, 300, muslStatic.spec(t, fmt.Sprint("exec @ pool ", 48, 4000*int(slower), 8)), asPID1))
	later(leakUnder(t, 1000, muslStatic.spec(t, fmt.Sprintf(adopting("@ epoll"), fmt.Sprint(0, 20*int(slower), 1400))), asPID1))
	later(leakInPod(t, node.Stock, 1))
	later(leakInPod(t, node.Ours, 1))
	later(leakInPod(t, node.Ours, 2))
	later(leakBesideALateWaiter(t))
	later(leakUnderANewLimit(t))
	for _, check := range checks {
		check()
	}
	// Fifty visits a second need some CPU, so this one has the node to itself.
	leakUnder(t, 1000, muslStatic.spec(t, fmt.Sprint("exec @ pool ", 300, 6000*int(slower), 5)), asPID1)()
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
	var containers []*node.PodContainer
	for range leakers {
		containers = append(containers, pod.Run(t, node.PodContainerSpec{
			Args: muslStatic.spec(t, "exec @ forget "+atTheLimit(leakers)).Args,
			Edit: func(c *cri.ContainerConfig) {
				c.Mounts = append(c.Mounts, &cri.Mount{HostPath: programDir(), ContainerPath: programs})
			},
		}))
	}
	return func() {
		for _, c := range containers {
			if logs := func() string { return c.Logs(t) }; shim == node.Stock {
				awaitFailedFork(t, logs)
			} else {
				await(t, logs, "done")
			}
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

// A pile that fills the limit in one go looks like a batch. It takes a failed
// fork to tell.
func TestAContainerThatCannotForkRecovers(t *testing.T) {
	t.Parallel()
	spec := muslStatic.spec(t, "exec @ flood")
	spec.Pids = limit
	c := run(t, spec, node.Ours, nil)
	await(t, c.Stdout.String, "refused")
	await(t, c.Stdout.String, "recovered")
	node.Eventually(t, "the log", func() bool { return strings.Contains(c.Daemon.LogOf(c.ID), "reason=fork-failed") })
}

// Use is far below the limit again by the time that anyone looks.
func TestAShortPeakIsNoticed(t *testing.T) {
	t.Parallel()
	spec := muslStatic.spec(t, "exec @ peaks")
	spec.Pids = limit
	c := run(t, spec, node.Ours, nil)
	await(t, c.Stdout.String, "refused")
	node.Eventually(t, "the log", func() bool { return strings.Contains(c.Daemon.LogOf(c.ID), "reason=fork-failed") })
	await(t, c.Stdout.String, "refused\nrecovered")
	// More would mean that a poll has come upon a peak by chance.
	if rounds := strings.Count(c.Stdout.String(), "refused"); rounds > 2*int(node.Scale(1))+1 {
		t.Errorf("forks failed in %d rounds", rounds)
	}
}
