//go:build k8s

package kube_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// restarts makes the machines' containerd slow to start, so that two restarts
// at once would overlap, and keeps one log of them all.
type restarts struct {
	log   string
	fault string // while this file exists, a config that names reapshim fails
}

func watchRestarts(t *testing.T, machines []*kube.Machine) restarts {
	dir := t.TempDir()
	w := restarts{log: filepath.Join(dir, "log"), fault: filepath.Join(dir, "fault")}
	node.WriteFile(t, w.log, "")
	for _, m := range machines {
		node.WriteFile(t, m.Path(kube.Units+"/containerd.service.d/watch.conf"), fmt.Sprintf(`[Service]
ExecStartPre=/bin/sh -c 'echo %[1]s >>%[2]s; sleep 3; ! { test -e %[3]s && grep -rq reapshim /etc/containerd; }'
ExecStartPost=/bin/sh -c 'echo %[1]s >>%[2]s'
`, m.Name, w.log, w.fault))
		m.Run(t, "systemctl", "daemon-reload")
	}
	return w
}

// order returns the machines in the order of their restarts. One whose restart
// overlapped with another's appears more than once.
func (w restarts) order(t *testing.T) []string {
	return slices.Compact(strings.Fields(node.ReadFile(t, w.log)))
}

func addMachines(t *testing.T) []*kube.Machine {
	return []*kube.Machine{
		addMachine(t, kube.MachineSpec{SystemdCgroup: true}),
		addMachine(t, kube.MachineSpec{Containerd: "2.2", SystemdCgroup: true}),
		addMachine(t, kube.MachineSpec{Containerd: "1.7"}),
	}
}

func TestNodesRestartOneAtATime(t *testing.T) {
	machines := addMachines(t)
	w := watchRestarts(t, machines)
	installChart(t).await(t)
	if order := w.order(t); len(order) != len(machines) {
		t.Errorf("the restarts went %q", order)
	}
	for _, m := range machines {
		if !labelled(t, m) {
			t.Errorf("%s has no label", m.Name)
		}
	}
}

func TestAFailedNodeHaltsTheRollout(t *testing.T) {
	machines := addMachines(t)
	c, namespace := kube.Shared(t), newNamespace(t)
	w := watchRestarts(t, machines)
	node.WriteFile(t, w.fault, "")
	r := installChart(t, "installArgs={--timeout=45s}")
	c.Apply(t, sleeper("ours", "runtimeClassName: reap"), "--namespace", namespace)

	// failed waits for the node that has the turn to fail, and for the kubelet to retry.
	failed := func() *kube.Machine {
		var at int
		kube.Await(t, "a node to take the turn", func() error {
			holder := r.holder(t)
			if at = slices.IndexFunc(machines, func(m *kube.Machine) bool { return m.Name == holder }); at < 0 {
				return fmt.Errorf("it is with %q", holder)
			}
			return nil
		})
		m := machines[at]
		machines = slices.Delete(machines, at, at+1)
		c.AwaitLog(t, r.pod(t, m), "install", "not trying again until this pod is deleted")
		m.Run(t, "systemctl", "is-active", "containerd")
		for _, other := range machines {
			c.AwaitLog(t, r.pod(t, other), "install", "node "+m.Name+" has not finished")
		}
		return m
	}

	first := failed()
	if order := w.order(t); !slices.Equal(order, []string{first.Name}) || labelled(t, first) {
		t.Fatalf("the restarts went %q; labelled: %v", order, labelled(t, first))
	}
	c.AwaitPod(t, namespace, "ours", "unschedulable", func(p kube.Pod) bool {
		return p.Spec.NodeName == "" && strings.Contains(fmt.Sprint(p.Status.Conditions), "didn't match Pod's node affinity/selector")
	})

	// A brake needs no turn, and no install that works.
	r.set(t, "installArgs={--timeout=45s}", "reportOnly=true")
	for _, m := range append([]*kube.Machine{first}, machines...) {
		c.AwaitLog(t, r.pod(t, m), "settings", "In force: report-only")
	}

	// A node that leaves the cluster gives up the turn, and a new pod tries again.
	first.Leave(t)
	second := failed()
	node.Must(t, os.Remove(w.fault))
	r.replacePod(t, second)
	r.await(t)
	if order, want := w.order(t), []string{first.Name, second.Name, machines[0].Name}; !slices.Equal(order, want) {
		t.Errorf("the restarts went %q, want %q", order, want)
	}
	c.AwaitPod(t, namespace, "ours", "Ready", kube.Pod.Ready)
}
