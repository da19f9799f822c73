package install

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	released "github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
)

// runJSON runs reapctl, which must succeed, and returns its JSON.
func runJSON(m *machine, args ...string) string {
	m.t.Helper()
	if args[0] == "install" {
		args = append(args, "--default", "--report-only", "--shim", node.ShimPath(m.t))
	}
	cmd := exec.Command(node.Build(m.t, "./cmd/reapctl"), append(args, "-o", "json")...)
	cmd.Env = []string{"PATH=" + standInDir}
	out, err := cmd.Output()
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Output does not wrap it
		m.t.Logf("%s%s", out, exit.Stderr)
	}
	node.Must(m.t, err)
	m.loaded()
	return string(out)
}

func TestInstallerSaysAllThatEachReleaseSaid(t *testing.T) {
	released.Each(t, func(t *testing.T, r released.Release) {
		m := bootPlain(t, "2.4", plainFile("3")+"[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.other]\n  runtime_type = 'io.containerd.other.v1'\n")
		m.daemon.RunPod(t, node.PodSpec{Shim: node.Stock, Name: "old"})
		r.Check(t, "install-no-restart.json", runJSON(m, "install", "--no-restart"))
		r.Check(t, "install.json", runJSON(m, "install"))
		r.Check(t, "config.toml", read(t, node.ConfigPath))
		r.Check(t, "doctor.json", runJSON(m, "doctor"))
		m.daemon.RunPod(t, node.PodSpec{Name: "new"})
		r.Check(t, "uninstall.json", runJSON(m, "uninstall"))
	})
}

// quickInstalls are those that -short keeps.
var quickInstalls = []string{"plain-default", "plain-init", "plain-unfinished", "k3s-bin-dir"}

func TestUpgradesAndUninstallsEachRelease(t *testing.T) {
	released.Each(t, func(t *testing.T, r released.Release) {
		for name, install := range storedInstalls {
			if r == released.First && install.has("--init") {
				continue
			}
			if testing.Short() && !slices.Contains(quickInstalls, name) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				m := boot(t, install.node, install.files)
				if released.Recording() {
					m.record(r, name)
					return
				}
				stock := m.files()
				m.restore(r, name)
				checkUpgrade(m, r, install)
				if name == "k3s-by-hand" {
					return // uninstall does not take out a handler that it did not write
				}
				m.run("uninstall")
				m.wantFiles(stock)

				// The release's record is all that says which folders to remove.
				m.restore(r, name)
				m.run("uninstall")
				m.wantHandlers(false, false)
				m.wantFiles(stock)
			})
		}
	})
}

// checkUpgrade installs today's release over a stored install, and checks that the
// node does what it did.
func checkUpgrade(m *machine, r released.Release, install storedInstall) {
	t := m.t
	// The record must remember --bin-dir, so it is not given again.
	args := []string{"install"}
	for _, flag := range []string{"--default", "--init", "--report-only"} {
		if install.has(flag) {
			args = append(args, flag)
		}
	}
	handlerBefore := m.loaded().Runtimes["reap"].RuntimePath
	restarts := m.restartCount()
	m.run(args...)
	m.unchanged(func() { m.run(args...) })
	m.run("doctor")
	wantText(t, read(t, recordPath), `"version": 2`)

	shim := m.loaded().Runtimes["reap"].RuntimePath
	if read(t, shim) != read(t, node.ShimPath(t)) {
		t.Errorf("%s has not been upgraded", shim)
	}
	if install.has("--bin-dir") && !strings.HasPrefix(shim, chosenBinDir) {
		t.Errorf("the shim has moved to %s", shim)
	}
	if shim == handlerBefore && m.restartCount() != restarts {
		t.Error("the unit was restarted, although the shim has not moved")
	}

	switch {
	case install.has("--report-only"):
		m.wantNewPodInit("reap", false)
	case install.has("--default"):
		// The first release gave the init to every pod of the default handler.
		m.wantDefaultInit(r == released.First || install.has("--init"))
	default:
		m.wantNewPodInit("reap", true)
	}
}
