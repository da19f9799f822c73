package install

import (
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

var newRKE2 = release{Unit: "rke2-server", Containerd: "2.4", DataDir: "/var/lib/rancher/rke2", DropIns: true}

func (m *machine) upgrade() {
	m.t.Helper()
	m.change(func() { m.Upgrades++ })
	m.reboot()
}

func TestPodsOutliveTheReleaseThatStartedThem(t *testing.T) {
	for _, r := range []release{newRKE2, midK3s} {
		t.Run(r.Unit, func(t *testing.T) {
			m := boot(t, r, nil)
			m.run("install")
			c := m.pod(node.PodSpec{Handler: "reap"})
			abandoned := m.pod(node.PodSpec{Handler: "reap"})
			m.upgrade()
			if _, err := os.Stat(r.binDir()); err == nil {
				t.Fatalf("the upgrade has left %s", r.binDir())
			}

			wantInit(t, c, true)
			if code := c.Pod.Run(t, node.PodContainerSpec{Args: node.Sh("exit 7")}).Wait(t).GetExitCode(); code != 7 {
				t.Errorf("a new container in the old pod exited with %d, want 7", code)
			}
			if code := c.Stop(t, 0); code != 137 {
				t.Errorf("the stopped container exited with %d, want 137", code)
			}
			c.Pod.Remove(t)

			// containerd runs the shim's binary to clean up after a shim that died.
			pid, err := strconv.Atoi(read(t, m.daemon.Bundle(node.CRINamespace, abandoned.Pod.ID)+"/init.pid"))
			node.Must(t, err)
			first, err := procfs.Identify(pid)
			node.Must(t, err)
			stat, err := procfs.StatOf(first)
			node.Must(t, err)
			node.Must(t, syscall.Kill(stat.PPID, syscall.SIGKILL))
			node.Eventually(t, "the dead shim's sandbox to be killed", func() bool { return !procfs.Alive(first) })
		})
	}
}
