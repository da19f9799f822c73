//go:build k8s

package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// account is what the tests read of a container in `kubectl reap status`.
type account struct {
	model.Census
	Shim     string
	Settings *settings.Settings
	Refusal  model.Skip
	Totals   model.Totals
}

// awaitContainer waits until done holds for one of a pod's containers.
func awaitContainer(t *testing.T, namespace, pod, what string, done func(account) bool) {
	t.Helper()
	dir := t.TempDir()
	node.Must(t, os.Symlink(node.Build(t, "./cmd/reapctl"), dir+"/kubectl-reap"))
	start := time.Now()
	kube.Await(t, what+" in "+pod, func() error {
		cmd := kube.Shared(t).Command(t, "kubectl", "reap", "status", pod, "--namespace", namespace, "--output=json", "--timeout=30s")
		cmd.Env = append(cmd.Env, "PATH="+dir)
		out, err := cmd.Output()
		var status struct{ Containers []account }
		if json.Unmarshal(out, &status) == nil && slices.ContainsFunc(status.Containers, done) {
			return nil
		}
		time.Sleep(time.Second)
		return errors.Join(err, fmt.Errorf("%.4000s", out))
	})
	t.Logf("%s in %s: after %v", what, pod, time.Since(start).Round(time.Second))
}

// neglecting is a pod whose Go program ends at the first fork that fails.
func neglecting(name, args string) string {
	return strings.Replace(sleeper(name, "restartPolicy: Never"), `[sleep, "3600"]`, `[sh, -c, "exec /fixture neglect `+args+`"]`, 1)
}

