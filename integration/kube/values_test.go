//go:build k8s

package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/settings"
)

// render runs helm template with a file of values, in the mode install unless they name one.
func render(t *testing.T, values string, flags ...string) (string, error) {
	t.Helper()
	if !strings.Contains(values, "mode:") {
		flags = append(flags, "--set=mode=install")
	}
	cmd := new(kube.Cluster).Command(t, "helm", append([]string{"template", "reapshim", chart(), "--values=-", "--set=image.repository=r,image.tag=1"}, flags...)...)
	cmd.Stdin = strings.NewReader(values)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestValuesReachTheManifests(t *testing.T) {
	digest := "sha256:" + strings.Repeat("0", 64)
	for _, c := range []struct{ values, flag, want, not string }{
		{"", "", "--read-port=9848", `"--collect"`},
		{"agent: {port: 9848, collect: true}", "", `"--read-port=9849","--collect"`, "PodMonitor"},
		{"mode: agent", "", `"--collect"`, "privileged"},
		{"mode: agent", "", "resources: [events]", "kind: Lease"},
		{"mode: agent", "--kube-version=1.29.0", "apparmor.security.beta.kubernetes.io/agent: unconfined", "appArmorProfile"},
		{"{mode: agent, agent: {collect: false, events: false}}", "", "automountServiceAccountToken: false", `"--collect"`},
		{"image: {digest: '" + digest + "'}", "", `"r@` + digest, `"r:1"`},
		{"{mode: agent, hostUnits: [{name: api}]}", "", `[[unit]]\\nname = \\\"api`, "privileged"},
		{"defaultRuntime: true", "", `"--collect"`, "maxSurge: 0"},
		{"{defaultRuntime: true, agent: {collect: false}}", "", "maxSurge: 10%", `"--collect"`},
		{"{defaultRuntime: true, uninstall: true}", "", "maxSurge: 0", `"--collect"`},
		{"{defaultRuntime: true, updateStrategy: {rollingUpdate: {maxUnavailable: 30}}}", "", "maxSurge: 30", "maxUnavailable: 30"},
		{"{defaultRuntime: true, updateStrategy: {rollingUpdate: {maxUnavailable: 30, maxSurge: 0}}}", "", "maxUnavailable: 30", "maxSurge: 30"},
		{"{defaultRuntime: true, updateStrategy: {type: OnDelete}}", "", "OnDelete", "maxSurge"},
		{"{uninstall: true, updateStrategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 5}}}", "", "maxSurge: 0", "maxSurge: 5"},
		{"", "--kube-version=1.31.0", "name: settings", "restartPolicy"},
		{"", "--kube-version=1.32.0", "restartPolicy: Always", "--agent-collects"},
		{"installArgs: [--report-only]", "", `\"reportOnly\":true`, `"--collect"`},
		{"priorityClassName: system-node-critical", "", `priorityClassName: "system-node-critical"`, "kind: PriorityClass"},
		{"priorityClass: {create: false}", "", "kind: DaemonSet", "riorityClass"},
		{"podMonitor: {enabled: true}", "", `replacement: "true", targetLabel: reapshim_agent`, "PrometheusRule"},
		{"podLabels: {team: a, app.kubernetes.io/name: other}", "", "team: a", "name: other"},
		{"updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}", "", "maxUnavailable: 10%", "NetworkPolicy"},
		{"podMonitor: {enabled: true, labels: {release: p}}", "", "release: p", "PrometheusRule"},
		{"prometheusRule: {enabled: true}", "", "{{ $labels.namespace }}", "reapshim-dashboard"},
		{"dashboard: {enabled: true}", "", "reapshim_zombies", "PrometheusRule"},
		{"networkPolicy: {enabled: true, from: [{podSelector: {matchLabels: {app: p}}}]}", "", "app: p", "Egress"},
	} {
		out, err := render(t, c.values, strings.Fields(c.flag)...)
		if err != nil || !strings.Contains(out, c.want) || strings.Contains(out, c.not) {
			t.Errorf("%s: %v, want %q and no %q in\n%.1000s", c.values, err, c.want, c.not, out)
		}
	}
	if out, err := render(t, "mode:", "--is-upgrade"); err == nil || !strings.Contains(out, "set mode") {
		t.Errorf("an upgrade with a blank mode: %v\n%.500s", err, out)
	}
	for values, want := range map[string]string{
		"{mode: agent, defaultRuntime: true}":        "is for mode=install",
		"hostUnits: [{name: api}]":                   "agent.collect=true",
		"nodeConfig: {colect: eager}":                "colect",
		"nodeConfig: {grace: 30}":                    "grace",
		"nodeConfig: {rule: [{collect: eager}]}":     "namespace",
		"nodeConfig: {rule: [{namespace: 'ci|qa'}]}": "ci|qa",
	} {
		if out, err := render(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: %v, want %q in\n%.500s", values, err, want, out)
		}
	}
}

func TestValuesBecomeANodeConfigThatMeansTheSame(t *testing.T) {
	out, err := render(t, `
nodeConfig:
  collect: off
  max-zombies: 2000000
  pod-overrides: []
  rule:
    - {namespace: [ci, "build-[a-z]*"], collect: eager, grace: 1m30s}
    - {container: db, report-only: true}`)
	node.Must(t, err)
	_, rest, _ := strings.Cut(out, "values.json: ")
	quoted, err := strconv.QuotedPrefix(rest)
	node.Must(t, err)
	file, _ := strconv.Unquote(quoted)
	var values struct{ NodeConfig string }
	node.Must(t, json.Unmarshal([]byte(file), &values))
	config, err := settings.Parse([]byte(values.NodeConfig))
	node.Must(t, err)
	for where, want := range map[string]string{"shop/app": "off 5m0s 2000000 false", "build-x/app": "eager 1m30s 2000000 false", "ci/db": "off 1m30s 2000000 true"} {
		namespace, container, _ := strings.Cut(where, "/")
		s := config.Resolve(map[string]string{"io.kubernetes.cri.sandbox-namespace": namespace, "io.kubernetes.cri.container-name": container})
		if got := fmt.Sprint(s.Collect, " ", s.Grace, s.MaxZombies, s.LeftAlone != ""); got != want {
			t.Errorf("%s has %s, want %s, from\n%s", where, got, want, values.NodeConfig)
		}
	}
}

// The stand-in for each release's chart has only its values, which is all that
// --reuse-values takes from it.
func TestReusedValuesKeepTheirMode(t *testing.T) {
	for _, c := range []struct{ release, values, mode string }{
		{"3bdb0da", "reportOnly=true", "install"},
		{"7e3369b", "reportOnly=true", "install"},
		{"7e3369b", "mode=agent", "agent"},
	} {
		t.Run(c.release+" "+c.values, func(t *testing.T) {
			r, old := newRelease(t, chartNamespace), t.TempDir()
			node.WriteFile(t, old+"/Chart.yaml", "{apiVersion: v2, name: reapshim, version: 0.0.0}")
			node.WriteFile(t, old+"/values.yaml", node.ReadFile(t, "testdata/"+c.release+"/values.yaml"))
			r.helm(t, "install", old, "--set=image.repository=r,image.tag=1,"+c.values)
			for range 2 {
				r.helm(t, "upgrade", chart(), "--reuse-values")
				manifest, err := r.Read("/apis/apps/v1/namespaces/" + chartNamespace + "/daemonsets/reapshim")
				if !strings.Contains(manifest, "--mode="+c.mode) || !strings.Contains(manifest, `"priorityClassName":"reapshim"`) {
					t.Fatalf("%v, want the mode %s and a priority class in\n%s", err, c.mode, manifest)
				}
			}
		})
	}
}

func TestChartSetsTheNodeConfig(t *testing.T) {
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	c, namespace, reap := kube.Shared(t), newNamespace(t), plugin(t)
	const byHand = "grace = \"9m\"\n"
	m.Run(t, "sh", "-c", `mkdir /etc/reapshim && printf %s "$1" >"$2"`, "sh", byHand, settings.DefaultPath)

	r := installChart(t, "nodeConfig.grace=2m")
	c.AwaitLog(t, r.pod(t, m), "config", "written or edited by hand")
	if m.ReadFile(t, settings.DefaultPath) != byHand || labelled(t, m) {
		t.Fatal("the node was changed all the same")
	}

	r.set(t, "nodeConfig.grace=2m", "replaceNodeFiles=true", "agent.collect=true")
	r.await(t)
	if saved := m.Run(t, "sh", "-c", "cat "+settings.DefaultPath+".saved-*; rm "+settings.DefaultPath+".saved-*"); saved != byHand {
		t.Errorf("the node's own file was saved as %q", saved)
	}
	c.Apply(t, sleeper("ours", "runtimeClassName: reap")+"\n---"+sleeper("stock", ""), "--namespace", namespace)
	c.AwaitPod(t, namespace, "ours", "Ready", kube.Pod.Ready)
	c.AwaitPod(t, namespace, "stock", "Ready", kube.Pod.Ready)
	reap(t, 0, "explain ours -n "+namespace, "Shim: reap", "grace=2m0s")
	reap(t, 0, "collect ours -n "+namespace, "no zombies")

	// Neither an edit nor a change of the values needs a new pod.
	before := r.pod(t, m)
	written := m.ReadFile(t, settings.DefaultPath)
	node.Must(t, os.WriteFile(m.Path(settings.DefaultPath), []byte(written+"disabled = true\n"), 0o644))
	awaitContainer(t, namespace, "stock", "the off switch", func(c account) bool { return c.Refusal.Reason == "disabled" })
	// Any other edit is in the way of new values.
	node.Must(t, os.WriteFile(m.Path(settings.DefaultPath), []byte(written+"max-zombies = 9\n"), 0o644))
	r.set(t, "nodeConfig.grace=3m", "agent.collect=true")
	c.AwaitPod(t, chartNamespace, before.Metadata.Name, "not Ready", func(p kube.Pod) bool { return !p.Ready() })
	if events := fmt.Sprint(c.Events(chartNamespace, before.Metadata.Name)); !strings.Contains(events, "edited by hand") {
		t.Errorf("the pod's events do not say why: %s", events)
	}
	node.Must(t, os.Remove(m.Path(settings.DefaultPath)))
	for _, name := range []string{"ours", "stock"} {
		awaitContainer(t, namespace, name, "the new grace", func(c account) bool { return c.Settings != nil && c.Settings.Grace == 3*time.Minute })
	}

	r.set(t, "agent.collect=true")
	kube.Await(t, "the node's folder to go with the values", func() error {
		if _, err := os.Stat(m.Path(filepath.Dir(settings.DefaultPath))); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("it is there: %w", err)
		}
		return nil
	})
	r.notRestarted(t, m, before)
}

