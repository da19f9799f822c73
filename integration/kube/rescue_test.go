//go:build k8s

package kube_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// stuckPod has used up its pids with zombies.
type stuckPod struct{ kube.Pod }

func startStuckPod(t *testing.T, m *kube.Machine, namespace string) stuckPod {
	t.Helper()
	cluster := kube.Shared(t)
	m.Import(t, node.Image{Name: "node.test/stuck:1"}.Archive(t))
	// watch, as PID 1, reaps no orphan and outlasts a failed fork.
	cluster.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: stuck, namespace: %s, annotations: {reapshim/grace: 1h}}
spec:
  nodeName: %s
  terminationGracePeriodSeconds: 0
  containers:
    - name: app
      image: node.test/stuck:1
      command: [watch, -t, -n, "0.2", "for i in 1 2 3 4 5 6 7 8 9 10; do sleep 0.1 & done; echo forked"]`, namespace, m.Name))
	p := stuckPod{cluster.AwaitPod(t, namespace, "stuck", "Ready", kube.Pod.Ready)}
	kube.Await(t, "the pod to be unable to fork", func() error {
		text := p.log(t)
		if failures := strings.Count(text[strings.LastIndex(text, "forked"):], "can't fork"); failures < 5 {
			return fmt.Errorf("%d forks in a row have failed", failures)
		}
		return nil
	})
	return p
}

func (p stuckPod) log(t *testing.T) string { return kube.Shared(t).AwaitLog(t, p.Pod, "app", "forked") }

// rescue requires that the pod forks again after a command, with no restart.
func (p stuckPod) rescue(t *testing.T, command func() (output string)) {
	t.Helper()
	forked := strings.Count(p.log(t), "forked")
	began := time.Now()
	output := command()
	kube.Await(t, "the pod to fork again", func() error {
		if strings.Count(p.log(t), "forked") == forked {
			return fmt.Errorf("collect said: %s", output)
		}
		return nil
	})
	t.Logf("the pod was seen forking %v after the command began, which said:\n%s", time.Since(began).Round(time.Millisecond), output)

	before := p.Container("app")
	after := kube.Shared(t).AwaitPod(t, p.Metadata.Namespace, "stuck", "Ready", kube.Pod.Ready).Container("app")
	if living, _ := after.Processes(t); after.ID() != before.ID() || after.RestartCount != 0 || len(living) == 0 {
		t.Errorf("the container was %+v, and is %+v", before, after)
	}
}

// Nothing of reapshim is installed on the machine.
func TestCollectRescuesAStockPodThatCannotFork(t *testing.T) {
	namespace := newNamespace(t)
	m := kube.Shared(t).AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
	program := filepath.Join(programs(t), "reapctl")
	stuck := startStuckPod(t, m, namespace)

	target := namespace + "/stuck"
	explanation := strings.Join(strings.Fields(m.Run(t, program, "explain", target, "--timeout=1m")), " ")
	if want := "reapctl collect " + target + "/app"; !strings.Contains(explanation, want) {
		t.Errorf("no %q in: %s", want, explanation)
	}
	stuck.rescue(t, func() string { return m.Run(t, program, "collect", target) })
}

func TestTheAgentsUnitKeepsAnotherUnitClean(t *testing.T) {
	m := kube.Boot(t, kube.MachineSpec{})
	m.Run(t, "cp", node.Build(t, "./cmd/reapctl"), node.Build(t, "./integration/fixture"), "/usr/local/bin")
	m.Run(t, "cp", filepath.Join(node.Root(), "contrib/packaging/reapshim-agent.service"), kube.Units)
	for path, content := range map[string]string{
		// The machine has no sysinit.target.
		kube.Units + "/reapshim-agent.service.d/test.conf": "[Unit]\nDefaultDependencies=no\n[Service]\nEnvironment=REAPSHIM_AGENT_FLAGS=--interval=1s\n",
		kube.Units + "/leaky.service":                      "[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/usr/local/bin/fixture forget 7 true\nTasksMax=100\n",
		kube.Units + "/batch.service":                      "[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/usr/local/bin/fixture neglect hold 70\nTasksMax=100\n",
		"/etc/reapshim/units.toml":                         "[[unit]]\nname = 'leaky'\ncollect = 'eager'\ngrace = '1s'\n[[unit]]\nname = 'batch'\n",
	} {
		node.WriteFile(t, m.Path(path), content)
	}
	m.Run(t, "systemctl", "daemon-reload")
	m.Run(t, "systemctl", "start", "leaky", "batch")
	shows := func(want string, args ...string) {
		t.Helper()
		kube.Await(t, want, func() error {
			if out, _ := m.Command(args...).CombinedOutput(); !strings.Contains(strings.Join(strings.Fields(string(out)), " "), want) {
				return fmt.Errorf("%q says: %s", args, out)
			}
			return nil
		})
	}
	shows("leaky.service 7", "reapctl", "status")

	m.Run(t, "systemctl", "start", "reapshim-agent")
	const labels = `container="systemd/leaky.service",namespace="",pod=""`
	scrape := []string{"busybox", "wget", "-qO-", "http://127.0.0.1:9847/metrics"}
	shows(`reapshim_reaped_total{by="collector",`+labels+`} 7`, scrape...)
	shows(`reapshim_pids_limit{`+labels+`,scope="container"} 100`, scrape...)
	figure := []string{"cat", node.PidsDir("system.slice/batch.service") + "/pids.max"}
	shows("149", figure...)
	m.Run(t, "systemctl", "daemon-reload")
	shows("149", figure...)
	shows(`reapshim_pids_lent{container="systemd/batch.service",namespace="",pod="",scope="container"} 49`, scrape...)
	m.Run(t, "systemctl", "stop", "reapshim-agent")
	if got := strings.TrimSpace(m.Run(t, figure...)); got != "100" {
		t.Errorf("the stopped agent has left pids.max at %s", got)
	}
	shows("Result=success", "systemctl", "show", "--property=Result", "reapshim-agent")
}
