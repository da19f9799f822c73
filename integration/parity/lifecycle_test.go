package parity_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	v2 "github.com/containerd/cgroups/v3/cgroup2/stats"
	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

func TestPauseAndResume(t *testing.T) {
	same(t, `paused "ready\n", running "ready\nreloaded\n"`, func(t *testing.T, s side) string {
		c := s.ready(t, node.Spec{Args: node.Sh("trap 'echo reloaded' HUP" + serve), Stdin: true})
		settle(t, c)
		node.Must(t, c.Task.Pause(c.Context(t)))
		node.Must(t, syscall.Kill(c.PID(), syscall.SIGHUP))
		paused := fmt.Sprintf("%s %q", status(t, c), c.Stdout)
		node.Must(t, c.Task.Resume(c.Context(t)))
		return fmt.Sprintf("%s, %s %q", paused, status(t, c), c.Stdout.Await(t, "reloaded"))
	})
}

func TestKillAndDeleteBeforeStart(t *testing.T) {
	same(t, node.Result{Code: 137}, func(t *testing.T, s side) node.Result {
		c, err := node.Shared(t).Create(t, s.apply(node.Spec{Args: []string{"echo", "started"}}))
		node.Must(t, err)
		c.Signal(t, syscall.SIGKILL)
		r := c.Result(t)
		c.Delete(t)
		awaitNoTrace(t, c)
		return r
	})
}

func TestKillAfterTheExitFails(t *testing.T) {
	alike(t, []string{"not found"}, func(t *testing.T, s side) string {
		c := s.run(t, node.Spec{Args: []string{"true"}})
		c.Wait(t)
		return fmt.Sprint(c.Task.Kill(c.Context(t), syscall.SIGTERM))
	})
}

type usage struct{ pids, pidsLimit, memoryLimit uint64 }

func stats(t *testing.T, c *node.Container) usage {
	t.Helper()
	metric, err := c.Task.Metrics(c.Context(t))
	node.Must(t, err)
	if node.CgroupV2() {
		var m v2.Metrics
		node.Must(t, typeurl.UnmarshalTo(metric.GetData(), &m))
		return usage{m.GetPids().GetCurrent(), m.GetPids().GetLimit(), m.GetMemory().GetUsageLimit()}
	}
	var m v1.Metrics
	node.Must(t, typeurl.UnmarshalTo(metric.GetData(), &m))
	return usage{m.GetPids().GetCurrent(), m.GetPids().GetLimit(), m.GetMemory().GetUsage().GetLimit()}
}

func TestUpdateShowsInStats(t *testing.T) {
	same(t, usage{pidsLimit: 77, memoryLimit: 64 << 20}, func(t *testing.T, s side) usage {
		c := s.ready(t, node.Spec{Args: []string{"/fixture", "idle"}, Pids: 50, Opts: []oci.SpecOpts{oci.WithMemoryLimit(128 << 20)}})
		c.LimitPids(t, 77)
		memory := int64(64 << 20)
		node.Must(t, c.Task.Update(c.Context(t), client.WithResources(&specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: &memory}})))
		got := stats(t, c)
		got.pids = 0 // a known difference
		return got
	})
}

func TestPsListsTheWorkloadAndNamesExecs(t *testing.T) {
	t.Parallel()
	both(t, func(t *testing.T, s side) {
		c := s.ready(t, node.Spec{Args: []string{"/fixture", "idle"}})
		exec := c.Spawn(t, []string{"sleep", "1000"}, nil)
		list, err := c.Task.Pids(c.Context(t))
		node.Must(t, err)
		execIDs := map[int]string{}
		for _, p := range list {
			var details options.ProcessDetails
			if p.Info != nil {
				node.Must(t, typeurl.UnmarshalTo(p.Info, &details))
			}
			execIDs[int(p.Pid)] = details.GetExecID()
		}
		if _, ok := execIDs[s.workload(t, c.PID())]; !ok || execIDs[exec.PID()] != exec.Handle.ID() {
			t.Errorf("ps gives %v, want the workload and exec %d", execIDs, exec.PID())
		}
	})
}

func TestSignalToAnExecLeavesTheWorkloadAlone(t *testing.T) {
	same(t, "143 running", func(t *testing.T, s side) string {
		c := s.ready(t, node.Spec{Args: []string{"/fixture", "idle"}})
		exec := c.Spawn(t, node.Sh("echo ready; exec sleep 1000"), nil)
		exec.Stdout.Await(t, "ready")
		exec.Signal(t, syscall.SIGTERM)
		return fmt.Sprint(exec.Wait(t), " ", status(t, c))
	})
}

