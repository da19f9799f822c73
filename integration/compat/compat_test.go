// Package compat_test runs the one shim binary under each supported containerd,
// beside that release's own stock shim.
package compat_test

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/api/events"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

func TestMain(m *testing.M) { node.Main(m) }

func TestContainerd(t *testing.T) {
	for _, version := range node.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			d := node.StartDaemon(t, node.Config{Version: version})
			for _, shim := range []node.Shim{node.Stock, node.Ours} {
				t.Run(shim.Handler(), func(t *testing.T) {
					t.Run("ctr", func(t *testing.T) { testCtr(t, d, shim) })
					t.Run("events", func(t *testing.T) { testEvents(t, d, shim) })
					t.Run("restart", func(t *testing.T) { testRestart(t, d, shim) })
					t.Run("killed shim", func(t *testing.T) { testKilledShim(t, d, shim) })
				})
			}
		})
	}
}

func testCtr(t *testing.T, d *node.Daemon, shim node.Shim) {
	image := d.Import(t, "default", node.Image{})
	run := func(name string, args ...string) (string, int) {
		// runc's state is common to the daemons of a node, so names must differ.
		id := fmt.Sprintf("%s-%s-%s", name, shim.Handler(), d.Version)
		cmd := d.Ctr(append([]string{"run", "--rm", "--runtime", string(shim), image, id}, args...)...)
		out, err := cmd.CombinedOutput()
		if exit := new(exec.ExitError); err != nil && !errors.As(err, &exit) {
			t.Fatal(err)
		}
		return string(out), cmd.ProcessState.ExitCode()
	}

	want := map[node.Shim]string{node.Stock: "parent 0\n", node.Ours: "parent 1\n"}[shim]
	if out, code := run("exit", node.Sh("echo parent $PPID; exit 7")...); !strings.HasSuffix(out, want) || code != 7 {
		t.Errorf("got %q and exit code %d, want %q and 7", out, code, want)
	}
	if out, code := run("missing", "nowhere"); !strings.Contains(out, `"nowhere": executable file not found in $PATH`) || code != 1 {
		t.Errorf("for a missing command got %q and exit code %d", out, code)
	}
}

