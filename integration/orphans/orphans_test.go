// Package orphans_test shows that orphans pile up under the stock shim, and
// that the same containers hold no zombie under ours.
package orphans_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

func TestMain(m *testing.M) { node.Main(m) }

// workloads never wait for a child.
var workloads = map[string][]string{
	"sleep":     {"sleep", "infinity"},
	"Go server": {"/fixture", "idle"},
}

// Each input leaves one orphan, which exits soon after.
var inputs = map[string][]string{
	"probe with busybox timeout": {"timeout", "5", "true"},
	"daemonised helper":          node.Sh("(setsid sleep 0.2 &)"),
	"helper outlives its parent": node.Sh("sleep 0.2 & exit 0"),
}

const repeats = 5

func underBoth(t *testing.T, test func(*testing.T, node.Shim)) {
	t.Parallel()
	for _, shim := range []node.Shim{node.Stock, node.Ours} {
		t.Run(shim.Handler(), func(t *testing.T) {
			t.Parallel()
			test(t, shim)
		})
	}
}

type container interface {
	Exec(t node.T, args ...string) node.Result
	Zombies(t node.T) []procfs.Stat
}

// provoke runs an input, and returns when its orphans have exited.
func provoke(t *testing.T, c container, id string, input []string) {
	t.Helper()
	for range repeats {
		if r := c.Exec(t, input...); r.Code != 0 {
			t.Fatalf("%q: %+v", input, r)
		}
	}
	awaitQuiet(t, id)
}

// awaitQuiet waits until the workload, and our init if it is there, are all
// that lives in a container.
func awaitQuiet(t *testing.T, id string) {
	t.Helper()
	node.Eventually(t, "the orphans to exit", func() bool {
		living := node.Living(t, id)
		want := 1
		if slices.ContainsFunc(living, isInit) {
			want = 2
		}
		return len(living) == want
	})
}

func isInit(p procfs.Stat) bool { return strings.Contains(p.Name, "reap") }

// expect wants a pile under the stock shim and none under ours.
func expect(t *testing.T, shim node.Shim, c container) {
	t.Helper()
	if shim == node.Ours {
		expectNone(t, c)
	} else if len(c.Zombies(t)) == 0 {
		t.Error("no zombies under the stock shim, so this test could not fail")
	}
}

func expectNone(t *testing.T, c container) {
	t.Helper()
	node.Eventually(t, "the zombies to go", func() bool { return len(c.Zombies(t)) == 0 })
}

func TestOrphansOfExecs(t *testing.T) {
	t.Parallel()
	for workload, args := range workloads {
		for name, input := range inputs {
			t.Run(workload+"/"+name, func(t *testing.T) {
				underBoth(t, func(t *testing.T, shim node.Shim) {
					c := node.Shared(t).Run(t, node.Spec{Shim: shim, Args: args})
					provoke(t, c, c.ID, input)
					expect(t, shim, c)
				})
			})
		}
	}
}

func TestOrphansOfTheWorkload(t *testing.T) {
	underBoth(t, func(t *testing.T, shim node.Shim) {
		// The subshells are waited for; their children outlive the exec.
		c := node.Shared(t).Run(t, node.Spec{Shim: shim, Args: node.Sh(
			"for i in 1 2 3; do (until [ -e /tmp/go ]; do sleep 0.1; done &); done; exec /fixture idle")})
		c.Stdout.Await(t, "ready")
		c.Exec(t, "touch", "/tmp/go")
		awaitQuiet(t, c.ID)
		expect(t, shim, c)
	})
}

// The shape of kube-proxy on rke2.
func TestProbeInAPrivilegedHostNetworkPod(t *testing.T) {
	underBoth(t, func(t *testing.T, shim node.Shim) {
		pod := node.Shared(t).RunPod(t, node.PodSpec{Shim: shim, Namespace: "kube-system", Edit: func(config *cri.PodSandboxConfig) {
			config.Linux.SecurityContext.Privileged = true
		}})
		c := pod.Run(t, node.PodContainerSpec{Name: "kube-proxy", Args: workloads["Go server"], Edit: func(config *cri.ContainerConfig) {
			config.Linux.SecurityContext.Privileged = true
		}})
		provoke(t, c, c.ID, inputs["probe with busybox timeout"])
		expect(t, shim, c)
	})
}