func TestPodWithDuplicateNamesAndPorts(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"stopped", "shim killed"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			both(t, func(t *testing.T, s side) {
				port := &cri.PortMapping{ContainerPort: 80}
				pod := s.pod(t, node.PodSpec{Network: true, Edit: func(config *cri.PodSandboxConfig) {
					config.PortMappings = []*cri.PortMapping{port, port}
				}})
				c := pod.Run(t, node.PodContainerSpec{
					Args: node.Sh("echo NAME is $NAME; exec sleep 1000"),
					Edit: func(config *cri.ContainerConfig) {
						config.Envs = []*cri.KeyValue{{Key: "NAME", Value: []byte("first")}, {Key: "NAME", Value: []byte("second")}}
					},
				})
				c.AwaitLog(t, "NAME is second")
				s.checkDecision(t, c.Decision)
				pid := c.PID(t)

				if ending == "shim killed" {
					shims := shimsOf(t, pod.ID)
					if len(shims) != 1 {
						t.Fatalf("the pod has shims %v, want one", shims)
					}
					node.Must(t, syscall.Kill(shims[0], syscall.SIGKILL))
				} else {
					c.Stop(t, 0)
				}
				// CRI says 255 if it loses the shim before it hears of the exit.
				if code := c.Wait(t).GetExitCode(); code != 137 && (code != 255 || ending == "stopped") {
					t.Errorf("exit code %d, want 137", code)
				}
				pod.Remove(t)
				if ending == "shim killed" && abandons(pod.Daemon.Version, s) {
					node.Must(t, syscall.Kill(pid, syscall.SIGKILL))
					return
				}
				for _, left := range []string{fmt.Sprint("/proc/", pid), pod.Daemon.Bundle(node.CRINamespace, c.ID), pod.Daemon.Bundle(node.CRINamespace, pod.ID)} {
					node.Eventually(t, left+" to go", func() bool { return !exists(left) })
				}
			})
		})
	}
}

// abandons reports whether containerd leaves a pod's containers running when their
// shim dies. 2.0 to 2.3 do if the shim speaks version 3 of the task API, which ours
// does from 2.3.
func abandons(version string, s side) bool {
	return version == "2.3" || s.shim == node.Stock && version >= "2.0" && version < "2.3"
}

// spyOnRunc returns a runc that notes its arguments. It swallows
// --systemd-cgroup, because this node has no systemd.
func spyOnRunc(t *testing.T) (binary string, calls func() []string) {
	binary = filepath.Join(t.TempDir(), "spy")
	node.WriteFile(t, binary, `#!/bin/sh
echo "$*" >>"$0.log"
for arg; do shift; [ "$arg" = --systemd-cgroup ] || set -- "$@" "$arg"; done
exec runc "$@"
`)
	return binary, func() []string {
		return strings.Split(strings.TrimSpace(node.ReadFile(t, binary+".log")), "\n")
	}
}

func TestRuncOptionsAreHonoured(t *testing.T) {
	same(t, node.Result{Code: 137, Stdout: "2000:2001\nready\n"}, func(t *testing.T, s side) node.Result {
		binary, calls := spyOnRunc(t)
		root := t.TempDir()
		c := s.ready(t, node.Spec{
			Args: node.Sh("stat -L -c %u:%g /proc/self/fd/1; exec /fixture idle"),
			Opts: []oci.SpecOpts{oci.WithUIDGID(2000, 2000)},
			Runc: &options.Options{BinaryName: binary, Root: root, SystemdCgroup: true, NoNewKeyring: true, IoUid: 2000, IoGid: 2001},
		})
		mustExec(t, c, "true")
		c.Signal(t, syscall.SIGKILL)
		r := c.Result(t)
		c.Delete(t)

		for _, call := range calls() {
			mustContain(t, call, "--root "+root+"/default")
		}
		for _, verb := range []string{" create ", " start ", " exec ", " delete "} {
			i := slices.IndexFunc(calls(), func(call string) bool { return strings.Contains(call, verb) })
			if i < 0 {
				t.Fatalf("no%sin the calls of BinaryName: %q", verb, calls())
			}
			mustContain(t, calls()[i], "--systemd-cgroup")
		}
		mustContain(t, calls()[0], "--no-new-keyring")
		return r
	})
}

func TestFailedCreateCleansUpInRuncsRoot(t *testing.T) {
	same(t, false, func(t *testing.T, s side) bool {
		root := t.TempDir()
		c, err := node.Shared(t).Create(t, s.apply(node.Spec{Args: []string{"nowhere"}, Runc: &options.Options{Root: root}}))
		mustContain(t, fmt.Sprint(err), "executable file not found")
		awaitNoTrace(t, c)
		return exists(filepath.Join(root, "default", c.ID))
	})
}

func TestShimCgroupOptionIsHonoured(t *testing.T) {
	t.Parallel()
	node.Must(t, os.MkdirAll(node.PidsDir("shims"), 0o755))
	both(t, func(t *testing.T, s side) {
		c := s.ready(t, node.Spec{Args: []string{"/fixture", "idle"}, Runc: &options.Options{ShimCgroup: "/shims"}})
		mustContain(t, node.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", c.ShimPID(t))), ":/shims\n")
	})
}