func TestChartLabelsANodeOnlyAfterItsOwnRestart(t *testing.T) {
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	run := containerdRun(t, m)
	r := installChart(t, "installArgs={--no-restart}")
	r.await(t)
	r.AwaitLog(t, r.pod(t, m), "install", "Restart containerd, then delete this pod")
	if labelled(t, m) || containerdRun(t, m) != run {
		t.Fatalf("labelled: %v, restarted: %v", labelled(t, m), containerdRun(t, m) != run)
	}
	m.Run(t, "systemctl", "restart", "containerd")
	r.replacePod(t, m)
	if !labelled(t, m) {
		t.Error("the node has the handler, and no label")
	}
}

func TestAnnotationWarnings(t *testing.T) {
	c := kube.Shared(t)
	installChart(t, "mode=agent", "annotationWarnings=true", "dashboard.enabled=true")
	apply := func(manifest string) string {
		cmd := c.Command(t, "kubectl", "create", "--dry-run=server", "--filename=-")
		cmd.Stdin = strings.NewReader(manifest)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return string(out)
	}
	pod := func(annotations string) string {
		return strings.Replace(sleeper("p", ""), "{name: p}", "{name: p, annotations: {"+annotations+"}}", 1)
	}
	kube.Await(t, "the policy", func() error {
		if out := apply(pod("reapshim/init: x")); !strings.Contains(out, "Warning") {
			return errors.New(out)
		}
		return nil
	})

	const cronJob = `---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: c}, spec: {schedule: "@daily", jobTemplate: {spec: {template:
  {metadata: {annotations: {reapshim/signals: some}}, spec: {restartPolicy: Never, containers: [{name: app, image: i}]}}}}}}`
	for manifest, want := range map[string]string{
		sleeper("p", ""): "",
		probed("d", ""):  "",
		probed("d", "reapshim/collect.app: eager"): "",
		pod("reapshim/collect.ap: eager"):          "no container of that name",
		pod("reapshim.io/collect: eager"):          "does not know the annotation reapshim.io/collect",
		pod("Reapshim/init: never"):                "does not know",
		probed("d", "reapshim/app.init: never"):    "does not know",
		cronJob:                                    "use pid1 or all",
		strings.Replace(probed("d", ""), "{name: d}", "{name: d, annotations: {reapshim/init: never}}", 1): "belongs on the pod template",
	} {
		if out := apply(manifest); strings.Contains(out, "Warning") != (want != "") || !strings.Contains(out, want) {
			t.Errorf("want %q in:\n%s\nfor:%s", want, out, manifest)
		}
	}
	// The policy and the shim must agree on every value.
	for key, values := range map[string][]string{
		"init": {"never", " auto\n", "no"}, "signals": {"all", "ALL"}, "collect": {"bounded", "off", "false"},
		"grace": {"1s", "1.5h", "8760h", "8761h", "999ms", "30", "1d"}, "max-zombies": {"0", "4194304", "4194305", "-1", "many"},
	} {
		for _, value := range values {
			bad := new(settings.Config).Resolve(map[string]string{"reapshim/" + key: value}).BadAnnotation != ""
			if out := apply(pod(fmt.Sprintf("reapshim/%s: %q", key, value))); strings.Contains(out, "refuses the value") != bad {
				t.Errorf("%s: %q: the shim finds it bad: %v, and the API server:\n%s", key, value, bad, out)
			}
		}
	}
}
