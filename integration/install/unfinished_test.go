//go:build long

package install

import (
	"os"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// In these tests a run stays unfinished, the user edits a file, and the next
// run fails.

// rejectOnce makes containerd exit at its next start.
func rejectOnce(m *machine) {
	m.change(func() {
		m.onRestart = func(int) ([]string, error) {
			m.onRestart = nil
			return []string{"--config", "/nowhere"}, nil
		}
	})
}

func TestRollbackFindsACopyOfAnUnfinishedRunsHandler(t *testing.T) {
	const imported, head = "/etc/containerd/conf.d/a.toml", "version = 2\nimports = ['/etc/containerd/conf.d/*.toml']\n"
	const copied = "/etc/containerd/conf.d/b.toml"
	m := boot(t, release{Unit: "containerd", Containerd: "1.7"}, map[string]string{plainConfig: head, imported: plainFile("2")})
	stock := m.files()
	m.run("install", "--no-restart")
	node.WriteFile(t, copied, read(t, imported))
	rejectOnce(m)
	m.fails([]string{"install", "--default"}, "was rolled back")
	m.wantHandlers(false, false)
	node.Must(t, os.Remove(copied))
	m.wantFiles(stock)
}

func TestRollbackPutsReportOnlyBackIntoAnEditedNodeConfig(t *testing.T) {
	const edit = "grace = '1m'\n"
	m := bootPlain(t, "2.4", plainFile("3"))
	node.WriteFile(t, node.ConfigPath, "# Ours.\n")
	m.run("install", "--report-only")
	before := read(t, node.ConfigPath)
	m.run("install", "--default", "--no-restart")
	node.WriteFile(t, node.ConfigPath, read(t, node.ConfigPath)+edit)
	rejectOnce(m)
	m.fails([]string{"install", "--default", "--report-only"}, "was rolled back")
	m.wantHandlers(true, false)
	if got := read(t, node.ConfigPath); got != before+edit {
		t.Errorf("the node config is %q, want %q", got, before+edit)
	}
}

func TestContainerdComesBackThoughAnEditRulesOutTheEarlierInstall(t *testing.T) {
	const edit = `
[plugins.'io.containerd.cri.v1.runtime'.containerd]
default_runtime_name = 'other'
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.other]
runtime_type = 'io.containerd.runc.v2'
`
	m := bootPlain(t, "2.4", plainFile("3"))
	m.run("install", "--default")
	m.run("uninstall", "--no-restart")
	edited := read(t, plainConfig) + edit
	node.WriteFile(t, plainConfig, edited)
	rejectOnce(m)
	m.fails([]string{"install"}, "rollback failed too", "default handler is other")
	if got := m.loaded().DefaultRuntimeName; got != "other" || read(t, plainConfig) != edited {
		t.Errorf("the default handler is %s, and the config:\n%s", got, read(t, plainConfig))
	}
	m.run("install")
	m.wantHandlers(true, false)
}
