package install

import (
	"os/exec"
	"testing"

	released "github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
)

// runJSON runs one version of reapctl, which must succeed, and returns its JSON.
func runJSON(m *machine, programs released.Programs, args ...string) string {
	m.t.Helper()
	if args[0] == "install" {
		args = append(args, "--default", "--report-only", "--shim", programs.Shim)
	}
	cmd := exec.Command(programs.Reapctl, append(args, "-o", "json")...)
	cmd.Env = []string{"PATH=" + standInDir}
	out, err := cmd.Output()
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Output does not wrap it
		m.t.Logf("%s%s", out, exit.Stderr)
	}
	node.Must(m.t, err)
	m.loaded()
	return string(out)
}

func TestInstallerSaysAndStoresAllThatEachReleaseDid(t *testing.T) {
	released.Each(t, func(t *testing.T, r released.Release) {
		old, today := r.Versions(t)
		install := []string{"install"}
		if today != old {
			install = append(install, "--init") // what --default alone meant
		}
		m := bootPlain(t, "2.4", plainFile("3")+"[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.other]\n  runtime_type = 'io.containerd.other.v1'\n")
		m.daemon.RunPod(t, node.PodSpec{Shim: node.Stock, Name: "old"})
		r.Check(t, "install-no-restart.json", runJSON(m, today, append(install, "--no-restart")...))
		r.Check(t, "record-unfinished.json", read(t, recordPath))
		r.Check(t, "install.json", runJSON(m, today, install...))
		r.Check(t, "record.json", read(t, recordPath))
		r.Check(t, "config.toml", read(t, node.ConfigPath))
		r.Check(t, "doctor.json", runJSON(m, today, "doctor"))
		m.daemon.RunPod(t, node.PodSpec{Name: "new"})
		r.Check(t, "uninstall.json", runJSON(m, today, "uninstall"))
	})
}

func TestUpgradesFromEachRelease(t *testing.T) {
	released.Each(t, func(t *testing.T, r released.Release) {
		old, today := r.Versions(t)
		m := bootPlain(t, "2.4", plainFile("3"))
		stock := m.files()

		// The release's record is all that says which folders to remove.
		runJSON(m, old, "install", "--no-restart")
		runJSON(m, today, "install")
		m.wantHandlers(true, true)
		// Shims of the release still run, and still read the node config.
		wantText(t, runJSON(m, old, "doctor"), "report-only")
		runJSON(m, today, "uninstall")
		m.wantFiles(stock)

		runJSON(m, old, "install")
		runJSON(m, today, "uninstall")
		m.wantHandlers(false, false)
		m.wantFiles(stock)
	})
}
