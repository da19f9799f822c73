package reapctl

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

type finding struct {
	Verdict, Cause, What, Outlook, Fix, Language string
	Zombies, Parents, Collected                  int
}

// awaitFinding runs explain until its first finding is as wanted, and returns the
// text. stir, if not nil, runs again and again meanwhile.
func awaitFinding(t *testing.T, c *node.Container, stir func(), wanted func(finding) bool) string {
	t.Helper()
	var last []finding
	defer func() {
		if t.Failed() {
			t.Logf("the last findings: %+v", last)
		}
	}()
	node.Eventually(t, "the wanted finding", func() bool {
		var out []byte
		done := make(chan struct{})
		cmd := command(t, c.Daemon, "explain", c.ID, "-o", "json", patient)
		go func() {
			defer close(done)
			out, _ = cmd.Output()
		}()
		for finished := false; !finished; {
			if stir != nil {
				stir()
			}
			time.Sleep(500 * time.Millisecond)
			select {
			case <-done:
				finished = true
			default:
			}
		}
		var document struct {
			Containers [1]struct{ Findings []finding }
		}
		node.Must(t, json.Unmarshal(out, &document))
		last = document.Containers[0].Findings
		return len(last) == 1 && wanted(last[0])
	})
	return last[0].What + " " + last[0].Outlook + " " + last[0].Fix
}

func TestTheCauseIsNamedByWhoeverLooks(t *testing.T) {
	t.Parallel()
	alone, withAgent := node.StartDaemon(t, node.Config{}), node.StartDaemon(t, node.Config{})
	startAgent(t, withAgent, "--collect", "--interval=1s")
	for name, who := range map[string]struct {
		d        *node.Daemon
		shim     node.Shim
		collects bool
	}{"shim": {alone, node.Default, true}, "agent": {withAgent, node.Stock, true}, "nobody": {alone, node.Stock, false}} {
		// Where somebody collects, the cause must be known after that.
		is := func(cause string) func(finding) bool {
			if who.collects {
				return func(f finding) bool { return f.Cause == cause && f.Collected > 0 && f.Verdict == "contained" }
			}
			return func(f finding) bool { return f.Cause == cause && f.Verdict != "contained" }
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := func(spec node.Spec) *node.Container {
				spec.Shim = who.shim
				return who.d.Run(t, spec)
			}
			helpers := run(node.Spec{Args: []string{"/fixture", "repeat", "400", "sh", "-c", "sleep 0.1 &"}})
			own := run(node.Spec{Args: []string{"/fixture", "neglect", "forget", "0", "400", "10000"}, Opts: []oci.SpecOpts{oci.WithMemoryLimit(64 << 20)}})
			entrypoint := run(node.Spec{Args: node.Sh("sleep 3.5; sleep 2 & exec /fixture idle")})
			probed := run(node.Spec{Args: []string{"sleep", "1000"}})
			inC := run(onCommand(t))

			probe := func() { probed.Exec(t, "timeout", "1", "true") }
			contains(t, awaitFinding(t, probed, probe, is("exec")), "orphans of `timeout ... true`", "Take `timeout` out")
			contains(t, awaitFinding(t, helpers, nil, is("helpers")), "(fixture → sh → sleep)", "An init cures it")
			contains(t, awaitFinding(t, entrypoint, nil, is("entrypoint")), "`helper & exec program`")

			// Only the record of forks tells this PID 1's children from orphans.
			leak := func() { loadgen.Do(t, inC, "leak", 1) }
			contains(t, awaitFinding(t, inC, leak, func(f finding) bool { return f.Cause == "own-children" && f.Verdict == "holding" }), "may yet wait")

			contains(t, awaitFinding(t, own, nil, func(f finding) bool { return is("own-children")(f) && f.Language == "go" }),
				"Cmd.Wait", "No init helps", "fill a memory limit of 64 MiB")
			page := expect(t, 0, who.d, "explain", own.ID, patient)
			if !regexp.MustCompile(`neglect\.go:\d+, where main\.abandon calls`).MatchString(page) {
				t.Errorf("the line is not named:\n%s", page)
			}
		})
	}
}

