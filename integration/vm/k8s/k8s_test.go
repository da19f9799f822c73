//go:build vm

// Package k8s tests reapshim on a Kubernetes node that is a whole machine: the
// qemu guest, with systemd, cgroup v2 and a real reboot. The control plane runs
// beside the tests, because emulating it would only cost time. The tests are
// behind the build tag "vm", and `make test-vm-k8s` runs them; see
// docs/dev/conformance.md.
package k8s

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// A way is how a pod is rid of its zombies on a node whose default is reapshim.
type way struct {
	name, runtimeClass string
	ourShim, ourInit   bool
}

var (
	agentAlone = way{name: "agent", runtimeClass: "stock"}
	ways       = []way{
		{name: "init", runtimeClass: "reap", ourShim: true, ourInit: true},
		{name: "collector", runtimeClass: "null", ourShim: true},
		agentAlone,
	}
)

const (
	// busybox's timeout leaves an orphan at every probe.
	probed = `command: [sleep, "36000"], readinessProbe: {exec: {command: [timeout, "1", "true"]}, periodSeconds: 15, timeoutSeconds: 120}`
	// The kubelet allows a pod 300 pids. This forgets 220 children at once, and then 120 more, two a second.
	leaker = `command: [/neglect, forget, "220", "500", "120"], env: [{name: GOMAXPROCS, value: "2"}]`
	// enough is how many orphans make a leak, or show that there is none.
	enough = 3
)

// One story, because each step needs the node as the last one left it.
func TestANodeFromInstallToReboot(t *testing.T) {
	m := join(t)
	step := func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.Fatalf("the guest logged:\n%s", m.sh(t, "journalctl --lines=60 --output=cat | cut -c-400; tail -n 20 /var/log/pods/kube-system*/*/*.log || true"))
		}
	}
	m.Apply(t, `{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "stock"}, "handler": "stock"}`)

	step("a stock node leaks", func(t *testing.T) {
		m.create(t, "probed", agentAlone, probed)
		if log := m.leak(t, "doomed", agentAlone); !strings.Contains(log, "resource temporarily unavailable") {
			t.Errorf("the leaker says %q", log)
		}
		app := m.AwaitPod(t, "default", "probed-agent", "Ready", kube.Pod.Ready).Container("app")
		await(t, "a leak", func() error {
			if _, zombies := m.inspect(t, app); len(zombies) < enough {
				return fmt.Errorf("it has the zombies %q", zombies)
			}
			return nil
		})
	})

	step("the chart installs", func(t *testing.T) {
		before := m.AwaitPod(t, "default", "probed-agent", "Ready", kube.Pod.Ready).Container("app")
		kube.Output(t, m.Command(t, "helm", "install", "reapshim", filepath.Join(node.Root(), "contrib/chart"), "--namespace=kube-system",
			"--set=mode=install,image.repository=localhost/reapshim,image.tag=test,defaultRuntime=true,agent.collect=true,agent.args={--timeout=1m}"))
		m.Kubectl(t, "rollout", "status", "--namespace=kube-system", "daemonset/reapshim", "--timeout", node.Scale(kube.Patience).String())
		if after := m.AwaitPod(t, "default", "probed-agent", "Ready", kube.Pod.Ready).Container("app"); after.ID() != before.ID() {
			t.Errorf("the running pod went from %+v to %+v", before, after)
		}
	})

	step("probes leave no zombies", func(t *testing.T) {
		for _, w := range ways {
			m.create(t, "probed", w, probed)
		}
		m.checkProbes(t, 0)
	})

	step("nor do they after a reboot", func(t *testing.T) {
		const bootID = "cat /proc/sys/kernel/random/boot_id"
		before := m.sh(t, bootID)
		node.Must(t, m.guest.Reboot())
		if m.sh(t, bootID) == before {
			t.Fatal("the guest has not rebooted")
		}
		m.checkProbes(t, 1)
		m.Kubectl(t, "delete", "pods", "--all")
	})

	for _, w := range ways {
		t.Run("a leaker keeps forking under the pod's limit/"+w.name, func(t *testing.T) {
			if log := m.leak(t, "leaker", w); strings.Contains(log, "failed") {
				t.Errorf("the leaker says %q", log)
			}
		})
	}
}

