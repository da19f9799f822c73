// Package engines tests reapctl on a machine that runs containers in other ways
// than one containerd. No command here is given an address, so each sees every
// container of the node, and the tests take turns.
package engines

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/testwait"
)

func TestMain(m *testing.M) { node.Main(m) }

// patient keeps a loaded machine from looking like a hung shim.
const patient = "--timeout=2m"

// row is a container or a host process in reapctl's JSON.
type row struct {
	ID, Namespace, Name, Engine, Cgroup, Error string

	PID     int `json:"host_pid"`
	UID     int
	Pod     struct{ Namespace, Name, UID string }
	Zombies int
	Pids    struct{ Limit, Lent int }
	Probes  []struct {
		Kind    string
		Command []string
	}
	Refusal   struct{ Reason string }
	Settings  struct{ Collect string }
	Collected int
}

type document struct {
	Containers []row
	Host       []row `json:"host_processes"`
}

func finish(t *testing.T, cmd *exec.Cmd) node.Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatalf("%v: %v", cmd.Args, err)
	}
	return node.Result{Code: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(node.Build(t, "./cmd/reapctl"), append(args, patient)...)
}

// expect checks an exit code, and that the output has each of wants.
func expect(t *testing.T, result node.Result, code int, wants ...string) {
	t.Helper()
	flat := strings.Join(strings.Fields(result.Stdout+result.Stderr), " ")
	if result.Code != code || slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(flat, want) }) {
		t.Errorf("got exit code %d, want %d and %q:\n%s%s", result.Code, code, wants, result.Stdout, result.Stderr)
	}
}

func reapctl(t *testing.T, args ...string) node.Result {
	t.Helper()
	return finish(t, command(t, args...))
}

func decode(t *testing.T, result node.Result) (d document) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &d); err != nil || result.Code != 0 {
		t.Fatalf("exit code %d (%v):\n%s%s", result.Code, err, result.Stdout, result.Stderr)
	}
	return d
}

// one runs a command for an argument that names one container.
func one(t *testing.T, verb, target string) row {
	t.Helper()
	d := decode(t, reapctl(t, verb, target, "--output=json"))
	if len(d.Containers) != 1 {
		t.Fatalf("%s %s: %+v", verb, target, d)
	}
	return d.Containers[0]
}

// zombiesOf counts a parent's zombies as ps would, or with 0 all of the node's.
func zombiesOf(t *testing.T, parent int) (n int) {
	t.Helper()
	for _, p := range node.Processes(t) {
		if p.Zombie() && (parent == 0 || p.PPID == parent) {
			n++
		}
	}
	return n
}

func awaitZombies(t *testing.T, parent, n int) {
	t.Helper()
	if !testwait.Until(testwait.Patience, func() bool { return zombiesOf(t, parent) == n }) {
		t.Fatalf("there are %d zombies, want %d", zombiesOf(t, parent), n)
	}
}

func hasZombies(t *testing.T, parent, want int) {
	t.Helper()
	if n := zombiesOf(t, parent); n != want {
		t.Errorf("process %d holds %d zombies, want %d", parent, n, want)
	}
}

// statusOfAll waits until the node has n zombies, and requires that status counts each once.
func statusOfAll(t *testing.T, n int) document {
	t.Helper()
	awaitZombies(t, 0, n)
	d := decode(t, reapctl(t, "status", "--output=json"))
	total := 0
	for _, r := range slices.Concat(d.Containers, d.Host) {
		total += r.Zombies
	}
	if total != n {
		t.Errorf("status counts %d zombies, and ps %d: %+v", total, n, d)
	}
	return d
}

// forget leaves n zombies under a Go program, which gives no evidence.
func forget(n int) []string { return []string{"/fixture", "forget", fmt.Sprint(n), "true"} }

// start runs a program until the test ends, and returns its output.
func start(t *testing.T, cmd *exec.Cmd) *node.Output {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	node.Must(t, err)
	cmd.Stderr = cmd.Stdout
	node.Must(t, cmd.Start())
	output := node.Collect(pipe)
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			text := output.String()
			t.Logf("%q wrote:\n%s", cmd.Args, text[max(0, len(text)-2000):])
		}
	})
	return output
}

// agent is the URL of an agent that runs.
type agent string

var agentArgs = []string{"agent", "--collect", "--listen=127.0.0.1:0", "--interval=300ms"}

func agentAt(t *testing.T, log *node.Output) agent {
	t.Helper()
	return agent(regexp.MustCompile(`http://[^/]+`).FindString(log.Await(t, "/metrics")))
}

func (a agent) get(t *testing.T, path string) (status int, body string) {
	t.Helper()
	response, err := http.Get(string(a) + path)
	node.Must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	node.Must(t, err)
	return response.StatusCode, string(data)
}

func (a agent) await(t *testing.T, line string) {
	t.Helper()
	node.Eventually(t, "the metric "+line, func() bool {
		_, metrics := a.get(t, "/metrics")
		return strings.Contains(metrics, line+"\n")
	})
}
