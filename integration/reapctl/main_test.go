// Package reapctl tests the built reapctl against real containerd and shims.
// It reads the output as a script would, and shares no type with the program.
package reapctl

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

func TestMain(m *testing.M) { node.Main(m) }

type container struct {
	ID, Namespace, Name, State, Shim, Error string

	Pod         struct{ Namespace, Name string }
	Sandbox     bool
	ShimVersion string `json:"shim_version"`
	ConfigError string `json:"config_error"`
	Init        node.Decision
	Settings    struct {
		Collect string
		Grace   float64 `json:"grace_seconds"`
	}
	Totals struct {
		Init      int `json:"reaped_by_init"`
		Shim      int `json:"reaped_by_shim"`
		Collected int
	}
	Zombies int
	Pids    struct{ Used, Limit int }
	Parents []struct {
		PID, Zombies        int
		Name, Shape, Reason string
		Skip                struct{ Reason string }
	}

	Findings       []struct{ Shape, Program, What, Action, Fix string } // from explain
	Due, Collected int                                                  // from collect
}

type event struct {
	Container container
	Exit      *struct {
		By, Name, Parent string
		PID, Status      int
	}
	Summary *struct {
		By    string
		Count int
	}
}

// command prepares reapctl. With a nil daemon it must find one by itself.
func command(t node.T, d *node.Daemon, args ...string) *exec.Cmd {
	t.Helper()
	if d != nil {
		return d.Reapctl(t, args...)
	}
	return exec.Command(node.Build(t, "./cmd/reapctl"), args...)
}

func run(t node.T, d *node.Daemon, args ...string) node.Result {
	t.Helper()
	return finish(t, command(t, d, args...))
}

func finish(t node.T, cmd *exec.Cmd) node.Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatalf("%v: %v", cmd.Args, err)
	}
	return node.Result{Code: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

// expect runs reapctl, checks its exit code, and returns its output.
func expect(t node.T, code int, d *node.Daemon, args ...string) string {
	t.Helper()
	result := run(t, d, args...)
	if result.Code != code {
		t.Fatalf("reapctl %q exited with %d, want %d\n%s%s", args, result.Code, code, result.Stdout, result.Stderr)
	}
	return result.Stdout + result.Stderr
}

// patient keeps a loaded machine from looking like a hung shim.
const patient = "--timeout=2m"

func decode(t node.T, result node.Result) []container {
	t.Helper()
	var document struct {
		Version    int
		Containers []container
	}
	if err := json.Unmarshal([]byte(result.Stdout), &document); err != nil || document.Version != 1 {
		t.Fatalf("no JSON of version 1 (%v):\n%s%s", err, result.Stdout, result.Stderr)
	}
	return document.Containers
}

// one runs a command that is to succeed, for an argument that names one container.
func one(t node.T, d *node.Daemon, args ...string) container {
	t.Helper()
	result := run(t, d, append(args, "-o", "json", patient)...)
	containers := decode(t, result)
	if result.Code != 0 || len(containers) != 1 {
		t.Fatalf("reapctl %q: exit %d with %d containers\n%s%s", args, result.Code, len(containers), result.Stdout, result.Stderr)
	}
	return containers[0]
}

// await polls a container's status until it is as wanted.
func await(t node.T, d *node.Daemon, arg string, wanted func(container) bool) (c container) {
	t.Helper()
	done := false
	t.Cleanup(func() {
		if !done {
			t.Logf("the last status: %+v", c)
		}
	})
	node.Eventually(t, "the wanted status of "+arg, func() bool {
		c = one(t, d, "status", arg)
		return wanted(c)
	})
	done = true
	return c
}

func holds(n int) func(container) bool {
	return func(c container) bool { return c.Zombies == n }
}

func contains(t node.T, text string, wants ...string) {
	t.Helper()
	flat := strings.Join(strings.Fields(text), " ") // neither columns nor wrapping matter
	for _, want := range wants {
		if !strings.Contains(flat, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

// background is a program that runs until it is stopped or its test ends.
type background struct {
	*exec.Cmd
	stdout, stderr *node.Output
}

func start(t node.T, cmd *exec.Cmd) background {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	node.Must(t, err)
	stderr, err := cmd.StderrPipe()
	node.Must(t, err)
	node.Must(t, cmd.Start())
	b := background{cmd, node.Collect(stdout), node.Collect(stderr)}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			out := b.stdout.String()
			t.Logf("%q wrote:\n%s%s", cmd.Args, out[max(0, len(out)-2000):], b.stderr)
		}
	})
	return b
}

// follow starts reapctl events, and returns once it has subscribed.
func follow(t node.T, d *node.Daemon, args ...string) background {
	t.Helper()
	b := start(t, command(t, d, append([]string{"events", patient}, args...)...))
	b.stderr.Await(t, "Following")
	return b
}

// parseEvents reads the whole lines of events -o json.
func parseEvents(t node.T, output string) (events []event, total int) {
	t.Helper()
	for line := range strings.Lines(output[:strings.LastIndexByte(output, '\n')+1]) {
		var e event
		node.Must(t, json.Unmarshal([]byte(line), &e))
		events = append(events, e)
		if e.Summary != nil {
			total += e.Summary.Count
		} else {
			total++
		}
	}
	return events, total
}

// freeze stops a process of the test's own until thaw is called or t ends.
func freeze(t node.T, pid int) (thaw func()) {
	t.Helper()
	node.Must(t, syscall.Kill(pid, syscall.SIGSTOP))
	thaw = func() { _ = syscall.Kill(pid, syscall.SIGCONT) }
	t.Cleanup(thaw)
	return thaw
}

// forget leaves n zombies of wc under a Go program.
func forget(n string) []string { return []string{"/fixture", "forget", n, "wc"} }

// onCommand runs the workload that makes orphans and zombies when told to.
func onCommand(t node.T) node.Spec {
	t.Helper()
	return node.Spec{Image: loadgen.Image(t), Args: []string{loadgen.Path}, Stdin: true, Pids: 1000}
}
