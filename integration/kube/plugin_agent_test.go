//go:build k8s

package kube_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
)

// One node has an agent, and the other has nothing.
func TestThePluginChoosesPodsWithTheChartsRoles(t *testing.T) {
	c := kube.Shared(t)
	namespace := newNamespace(t)
	rehearsal := newNamespace(t)
	reap := plugin(t)
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	c.Kubectl(t, "label", "node", m.Name, "watched=here")
	installChart(t, "mode=agent", "nodeSelector.watched=here",
		"nodeConfig.rule[0].namespace="+rehearsal, "nodeConfig.rule[0].report-only=true",
		"access.readers[0].kind=User", "access.readers[0].name=reader",
		"access.collectors[0].kind=User", "access.collectors[0].name=collector").await(t)
	deployLeakers(t, namespace, "web", 2, "reapshim/grace: 1h")
	deployLeakers(t, namespace, "batch", 1, "reapshim/collect: 'off'")
	deployLeakers(t, rehearsal, "web", 1, "reapshim/collect: eager, reapshim/grace: 1s")
	m.Run(t, "ctr", "--namespace=k8s.io", "run", "--detach", "--null-io", kube.Busybox, "in-no-pod", "/fixture", "neglect", "hold", "9")
	bare := c.AddMachine(t, kube.MachineSpec{})
	in := " -n " + namespace

	if out := reap(t, 0, "status deploy/web --as=reader"+in); strings.Count(out, "Deployment/web") != 2 || strings.Contains(out, "batch") {
		t.Error("want the two pods of web")
	}
	reap(t, 0, "explain -l app=batch -o json --as=reader"+in, `"kind": "liveness"`)
	reap(t, 5, "explain -A deploy/web --as=reader", "ambiguous")
	reap(t, 4, "status -A --as=reader", "in-no-pod", "1 of 2 nodes answered", bare.Name+": no agent runs on this node; --debug-pod")
	if out := reap(t, 0, "status -A --debug-pod", "2 of 2 nodes answered", "privileged pod on "+bare.Name); strings.Contains(out, "privileged pod on "+m.Name) {
		t.Error("the node with an agent got a debug pod")
	}
	awaitDeleted(t, "kube-system")

	kube.Await(t, "the forecast", func() error {
		out, _ := reapCommand(t, "collect --dry-run deploy/web -o json --as=collector -n "+rehearsal).CombinedOutput()
		if !strings.Contains(string(out), `"would_collect": 7`) {
			return fmt.Errorf("the dry run says: %s", out)
		}
		return nil
	})
	reap(t, 2, "collect --as=collector "+rehearsal+"/"+podOf(t, rehearsal, "web").Metadata.Name+in, "but -n says "+namespace)
	reap(t, 4, "collect --as=collector --node "+m.Name+in, "collect is off for it")
	reap(t, 0, "collect deploy/batch deploy/web --as=collector"+in, "collected 7 of 7", "no zombies")
}
