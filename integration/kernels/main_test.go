// Package kernels_test runs reapshim on imitations of old and locked-down kernels,
// in each of its ways of working.
//
// The imitation is a seccomp filter, which has one effect that the real thing has
// not. Workloads inherit containerd's, and a tracer that has a filter may not read
// another's, so the shim skips them. A shim's collections are therefore shown on a
// parent that enters the container from outside. The agent needs no such help: it
// has the filter alone, beside a containerd that has none.
package kernels_test

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

func TestMain(m *testing.M) { node.Main(m) }

// launcher starts a process that sees some kernel.
type launcher func(*exec.Cmd) error

// way is one way of working, on one kernel.
type way struct {
	*node.Daemon
	shim   node.Shim
	launch launcher
	agent  *node.Output // its log, if the shim is the stock one
}

// eachWay runs test with the init, with the workload as PID 1, and with the agent
// alone. It first checks what no kernel may change.
func eachWay(t *testing.T, launch launcher, test func(*testing.T, way)) {
	for name, shim := range map[string]node.Shim{"init": node.Ours, "pid1": node.Default, "agent": node.Stock} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := way{shim: shim, launch: launch}
			if shim == node.Stock {
				w.Daemon = node.StartDaemon(t, node.Config{})
				w.agent = w.Collect(t, launch)
			} else {
				w.Daemon = node.StartDaemon(t, node.Config{Launch: launch})
			}
			w.checkLifecycle(t)
			test(t, w)
		})
	}
}

func (w way) checkLifecycle(t *testing.T) {
	c := w.Run(t, node.Spec{Shim: w.shim, Args: []string{loadgen.Path, "sigwait"}, Image: loadgen.Image(t)})
	c.Stdout.Await(t, "ready")
	pid := c.PID()
	if w.shim == node.Ours {
		children, err := procfs.Children(pid)
		if err != nil || len(children) != 1 {
			t.Fatalf("the init has the children %v (%v); the decision is %+v", children, err, c.Decision(t))
		}
		pid = children[0]
	}
	if got := c.Exec(t, node.Sh("echo probe; exit 3")...); got != (node.Result{Code: 3, Stdout: "probe\n"}) {
		t.Errorf("an exec gave %+v", got)
	}
	_, err := c.Task.Metrics(c.Context(t))
	node.Must(t, err)
	node.Must(t, c.Task.Pause(c.Context(t)))
	node.Must(t, c.Task.Resume(c.Context(t)))

	// These are the hardest signals for the init's shim: that the workload waits for
	// one shows only in files that Yama hides, and sending takes a pidfd if it can.
	node.Eventually(t, "the workload to wait", func() bool {
		status, _ := procfs.ReadStatus(pid)
		return status.State == 'S' && status.Blocked&(1<<(unix.SIGUSR1-1)) == 0
	})
	c.Signal(t, syscall.SIGUSR1)
	if got := c.Result(t); got != (node.Result{Stdout: "ready\n10\n"}) {
		t.Errorf("after SIGUSR1: %+v", got)
	}
}

var eager = map[string]string{"reapshim/collect": "eager", "reapshim/grace": "1s"}

// server starts a pod's container that never waits.
func (w way) server(t *testing.T, annotations map[string]string) *node.PodContainer {
	t.Helper()
	return w.serverOf(t, annotations, "/fixture", "idle")
}

// serverOf is server with another program, which must print "ready".
func (w way) serverOf(t *testing.T, annotations map[string]string, args ...string) *node.PodContainer {
	t.Helper()
	pod := w.RunPod(t, node.PodSpec{Shim: w.shim, Annotations: annotations})
	c := pod.Run(t, node.PodContainerSpec{Args: args})
	c.AwaitLog(t, "ready")
	if w.agent == nil && c.Decision(t).Injected != (w.shim == node.Ours) {
		t.Fatalf("the decision is %+v", c.Decision(t))
	}
	return c
}

// Each leaves an orphan and prints its pid. /proc shows the first to be one; only
// the record of forks tells the second from a child of PID 1.
const (
	plainOrphan  = "sleep 0.1 >/dev/null 2>&1 & echo $!"
	hiddenOrphan = "setsid " + plainOrphan
)

// orphan runs such a script, and returns a wait for the orphan to be gone.
func orphan(t *testing.T, c *node.PodContainer, script string) (awaitGone func()) {
	t.Helper()
	pid := strings.TrimSpace(c.Exec(t, node.Sh(script)...).Stdout)
	if pid == "" {
		t.Fatal("no orphan was started")
	}
	return func() {
		t.Helper()
		node.Eventually(t, "the orphan to be gone", func() bool { return procfs.Gone(unix.Access(procfs.Path(c.PID(t), "root/proc/"+pid), unix.F_OK)) })
	}
}

// neglect has a Go program that has no seccomp filter forget three children.
func neglect(t *testing.T, c *node.PodContainer) {
	t.Helper()
	cmd := exec.Command("runc", "--root", "/run/containerd/runc/"+node.CRINamespace, "exec", c.ID, "/fixture", "forget", "3", "true")
	stdout, err := cmd.StdoutPipe()
	node.Must(t, err)
	node.Must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
	node.Collect(stdout).Await(t, "ready")
}

// checkCollects wants neglected children collected, and their parent alive.
func (w way) checkCollects(t *testing.T) *node.PodContainer {
	t.Helper()
	c := w.server(t, eager)
	before := len(node.Living(t, c.ID))
	neglect(t, c)
	node.Eventually(t, "the children to be collected", func() bool { return len(node.Living(t, c.ID)) == before+1 && len(c.Zombies(t)) == 0 })
	return c
}

// reapctl runs on the same kernel. It may well exit with a finding.
func (w way) reapctl(t *testing.T, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	cmd := w.Reapctl(t, args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	node.Must(t, w.launch(cmd))
	_ = cmd.Wait()
	return out.String()
}

// awaitExplained waits until explain has all of these to say of the shim's work.
func (w way) awaitExplained(t *testing.T, c *node.PodContainer, parts ...string) {
	t.Helper()
	var text string
	defer func() {
		if t.Failed() {
			t.Logf("explain says: %s", text)
		}
	}()
	for _, part := range parts {
		node.Eventually(t, "explain to say "+part, func() bool {
			if !strings.Contains(text, part) {
				text = strings.Join(strings.Fields(w.reapctl(t, "explain", c.ID, "--timeout=2m")), " ")
			}
			return strings.Contains(text, part)
		})
	}
}

// checkDoctor wants a warning from one check, with all of these in it.
func (w way) checkDoctor(t *testing.T, check string, parts ...string) {
	t.Helper()
	out := w.reapctl(t, "doctor", "-o", "json")
	var report struct {
		Findings []struct{ Check, Status, Detail string }
	}
	if err := json.NewDecoder(strings.NewReader(out)).Decode(&report); err != nil {
		t.Fatalf("%v in %s", err, out)
	}
	var warning string
	for _, f := range report.Findings {
		if f.Check == check && f.Status == "warning" {
			warning = f.Detail
		}
	}
	for _, part := range parts {
		if !strings.Contains(warning, part) {
			t.Errorf("doctor's check %s does not warn %q:\n%s", check, part, out)
		}
	}
}
