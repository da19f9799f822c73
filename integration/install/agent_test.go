package install

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// startAgent returns a function that kills the agent.
func startAgent(t *testing.T, flags ...string) (kill func()) {
	t.Helper()
	cmd := exec.Command(node.Build(t, "./cmd/reapctl"), append([]string{"agent", "--listen=127.0.0.1:0"}, flags...)...)
	stderr, err := cmd.StderrPipe()
	node.Must(t, err)
	node.Must(t, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(kill)
	node.Collect(stderr).Await(t, "/metrics")
	return kill
}

func TestDoctorChecksAnAgentAlone(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.pod(node.PodSpec{Handler: noClass})
	doctor := []string{"doctor"}

	kill := startAgent(t)
	wantText(t, m.run("doctor"), "ok       agent", "does not collect")
	kill()

	kill = startAgent(t, "--collect")
	out := m.run("doctor")
	wantText(t, out, "ok       agent", "watches 1 container,")
	if strings.Contains(out, "reapctl install") {
		t.Error("doctor asks for the shim")
	}
	node.WriteFile(t, node.ConfigPath, "report-only = true\n")
	wantText(t, m.run("doctor"), "warning  agent", "rehearses")
	node.WriteFile(t, node.ConfigPath, "grace = 5\n")
	m.fails(doctor, "failed   agent", `key "grace"`)

	// It leaves its socket behind.
	node.WriteFile(t, node.ConfigPath, "")
	kill()
	m.fails(doctor, "to run only the agent, start that")
}

func TestUninstallNamesPodsAndLiftsNoBrake(t *testing.T) {
	m := bootPlain(t, "1.7", plainFile("2"))
	m.run("install", "--default")
	pod := m.pod(node.PodSpec{Name: "plain", Handler: noClass}).Pod
	if out := m.run("install", "--default", "--report-only"); !strings.Contains(out, "nothing is collected, and") || strings.Contains(out, "Warning") {
		t.Error("install doubts that the running shim follows")
	}
	wantText(t, m.run("uninstall"), "for what it started: default/plain\n")

	pod.Remove(t)
	kill := startAgent(t, "--collect")
	wantText(t, m.run("uninstall"), "agent")
	wantText(t, read(t, node.ConfigPath), "report-only = true")
	kill()
	m.run("uninstall")
	if got, left := m.files()[node.ConfigPath]; left {
		t.Errorf("the node config is left: %s", got)
	}
}
