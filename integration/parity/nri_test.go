package parity_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	nri "github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// tuner is an NRI plugin. It rewrites the spec of each container named "tuned",
// and acts on its pid before and after the start.
type tuner struct {
	synchronized chan struct{}
	started      chan *nri.Container
}

const tunedScript = "echo $TUNED $(ulimit -Hn) $(cat /proc/self/oom_score_adj) $(grep -c cdiVersion /mnt/file); exec /fixture idle"

func (p tuner) Synchronize(context.Context, []*nri.PodSandbox, []*nri.Container) ([]*nri.ContainerUpdate, error) {
	close(p.synchronized)
	return nil, nil
}

func (tuner) CreateContainer(_ context.Context, pod *nri.PodSandbox, c *nri.Container) (*nri.ContainerAdjustment, []*nri.ContainerUpdate, error) {
	if c.GetName() != "tuned" {
		return nil, nil, nil
	}
	var spec nri.ContainerAdjustment
	spec.SetArgs(node.Sh(tunedScript))
	spec.AddEnv("TUNED", "yes")
	spec.AddRlimit("RLIMIT_NOFILE", 777, 777)
	spec.AddMount(&nri.Mount{Type: "bind", Source: "/etc/cdi/test.json", Destination: "/mnt/file", Options: []string{"bind", "ro"}})
	spec.SetLinuxCgroupsPath(pod.GetLinux().GetCgroupParent() + "/chosen-by-nri")
	return &spec, nil, nil
}

func (tuner) StartContainer(_ context.Context, _ *nri.PodSandbox, c *nri.Container) error {
	if c.GetName() != "tuned" {
		return nil
	}
	return os.WriteFile(procfs.Path(int(c.GetPid()), "oom_score_adj"), []byte("432"), 0)
}

func (p tuner) PostStartContainer(_ context.Context, _ *nri.PodSandbox, c *nri.Container) error {
	if c.GetName() == "tuned" {
		p.started <- c
	}
	return nil
}

func (n neighbourhood) testNRI(t *testing.T) {
	p := tuner{make(chan struct{}), make(chan *nri.Container, 1)}
	plugin, err := stub.New(p, stub.WithSocketPath(n.NRI), stub.WithPluginName("tuner"), stub.WithPluginIdx("10"), stub.WithOnClose(func() {}))
	node.Must(t, err)
	// It ends with the daemon, so that no other test's request is cut off.
	node.Must(t, plugin.Start(context.Background()))
	select {
	case <-p.synchronized:
	case <-node.Context(t, node.CRINamespace).Done():
		t.Fatal("containerd did not take the plugin on")
	}

	args := []string{"false"}
	if n.Version == "2.0" || n.Version == "2.1" { // their NRI cannot change a command
		args = node.Sh(tunedScript)
	}
	c := n.start(t, node.PodContainerSpec{Name: "tuned", Args: args})
	if got, want := c.Logs(t), "yes 777 432 1\nready\n"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	seen := <-p.started // containerd waits for the plugin before it answers
	pid, workload := int(seen.GetPid()), c.PID(t)
	if pid != workload || !slices.Equal(seen.GetArgs(), node.Sh(tunedScript)) || strings.Contains(fmt.Sprint(seen.GetMounts()), "reapshim-init") {
		t.Errorf("the plugin was told of %v; the task's pid is %d", seen, workload)
	}
	workload = n.workload(t, pid)

	// The pid leads to the workload's namespaces, files and cgroups.
	for _, name := range []string{"ns/pid", "ns/mnt", "ns/net", "ns/ipc", "ns/uts", "ns/cgroup", "root"} {
		ofTask, _ := os.Stat(procfs.Path(pid, name))
		if ofWorkload, err := os.Stat(procfs.Path(workload, name)); err != nil || !os.SameFile(ofTask, ofWorkload) {
			t.Errorf("the task's %s is not the workload's (%v)", name, err)
		}
	}
	if cgroups, _ := os.ReadFile(procfs.Path(workload, "cgroup")); !strings.Contains(string(cgroups), "/chosen-by-nri\n") {
		t.Errorf("the workload is in\n%s", cgroups)
	}

	// A known difference: what is set on the pid after the start stays with the init.
	node.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 555, Max: 555}, nil))
	if got := softLimit(t, workload); (got == "555") == n.injected {
		t.Errorf("the workload's limit is %s", got)
	}
	n.checkOrphans(t, c)
}
