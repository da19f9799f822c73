package reapctl

import (
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

func TestMistypedAnnotationsAreNamedAndFailNothing(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "web", Annotations: map[string]string{
		"reapshim/collect.ap": "off", "reapshim.io/collect": "off", "Reapshim/init": "never", "reapshim/app.init": "never", "reapshim/grace": "1m",
	}}).Run(t, node.PodContainerSpec{Name: "app", Args: idle})
	suggestions := []string{
		"reapshim/collect.ap is ignored: write reapshim/collect.app.", "reapshim.io/collect is ignored: write reapshim/collect.",
		"Reapshim/init is ignored: write reapshim/init.", "reapshim/app.init is ignored: write reapshim/init.app.",
	}
	contains(t, expect(t, 0, d, "explain", "shop/web"), append(suggestions, "grace=1m0s (the annotation reapshim/grace)", "collect=auto (the default)", "restart")...)
	contains(t, run(t, d, "doctor").Stdout, append(suggestions, "warning annotations shop/web")...)
}

func TestABadAnnotationIsExplained(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	for name, shim := range map[string]node.Shim{"ours": node.Default, "stock": node.Stock} {
		pod := d.RunPod(t, node.PodSpec{Namespace: "shop", Name: name, Shim: shim, Annotations: map[string]string{"reapshim/collect": "false"}})
		pod.Run(t, node.PodContainerSpec{Name: "app", Args: forget("2")}).AwaitLog(t, "ready")
		contains(t, expect(t, 0, d, "explain", "shop/"+name, patient), "left alone", `"false" is not allowed`)
		contains(t, run(t, d, "doctor").Stdout, "warning annotations shop/"+name, `"false" is not allowed`)
	}
}

func TestCheckConfig(t *testing.T) {
	t.Parallel()
	d, file := node.StartDaemon(t, node.Config{}), t.TempDir()+"/config.toml"
	node.WriteFile(t, file, "grace = '2m'\n[[rule]]\nnamespace = ['shop', 'CI']\ncollect = 'off'\n")
	contains(t, expect(t, 0, d, "check-config", file, "--for", "shop/app", "--annotation", "reapshim/init=never"),
		`line 3: namespace = "CI"`, "init never the annotation reapshim/init", "collect off rule 1", "grace 2m0s the node config")
	contains(t, expect(t, 0, d, "check-config", file, "--for", "kube-system/etcd"), "collect off etcd and the API server are left alone")
	contains(t, expect(t, 3, d, "check-config", file, "--annotation", "reapshim/init=no"), "it is left alone")
	node.WriteFile(t, file, "\ncollect = off\n")
	contains(t, expect(t, 3, d, "check-config", file), `line 2: put the value in quotes: collect = "off"`)

	const unit = "[[unit]]\nname = ['api', 'job.scope']\n"
	node.WriteFile(t, file, unit)
	contains(t, expect(t, 3, d, "check-config", file), "stock shim", `line 1: key "unit": unknown`)
	for _, name := range []string{"/units.toml", "/new.toml"} {
		units := t.TempDir() + name
		node.WriteFile(t, units, unit)
		contains(t, expect(t, 0, d, "check-config", units), "valid as /etc/reapshim/units.toml", "api.service", "job.scope")
		contains(t, expect(t, 2, d, "check-config", units, "--for", "shop/app"), "a file of units")
		node.WriteFile(t, units, unit+"grace = 5\n")
		contains(t, expect(t, 3, d, "check-config", units), "collect from no unit", `line 3: unit 1: key "grace"`)
	}
	units := t.TempDir() + "/units.toml"
	node.WriteFile(t, units, "grace = '2m'\n")
	contains(t, expect(t, 3, d, "check-config", units), "use version and [[unit]]")
}
