package reapctl

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// The child waits for the exec, or the shell might reap it.
var execOverChild = node.Sh("(" + untilExec + ") & exec sleep 1000")

func TestEveryLeakIsNamed(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	never := map[string]string{"reapshim/init": "never"}
	eager := map[string]string{"reapshim/collect": "eager", "reapshim/grace": "1s"}
	onHost := []oci.SpecOpts{oci.WithHostNamespace(specs.PIDNamespace)}
	for _, test := range []struct {
		name           string
		spec           node.Spec
		probes         int
		settled        func(container) bool
		shape, program string
		text           []string
	}{
		{
			"starts and forgets", node.Spec{Args: forget("4")}, 0, holds(4), "neglected", "fixture",
			[]string{"└─ 4 x wc <defunct> (exit 0)", "It may yet wait for them", "Leaving them for now"},
		}, {
			"kills and forgets", node.Spec{Args: []string{"/fixture", "forget", "4", "sh", "-c", "kill -9 $$"}}, 0, holds(4), "neglected", "fixture",
			[]string{"<defunct> (SIGKILL)", "killing a child does not replace the wait"},
		}, {
			"exec over its children", node.Spec{Args: execOverChild},
			0, holds(1), "neglected", "sleep", []string{"1 x sh <defunct>"},
		}, {
			"leaker at the limit", node.Spec{Args: forget("70"), Pids: 100, Annotations: map[string]string{"reapshim/collect": "off"}},
			0, holds(70), "neglected", "fixture", []string{"used of 100", "Leaving them for now (off)"},
		}, {
			"leaker that stays PID 1", node.Spec{Args: idle, Annotations: never}, 3, holds(3), "orphans", "fixture",
			[]string{"3 x timeout <defunct>", "remove the setting init=never"},
		}, {
			"probes under the stock shim", node.Spec{Shim: node.Stock, Args: idle}, 3, holds(3), "orphans", "fixture",
			[]string{"does not run under reapshim", "An init cures it"},
		}, {
			"PID 1 forgets under the stock shim", node.Spec{Shim: node.Stock, Args: forget("4")}, 0, holds(4), "neglected", "fixture",
			[]string{"They are its own children", "No init helps"},
		}, {
			"reaped by the init", node.Spec{Args: idle}, 3, func(c container) bool { return c.Totals.Init == 3 }, "orphans", "",
			[]string{`most recently "timeout"`, "has reaped 3 orphans"},
		}, {
			"reaped by the shim", node.Spec{Args: idle, Opts: onHost}, 3, func(c container) bool { return c.Totals.Shim == 3 }, "host-orphans", "",
			[]string{"as their subreaper, has reaped 3 orphans"},
		}, {
			"collected already", node.Spec{Args: forget("4"), Annotations: eager},
			0, func(c container) bool { return c.Totals.Collected == 4 && c.Zombies == 0 }, "neglected", "fixture",
			[]string{`has left 4 zombies (4 "wc")`, "has collected 4 zombies"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			c := d.Run(t, test.spec)
			for range test.probes {
				c.Exec(t, "timeout", "5", "true")
			}
			await(t, d, c.ID, test.settled)
			findings := one(t, d, "explain", c.ID).Findings
			if len(findings) != 1 || findings[0].Shape != test.shape || findings[0].Program != test.program {
				t.Errorf("findings: %+v, want one of shape %s that names %q", findings, test.shape, test.program)
			}
			contains(t, expect(t, 0, d, "explain", c.ID, patient), test.text...)
		})
	}
}

func TestCollectNow(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	pod := d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "cart"})
	app := pod.Run(t, node.PodContainerSpec{Name: "app", Args: forget("9")})
	await(t, d, "shop/cart", holds(9))
	events := follow(t, d)

	contains(t, expect(t, 0, d, "collect", "--dry-run", "shop/cart", patient), "shop/cart/app: would collect 9 of 9 zombies", `9 of 9 (9 "wc")`)
	if n := len(app.Zombies(t)); n != 9 {
		t.Fatalf("%d zombies after a dry run, want 9", n)
	}
	if c := one(t, d, "collect", "shop/cart"); c.Due != 9 || c.Collected != 9 || len(app.Zombies(t)) != 0 {
		t.Errorf("collect: %+v, leaving %d zombies", c, len(app.Zombies(t)))
	}
	await(t, d, "shop/cart", func(c container) bool { return c.Totals.Collected == 9 && c.Zombies == 0 })
	events.stdout.Await(t, "shop/cart/app  collector took wc[")
	contains(t, events.stdout.String(), "from fixture: exit 0")
	contains(t, expect(t, 0, d, "collect", app.ID[:8], patient), "no zombies")
}

