package install

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// rejectOurs makes containerd exit at every start on which its config names our
// shim. meanwhile, if not nil, runs before it does.
func rejectOurs(m *machine, meanwhile func(caller int)) {
	m.change(func() {
		m.onRestart = func(caller int) ([]string, error) {
			if !configNamesOurShim() {
				return nil, nil
			}
			if meanwhile != nil {
				meanwhile(caller)
			}
			return []string{"--config", "/nowhere"}, nil
		}
	})
}

// rejectOnce makes containerd exit at its next start.
func rejectOnce(m *machine) {
	m.change(func() {
		m.onRestart = func(int) ([]string, error) {
			m.onRestart = nil
			return []string{"--config", "/nowhere"}, nil
		}
	})
}

func configNamesOurShim() bool {
	imported, _ := filepath.Glob("/etc/containerd/conf.d/*.toml")
	return slices.ContainsFunc(append(imported, plainConfig), func(path string) bool {
		config, _ := os.ReadFile(path)
		return strings.Contains(string(config), installedShim)
	})
}

func TestRollback(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	c := m.pod(node.PodSpec{Handler: noClass})
	stock := m.files()
	install := []string{"install", "--default", "--report-only"}
	asBefore := func() {
		t.Helper()
		m.wantHandlers(false, false)
		m.wantFiles(stock)
		wantInit(t, c, false)
	}

	t.Log("containerd does not start")
	rejectOurs(m, nil)
	m.fails(install, "containerd exited", "rolled back")
	asBefore()

	t.Log("containerd starts, without the handler")
	other := t.TempDir() + "/other.toml"
	node.WriteFile(t, other, plainFile("3"))
	m.change(func() {
		m.onRestart = func(int) ([]string, error) {
			m.onRestart = nil
			return []string{"--config", other}, nil
		}
	})
	m.fails(install, "the handler reap is missing", "rolled back")
	asBefore()

	t.Log("the installer is killed while containerd does not start")
	rejectOurs(m, func(caller int) {
		_ = syscall.Kill(caller, syscall.SIGKILL)
	})
	m.try(install...)
	rejectOurs(m, nil)
	m.fails(install, "did not finish", "rolled back")
	asBefore()

	t.Log("the user edits the file during the restart")
	const edit = "\n[debug]\n  level = 'warn'\n"
	rejectOurs(m, func(int) {
		config, _ := os.ReadFile(plainConfig)
		_ = os.WriteFile(plainConfig, append(config, edit...), 0)
	})
	m.fails(install, "rolled back")
	stock[plainConfig] += edit
	asBefore()

	t.Log("the user edits the file after an unfinished run, and the next run has other flags")
	const laterEdit = "\n[metrics]\n  grpc_histogram = true\n"
	rejectOurs(m, nil)
	m.run("install", "--no-restart")
	node.WriteFile(t, plainConfig, read(t, plainConfig)+laterEdit)
	m.fails(install, "rolled back")
	stock[plainConfig] += laterEdit
	asBefore()
}

// A pod may take our shim in the time before the rollback.
func TestRollbackKeepsReportOnlyForOurPods(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	stock := m.files()
	m.run("install", "--default", "--report-only", "--no-restart")
	m.reboot()
	pod := m.pod(node.PodSpec{Handler: noClass}).Pod
	m.fails([]string{"install", "--default", "--report-only", "--shim", "/etc/passwd"}, "rolled back")
	m.wantHandlers(false, false)
	wantInit(t, pod.Run(t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}}), false)

	pod.Remove(t)
	m.run("uninstall")
	m.wantFiles(stock)
}

func TestKilledWhileContainerdIsDown(t *testing.T) {
	m := boot(t, midK3s, nil)
	m.change(func() {
		m.onRestart = func(caller int) ([]string, error) {
			m.onRestart = nil
			return nil, errors.Join(syscall.Kill(caller, syscall.SIGKILL), errors.New("canceled"))
		}
	})
	if _, code := m.try("install", "--default"); code != -1 {
		t.Fatalf("reapctl exited with %d, want it killed", code)
	}
	m.run("install", "--default")
	m.wantHandlers(true, true)
	m.run("doctor")
}
