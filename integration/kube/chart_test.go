//go:build k8s

package kube_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// sleeper is a pod that does nothing, with more lines for its spec.
func sleeper(name, spec string) string {
	return `
apiVersion: v1
kind: Pod
metadata: {name: ` + name + `}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: app, image: "busybox:1.37", command: [sleep, "3600"]}]
  ` + spec
}

func TestChartInstallsOntoAStockNode(t *testing.T) {
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	c, namespace := kube.Shared(t), newNamespace(t)
	c.Apply(t, sleeper("earlier", ""), "--namespace", namespace)
	earlier := c.AwaitPod(t, namespace, "earlier", "Ready", kube.Pod.Ready)
	run := containerdRun(t, m)

	r := installChart(t, "agent.args={--interval=1s}")
	r.await(t)
	if containerdRun(t, m) == run || !labelled(t, m) || r.holder(t) != "" {
		t.Fatalf("restarted: %v, labelled: %v, turn with %q", containerdRun(t, m) != run, labelled(t, m), r.holder(t))
	}
	undisturbed(t, earlier)
	c.AwaitLog(t, r.pod(t, m), "install", namespace+"/earlier")

	_, ours := c.ProbeTwins(t, namespace)
	if decision, _ := m.Decision(t, ours.Container("app")); !decision.Injected {
		t.Errorf("our pod's decision is %+v", decision)
	}
	living, _ := ours.Container("app").Processes(t)
	cgroups := node.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", living[0].PID))
	if want := "cri-containerd-" + ours.Container("app").ID() + ".scope"; !strings.Contains(cgroups, want) {
		t.Errorf("the new handler lost SystemdCgroup: our pod is in\n%s", cgroups)
	}

	kube.Await(t, "the agent's metrics", func() error {
		metrics, err := c.Read(kube.PodPath(chartNamespace, r.pod(t, m).Metadata.Name) + "/proxy/metrics")
		if err != nil {
			return err
		}
		if metric(metrics, "reapshim_zombies", "probe-stock") < 5 || metric(metrics, "reapshim_reaped_total", "probe-reap") < 5 {
			return errors.New(metrics)
		}
		return nil
	})
}

// metric sums the samples of a metric for one pod.
func metric(metrics, name, pod string) (sum float64) {
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, name+"{") && strings.Contains(line, `pod="`+pod+`"`) {
			var value float64
			_, _ = fmt.Sscan(line[strings.LastIndexByte(line, ' '):], &value)
			sum += value
		}
	}
	return sum
}

// One story, because each step needs the node as the last one left it.
func TestChartFromInstallToUninstall(t *testing.T) {
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	c, namespace := kube.Shared(t), newNamespace(t)
	stockConfig := m.ReadFile(t, kube.ContainerdConfig)
	r := installChart(t, "agent.args={--leak-after=2s,--interval=1s}")
	r.await(t)
	c.Apply(t, sleeper("ours", "runtimeClassName: reap"), "--namespace", namespace)
	ours := c.AwaitPod(t, namespace, "ours", "Ready", kube.Pod.Ready)

	step := func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.FailNow()
		}
	}
	step("the pods have few rights", func(t *testing.T) { testRights(t, r, m) })

	step("the agent names a leaking pod in an event", func(t *testing.T) {
		c.Apply(t, strings.Replace(sleeper("leaker", ""), `[sleep, "3600"]`, `[/fixture, forget, "30", "true"]`, 1), "--namespace", namespace)
		kube.Await(t, "the event", func() error {
			events := c.Events(namespace, "leaker")
			if !slices.ContainsFunc(events, func(e string) bool {
				return strings.HasPrefix(e, "Warning ZombieLeak") && strings.Contains(e, "fixture")
			}) {
				return fmt.Errorf("the pod has %q", events)
			}
			return nil
		})
		c.Kubectl(t, "delete", "pod", "leaker", "--namespace", namespace)
	})

	step("stopping the pod or deleting the release uninstalls nothing", func(t *testing.T) {
		run := containerdRun(t, m)
		r.replacePod(t, m)
		last := r.pod(t, m)
		r.delete(t)
		c.AwaitGone(t, kube.PodPath(chartNamespace, last.Metadata.Name))
		undisturbed(t, ours)
		r.set(t)
		r.await(t)
		if containerdRun(t, m) != run || !labelled(t, m) {
			t.Errorf("restarted: %v, labelled: %v", containerdRun(t, m) != run, labelled(t, m))
		}
	})

	step("defaultRuntime reaches a pod with no RuntimeClass", func(t *testing.T) {
		r.set(t, "defaultRuntime=true")
		r.await(t)
		undisturbed(t, ours)
		c.Apply(t, sleeper("plain", ""), "--namespace", namespace)
		plain := c.AwaitPod(t, namespace, "plain", "Ready", kube.Pod.Ready)
		if decision, _ := m.Decision(t, plain.Container("app")); decision.Reason != "not-asked" {
			t.Errorf("its decision is %+v", decision)
		}
	})

	step("defaultInit gives such a pod the init", func(t *testing.T) {
		r.set(t, "defaultRuntime=true", "defaultInit=true")
		r.await(t)
		c.Apply(t, sleeper("wrapped", ""), "--namespace", namespace)
		wrapped := c.AwaitPod(t, namespace, "wrapped", "Ready", kube.Pod.Ready)
		if decision, _ := m.Decision(t, wrapped.Container("app")); !decision.Injected {
			t.Errorf("its decision is %+v", decision)
		}
	})

	step("reportOnly changes no container", func(t *testing.T) {
		r.set(t, "defaultRuntime=true", "defaultInit=true", "reportOnly=true")
		c.AwaitLog(t, r.pod(t, m), "settings", "In force: report-only")
		c.Apply(t, sleeper("watched", ""), "--namespace", namespace)
		watched := c.AwaitPod(t, namespace, "watched", "Ready", kube.Pod.Ready)
		if decision, isOurs := m.Decision(t, watched.Container("app")); !isOurs || decision.Injected {
			t.Errorf("under our shim: %v, decision %+v", isOurs, decision)
		}
	})

	step("uninstall keeps what running pods need", func(t *testing.T) {
		r.set(t, "uninstall=true")
		r.await(t)
		c.AwaitGone(t, "/apis/node.k8s.io/v1/runtimeclasses/reap")
		// On k3s and rke2 the kubelet restarts with containerd, and admits each pod anew.
		m.Run(t, "systemctl", "restart", "kubelet")
		c.Apply(t, sleeper("later", ""), "--namespace", namespace)
		later := c.AwaitPod(t, namespace, "later", "Ready", kube.Pod.Ready)
		if _, isOurs := m.Decision(t, later.Container("app")); isOurs {
			t.Error("a new pod still gets our shim")
		}
		undisturbed(t, ours)
	})

	step("a later run removes the rest", func(t *testing.T) {
		c.Kubectl(t, "delete", "pods", "ours", "plain", "wrapped", "watched", "--namespace", namespace)
		// The kubelet does this once a minute, and needs the handler until then.
		kube.Await(t, "the stopped sandbox to be removed", func() error {
			if left := m.Run(t, "ctr", "--namespace", node.CRINamespace, "containers", "list", "--quiet", `labels."io.kubernetes.pod.name"==ours`); left != "" {
				return errors.New(left)
			}
			return nil
		})
		r.replacePod(t, m)
		if config := m.ReadFile(t, kube.ContainerdConfig); config != stockConfig || labelled(t, m) {
			t.Errorf("labelled: %v, config:\n%s", labelled(t, m), config)
		}
		for _, path := range []string{"/opt/reapshim", "/etc/reapshim", "/var/lib/reapshim"} {
			if _, err := os.Stat(m.Path(path)); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s is left", path)
			}
		}
	})
}

