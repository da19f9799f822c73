//go:build k8s

package reapctl

import (
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

func TestWarningNamesTheProgramOnARealAPIServer(t *testing.T) {
	cluster, d := kube.Shared(t), node.StartDaemon(t, node.Config{})
	cluster.AddNamespace(t, "shop")
	kubectl := func(args string) string { return cluster.Kubectl(t, strings.Fields("--namespace=shop "+args)...) }

	// No kubelet runs: the test gives containerd the pods that one would.
	runPod := func(name string, shim node.Shim, annotations map[string]string, args []string, flags ...string) *node.PodContainer {
		uid := kubectl("run " + name + " --image=none --output=jsonpath={.metadata.uid} " + strings.Join(flags, " "))
		return d.RunPod(t, node.PodSpec{
			Namespace: "shop", Name: name, Shim: shim, Annotations: annotations,
			Edit: func(config *cri.PodSandboxConfig) { config.Metadata.Uid = uid },
		}).Run(t, node.PodContainerSpec{Name: "app", Args: args})
	}
	runPod("piling", node.Stock, nil, forget("25"))
	runPod("healthy", node.Ours, map[string]string{"reapshim.io/collect": "off", "reapshim/collect": "false"}, forget("3"))

	kubectl("create serviceaccount agent")
	kubeconfig := t.TempDir() + "/kubeconfig"
	node.WriteFile(t, kubeconfig, kube.KubeconfigFor(strings.TrimSpace(kubectl("create token agent"))))
	flags := []string{"--pod-events", "--kubeconfig", kubeconfig, "--node-name=node1", "--leak-after=1s"}

	refused := startAgent(t, d, flags...)
	refused.stderr.Await(t, "events is forbidden")
	refused.await(t, `reapshim_zombies{container="app",namespace="shop",pod="piling"} 25`)
	node.Must(t, refused.Process.Kill())

	kubectl("create role post --verb=create --resource=events")
	kubectl("create rolebinding post --role=post --serviceaccount=shop:agent")
	kubectl("auth can-i create events --as=system:serviceaccount:shop:agent")
	a := startAgent(t, d, flags...)
	runPod("collected", node.Ours, map[string]string{"reapshim/collect": "eager", "reapshim/grace": "1s"}, forget("3"))
	const posted = `reapshim_agent_pod_events_total{result="posted"} 3`
	a.await(t, posted)
	contains(t, kubectl("describe pod piling"), "Warning ZombieLeak", `Container app: "fixture" (pid 1) holds 25 zombies (25 "wc")`)
	contains(t, kubectl("describe pod collected"), "Warning ZombieLeak", `has left 3 zombies (3 "wc")`)
	contains(t, kubectl("describe pod healthy"), "Warning ReapshimIgnored", "write reapshim/collect.", "Container app: it is left alone")
	t.Log(kubectl("get events --field-selector=reason=ZombieLeak"))

	// The agent can do without the right to get pods, and with it names the probe.
	probed := func(name string) string {
		const probe = `{"spec":{"containers":[{"name":"app","image":"none","readinessProbe":{"exec":{"command":["timeout","1","echo","hunter2"]}}}]}}`
		c := runPod(name, node.Stock, nil, []string{"sleep", "1000"}, "--overrides="+probe)
		var described string
		for i := 0; i < 20 || !strings.Contains(described, "ZombieLeak"); i++ {
			if i > 500 {
				t.Fatalf("no event in:\n%s", described)
			}
			c.Exec(t, "timeout", "1", "echo", "hunter2")
			described = kubectl("get events --field-selector=involvedObject.name=" + name)
		}
		if strings.Contains(described, "hunter2") {
			t.Errorf("the password is shown:\n%s", described)
		}
		return described
	}
	contains(t, probed("unnamed"), "`timeout ... echo`", "exec probe", "timeoutSeconds")
	kubectl("create role get --verb=get --resource=pods")
	kubectl("create rolebinding get --role=get --serviceaccount=shop:agent")
	contains(t, probed("named"), "the readiness probe `timeout 1 echo ...`", "timeoutSeconds")

	// A pod that appears later shows that more readings have passed.
	runPod("later", node.Ours, nil, idle)
	a.await(t, `reapshim_zombies{container="app",namespace="shop",pod="later"} 0`)
	got := kubectl("get events --field-selector=reason=ZombieLeak --sort-by=.involvedObject.name --output=jsonpath={.items[*].involvedObject.name}")
	if got != "collected named piling unnamed" {
		t.Errorf("warnings on: %s", got)
	}
}
