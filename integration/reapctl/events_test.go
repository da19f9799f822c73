package reapctl

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// listen starts plain ctr events, and returns once it has subscribed.
func listen(t *testing.T, d *node.Daemon) background {
	t.Helper()
	ctr, n := start(t, d.Ctr("events")), 0
	node.Eventually(t, "ctr events to subscribe", func() bool {
		n++
		finish(t, d.Ctr("namespaces", "create", fmt.Sprintf("marker-%d-%d", ctr.Process.Pid, n)))
		return strings.Contains(ctr.stdout.String(), "/namespaces/create")
	})
	return ctr
}

// onBus returns the fields of our events, and how many exits they stand for.
func onBus(t *testing.T, ctr background) (records []map[string]string, total int) {
	t.Helper()
	for line := range strings.Lines(ctr.stdout.String()) {
		_, rest, ours := strings.Cut(line, " /reap/")
		if !ours || !strings.HasSuffix(line, "\n") {
			continue
		}
		topic, payload, _ := strings.Cut(rest, " ")
		var event struct{ Annotations map[string]string }
		node.Must(t, json.Unmarshal([]byte(payload), &event))
		if topic == "exit" {
			records = append(records, event.Annotations)
			total++
		} else {
			n, err := strconv.Atoi(event.Annotations["count"])
			node.Must(t, err)
			total += n
		}
	}
	return records, total
}

// awaitTotal fails for a count that is too high as well as for one too low.
func awaitTotal(t *testing.T, where string, want int, total func() int) {
	t.Helper()
	got := 0
	defer func() {
		if got != want {
			t.Errorf("%s counts %d exits, want %d", where, got, want)
		}
	}()
	node.Eventually(t, where+" to count every exit", func() bool { got = total(); return got >= want })
}

func awaitBus(t *testing.T, ctr background, want int) (records []map[string]string) {
	t.Helper()
	awaitTotal(t, "ctr events", want, func() (total int) { records, total = onBus(t, ctr); return total })
	return records
}

func awaitStream(t *testing.T, output *node.Output, want int) (events []event) {
	t.Helper()
	awaitTotal(t, "reapctl events", want, func() (total int) { events, total = parseEvents(t, output.String()); return total })
	return events
}

func awaitStatus(t *testing.T, c *node.Container, want int) {
	t.Helper()
	awaitTotal(t, "reapctl status", want, func() int { return one(t, c.Daemon, "status", c.ID).Totals.Init })
}

func TestPlainCtrPrintsEveryKindOfRecord(t *testing.T) {
	for _, version := range node.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			d := node.StartDaemon(t, node.Config{Version: version})
			ctr := listen(t, d)
			private := d.Run(t, node.Spec{Args: forget("1")})
			host := d.Run(t, node.Spec{Args: idle, Opts: []oci.SpecOpts{oci.WithHostNamespace(specs.PIDNamespace)}})
			await(t, d, private.ID, holds(1))

			const orphan = `(while [ -e /proc/$$ ]; do sleep 0.05; done; exit 2) & echo $!`
			want := map[string]string{
				"init":      fmt.Sprintf("%s %s sh 2 ", private.ID, strings.TrimSpace(private.Exec(t, "sh", "-c", orphan).Stdout)),
				"shim":      fmt.Sprintf("%s %s  2 ", host.ID, strings.TrimSpace(host.Exec(t, "sh", "-c", orphan).Stdout)),
				"collector": fmt.Sprintf("%s %s wc 0 fixture", private.ID, strings.TrimSpace(private.Exec(t, "pidof", "wc").Stdout)),
			}
			expect(t, 0, d, "collect", private.ID, patient)

			// Three records, so neither runc nor an exec nor the helper made one.
			for _, r := range awaitBus(t, ctr, 3) {
				if got := strings.Join([]string{r["container"], r["pid"], r["name"], r["status"], r["parent"]}, " "); got != want[r["by"]] || r["time"] == "" {
					t.Errorf("by %s: %v, want %q", r["by"], r, want[r["by"]])
				}
			}
			if n := strings.Count(ctr.stdout.String(), " /tasks/exit "); n > 3 {
				t.Errorf("%d events on /tasks/exit for 3 execs", n)
			}
		})
	}
}

func TestEventsFollowsNewContainers(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	all, filtered := follow(t, d, "-o", "json"), follow(t, d, "shop/cart")

	// Each leaves its orphan before reapctl can have seen the container.
	early := node.Sh("(exit 3 &); exec sleep 1000")
	d.Run(t, node.Spec{ID: "other", Args: early})
	pod := d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "cart"})
	pod.Run(t, node.PodContainerSpec{Name: "app", Args: early})
	awaitStream(t, all.stdout, 2)
	pod.Run(t, node.PodContainerSpec{Name: "late", Args: early})

	var names []string
	for _, e := range awaitStream(t, all.stdout, 3) {
		if e.Exit == nil || e.Exit.By != "init" || e.Exit.Status != 3 || e.Exit.Name != "sh" {
			t.Errorf("event: %+v", e)
		}
		names = append(names, e.Container.Pod.Name+"/"+e.Container.Name)
	}
	contains(t, strings.Join(names, " "), "cart/app", "cart/late")
	if text := filtered.stdout.Await(t, "shop/cart/late  init reaped sh["); strings.Count(text, ": exit 3\n") > 2 || strings.Contains(text, "other") {
		t.Errorf("for one pod:\n%s", text)
	}
	awaitStream(t, follow(t, d, "-o", "json", "--replay").stdout, 3)

	node.Must(t, all.Process.Signal(syscall.SIGINT))
	all.stderr.AwaitEOF(t)
	if err := all.Wait(); err != nil {
		t.Errorf("after Ctrl-C: %v", err)
	}
}

