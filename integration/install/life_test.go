//go:build long

package install

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	released "github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// A way is one way of keeping a node's pods free of zombies.
type way struct {
	name    string
	handler string
	init    bool
	// install is the command that sets the node up. With none, only the agent runs.
	install []string
	// stored ends the name of the first release's install to upgrade from.
	stored string
}

var ways = []way{
	{"init", "reap", true, []string{"install"}, ""},
	{"default", noClass, false, []string{"install", "--default", "--init=false"}, "-default"},
	{name: "agent", handler: noClass},
}

func TestTheLifeOfANode(t *testing.T) {
	for _, name := range []string{"old-rke2", "k3s"} {
		for _, w := range ways {
			t.Run(name+"/"+w.name, func(t *testing.T) {
				m := boot(t, storedInstalls[name].node, nil)
				if w.install != nil {
					upgradeFromFirstRelease(m, w, name+w.stored)
				}
				live(m, w)
			})
		}
	}
}

func live(m *machine, w way) {
	t := m.t
	installs := w.install != nil

	t.Log("Install, under a running pod")
	stock := m.workload(noClass, "stock", false)
	uninstall := func() { m.run("uninstall") }
	if installs {
		m.run(w.install...)
	} else {
		uninstall = m.startAgent()
	}
	app := m.workload(w.handler, "app", w.init)
	probe(stock, app)
	app.wantOrphanGone()
	if installs {
		// On 1.x the bundle of this one names our binary, though the stock shim runs it.
		stock.Pod.Run(t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}})
		wantText(t, m.run("doctor"), "ok       binary", "ok       pods")
		node.Eventually(t, "the shims of the checks to end", func() bool {
			return !slices.ContainsFunc(node.Processes(t), func(p procfs.Stat) bool {
				cmdline, _ := os.ReadFile(procfs.Path(p.PID, "cmdline"))
				return strings.Contains(string(cmdline), "reapshim-check")
			})
		})
	}

	t.Log("Upgrade the distribution")
	// With the last stock shim goes the reason to keep the old release's runc.
	stock.Pod.Remove(t)
	before := m.binDir()
	m.change(func() {
		m.Containerd = "2.4"
		m.DropIns = true
	})
	m.upgrade()
	if _, err := os.Stat(before); (err != nil) != installs {
		t.Fatalf("the old release is gone: %v, want %v", err != nil, installs)
	}
	later := m.workload(w.handler, "later", w.init)
	probe(app, later)
	app.wantOrphanGone()

	t.Log("Run the killall script, and start again")
	m.killall()
	for _, c := range []*workload{app, later} {
		node.Eventually(t, "killall to end every process", func() bool { return len(node.Living(t, c.ID))+len(node.Living(t, c.Pod.ID)) == 0 })
	}
	m.reboot()
	app.Pod.Remove(t)
	later.Pod.Remove(t)
	app = m.workload(w.handler, "again", w.init)
	probe(app)
	app.wantOrphanGone()

	t.Log("Uninstall, under a running pod")
	uninstall()
	m.reboot()
	probe(app)
	app.Pod.Remove(t)
	m.wantCleanUninstall()
	probe(m.workload(noClass, "last", false))
}

// upgradeFromFirstRelease leaves the node stock again.
func upgradeFromFirstRelease(m *machine, w way, stored string) {
	t := m.t
	t.Log("Upgrade reapshim, under a running pod")
	m.restore(released.First, stored)
	old := m.workload(w.handler, "old", true)
	wantText(t, m.run(w.install...), "would leave these pods running: default/old")
	moved := m.workload(w.handler, "moved", w.init)
	probe(old, moved)
	old.wantOrphanGone()
	old.Pod.Remove(t)
	moved.Pod.Remove(t)
	m.wantCleanUninstall()
}

// A workload is a container that never reaps, and must not be disturbed.
type workload struct {
	*node.PodContainer
	t     *testing.T
	first model.Process
	init  bool
}

func (m *machine) workload(handler, name string, init bool) *workload {
	m.t.Helper()
	c := m.pod(node.PodSpec{Handler: handler, Name: name, Annotations: map[string]string{"reapshim/collect": "eager", "reapshim/grace": "1s"}})
	first, err := procfs.Identify(c.PID(m.t))
	node.Must(m.t, err)
	return &workload{c, m.t, first, init}
}

// probe does what a kubelet does to running pods: it runs an exec probe, reads
// the stats, and starts and stops another container.
func probe(all ...*workload) {
	for _, c := range all {
		t := c.t
		name := c.Pod.Config.GetMetadata().GetName()
		t.Helper()
		wantInit(t, c.PodContainer, c.init)
		if !procfs.Alive(c.first) {
			t.Fatalf("pod %s has lost its process", name)
		}
		_, err := c.Pod.Daemon.CRI.ContainerStats(node.Context(t, node.CRINamespace), &cri.ContainerStatsRequest{ContainerId: c.ID})
		node.Must(t, err)
		if code := c.Pod.Run(t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}}).Stop(t, 0); code != 137 {
			t.Errorf("pod %s: a stopped container exited with %d, want 137", name, code)
		}
	}
}

// wantOrphanGone has a probe leave an orphan, and waits until not even its zombie
// is left.
func (c *workload) wantOrphanGone() {
	c.t.Helper()
	r := c.Exec(c.t, node.Sh("sleep 1 >/dev/null 2>&1 & echo $!")...)
	pid, err := strconv.Atoi(strings.TrimSpace(r.Stdout))
	node.Must(c.t, err)
	inside := procfs.Path(c.first.PID, "root/proc/")
	node.Eventually(c.t, "a probe's orphan to go", func() bool {
		_, firstErr := os.Stat(inside + "/1")
		_, err := os.Stat(inside + "/" + strconv.Itoa(pid))
		return firstErr == nil && os.IsNotExist(err)
	})
}

// startAgent runs the agent as a service of the node, which no killall script stops.
func (m *machine) startAgent() (stop func()) {
	cmd := exec.Command(node.Build(m.t, "./cmd/reapctl"), "agent", "--collect", "--listen=127.0.0.1:0", "--interval=1s")
	cmd.Stderr = m.t.Output()
	node.Must(m.t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	}
	m.t.Cleanup(stop)
	return stop
}

// killall does what the scripts do to containers: it stops the unit, kills each
// shim that it knows with all below it, and removes the mounts in /run/k3s.
func (m *machine) killall() {
	m.change(func() { m.stop(syscall.SIGTERM) })
	all := node.Processes(m.t)
	doomed := slices.DeleteFunc(slices.Clone(all), func(p procfs.Stat) bool { return !m.killallMatches(p.PID) })
	for i := 0; i < len(doomed); i++ {
		for _, p := range all {
			if p.PPID == doomed[i].PID {
				doomed = append(doomed, p)
			}
		}
	}
	for _, p := range doomed {
		_ = syscall.Kill(p.PID, syscall.SIGKILL)
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter("/run/k3s"))
	node.Must(m.t, err)
	for _, mount := range slices.Backward(mounts) {
		node.Eventually(m.t, "the unmount of "+mount.Mountpoint, func() bool { return syscall.Unmount(mount.Mountpoint, 0) == nil })
		node.Must(m.t, os.RemoveAll(mount.Mountpoint))
	}
}
