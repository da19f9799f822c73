package install

import (
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

var (
	// Three generations, each the upgrade of the one before.
	oldRKE2 = release{Unit: "rke2-server", Containerd: "1.7", DataDir: "/var/lib/rancher/rke2"}
	midK3s  = release{Unit: "k3s", Containerd: "2.2", DataDir: "/var/lib/rancher/k3s"}
	newK3s  = release{Unit: "k3s-agent", Containerd: "2.4", DataDir: "/var/lib/my data", DropIns: true}
)

func TestDropIns(t *testing.T) {
	m := boot(t, newK3s, nil)
	wantText(t, m.run("install", "--dry-run"), "config-v3.toml.d/zz-reapshim.toml", "Would restart k3s-agent.service", "not covered: crun")
	roundTrip(m, true)
}

// upgrades installs as the default on a release without drop-ins, and checks
// that each later release starts with that and needs nothing changed.
func upgrades(m *machine, later ...release) {
	t := m.t
	m.run("install", "--default")
	for path, text := range m.files() {
		if strings.HasSuffix(path, ".tmpl") && strings.Contains(text, node.PauseImage) {
			t.Errorf("%s has frozen the rendered config:\n%s", path, text)
		}
	}
	for i := 0; ; i++ {
		m.wantHandlers(true, true)
		c := m.pod(node.PodSpec{Handler: noClass})
		named := m.pod(node.PodSpec{Handler: "reap"})
		wantInit(t, named, true)
		if c.Decision(t).Reason != "not-asked" {
			t.Errorf("a pod with no RuntimeClass has the decision %+v", c.Decision(t))
		}
		c.Pod.Remove(t)
		named.Pod.Remove(t)
		m.unchanged(func() { m.run("install", "--default") })
		if i == len(later) {
			break
		}
		m.change(func() {
			m.Containerd = later[i].Containerd
			m.DropIns = later[i].DropIns
		})
		m.reboot()
	}
	m.wantCleanUninstall()
}

// wantCleanUninstall is for a node whose own files have changed since the install.
func (m *machine) wantCleanUninstall() {
	m.t.Helper()
	m.run("uninstall")
	m.wantHandlers(false, false)
	for path, text := range m.files() {
		if strings.Contains(path+text, "reap") {
			m.t.Errorf("uninstall left %s:\n%s", path, text)
		}
	}
}

func TestDefaultWithoutDropInsSurvivesUpgrades(t *testing.T) {
	t.Run("from 1.7", func(t *testing.T) { upgrades(boot(t, oldRKE2, nil), midK3s, newK3s) })
	t.Run("from 2.2", func(t *testing.T) { upgrades(boot(t, midK3s, nil), newK3s) })
}

func TestAnotherDefaultRuntimeIsRefused(t *testing.T) {
	r := midK3s
	r.DefaultRuntime = "crun"
	m := boot(t, r, nil)
	m.unchanged(func() { m.fails([]string{"install", "--default"}, "default handler is crun") })
}
