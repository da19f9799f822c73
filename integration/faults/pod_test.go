//go:build faults

package faults

import (
	"slices"
	"syscall"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// TestPod repeats the kills on a running pod, because CRI recovers and cleans up
// in ways of its own. The status is the one that a kubelet sees.
func TestPod(t *testing.T) {
	t.Parallel()
	type victim struct {
		d           *node.Daemon
		first, shim procfs.Stat
	}
	for _, f := range []struct {
		name   string
		strike func(*testing.T, victim)
		status []int32 // any of these
		kept   bool
	}{
		{"containerd-killed", func(t *testing.T, v victim) { v.d.Kill(t); v.d.Start(t) }, []int32{loadgen.Graceful}, true},
		{"containerd-restarted", func(t *testing.T, v victim) { v.d.Restart(t) }, []int32{loadgen.Graceful}, true},
		{"shim-killed", func(_ *testing.T, v victim) { signal(v.shim, syscall.SIGKILL) }, []int32{137, 255}, false}, // 255 if CRI loses the shim before it hears of the exit
		{"init-killed", func(_ *testing.T, v victim) { signal(v.first, syscall.SIGKILL) }, []int32{137}, false},
		{"exit-while-containerd-is-down", func(t *testing.T, v victim) {
			v.d.Kill(t)
			signal(v.first, syscall.SIGTERM)
			node.Eventually(t, "the container to exit", func() bool { return !exists(v.first) })
			v.d.Start(t)
		}, []int32{255}, false}, // containerd discards a stopped task as it starts, and the status with it
	} {
		for _, shim := range []node.Shim{node.Stock, node.Ours} {
			t.Run(f.name+"/"+shim.Handler(), func(t *testing.T) {
				t.Parallel()
				v := victim{d: node.StartDaemon(t, node.Config{})}
				pod := v.d.RunPod(t, node.PodSpec{Shim: shim})
				c := pod.Run(t, node.PodContainerSpec{Args: []string{loadgen.Path}, Image: loadgen.Image(t)})
				c.AwaitLog(t, "ready")
				v.first = node.Stat(t, c.PID(t))
				v.shim = node.Stat(t, v.first.PPID)

				f.strike(t, v)
				if f.kept {
					if state := c.Status(t).GetState(); state != cri.ContainerState_CONTAINER_RUNNING {
						t.Fatalf("the container is %v", state)
					}
					checkProbe(t, c.Exec)
					c.Stop(t, 60)
				}
				if got := c.Wait(t).GetExitCode(); !slices.Contains(f.status, got) {
					t.Errorf("the container exited with %d, not one of %d", got, f.status)
				}
				pod.Remove(t)
				for id, p := range map[string]procfs.Stat{c.ID: v.first, pod.ID: v.shim} {
					awaitNoLeftovers(t, func() leftovers { return traces(t, v.d, id, p) }, nil)
				}
			})
		}
	}
}
