package install

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// killallFinds applies the test of the killall scripts of k3s and rke2 to the
// command line of the container's shim.
func (m *machine) killallFinds(c *node.PodContainer) bool {
	first, err := procfs.ReadStat(c.PID(m.t))
	node.Must(m.t, err)
	pattern := regexp.MustCompile(regexp.QuoteMeta(m.DataDir) + `/data/[^/]*/bin/containerd-shim\b`)
	return pattern.MatchString(read(m.t, procfs.Path(first.PPID, "cmdline")))
}

// installAsFirstRelease leaves the files and the record that release 3bdb0da
// did: the shim is in /opt, and as the default it gives every pod the init.
func (m *machine) installAsFirstRelease() {
	m.t.Helper()
	m.run("install", "--bin-dir", filepath.Dir(installedShim), "--default", "--init")
	config := plainConfig
	if m.embedded() {
		config = m.Dir() + "/config.toml"
	}
	dirs := regexp.MustCompile(`(?s)"dirs": \[.*?\]`).FindString(read(m.t, recordPath))
	node.WriteFile(m.t, recordPath, fmt.Sprintf(`{"version": 1, "goal": {"handler": "active", "default": true, "shim": %q},
		"address": %q, "config": %q, "unit": "%s.service", %s}`,
		installedShim, m.state()+"/containerd.sock", config, m.Unit, dirs))
}

func TestAnInstallMovesToWhereKillallFindsIt(t *testing.T) {
	m := boot(t, newRKE2, nil)
	stock := m.files()
	m.installAsFirstRelease()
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
	if wantInit(t, old, true); old.PID(t) != pid {
		t.Error("the old pod has been restarted")
	}
	old.Pod.Remove(t)
	m.run("uninstall")
	m.wantFiles(stock)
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
	if node.Must(t, err); slices.Contains(spaces, "reapshim-check") {
		t.Error("the checks have left their namespace in containerd")
	}
}
