//go:build bench

package bench

import (
	"bufio"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/ttrpc"
	"github.com/containerd/typeurl/v2"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/shim/api"
)

// phases cuts `runc exec` at lines of its debug log. Each phase ends at its mark.
var phases = []struct{ what, mark string }{
	{"loads the container, starts `runc init`", "=> nsexec container setup"},
	{"enters the namespaces", "<= nsexec container setup"},
	{"starts Go again in `runc init`", "child process in init()"},
	{"joins the cgroups, drops rights", "about to exec"},
}

// profileProbe sends the same probe in at each layer. What a layer takes is the
// difference to the one below it, so no program has to be changed or traced.
func profileProbe(t *testing.T) {
	d := startDaemon(t)
	c := d.RunPod(t, node.PodSpec{}).Run(t, node.PodContainerSpec{Args: idle})
	runc, busybox := node.Program(t, "runc"), node.Program(t, "busybox")
	runcExec := []string{"--root", "/run/containerd/runc/" + node.CRINamespace, "exec", c.ID, "true"}
	timed := func(do func()) func() float64 {
		return func() float64 {
			began := time.Now()
			do()
			return millisecondsSince(began)
		}
	}
	command := func(name string, args ...string) func() float64 {
		return timed(func() { output(t, exec.Command(name, args...)) })
	}
	marks := make([]series, len(phases)+1) // when each phase ended, as a share of the call
	layers := []func() float64{
		timed(func() { probe(t, c) }),
		timed(func() {
			_, err := d.CRI.Version(node.Context(t, node.CRINamespace), &cri.VersionRequest{})
			node.Must(t, err)
		}),
		throughShim(t, c),
		command(runc, runcExec...),
		command(runc, "--version"),
		command(busybox, "true"),
		func() float64 {
			ends := markPhases(t, exec.Command(runc, append([]string{"--debug"}, runcExec...)...))
			for i, end := range ends {
				marks[i] = append(marks[i], end/ends[len(phases)])
			}
			return 0
		},
	}
	times := interleave(scaled(100), len(layers), func(i int) float64 { return layers[i]() })
	whole, roundTrip, shim, inRunc, startUp, bare := times[0], times[1], times[2], times[3], times[4], times[5]

	fmt.Printf("\none exec probe, end to end (n=%d; means, so that the parts add up)\n", len(whole))
	line := func(what string, s series) {
		e := bootstrap(s, s, func(a, _ series) float64 { return a.mean() })
		fmt.Printf("  %-48s %6.2f ms ± %-5.2f %5.1f%%\n", what, e.value, (e.high-e.low)/2, 100*e.value/whole.mean())
	}
	line("in all", whole)
	line("client: a round trip to CRI", roundTrip)
	line("containerd", whole.minus(roundTrip).minus(shim))
	line("shim", shim.minus(inRunc))
	line("runc", inRunc)
	line("  starts up", startUp)
	previous := startUp
	for i, mark := range marks {
		end := make(series, len(inRunc))
		for round := range end {
			end[round] = inRunc[round] * mark[round+1] // after the warm-up
		}
		if i < len(phases) {
			line("  "+phases[i].what, end.minus(previous))
		} else {
			line("  runs the command, and exits", end.minus(previous))
		}
		previous = end
	}
	fmt.Println("the most that a shim could save")
	line("if it took no time itself", shim.minus(inRunc))
	line("if it also did runc's work, in no time", shim.minus(bare))
}

// throughShim returns a function that makes containerd's four calls of a probe
// on the shim's socket, and times them.
func throughShim(t *testing.T, c *node.PodContainer) func() float64 {
	d, ctx := c.Pod.Daemon, node.Context(t, node.CRINamespace)
	address, err := api.Address(d.Bundle(node.CRINamespace, c.Pod.ID))
	node.Must(t, err)
	conn, err := net.Dial("unix", strings.TrimPrefix(address, "unix://"))
	node.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	tasks := taskapi.NewTTRPCTaskClient(ttrpc.NewClient(conn))
	record, err := d.Client.LoadContainer(ctx, c.ID)
	node.Must(t, err)
	spec, err := record.Spec(ctx)
	node.Must(t, err)
	spec.Process.Args = []string{"true"}
	process, err := typeurl.MarshalAnyToProto(spec.Process)
	node.Must(t, err)

	const id = "probe"
	dir := t.TempDir()
	return func() float64 {
		ctx := node.Context(t, node.CRINamespace)
		paths, err := cio.NewFIFOSetInDir(dir, id, false)
		node.Must(t, err)
		paths.Stdin = ""
		fifos, err := cio.NewDirectIO(ctx, paths)
		node.Must(t, err)
		defer fifos.Close()

		began := time.Now()
		_, err = tasks.Exec(ctx, &taskapi.ExecProcessRequest{ID: c.ID, ExecID: id, Stdout: paths.Stdout, Stderr: paths.Stderr, Spec: process})
		node.Must(t, err)
		_, err = tasks.Start(ctx, &taskapi.StartRequest{ID: c.ID, ExecID: id})
		node.Must(t, err)
		_, err = tasks.Wait(ctx, &taskapi.WaitRequest{ID: c.ID, ExecID: id})
		node.Must(t, err)
		deleted, err := tasks.Delete(ctx, &taskapi.DeleteRequest{ID: c.ID, ExecID: id})
		if err != nil || deleted.GetExitStatus() != 0 {
			t.Fatalf("the probe gave %v, %v", deleted, err)
		}
		return millisecondsSince(began)
	}
}

// markPhases returns when each phase's mark arrived, and then when runc exited.
// The log's own times count whole seconds.
func markPhases(t *testing.T, runc *exec.Cmd) (ends []float64) {
	log, err := runc.StderrPipe()
	node.Must(t, err)
	began := time.Now()
	node.Must(t, runc.Start())
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if len(ends) < len(phases) && strings.Contains(lines.Text(), phases[len(ends)].mark) {
			ends = append(ends, millisecondsSince(began))
		}
	}
	node.Must(t, runc.Wait())
	if len(ends) < len(phases) {
		t.Fatalf("this runc does not log %q", phases[len(ends)].mark)
	}
	return append(ends, millisecondsSince(began))
}
