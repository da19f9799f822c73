package install

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	released "github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// killallMatches applies the test of the killall scripts of k3s and rke2 to the
// command line of a process.
func (m *machine) killallMatches(pid int) bool {
	cmdline, _ := os.ReadFile(procfs.Path(pid, "cmdline"))
	return regexp.MustCompile(regexp.QuoteMeta(m.DataDir) + `/data/[^/]*/bin/containerd-shim\b`).Match(cmdline)
}

func (m *machine) killallFinds(c *node.PodContainer) bool {
	first, err := procfs.ReadStat(c.PID(m.t))
	node.Must(m.t, err)
	return m.killallMatches(first.PPID)
}

// The first release put the shim in /opt on every kind of node.
func TestAnInstallMovesToWhereKillallFindsIt(t *testing.T) {
	m := boot(t, newRKE2, nil)
	stock := m.files()
	m.restore(released.First, "rke2-default")
	old := m.pod(node.PodSpec{Handler: noClass, Name: "old"})
	pid := old.PID(t)
	if m.killallFinds(old) {
		t.Fatal("the killall script finds a shim in /opt")
	}
	wantText(t, m.run("doctor"), "warning  binary", "which moves it", "warning  pods", "default/old")

	rejectOnce(m)
	m.fails([]string{"install", "--default"}, "was rolled back")
	if got := m.loaded().Runtimes["runc"].RuntimePath; got != installedShim {
		t.Fatalf("after the rollback the default handler runs %q", got)
	}

	out := m.run("install", "--default")
	wantText(t, out, "rke2 recreates kube-proxy", "would leave these pods running: default/old")
	if strings.Contains(out, "The stock shim runs") {
		t.Error("a pod of the old path counts as the stock shim's")
	}
	m.wantHandlers(true, true)
	moved := m.pod(node.PodSpec{Handler: noClass})
	if !m.killallFinds(moved) {
		t.Error("the killall script misses a new pod")
	}
	m.upgrade()
	m.unchanged(func() { m.run("install", "--default") })
	wantInit(t, moved, true)
	moved.Pod.Remove(t)

	wantText(t, m.run("uninstall"), installedShim+", for ")
	m.reboot()
	wantInit(t, old, true)
	if old.PID(t) != pid {
		t.Error("the old pod has been restarted")
	}
	old.Pod.Remove(t)
	m.run("uninstall")
	m.wantFiles(stock)
}

// Their uninstall scripts remove the data directory, and leave our record.
func TestTheShimFollowsTheDataDirectory(t *testing.T) {
	m := boot(t, newK3s, nil)
	m.run("install", "--default")
	t.Cleanup(func() { _ = os.RemoveAll(newRKE2.DataDir) })
	m.change(func() {
		m.stop(syscall.SIGTERM)
		node.Must(t, os.RemoveAll(m.DataDir))
		m.Unit = newRKE2.Unit
		m.DataDir = newRKE2.DataDir
	})
	m.reboot()
	m.run("install", "--default")
	m.wantHandlers(true, true)
	if _, err := os.Stat(newK3s.DataDir); err == nil {
		t.Errorf("install has brought %s back", newK3s.DataDir)
	}

	// An operator who clears out old releases may take ours for one.
	node.Must(t, os.RemoveAll(m.DataDir+"/data/reapshim"))
	m.fails([]string{"doctor"}, "failed   binary", "reapctl install --default")
	restarts := m.restartCount()
	m.run("install", "--default")
	m.wantDefaultInit(false)
	if m.restartCount() != restarts {
		t.Error("putting the shim back has restarted the unit")
	}
}

// containerd drops a container at its start if the path of its shim is gone.
func TestNoRestartDropsThePodsOfAShimThatWasRemoved(t *testing.T) {
	m := boot(t, newRKE2, nil)
	m.restore(released.First, "rke2-default")
	old := m.pod(node.PodSpec{Handler: noClass, Name: "old"})
	m.run("install", "--default", "--init=false")
	linked := m.pod(node.PodSpec{Handler: noClass, Name: "linked"})

	for _, gone := range []string{"/opt/reapshim", m.DataDir + "/data/reapshim"} {
		node.Must(t, os.RemoveAll(gone))
		m.unchanged(func() {
			m.fails([]string{"doctor"}, "failed   binary", gone)
			m.fails([]string{"uninstall"}, gone, "reapctl install --default")
		})
		m.run("install", "--default", "--init")
		m.reboot()
		wantInit(t, old, true)
		wantInit(t, linked, false)
	}
	old.Pod.Remove(t)
	linked.Pod.Remove(t)
	m.wantCleanUninstall()
}

func TestAShimThatATemplateNamesByHandIsUpgradedInPlace(t *testing.T) {
	m := boot(t, midK3s, templateByHand)
	m.restore(released.First, "k3s-by-hand")
	m.run("install")
	if read(t, installedShim) != read(t, node.ShimPath(t)) || m.restartCount() != 0 {
		t.Error("want the new shim at the old path, and no restart")
	}
	wantText(t, m.run("doctor"), "warning  binary", "Install it in")
}

func TestAChosenBinDirStays(t *testing.T) {
	m := boot(t, newK3s, nil)
	m.run("install", "--bin-dir", filepath.Dir(installedShim))
	m.unchanged(func() {
		m.run("install")
		wantText(t, m.run("doctor"), "warning  binary", "killall")
	})
}

// Such a shim answers reapctl and fails containerd, as under fapolicyd.
func TestAShimThatContainerdCannotStartIsRefused(t *testing.T) {
	denied := filepath.Join(t.TempDir(), "shim")
	node.WriteFile(t, denied, fmt.Sprintf("#!/bin/sh\n[ \"$1\" = -v ] && exec %s -v\necho denied >&2; exit 126\n", node.ShimPath(t)))
	m := bootPlain(t, "1.7", plainFile("2"))
	m.unchanged(func() { m.fails([]string{"install", "--shim", denied}, "containerd cannot start the shim", "denied") })

	m.run("install")
	m.unchanged(func() { m.fails([]string{"install", "--shim", denied}, "containerd cannot start the shim") })
	node.Must(t, os.Remove(installedShim))
	node.WriteFile(t, installedShim, read(t, denied))
	m.fails([]string{"doctor"}, "failed   binary", "containerd cannot start the shim")
	m.fails([]string{"install", "--shim", denied}, "containerd cannot start the shim")

	spaces, err := m.daemon.Client.NamespaceService().List(node.Context(t, node.CRINamespace))
	node.Must(t, err)
	if slices.Contains(spaces, "reapshim-check") {
		t.Error("the checks have left their namespace in containerd")
	}
}
