//go:build long

package install

import (
	"os"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// In these tests a run stays unfinished, the user edits a file, and the next
// run fails.

func TestRollbackFindsACopyOfAnUnfinishedRunsHandler(t *testing.T) {
	const imported = "/etc/containerd/conf.d/a.toml"
	const head = "version = 2\nimports = ['/etc/containerd/conf.d/*.toml']\n"
	const copied = "/etc/containerd/conf.d/b.toml"
	for name, again := range map[string][]string{"same flags": {"install"}, "other flags": {"install", "--default"}} {
		t.Run(name, func(t *testing.T) {
			m := boot(t, release{Unit: "containerd", Containerd: "1.7"}, map[string]string{plainConfig: head, imported: plainFile("2")})
			stock := m.files()
			m.run("install", "--no-restart")
			node.WriteFile(t, copied, read(t, imported))
			rejectOurs(m, nil)
			m.fails(again, "was rolled back")
			m.wantHandlers(false, false)
			node.Must(t, os.Remove(copied))
			m.wantFiles(stock)
		})
	}
}

func TestRollbackTakesOutTablesThatClashWithALaterEditOfTheTemplate(t *testing.T) {
	const edit = "\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'runc'\n"
	const theirs = "{{ template \"base\" . }}\n"
	m := boot(t, oldRKE2, map[string]string{"config.toml.tmpl": theirs})
	template := m.Dir() + "/config.toml.tmpl"
	m.run("install", "--default", "--no-restart")
	node.WriteFile(t, template, read(t, template)+edit)
	m.fails([]string{"install", "--default"}, "was rolled back")
	m.wantHandlers(false, false)
	if got := read(t, template); got != theirs+edit {
		t.Errorf("the template is %q, want %q", got, theirs+edit)
	}
}

func TestRollbackSaysWhenItLeavesTheRestartToTheUser(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.run("install")
	m.run("install", "--default", "--no-restart")
	m.reboot()
	m.fails([]string{"install", "--default", "--no-restart", "--shim", "/etc/passwd"}, "was rolled back", "restart containerd")
	m.wantHandlers(true, true)
	m.reboot()
	m.wantHandlers(true, false)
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

func TestRollbackKeepsAReportOnlyThatTheUserHasSetSince(t *testing.T) {
	const theirs = "report-only = false\n"
	m := bootPlain(t, "2.4", plainFile("3"))
	m.run("install", "--report-only")
	m.run("install", "--default", "--no-restart")
	node.WriteFile(t, node.ConfigPath, theirs)
	rejectOnce(m)
	m.fails([]string{"install", "--default"}, "--report-only was not put back", "was rolled back without --report-only")
	m.wantHandlers(true, false)
	if got := read(t, node.ConfigPath); got != theirs {
		t.Errorf("the node config is %q, want %q", got, theirs)
	}
}

func TestReportOnlyComesBackThoughTheRollbackFails(t *testing.T) {
	m := bootPlain(t, "2.4", plainFile("3"))
	m.run("install", "--report-only")
	before := read(t, node.ConfigPath)
	m.run("install", "--default", "--no-restart")
	m.change(func() {
		m.onRestart = func(int) ([]string, error) {
			return nil, os.WriteFile(plainConfig, []byte("[half an edit"), 0)
		}
	})
	m.fails([]string{"install", "--default", "--timeout", "1s"}, "rollback failed too", "not valid TOML")
	if got := read(t, node.ConfigPath); got != before {
		t.Errorf("the node config is %q, want %q", got, before)
	}
}

func TestRollbackDropsADefaultThatAnEditRulesOut(t *testing.T) {
	const edit = `
[plugins.'io.containerd.cri.v1.runtime'.cni]
conf_dir = '/etc/cni/other.d'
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
	m.fails([]string{"install"}, "CNI settings are different", "--default was not put back", "default handler is other", "was rolled back without --default")
	m.wantHandlers(true, false)
	m.unchanged(func() { m.run("install") })
	m.run("uninstall")
	if got := read(t, plainConfig); got != edited {
		t.Errorf("the config is %q, want %q", got, edited)
	}
}

// Our drop-in outlives the template that imported it, and is no copy.
func TestRollbackDoesNotWriteTheFailedChangeAgain(t *testing.T) {
	m := boot(t, midK3s, nil)
	m.run("install")
	node.Must(t, os.Remove(m.Dir()+"/config-v3.toml.tmpl"))
	node.WriteFile(t, m.Dir()+"/config-v3.toml.d/theirs.toml", "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nconf_dir = '/etc/cni/other.d'\n")
	m.reboot()
	before := m.files()
	m.fails([]string{"install"}, "CNI settings are different", "was rolled back")
	m.wantHandlers(false, false)
	m.wantFiles(before)
}