func (m machine) create(t *testing.T, kind string, w way, container string) (name string) {
	t.Helper()
	name = kind + "-" + w.name
	m.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  runtimeClassName: %s
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  containers: [{name: app, image: %q, %s}]`, name, w.runtimeClass, neglectImage, container))
	return name
}

// leak runs the leaker until it is done or a fork fails, and returns its log.
func (m machine) leak(t *testing.T, kind string, w way) (log string) {
	t.Helper()
	name := m.create(t, kind, w, leaker)
	defer m.Kubectl(t, "delete", "pod", name)
	await(t, name+" to finish", func() error {
		// The first run's log stays, even if the container is started again.
		log = m.sh(t, "cut -d' ' -f4- /var/log/pods/default_"+name+"_*/app/0.log 2>&1 || true")
		if !strings.Contains(log, "done") && !strings.Contains(log, "unavailable") {
			return fmt.Errorf("its log is %q, and its events are %q", log, m.Events("default", name))
		}
		return nil
	})
	return log
}

// checkProbes requires of each probed pod that it runs in its own way, that the
// agent counts its orphans as removed, and that its zombies do go.
func (m machine) checkProbes(t *testing.T, restarts int) {
	for _, w := range ways {
		t.Run(w.name, func(t *testing.T) {
			name := "probed-" + w.name
			app := m.AwaitPod(t, "default", name, fmt.Sprint("Ready after ", restarts, " restarts"), func(p kube.Pod) bool {
				return p.Ready() && p.Container("app").Running() && p.Container("app").RestartCount == restarts
			}).Container("app")
			first, earlier := m.inspect(t, app)
			record := m.sh(t, "ls /run/containerd/io.containerd.runtime.v2.task/k8s.io/"+app.ID())
			if (first != "sleep") != w.ourInit || strings.Contains(record, "reapshim.json") != w.ourShim {
				t.Errorf("PID 1 is %q, and the bundle holds %q", first, record)
			}
			await(t, "the agent's metrics", func() error { return m.removed(name) })
			await(t, "its zombies to go", func() error {
				_, zombies := m.inspect(t, app)
				if len(zombies) >= enough || slices.ContainsFunc(zombies, func(pid string) bool { return slices.Contains(earlier, pid) }) {
					return fmt.Errorf("it had %q, and has %q", earlier, zombies)
				}
				return nil
			})
		})
	}
}

// removed returns nil once the chart's agent has counted enough of a pod's orphans.
func (m machine) removed(pod string) error {
	agents, err := kube.Get[struct{ Items []kube.Pod }](m.Cluster, "/api/v1/namespaces/kube-system/pods")
	if err != nil || len(agents.Items) != 1 {
		return errors.Join(err, fmt.Errorf("the chart has the pods %+v", agents.Items))
	}
	metrics, err := m.Read(kube.PodPath("kube-system", agents.Items[0].Metadata.Name) + "/proxy/metrics")
	var sum, value float64
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, "reapshim_reaped_total{") && strings.Contains(line, `pod="`+pod+`"`) {
			_, _ = fmt.Sscan(line[strings.LastIndexByte(line, ' '):], &value)
			sum += value
		}
	}
	if sum < enough {
		return errors.Join(err, errors.New(metrics))
	}
	return nil
}

// await is kube.Await for a check that costs the emulated guest time.
func await(t *testing.T, what string, check func() error) {
	t.Helper()
	kube.Await(t, what, func() error {
		err := check()
		if err != nil {
			time.Sleep(5 * time.Second)
		}
		return err
	})
}