// This follows docs/kubernetes.md from top to bottom.
func TestTheManualsPath(t *testing.T) {
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	c, namespace := kube.Shared(t), newNamespace(t)
	stockConfig, run := m.ReadFile(t, kube.ContainerdConfig), containerdRun(t, m)
	c.AddNamespace(t, "reapshim")
	t.Cleanup(func() { c.Kubectl(t, "delete", "namespace", "reapshim", "--wait=false") })
	c.Kubectl(t, "label", "namespace", "reapshim", "pod-security.kubernetes.io/enforce=privileged")
	r := newRelease(t, "reapshim")

	step := func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.FailNow()
		}
	}
	set := func(t *testing.T, values string) string {
		return r.helm(t, "upgrade", chart(), "--reuse-values", "--set", values)
	}
	start := func(t *testing.T, name, args string) kube.Pod {
		c.Apply(t, neglecting(name, args), "--namespace", namespace)
		return c.AwaitPod(t, namespace, name, "Ready", kube.Pod.Ready)
	}
	rehearses := func(c account) bool { return c.Settings != nil && c.Settings.Rehearsal != "" }
	isCured := func(c account) bool { return c.Totals.Collected > 0 && !rehearses(c) }
	// piles requires that none of a pod's zombies goes while five more come.
	piles := func(t *testing.T, pod kube.Pod) {
		t.Helper()
		most := pod.Container("app").Zombies(t)
		enough := most + 5
		kube.Await(t, "zombies to pile up", func() error {
			now := pod.Container("app").Zombies(t)
			if now < most {
				t.Fatalf("%s went from %d zombies to %d", pod.Metadata.Name, most, now)
			}
			if most = now; most < enough {
				return fmt.Errorf("it has %d", now)
			}
			return nil
		})
	}
	var leak, batch, agent kube.Pod

	step("rehearse", func(t *testing.T) {
		r.helm(t, "install", chart(), "--set=mode=agent,reportOnly=true,image.repository=localhost/reapshim,image.tag=test")
		r.await(t)
		agent = r.pod(t, m)
		leak = start(t, "leak", "forget 20 2000 100000")
		batch = start(t, "batch", "hold 30")
		awaitContainer(t, namespace, "leak", "a forecast", func(c account) bool { return c.WouldCollect() >= 20 && c.Totals.Collected == 0 })
		awaitContainer(t, namespace, "batch", "a forecast of none", func(c account) bool { return rehearses(c) && c.Zombies == 30 && c.WouldCollect() == 0 })
		if out := reapctl(t, m, "doctor"); !strings.Contains(out, "rehearses") {
			t.Errorf("doctor says:\n%s", out)
		}
	})

	step("collect", func(t *testing.T) {
		set(t, "reportOnly=false") // with no hurry, to see how long the kubelet takes
		awaitContainer(t, namespace, "leak", "a collection", isCured)
		if out := reapctl(t, m, "doctor"); !strings.Contains(out, "and collects") {
			t.Errorf("doctor says:\n%s", out)
		}
	})

	step("brake one node", func(t *testing.T) {
		for _, brake := range []struct{ text, refusal string }{{"disabled = true\n", "disabled"}, {"grace = 5\n", "bad-node-config"}} {
			node.WriteFile(t, m.Path(settings.DefaultPath), brake.text)
			awaitContainer(t, namespace, "leak", brake.refusal, func(c account) bool { return string(c.Refusal.Reason) == brake.refusal })
		}
		piles(t, leak)
		node.Must(t, os.RemoveAll(m.Path("/etc/reapshim")))
		awaitContainer(t, namespace, "leak", "the pile to go", func(c account) bool { return c.Settings != nil && c.Zombies < 10 })
	})

	step("brake the cluster", func(t *testing.T) {
		set(t, "reportOnly=true")
		r.hurry(t)
		awaitContainer(t, namespace, "leak", "the brake", rehearses)
		piles(t, leak)
		set(t, "reportOnly=false")
		r.hurry(t)
		awaitContainer(t, namespace, "leak", "a collection", isCured)
		r.notRestarted(t, m, agent)
		if containerdRun(t, m) != run {
			t.Error("containerd has restarted")
		}
	})

	var fast, ours kube.Pod
	step("move to the shim", func(t *testing.T) {
		if notes := r.helm(t, "upgrade", chart(), "--reuse-values", "--set=mode=install", "--dry-run=server", "--hide-secret"); !strings.Contains(notes, "NOT COVERED: every pod without runtimeClassName: reap") ||
			!strings.Contains(notes, "agent.collect=true") {
			t.Errorf("without defaultRuntime the notes say:\n%s", notes[strings.LastIndex(notes, "NOTES"):])
		}
		// Another node has the turn, for as long as this pod needs to fill its limit.
		c.Apply(t, `---
{apiVersion: v1, kind: Node, metadata: {name: slow}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: slow}, metadata: {name: reapshim, namespace: reapshim,
  labels: {app.kubernetes.io/managed-by: Helm}, annotations: {meta.helm.sh/release-name: reapshim, meta.helm.sh/release-namespace: reapshim}}}`)
		fast = start(t, "fast", "forget 0 100 100000")
		if notes := set(t, "mode=install,defaultRuntime=true"); strings.Contains(notes, "NOT COVERED") {
			t.Errorf("the notes say:\n%s", notes)
		}
		var waiting kube.Pod
		kube.Await(t, "the new pod", func() error {
			pods := slices.DeleteFunc(r.pods(t, m), func(p kube.Pod) bool { return p.Metadata.UID == agent.Metadata.UID })
			if len(pods) == 0 {
				return errors.New("there is none")
			}
			waiting = pods[0]
			return nil
		})
		c.AwaitLog(t, waiting, "install", "node slow has not finished")
		var before uint64
		awaitContainer(t, namespace, "fast", "the count", func(c account) bool { before = c.Totals.Collected; return true })
		awaitContainer(t, namespace, "fast", "a limit's worth of collections", func(c account) bool { return c.Totals.Collected > before+300 })
		c.Kubectl(t, "delete", "node", "slow")
		c.Kubectl(t, "delete", "pods", "--namespace=reapshim", "--field-selector=spec.nodeName=slow", "--force")
		r.await(t)
		agent = r.pod(t, m)
		awaitContainer(t, namespace, "fast", "collections by the new agent", func(c account) bool { return c.Shim == "runc" && c.Totals.Collected > 50 })
		undisturbed(t, fast)
		c.Kubectl(t, "delete", "pod", "fast", "--namespace", namespace)

		ours = start(t, "ours", "forget 0 1000 100000")
		awaitContainer(t, namespace, "ours", "a collection by the shim", func(c account) bool { return c.Shim == "reap" && isCured(c) })
		reapctl(t, m, "doctor")
	})

	step("brake the shim, and restart the chart's pod", func(t *testing.T) {
		set(t, "reportOnly=true")
		r.hurry(t)
		awaitContainer(t, namespace, "ours", "the brake", rehearses)
		awaitContainer(t, namespace, "leak", "the brake", rehearses)
		r.notRestarted(t, m, agent)
		braked, err := os.Stat(m.Path(settings.DefaultPath))
		node.Must(t, err)
		c.Kubectl(t, "rollout", "restart", "--namespace=reapshim", "daemonset/reapshim")
		piles(t, ours)
		r.await(t)
		r.pod(t, m)
		awaitContainer(t, namespace, "leak", "the brake", func(c account) bool { return rehearses(c) && c.Totals.Collected == 0 })
		if now, err := os.Stat(m.Path(settings.DefaultPath)); err != nil || !now.ModTime().Equal(braked.ModTime()) {
			t.Errorf("the node config was touched: %v", err)
		}
	})

	step("uninstall", func(t *testing.T) {
		set(t, "uninstall=true")
		r.await(t)
		c.AwaitLog(t, r.pod(t, m), "install", namespace+"/ours")
		if config := m.ReadFile(t, settings.DefaultPath); !labelled(t, m) || !strings.Contains(config, "report-only = true") {
			t.Errorf("while a pod needs the shim, labelled: %v, and the node config is %q", labelled(t, m), config)
		}
		if n := batch.Container("app").Zombies(t); n != 30 {
			t.Errorf("the batch is left with %d of its 30 children", n)
		}
		c.Kubectl(t, "delete", "pod", "ours", "--namespace", namespace)
		c.Kubectl(t, "rollout", "restart", "--namespace=reapshim", "daemonset/reapshim")
		r.await(t)
		if config := m.ReadFile(t, kube.ContainerdConfig); config != stockConfig || labelled(t, m) {
			t.Errorf("labelled: %v, config:\n%s", labelled(t, m), config)
		}
		r.delete(t)
		for _, path := range []string{"/opt/reapshim", "/etc/reapshim", "/var/lib/reapshim"} {
			if _, err := os.Stat(m.Path(path)); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s is left", path)
			}
		}
		undisturbed(t, leak)
	})
}