func TestLikeWorkersAreOneFinding(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{Args: node.Sh("for i in 1 2 3 4 5 6; do /fixture forget 5 wc & done; wait")})
	awaitFinding(t, c, nil, func(f finding) bool { return f.Parents == 6 && f.Zombies == 30 })
	contains(t, expect(t, 0, d, "explain", c.ID, patient), "6 x fixture └─ 30 x wc <defunct>", `6 processes named "fixture" hold 30 zombies`)
}

func TestExplainPointsPostgreSQLToTheInit(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	for shim, atRisk := range map[node.Shim]bool{node.Stock: true, node.Default: true, node.Ours: false} {
		c := d.Run(t, node.Spec{Shim: shim, Args: node.Sh("ln -s /fixture /tmp/postgres; exec /tmp/postgres idle")})
		c.Stdout.Await(t, "ready")
		if page := expect(t, 0, d, "explain", c.ID, patient); strings.Contains(page, "PostgreSQL is PID 1") != atRisk {
			t.Errorf("under %s:\n%s", shim, page)
		}
	}
}

func TestEventsFollowALeakAndABatch(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	kubeconfig, posted := mockAPIServer(t)
	startAgent(t, d, "--pod-events", "--kubeconfig", kubeconfig, "--leak-after=1s", "--leak-zombies=25")
	pod := func(name string, args []string) *node.PodContainer {
		return d.RunPod(t, node.PodSpec{Namespace: name, Name: name}).Run(t, node.PodContainerSpec{Name: name, Args: args})
	}
	batch := pod("batch", node.Sh("/fixture forget 25 wc & echo $! >/tmp/pid; wait; sleep 1000"))
	pod("leak", forget("25"))
	posted.Await(t, `Container batch: \"fixture\"`)
	posted.Await(t, `Container leak: \"fixture\"`)

	batch.Exec(t, node.Sh("kill $(cat /tmp/pid)")...)
	expect(t, 0, d, "collect", "leak/leak", patient)
	posted.Await(t, `"reason":"ZombiesGone","message":"Container batch: \"fixture\" now holds 0 of the 25`)
	events := posted.Await(t, `"reason":"ZombiesCollected","message":"Container leak: Since the last event, reapshim has collected 25 zombies`)
	if strings.Contains(events, "does not wait") || strings.Count(events, `"type":"Normal"`) != 2 {
		t.Errorf("the events are:\n%s", events)
	}
}

// It changes the node config, so it is not parallel.
func TestARehearsalTellsALeakFromABatch(t *testing.T) {
	node.SetConfig(t, "report-only = true")
	d := node.StartDaemon(t, node.Config{})
	kubeconfig, posted := mockAPIServer(t)
	startAgent(t, d, "--collect", "--pod-events", "--kubeconfig", kubeconfig)
	for name, args := range map[string][]string{"leak": {"env", "DROP=1", "/fixture", "forget", "12", "wc"}, "batch": forget("12")} {
		c := d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: "shop", Name: name}).Run(t, node.PodContainerSpec{Name: "app", Args: args})
		awaitZombies(t, c, 12)
	}
	events := posted.Await(t, "Without it, reapshim would have collected")
	node.Eventually(t, "the whole forecast", func() bool {
		return strings.Contains(expect(t, 0, d, "status", "shop/", patient), "leaking, would collect 12")
	})
	contains(t, expect(t, 0, d, "status", "shop/", patient), "holding, would collect 0", "would have collected 12 of 24 zombies, from 1 container")
	contains(t, expect(t, 0, d, "collect", "--dry-run", "shop/", patient), "would have collected 12 of 12 (evidence)", "would leave them (unproven)")
	contains(t, expect(t, 0, d, "explain", "shop/batch", patient), "would leave them (unproven)")
	if strings.Contains(events, "batch-") {
		t.Errorf("the batch is warned:\n%s", events)
	}
}
