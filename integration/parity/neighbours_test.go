package parity_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// neighbourhood is a containerd on which other programs rewrite specs or use a
// task's pid.
type neighbourhood struct {
	side
	*node.Daemon
	cures bool // something removes zombies here
}

func TestNeighbours(t *testing.T) {
	t.Parallel()
	node.WriteFile(t, "/etc/cdi/test.json", cdiSpec)
	agent := side{name: "agent", shim: node.Stock}
	for _, s := range []side{stock, ours, {name: "pid1", shim: node.Default}, agent} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			n := neighbourhood{s, node.StartDaemon(t, node.Config{NRI: filepath.Join(t.TempDir(), "nri.sock")}), s.name != stock.name}
			if s.name == agent.name {
				n.Collect(t, (*exec.Cmd).Start)
			}
			for name, test := range map[string]func(*testing.T){"NRI": n.testNRI, "CDI": n.testCDI, "debug": n.testDebug, "cAdvisor": n.testCadvisor} {
				t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
			}
		})
	}
}

// start runs a container in a new pod until it has printed "ready".
func (n neighbourhood) start(t *testing.T, spec node.PodContainerSpec) *node.PodContainer {
	t.Helper()
	pod := n.RunPod(t, node.PodSpec{Shim: n.shim})
	c := pod.Run(t, spec)
	c.AwaitLog(t, "ready")
	n.checkDecision(t, c.Decision)
	return c
}

// checkOrphans leaves an orphan from each container to a workload that does not reap.
func (n neighbourhood) checkOrphans(t *testing.T, containers ...*node.PodContainer) {
	t.Helper()
	var stats []string
	for _, c := range containers {
		orphan := strings.TrimSpace(c.Exec(t, node.Sh("sleep 0.1 >/dev/null 2>&1 & echo $!")...).Stdout)
		stats = append(stats, procfs.Path(c.PID(t), "root/proc/"+orphan+"/stat"))
	}
	for _, stat := range stats {
		node.Eventually(t, fmt.Sprintf("%s to be gone, or a zombie's if nothing cures (%v)", stat, n.cures), func() bool {
			data, err := os.ReadFile(stat)
			return n.cures && procfs.Gone(err) || !n.cures && strings.Contains(string(data), ") Z ")
		})
	}
}

// The device comes as a GPU does: with a node, a mounted program, and a hook that
// links to it. The hook runs in the bundle.
const cdiSpec = `{"cdiVersion": "0.6.0", "kind": "node.test/gpu", "devices": [{"name": "0", "containerEdits": {
  "env": ["GPU=0"],
  "deviceNodes": [{"path": "/dev/gpu0", "hostPath": "/dev/zero"}],
  "mounts": [{"hostPath": "/etc/cdi/test.json", "containerPath": "/gpu/driver", "options": ["bind", "ro"]}],
  "hooks": [{"hookName": "createContainer", "path": "/bin/sh", "env": ["PATH=/usr/bin:/bin"], "args": ["sh", "-c",
    "cd \"$(grep -o '\"bundle\":\"[^\"]*' | cut -d'\"' -f4)/rootfs\" && ln -s /bin/busybox gpu/sh && echo ran >>gpu/hook"]}]
}}]}`

func (n neighbourhood) testCDI(t *testing.T) {
	c := n.start(t, node.PodContainerSpec{
		Args: []string{"/gpu/sh", "-c", "echo $GPU $(head -c3 /dev/gpu0 | wc -c) $(grep -c cdiVersion /gpu/driver) $(cat /gpu/hook); exec /fixture idle"},
		Edit: func(config *cri.ContainerConfig) { config.CDIDevices = []*cri.CDIDevice{{Name: "node.test/gpu=0"}} },
	})
	if got, want := c.Logs(t), "0 3 1 ran\nready\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	n.checkOrphans(t, c)
}

// This is `kubectl debug --target`.
func (n neighbourhood) testDebug(t *testing.T) {
	target := n.start(t, node.PodContainerSpec{
		Args: []string{"/fixture", "idle"}, Image: files(node.File{Path: "/app/config", Mode: 0o644, Data: "the target's file\n"}),
		Edit: func(config *cri.ContainerConfig) {
			config.Envs = []*cri.KeyValue{{Key: "WHOSE", Value: []byte("target")}}
		},
	})
	debug := func(script string) *node.PodContainer {
		c := target.Pod.Run(t, node.PodContainerSpec{Args: node.Sh(script), Edit: func(config *cri.ContainerConfig) {
			config.Linux.SecurityContext.NamespaceOptions = &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_TARGET, TargetId: target.ID}
		}})
		c.AwaitLog(t, "ready")
		return c
	}

	reader := debug(`cat /proc/1/root/app/config; tr '\0' '\n' </proc/1/environ | grep WHOSE; ps -o args | grep -c '^/fixture idle'; echo ready; exit 5`)
	if code, got, want := reader.Wait(t).GetExitCode(), reader.Logs(t), "the target's file\nWHOSE=target\n1\nready\n"; code != 5 || got != want {
		t.Errorf("got %q and exit code %d, want %q and 5", got, code, want)
	}

	// Its orphans go to the target's PID 1, which is in another cgroup. One of the
	// target's own spares us the two minutes until the collector looks for no reason.
	stopped := debug("exec /fixture idle")
	n.checkOrphans(t, stopped, target)
	stopped.Stop(t, 0)
	if state := target.Status(t).GetState(); state != cri.ContainerState_CONTAINER_RUNNING {
		t.Fatalf("after the debugger was stopped, the target is %v", state)
	}

	// Go's own handler for SIGQUIT exits with 2, and the namespace then ends.
	last := debug("echo ready; exec sleep 1000")
	last.Exec(t, node.Sh("kill -QUIT 1")...)
	if ofTarget, ofDebugger := target.Wait(t).GetExitCode(), last.Wait(t).GetExitCode(); ofTarget != 2 || ofDebugger != 137 {
		t.Errorf("the target ended with %d and the debugger with %d, want 2 and 137", ofTarget, ofDebugger)
	}
}

var openFiles = regexp.MustCompile(`Max open files +(\S+)`)

// softLimit is how cAdvisor gets container_ulimits_soft, given the task's pid.
func softLimit(t *testing.T, pid int) string {
	t.Helper()
	return openFiles.FindStringSubmatch(node.ReadFile(t, procfs.Path(pid, "limits")))[1]
}

func (n neighbourhood) testCadvisor(t *testing.T) {
	c := n.start(t, node.PodContainerSpec{Args: node.Sh("ulimit -Sn; ulimit -Sn 321; echo ready; exec sleep 1000")})
	limit, descriptors := "321", 3
	if n.injected {
		limit, _, _ = strings.Cut(c.Logs(t), "\n") // the one that the container started with
		descriptors += 7                           // its streams, and both ends of two pipes
	}
	if got := softLimit(t, c.PID(t)); got != limit {
		t.Errorf("container_ulimits_soft would be %s, want %s", got, limit)
	}
	got := 0
	for _, p := range node.Living(t, c.ID) {
		open, err := os.ReadDir(procfs.Path(p.PID, "fd"))
		node.Must(t, err)
		got += len(open)
	}
	if got != descriptors {
		t.Errorf("container_file_descriptors would be %d, want %d", got, descriptors)
	}
}
