//go:build bench

package bench

import (
	"fmt"
	"testing"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
)

// measureStatus times the whole command on a full node, in which every pod holds
// zombies. Its peer is `ctr tasks ls`, which also asks every shim.
func measureStatus(t *testing.T) {
	for _, shim := range shims {
		t.Run(shim.Handler(), func(t *testing.T) {
			d := node.StartDaemon(t, node.Config{})
			pods := scaled(110)
			var last *node.PodContainer
			for range pods {
				last = d.RunPod(t, node.PodSpec{Shim: shim}).Run(t, node.PodContainerSpec{
					Args: node.Sh("exec " + loadgen.Path + " <<END\nleak 10\nEND"), Image: loadgen.Image(t),
				})
			}
			last.AwaitLog(t, "done")
			times := interleave(scaled(30), 2, func(i int) float64 {
				if i == 0 {
					return 1000 * seconds(t, d.Ctr("--namespace", node.CRINamespace, "tasks", "ls"))
				}
				return 1000 * seconds(t, d.Reapctl(t, "status"))
			})
			comparison{
				what: fmt.Sprintf("reapctl status, %d pods with 10 zombies each, under the handler %s", pods, shim.Handler()), unit: "ms",
				ours: times[1], name: "reapctl", peer: times[0], peerName: "ctr tasks ls",
			}.print()
		})
	}
}