// testRights acts with the credentials of the chart's pod.
func testRights(t *testing.T, r release, m *kube.Machine) {
	token := r.Kubectl(t, "create", "token", "reapshim", "--namespace", chartNamespace,
		"--bound-object-kind=Pod", "--bound-object-name="+r.pod(t, m).Metadata.Name)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	node.WriteFile(t, kubeconfig, kube.KubeconfigFor(strings.TrimSpace(token)))
	r.Apply(t, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}`)
	defer r.Kubectl(t, "delete", "node", "other")

	for _, c := range []struct{ command, refusal string }{
		{"label --overwrite --dry-run=server node " + m.Name + " reapshim/ready=false", ""},
		{"label --dry-run=server node other reapshim/ready=true", "only the node that it runs on"},
		{"label --dry-run=server node " + m.Name + " zone=a", "only the label"},
		{"label --dry-run=server node " + m.Name + " kubernetes.io/arch-", "only the label"},
		{"annotate --dry-run=server node " + m.Name + " a=b", "only the label"},
		{"cordon --dry-run=server " + m.Name, "only the label"},
		{"get nodes", "forbidden"},
		{"get pods --all-namespaces", "forbidden"},
		{"get lease other --namespace " + chartNamespace, "forbidden"},
	} {
		out, err := r.Command(t, "kubectl", append(strings.Fields(c.command), "--kubeconfig", kubeconfig)...).CombinedOutput()
		if c.refusal == "" && err != nil || !strings.Contains(string(out), c.refusal) {
			t.Errorf("kubectl %s: %v, want %q in\n%s", c.command, err, c.refusal, out)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	for values, want := range map[string]string{
		"image.repository=r,image.tag=1":                              "set mode: mode=agent runs",
		"image.repository=r,image.tag=1,mode=null":                    "set mode",
		"mode=agent,image.tag=1":                                      "set image.repository",
		"mode=agent,image.repository=r":                               "set image.tag",
		"mode=agent,image.repository=r,image.tag=1,default=true":      "default",
		"mode=install,image.repository=r,image.tag=1,uninstall=maybe": "uninstall",
	} {
		out, err := new(kube.Cluster).Command(t, "helm", "template", chart(), "--set", values).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: %v, want %q in\n%.500s", values, err, want, out)
		}
	}
}

// k3s and rke2 hand a HelmChart's valuesContent to helm as a values file.
func TestHelmChartResourceHasValidValues(t *testing.T) {
	_, values, _ := strings.Cut(node.ReadFile(t, kube.Example("helmchart.yaml")), "valuesContent: |-\n")
	cmd := new(kube.Cluster).Command(t, "helm", "template", chart(), "--values=-", "--set=image.tag=v1",
		// rke2 adds values of its own to the charts in its manifests directory.
		"--set-string=global.clusterDomain=cluster.local")
	cmd.Stdin = strings.NewReader(values)
	if out := kube.Output(t, cmd); !strings.Contains(out, `image: "registry.example.com/reapshim:v1"`) {
		t.Errorf("the chart ignored the values:\n%s", out)
	}
}