func TestCollectKeepsTheSafetyChecks(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})

	t.Run("a traced parent", func(t *testing.T) {
		c := d.Run(t, node.Spec{Args: execOverChild})
		await(t, d, c.ID, holds(1))
		trace(t, c.Zombies(t)[0].PPID)

		contains(t, expect(t, 3, d, "collect", c.ID, patient), "collected 0 of 1 zombie", "skipped (traced)")
		contains(t, expect(t, 0, d, "status", c.ID, patient), "cannot collect from sleep[")
	})

	t.Run("the control plane", func(t *testing.T) {
		pod := d.RunPod(t, node.PodSpec{Namespace: "kube-system", Name: "etcd-node1"})
		etcd := pod.Run(t, node.PodContainerSpec{Name: "etcd", Args: forget("3")})
		await(t, d, etcd.ID, holds(3))
		contains(t, expect(t, 3, d, "collect", etcd.ID, patient), "left (left-alone)")
		if n := len(etcd.Zombies(t)); n != 3 {
			t.Errorf("%d zombies are left, want all 3", n)
		}
	})
}

func TestHostileNamesStayText(t *testing.T) {
	t.Parallel()
	const shown = `\x1b[2J\n\t"\xff\u202e) Z`
	d := node.StartDaemon(t, node.Config{})
	bus, events, agent := listen(t, d), follow(t, d), startAgent(t, d)
	outputs := map[string]string{}
	for _, shim := range []node.Shim{node.Stock, node.Ours} {
		spec := onCommand(t)
		// An OCI spec cannot hold the invalid byte. A process is named after the link that it runs.
		spec.Shim, spec.Args = shim, node.Sh(`link=/tmp/$(printf '\033[2J\n\t"\377\342\200\256) Z'); ln -s `+loadgen.Path+` "$link"; exec "$link"`)
		spec.Annotations = map[string]string{
			"io.kubernetes.cri.sandbox-namespace": "a\nb", "io.kubernetes.cri.sandbox-name": "\x1b]0;x\a" + shim.Handler(),
			"io.kubernetes.cri.container-name": "\t",
		}
		c := d.Run(t, spec)
		loadgen.Do(t, c, "orphans", 3)
		loadgen.Do(t, c, "leak", 3)
		got := await(t, d, c.ID, func(c container) bool { return c.Zombies+c.Totals.Init == 6 && c.Zombies >= 3 })
		if got.Parents[0].Name != shown {
			t.Errorf("the parent is %q, want %q", got.Parents[0].Name, shown)
		}
		outputs["status "+c.ID] = expect(t, 0, d, "status", c.ID, patient)
		outputs["explain "+c.ID] = expect(t, 0, d, "explain", c.ID, patient)
		if shim == node.Ours {
			outputs["collect"] = expect(t, 0, d, "collect", c.ID, patient)
		}
	}
	outputs["events"] = events.stdout.Await(t, "from "+shown)
	outputs["ctr events"] = bus.stdout.Await(t, `"parent"`)
	outputs["metrics"] = agent.await(t, `by="collector",container="\\t",namespace="a\\nb",pod="\\x1b]0;x\\areap"} 3`)

	for what, output := range outputs {
		if !utf8.ValidString(output) || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s printed %q", what, output)
		}
		if named := strings.Contains(output, "[2J"); named == (what == "metrics") {
			t.Errorf("%s names the process: %v\n%s", what, named, output)
		}
	}
}

func TestAPIExampleRuns(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{Args: forget("2")})
	await(t, d, c.ID, holds(2))
	example := start(t, exec.Command(node.Build(t, "./shim/api/example"), c.Bundle()))
	example.stdout.Await(t, c.ID+" holds 2 zombies")
	c.Exec(t, "sh", "-c", "(sleep 0.1; exit 2) &")
	example.stdout.Await(t, "the init took status 2 of sh")

	// A reader does not keep the shim alive, and its stream ends cleanly.
	c.Delete(t)
	if complaint := example.stderr.AwaitEOF(t); complaint != "" {
		t.Errorf("the example ended with: %s", complaint)
	}
}
