package install

import (
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/internal/datadir"
)

// checkRunningShims names the pods that the killall script of k3s or rke2 would
// miss. Moving the shim does not help them: a running shim keeps its path.
func (in *installer) checkRunningShims() []finding {
	dataDir := in.dataDir()
	if dataDir == "" {
		return nil
	}
	shims, err := host.RunningShims(in.containerd.State)
	if err != nil {
		return []finding{warning("pods", err.Error(), "Run this on the node, as root.")}
	}
	return []finding{judgeShims(dataDir, shims)}
}

func judgeShims(dataDir string, shims []host.RunningShim) finding {
	var missed []string
	for _, shim := range shims {
		if !killallFinds(dataDir, shim.Binary) {
			missed = append(missed, shim.Pod)
		}
	}
	if len(missed) == 0 {
		return ok("pods", "the killall script finds their shims")
	}
	return warning("pods", "the killall script, which Rancher runs to restore etcd, would leave these pods running: "+joinNames(missed),
		"Recreate them once the shim is in "+datadir.ShimDir(dataDir)+".")
}

func joinNames(names []string) string {
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
