//go:build bench

package bench

import (
	"context"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/client"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

func millisecondsSince(began time.Time) float64 { return time.Since(began).Seconds() * 1000 }

func measureStart(t *testing.T) {
	d := startDaemon(t)
	alone := interleave(scaled(200), len(shims), func(i int) float64 { return runOnce(t, d, shims[i]) })
	comparison{
		what: "container start, with a shim of its own", unit: "ms",
		ours: alone[1], peer: alone[0], peerName: "stock shim", goal: atMost(1.03),
	}.print()

	var pods []*node.Pod
	for _, shim := range shims {
		pods = append(pods, d.RunPod(t, node.PodSpec{Shim: shim}))
	}
	inPod := interleave(scaled(120), len(shims), func(i int) float64 { return startInPod(t, pods[i], shims[i]) })
	comparison{
		what: "container start, in a running pod", unit: "ms",
		ours: inPod[1], peer: inPod[0], peerName: "stock shim", goal: atMost(1.03),
	}.print()
}

// runOnce times `true` from the request for its task to its exit. The snapshot
// is made before, since no shim has a part in that.
func runOnce(t *testing.T, d *node.Daemon, shim node.Shim) float64 {
	var began time.Time
	mark := func(context.Context, *client.Client, *client.TaskInfo) error {
		began = time.Now()
		return nil
	}
	c := d.Run(t, node.Spec{Shim: shim, Args: []string{"true"}, TaskOpts: []client.NewTaskOpts{mark}})
	code := c.Wait(t)
	took := millisecondsSince(began)
	if code != 0 {
		t.Fatalf("true exited with %d", code)
	}
	if shim == node.Ours {
		mustInject(t, c.Decision(t))
	}
	c.Delete(t)
	return took
}

// startInPod times CreateContainer and StartContainer, as a kubelet sees them.
func startInPod(t *testing.T, pod *node.Pod, shim node.Shim) float64 {
	began := time.Now()
	c := pod.Run(t, node.PodContainerSpec{Args: idle})
	took := millisecondsSince(began)
	if shim == node.Ours {
		mustInject(t, c.Decision(t))
	}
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
	comparison{what: "exec probe", unit: "ms", ours: probes[1], peer: probes[0], peerName: "stock shim", goal: atMost(1.02)}.print()
}

func probe(t *testing.T, c *node.PodContainer) {
	if result := c.Exec(t, "true"); result.Code != 0 {
		t.Fatalf("the probe failed: %+v", result)
	}
}