func testEvents(t *testing.T, d *node.Daemon, shim node.Shim) {
	bus := d.Events(t)
	// The stock shim may exit before it has sent its last events, so a second
	// container keeps the shim running.
	group := map[string]string{"io.containerd.runc.v2.group": shim.Handler()}
	d.Run(t, node.Spec{Shim: shim, Args: []string{"sleep", "infinity"}, Annotations: group})
	c := d.Run(t, node.Spec{Shim: shim, Args: node.Sh("echo ready; read line; exit 7"), Annotations: group, Stdin: true})
	c.Stdout.Await(t, "ready")
	// The orphan must not show among the stock events.
	probe := c.Spawn(t, node.Sh("(true &); exit 3"), nil)
	probe.Result(t)
	bus.Await(t, c.ID, "/tasks/exit")
	node.Must(t, c.Task.Pause(c.Context(t)))
	node.Must(t, c.Task.Resume(c.Context(t)))
	c.Type(t, "\n")
	c.Wait(t)
	c.Delete(t)
	bus.Await(t, c.ID, "/tasks/delete")
	bus.Sync(t)

	who := map[uint32]string{uint32(c.PID()): "task", uint32(probe.PID()): "exec"}
	names := map[string]string{c.ID: "task", probe.Handle.ID(): "exec"}
	var got []string
	for _, event := range bus.Of(c.ID) {
		if strings.HasPrefix(event.Topic, "/tasks/") {
			got = append(got, event.Topic+describe(event, who, names))
		}
	}
	want := []string{
		"/tasks/create pid=task mounts=1 stdout=true",
		"/tasks/start pid=task",
		"/tasks/exec-added id=exec",
		"/tasks/exec-started id=exec pid=exec",
		"/tasks/exit id=exec pid=exec status=3 timed=true",
		"/tasks/paused",
		"/tasks/resumed",
		"/tasks/exit id=task pid=task status=7 timed=true",
		"/tasks/delete pid=task status=7",
	}
	if !slices.Equal(got, want) {
		t.Errorf("events:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// describe prints an event with roles in place of pids and ids.
func describe(event node.Event, pids map[uint32]string, ids map[string]string) string {
	switch e := event.Payload.(type) {
	case *events.TaskCreate:
		return fmt.Sprintf(" pid=%s mounts=%d stdout=%v", pids[e.GetPid()], len(e.GetRootfs()), e.GetIO().GetStdout() != "")
	case *events.TaskStart:
		return " pid=" + pids[e.GetPid()]
	case *events.TaskExecAdded:
		return " id=" + ids[e.GetExecID()]
	case *events.TaskExecStarted:
		return fmt.Sprintf(" id=%s pid=%s", ids[e.GetExecID()], pids[e.GetPid()])
	case *events.TaskExit:
		return fmt.Sprintf(" id=%s pid=%s status=%d timed=%v", ids[e.GetID()], pids[e.GetPid()], e.GetExitStatus(), e.GetExitedAt().GetSeconds() > 0)
	case *events.TaskDelete:
		return fmt.Sprintf(" pid=%s status=%d", pids[e.GetPid()], e.GetExitStatus())
	}
	return ""
}

const stoppable = "trap 'exit 7' USR1 TERM; echo ready; while :; do sleep 0.1; done"

func testRestart(t *testing.T, d *node.Daemon, shim node.Shim) {
	pod := d.RunPod(t, node.PodSpec{Shim: shim})
	server := pod.Run(t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}})
	job := pod.Run(t, node.PodContainerSpec{Args: node.Sh(stoppable)})
	task := d.Run(t, node.Spec{Shim: shim, Args: node.Sh(stoppable)})
	job.AwaitLog(t, "ready")
	task.Stdout.Await(t, "ready")
	serverPID := server.PID(t)
	jobPID := job.PID(t)
	checkOrphans(t, server, shim)

	d.Restart(t)
	checkOrphans(t, server, shim)

	d.Kill(t)
	node.Must(t, syscall.Kill(jobPID, syscall.SIGUSR1))
	awaitGone(t, jobPID)
	d.Start(t)
	// From 1.7 containerd discards a task that it finds empty, without asking
	// any shim for the status, and CRI then says 255.
	if code := job.Wait(t).GetExitCode(); code != 7 && (code != 255 || d.Version == "1.6") {
		t.Errorf("a container that ended while containerd was down has exit code %d", code)
	}
	if pid := server.PID(t); pid != serverPID {
		t.Errorf("the server's pid went from %d to %d", serverPID, pid)
	}

	// The shims that containerd found again take new work, and stop gracefully.
	late := pod.Run(t, node.PodContainerSpec{Args: node.Sh(stoppable)})
	late.AwaitLog(t, "ready")
	task.Signal(t, syscall.SIGTERM)
	inPod := late.Stop(t, 50)
	alone := task.Wait(t)
	if inPod != 7 || alone != 7 {
		t.Errorf("exit codes %d and %d, want 7", inPod, alone)
	}

	first := node.Stat(t, serverPID)
	pod.Remove(t)
	awaitGone(t, first.PPID)
}

// checkOrphans wants a leak under the stock shim and none under ours.
func checkOrphans(t *testing.T, c *node.PodContainer, shim node.Shim) {
	t.Helper()
	before := len(c.Zombies(t))
	orphan := strings.TrimSpace(c.Exec(t, node.Sh("(sleep 0.1 & echo $!)")...).Stdout)
	if shim == node.Stock {
		node.Eventually(t, "one more zombie", func() bool { return len(c.Zombies(t)) > before })
		return
	}
	if decision := c.Decision(t); !decision.Injected {
		t.Fatalf("no init: %+v", decision)
	}
	node.Eventually(t, "the orphan to be reaped", func() bool {
		return len(c.Zombies(t)) == 0 && c.Exec(t, "test", "-d", "/proc/"+orphan).Code == 1
	})
}

// containerd cleans up by running the shim's binary with "delete".
func testKilledShim(t *testing.T, d *node.Daemon, shim node.Shim) {
	bus := d.Events(t)
	c := d.Run(t, node.Spec{Shim: shim, Args: []string{"sleep", "infinity"}})
	node.Must(t, syscall.Kill(c.ShimPID(t), syscall.SIGKILL))
	if exit := bus.Await(t, c.ID, "/tasks/exit").Payload.(*events.TaskExit); exit.GetExitStatus() != 137 {
		t.Errorf("got %v, want status 137", exit)
	}
	bus.Await(t, c.ID, "/tasks/delete")
	awaitGone(t, c.PID())
}

func awaitGone(t *testing.T, pid int) {
	t.Helper()
	node.Eventually(t, fmt.Sprintf("process %d to go", pid), func() bool {
		_, err := procfs.ReadStat(pid)
		return procfs.Gone(err)
	})
}
