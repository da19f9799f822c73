//go:build bench

package bench

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

// Starts and probes are compared by their means. Their times have two peaks, and a
// median jumps between the two.
func millisecondsSince(began time.Time) float64 { return time.Since(began).Seconds() * 1000 }

// contender is a shim, and whether it is to add our init.
type contender struct {
	shim node.Shim
	init bool
}

// starters has the peer first.
var starters = []contender{{shim: node.Stock}, {node.Ours, true}, {node.Ours, false}}

func (c contender) annotations() map[string]string {
	return map[string]string{"reapshim/init": map[bool]string{true: "auto", false: "never"}[c.init]}
}

func (c contender) check(t *testing.T, decision func(node.T) node.Decision) {
	if c.shim == node.Ours && decision(t).Injected != c.init {
		t.Fatalf("the container is not the one to be measured: %s", decision(t).Detail)
	}
}

func measureStart(t *testing.T) {
	d := startDaemon(t)
	report := func(where string, times []series) {
		for i, init := range []string{"with our init", "without it"} {
			comparison{
				what: "container start, " + where + ", " + init, unit: "ms",
				ours: times[i+1], peer: times[0], peerName: "stock shim", summary: series.mean,
			}.print()
		}
	}
	report("in a shim of its own", interleave(scaled(200), len(starters), func(i int) float64 { return runOnce(t, d, starters[i]) }))

	var pods []*node.Pod
	for _, c := range starters {
		pods = append(pods, d.RunPod(t, node.PodSpec{Shim: c.shim, Annotations: c.annotations()}))
	}
	report("in a running pod", interleave(scaled(200), len(starters), func(i int) float64 { return startInPod(t, pods[i], starters[i]) }))
}

// runOnce times `true` from the request for its task to its exit. The snapshot
// is made before, since no shim has a part in that.
func runOnce(t *testing.T, d *node.Daemon, who contender) float64 {
	var began time.Time
	mark := func(context.Context, *client.Client, *client.TaskInfo) error {
		began = time.Now()
		return nil
	}
	c := d.Run(t, node.Spec{Shim: who.shim, Annotations: who.annotations(), Args: []string{"true"}, TaskOpts: []client.NewTaskOpts{mark}})
	code := c.Wait(t)
	took := millisecondsSince(began)
	if code != 0 {
		t.Fatalf("true exited with %d", code)
	}
	who.check(t, c.Decision)
	c.Delete(t)
	return took
}

// startInPod times CreateContainer and StartContainer, as a kubelet sees them.
func startInPod(t *testing.T, pod *node.Pod, who contender) float64 {
	began := time.Now()
	c := pod.Run(t, node.PodContainerSpec{Args: idle})
	took := millisecondsSince(began)
	who.check(t, c.Decision)
	_, err := pod.Daemon.CRI.RemoveContainer(node.Context(t, node.CRINamespace), &cri.RemoveContainerRequest{ContainerId: c.ID})
	node.Must(t, err)
	return took
}

func measureExec(t *testing.T) {
	d := startDaemon(t)
	var targets []*node.PodContainer
	for _, shim := range shims {
		targets = append(targets, d.RunPod(t, node.PodSpec{Shim: shim}).Run(t, node.PodContainerSpec{Args: idle}))
	}
	mustInject(t, targets[1].Decision(t))
	probes := interleave(scaled(400), len(shims), func(i int) float64 {
		began := time.Now()
		probe(t, targets[i])
		return millisecondsSince(began)
	})
	comparison{what: "exec probe", unit: "ms", ours: probes[1], peer: probes[0], peerName: "stock shim", summary: series.mean}.print()
}

// measureOutput times the shim's copying of a process's output into its FIFO.
func measureOutput(t *testing.T) {
	const megabytes = 128
	d := startDaemon(t)
	var targets []*node.Container
	for _, shim := range shims {
		targets = append(targets, d.Run(t, node.Spec{Shim: shim, Args: idle}))
	}
	rates := interleave(scaled(40), len(shims), func(i int) float64 {
		c := targets[i]
		ctx := c.Context(t)
		spec, err := c.Record.Spec(ctx)
		node.Must(t, err)
		spec.Process.Args = []string{"dd", "if=/dev/zero", "bs=64k", fmt.Sprint("count=", megabytes*16)}
		var received byteCount
		dd, err := c.Task.Exec(ctx, "dd", spec.Process, cio.NewCreator(cio.WithStreams(nil, &received, io.Discard), cio.WithFIFODir(t.TempDir())))
		node.Must(t, err)
		node.Must(t, dd.Start(ctx))
		dd.IO().Wait()
		exited, err := dd.Wait(ctx)
		node.Must(t, err)
		<-exited
		_, err = dd.Delete(ctx)
		node.Must(t, err)
		if received.bytes != megabytes<<20 {
			t.Fatalf("%d bytes arrived, not %d MB", received.bytes, megabytes)
		}
		return megabytes / received.last.Sub(received.first).Seconds()
	})
	comparison{what: "standard output", unit: "MB/s", ours: rates[1], peer: rates[0], peerName: "stock shim"}.print()
}

// byteCount notes how much was written to it, and when.
type byteCount struct {
	bytes       int
	first, last time.Time
}

func (c *byteCount) Write(data []byte) (int, error) {
	if c.last = time.Now(); c.bytes == 0 {
		c.first = c.last
	}
	c.bytes += len(data)
	return len(data), nil
}

func probe(t *testing.T, c *node.PodContainer) {
	if result := c.Exec(t, "true"); result.Code != 0 {
		t.Fatalf("the probe failed: %+v", result)
	}
}