// The shape of ssh's ControlPersist under an Ansible operator.
func TestDaemonsForTenTimesThePidsLimit(t *testing.T) {
	underBoth(t, func(t *testing.T, shim node.Shim) {
		c := node.Shared(t).Run(t, node.Spec{Shim: shim, Args: workloads["sleep"], Pids: 64, Opts: []oci.SpecOpts{oci.WithUIDGID(2000, 2000)}})
		// cat ends with the last daemon of its round, so few are alive at once.
		r := c.Exec(t, node.Sh("for round in $(seq 32); do for i in $(seq 20); do (setsid sleep 0.2 &); done | cat; done")...)
		if failed := strings.Contains(r.Stderr, "can't fork"); failed != (shim == node.Stock) || !failed && r != (node.Result{}) {
			t.Errorf("want fork to fail under the stock shim alone, got %+v", r)
		}
		awaitQuiet(t, c.ID)
		expect(t, shim, c)
	})
}

// leaveOrphan kills a probe's shell as its timeout would, and returns the child
// that the shell was waiting for.
func leaveOrphan(t *testing.T, c container, id string) procfs.Stat {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.Exec(t, node.Sh("tail -f /dev/null >&- 2>&-; true")...)
	}()
	var child procfs.Stat
	node.Eventually(t, "the probe's child", func() bool {
		return slices.ContainsFunc(node.Living(t, id), func(p procfs.Stat) bool {
			child = p
			return p.Name == "tail"
		})
	})
	node.Must(t, syscall.Kill(child.PPID, syscall.SIGKILL))
	<-done
	return node.Stat(t, child.PID)
}

func TestProbeKilledAtItsTimeout(t *testing.T) {
	underBoth(t, func(t *testing.T, shim node.Shim) {
		c := node.Shared(t).Run(t, node.Spec{Shim: shim, Args: workloads["sleep"]})
		node.Must(t, syscall.Kill(leaveOrphan(t, c, c.ID).PID, syscall.SIGKILL))
		awaitQuiet(t, c.ID)
		expect(t, shim, c)
	})
}

// PostgreSQL takes such a SIGCHLD for a crashed backend, and restarts.
func TestOrphanThatFailsSendsTheWorkloadNoSIGCHLD(t *testing.T) {
	underBoth(t, func(t *testing.T, shim node.Shim) {
		c := node.Shared(t).Run(t, node.Spec{Shim: shim, Args: []string{"/fixture", "count", "17"}, Stdin: true})
		c.Stdout.Await(t, "ready")
		provoke(t, c, c.ID, node.Sh("( (sleep 0.2; exit 2) & )"))
		expect(t, shim, c)
		c.CloseStdin(t)
		if got := c.Result(t).Stdout; strings.Contains(got, "17") != (shim == node.Stock) {
			t.Errorf("want SIGCHLD under the stock shim alone, got %q", got)
		}
	})
}

// Here the stock shim does not leak either, and we must add nothing.
func TestPodsWithoutAPIDNamespacePerContainer(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		pod    node.PodSpec
		reaper string
	}{
		"host":   {node.PodSpec{HostPID: true}, "containerd-shim"},
		"shared": {node.PodSpec{SharePID: true}, "fixture"},
	} {
		t.Run(name, func(t *testing.T) {
			underBoth(t, func(t *testing.T, shim node.Shim) {
				spec := test.pod
				spec.Shim = shim
				c := node.Shared(t).RunPod(t, spec).Run(t, node.PodContainerSpec{Args: workloads["sleep"]})
				if living := node.Living(t, c.ID); len(living) != 1 {
					t.Errorf("want the workload alone, got %+v", living)
				}

				orphan := leaveOrphan(t, c, c.ID)
				if parent, err := procfs.ReadStat(orphan.PPID); err != nil || parent.Name != test.reaper {
					t.Errorf("the orphan went to %q (%v), want %s", parent.Name, err, test.reaper)
				}
				node.Must(t, syscall.Kill(orphan.PID, syscall.SIGKILL))
				for _, input := range inputs {
					provoke(t, c, c.ID, input)
				}
				expectNone(t, c)
			})
		})
	}
}
