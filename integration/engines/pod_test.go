package engines

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

var hostPID = oci.WithHostNamespace(specs.PIDNamespace)

// toolbox describes a container that has reapctl, and a cgroup namespace of its own.
func toolbox(t *testing.T, opts ...oci.SpecOpts) node.Spec {
	t.Helper()
	return node.Spec{Shim: node.Stock, Args: []string{"/fixture", "idle"}, Opts: append(opts,
		node.Bind(node.Build(t, "./cmd/reapctl"), "/reapctl"),
		oci.WithLinuxNamespace(specs.LinuxNamespace{Type: specs.CgroupNamespace}),
		oci.WithHostNamespace(specs.NetworkNamespace))}
}

// leakyPod returns the pid of a parent that holds n zombies.
func leakyPod(t *testing.T, d *node.Daemon, namespace, pod, container string, n int) int {
	t.Helper()
	pid := d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: namespace, Name: pod}).
		Run(t, node.PodContainerSpec{Name: container, Args: forget(n)}).PID(t)
	awaitZombies(t, pid, n)
	return pid
}

func TestFromAPrivilegedPodWithOnlyTheHostsProcesses(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	node.SetConfig(t, "[[rule]]\nnamespace = 'bank'\nreport-only = true")
	web := leakyPod(t, d, "shop", "web", "app", 5)
	ledger := leakyPod(t, d, "bank", "ledger", "app", 3)
	etcd := leakyPod(t, d, "kube-system", "etcd-1", "etcd", 2)
	ours := d.Run(t, node.Spec{ID: "ours", Args: forget(4), Pids: 100})
	awaitZombies(t, 0, 14)

	spec := toolbox(t, oci.WithPrivileged, hostPID, node.Bind(d.Dir, "/host"+d.Dir))
	spec.Image.Files = []node.File{{Path: node.ConfigPath, Data: "protect-control-plane = false"}}
	pod := d.Run(t, spec)
	inPod := func(args ...string) node.Result {
		t.Helper()
		return pod.Exec(t, append([]string{"/reapctl", patient}, args...)...)
	}
	for _, address := range []string{"", "/host" + d.Address} {
		rows := decode(t, inPod("status", "--output=json", "--address="+address)).Containers
		if len(rows) != 5 || rows[0].Pod.Name != "web" || rows[0].Zombies != 5 || rows[1].Pids.Limit != 100 {
			t.Errorf("with the address %q: %+v", address, rows)
		}
	}
	expect(t, inPod("explain", "shop/web"), 0, "/fixture forget 5")
	expect(t, inPod("collect", "bank/ledger"), 3, "report-only")
	expect(t, inPod("collect", "--pid", fmt.Sprint(etcd)), 3, "etcd and the API server are left alone")

	// A collector on the node holds this lock.
	lock, err := os.Open(procfs.Path(web, "mem"))
	node.Must(t, err)
	node.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	expect(t, inPod("collect", "shop/web"), 3, "another helper is still at work")
	node.Must(t, lock.Close())

	expect(t, inPod("collect", "--all", "--", "shop/web"), 0)
	expect(t, inPod("collect", "ours"), 0)
	for parent, want := range map[int]int{web: 0, ledger: 3, etcd: 2} {
		hasZombies(t, parent, want)
	}
	if n := len(ours.Zombies(t)); n != 0 {
		t.Errorf("%d zombies are left under our shim", n)
	}
}
