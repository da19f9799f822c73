package kube

import (
	"fmt"
	"path/filepath"

	"github.com/reapshim/reapshim/integration/node"
)

// Example returns the path of a file in contrib/kubernetes.
func Example(name string) string {
	return filepath.Join(node.Root(), "contrib/kubernetes", name)
}

// AddRuntimeClass does by hand what the chart does for a machine on which
// `reapctl install` has run.
func (m *Machine) AddRuntimeClass(t node.T) {
	t.Helper()
	m.cluster.Kubectl(t, "create", "--filename", Example("runtimeclass.yaml"))
	t.Cleanup(func() { m.cluster.Kubectl(t, "delete", "--filename", Example("runtimeclass.yaml")) })
	m.cluster.Kubectl(t, "label", "node", m.Name, "reapshim/ready=true")
}

// ProbeTwins is the product's main job. It runs the example whose two pods have
// a `timeout` probe, and checks that one leaks while the other does not.
func (c *Cluster) ProbeTwins(t node.T, namespace string) (stock, ours Pod) {
	t.Helper()
	c.Kubectl(t, "create", "--namespace", namespace, "--filename", Example("probe-twins.yaml"))
	stock = c.AwaitPod(t, namespace, "probe-stock", "Ready", Pod.Ready)
	ours = c.AwaitPod(t, namespace, "probe-reap", "Ready", Pod.Ready)
	AwaitLeak(t, stock.Container("app"))
	StaysClean(t, ours.Container("app"))
	return stock, ours
}

// enough is how many orphans make a leak, or show that there is none.
const enough = 5

// AwaitLeak waits until a container holds several zombies.
func AwaitLeak(t node.T, c Container) {
	t.Helper()
	Await(t, "a leak in "+c.Name, func() error {
		if n := c.Zombies(t); n < enough {
			return fmt.Errorf("it has %d zombies", n)
		}
		return nil
	})
}

// StaysClean watches several orphans come and go in a container that keeps
// making them, and then requires that it holds no zombie.
func StaysClean(t node.T, c Container) {
	t.Helper()
	orphans := map[int]bool{}
	Await(t, c.Name+" to hold no zombie", func() error {
		living, zombies := c.Processes(t)
		inside := map[int]bool{}
		for _, p := range living {
			inside[p.PID] = true
		}
		// The probe itself has its parent outside; what it leaves behind does not.
		for _, p := range living {
			if inside[p.PPID] {
				orphans[p.PID] = true
			}
		}
		// A process is a zombie for a moment even if it is reaped at once.
		if len(zombies) >= enough {
			t.Fatalf("%s holds %d zombies: %+v", c.Name, len(zombies), zombies)
		}
		if len(orphans) < enough+3 || len(zombies) > 0 {
			return fmt.Errorf("it has %d, after %d orphans", len(zombies), len(orphans))
		}
		return nil
	})
}