func TestEventsAreNotRepeatedWhenAContainerRestarts(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	pod := d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "cart"})
	events := follow(t, d, "-o", "json", "shop/cart/app", "shop/marker")
	for life := 1; life <= 2; life++ {
		app := pod.Run(t, node.PodContainerSpec{Name: "app", Args: idle})
		app.Exec(t, "timeout", "1", "true")
		awaitStream(t, events.stdout, 2*life-1)
		app.Stop(t, 0)
		_, err := d.CRI.RemoveContainer(node.Context(t, node.CRINamespace), &cri.RemoveContainerRequest{ContainerId: app.ID})
		node.Must(t, err)
		// When reapctl has found a later pod, it has found the container gone.
		d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "marker"}).Run(t, node.PodContainerSpec{Args: node.Sh("(true &); exec sleep 1000")})
		awaitStream(t, events.stdout, 2*life)
	}
}

func TestStormIsCountedExactly(t *testing.T) {
	t.Parallel()
	const orphans = 10_000
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, onCommand(t))
	ctr, events := listen(t, d), follow(t, d, "-o", "json")

	// One reader is stopped outright. Another runs, but nobody reads its output.
	stopped := follow(t, d, "-o", "json")
	thaw := freeze(t, stopped.Process.Pid)
	paged := command(t, d, "events", "-o", "json", "--replay", patient)
	pager, err := paged.StdoutPipe()
	node.Must(t, err)
	node.Must(t, paged.Start())
	defer func() { _, _ = paged.Process.Kill(), paged.Wait() }()

	c.Type(t, fmt.Sprintln("orphans", orphans))
	if result := c.Exec(t, "echo", "probe"); result.Stdout != "probe\n" {
		t.Errorf("an exec in the storm: %+v", result)
	}
	t.Log(c.Stdout.Await(t, "done orphans"))
	awaitStatus(t, c, orphans)
	awaitStream(t, events.stdout, orphans)
	if records := awaitBus(t, ctr, orphans); len(records) == 0 || len(records) > orphans/4 {
		t.Errorf("%d records on the bus, want a few", len(records))
	}
	ctr.stdout.Await(t, " /tasks/exit ")

	thaw()
	awaitStream(t, stopped.stdout, orphans)
	awaitStream(t, node.Collect(pager), orphans)
}

func TestCountsSurviveAStalledShim(t *testing.T) {
	t.Parallel()
	const orphans = 4000 // more than the init's pipe holds
	d := node.StartDaemon(t, node.Config{})
	spec := onCommand(t)
	spec.Args = node.Sh("mkfifo /tmp/go; " + loadgen.Path + " </tmp/go >/tmp/log")
	c := d.Run(t, spec)
	c.Exec(t, "timeout", "1", "true")
	awaitStatus(t, c, 1)

	// With the shim stopped, only the container's files reach it.
	root := fmt.Sprintf("/proc/%d/root", c.PID())
	thaw := freeze(t, c.ShimPID(t))
	node.Must(t, os.WriteFile(root+"/tmp/go", fmt.Appendln(nil, "orphans", orphans), 0))
	node.Eventually(t, "the storm to pass", func() bool {
		log, _ := os.ReadFile(root + "/tmp/log")
		return strings.Contains(string(log), "done") && len(c.Zombies(t)) == 0
	})
	thaw()
	awaitStatus(t, c, 1+orphans)
}

func TestCountsSurviveContainerdBeingAway(t *testing.T) {
	t.Parallel()
	const orphans = 500
	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, onCommand(t))
	ctr, events := listen(t, d), follow(t, d, "-o", "json")

	thaw := freeze(t, d.PID())
	loadgen.Do(t, c, "orphans", orphans)
	awaitStream(t, events.stdout, orphans)
	thaw()
	awaitBus(t, ctr, orphans)

	d.Kill(t)
	loadgen.Do(t, c, "orphans", orphans)
	awaitStatus(t, c, 2*orphans)
	awaitStream(t, events.stdout, 2*orphans)

	// The shim would hand over its sum before ctr has subscribed again. So
	// containerd comes back under another name, and the shim finds it last.
	old := d.Address
	d.Address += "2"
	link := func(suffix string) {
		node.Must(t, os.Remove(old+suffix))
		node.Must(t, os.Symlink(d.Address+suffix, old+suffix))
	}
	link("")
	d.Start(t)
	ctr = listen(t, d)
	link(".ttrpc")
	awaitBus(t, ctr, orphans)
}
