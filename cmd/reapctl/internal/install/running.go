package install

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/internal/datadir"
)

// checkRunningShims names the pods on k3s or rke2 whose shim keeps a fault that
// no install can cure, because a running shim keeps its path and its PATH.
func (in *installer) checkRunningShims() []finding {
	dataDir := in.dataDir()
	if dataDir == "" {
		return nil
	}
	shims, err := host.RunningShims(in.containerd.State)
	if err != nil {
		return []finding{warning("pods", err.Error(), "Run this on the node, as root.")}
	}
	return judgeShims(dataDir, shims, exists)
}

func judgeShims(dataDir string, shims []host.RunningShim, exists func(string) bool) []finding {
	var missed, lost, atRisk []string
	for _, shim := range shims {
		if !killallFinds(dataDir, shim.Binary) {
			missed = append(missed, shim.Pod)
		}
		inRelease := func(dir string) bool { return killallFinds(dataDir, filepath.Join(dir, "runc")) }
		hasRunc := func(dir string) bool { return exists(filepath.Join(dir, "runc")) }
		switch {
		case !slices.ContainsFunc(shim.Path, inRelease):
		case !slices.ContainsFunc(shim.Path, hasRunc):
			lost = append(lost, shim.Pod)
		case !slices.ContainsFunc(slices.DeleteFunc(slices.Clone(shim.Path), inRelease), hasRunc):
			atRisk = append(atRisk, shim.Pod)
		}
	}

	// rke2 would remove a link in the release's own directory at its next start.
	bins := datadir.CurrentBins(dataDir)
	current := bins[max(0, slices.IndexFunc(bins, exists))]
	link := fmt.Sprintf("`ln -s %s/runc /usr/local/bin/runc`", current)
	var findings []finding
	if len(lost) > 0 {
		findings = append(findings, failed("pods", "an upgrade has removed the runc that the shims of these pods use, so exec, stop and delete fail: "+joinNames(lost),
			"Run "+link+", recreate those pods, and remove the link."))
	}
	if len(atRisk) > 0 {
		findings = append(findings, warning("pods", "an earlier release's shim runs these pods, and loses its runc when the old release's directory is removed, as an upgrade of rke2 does: "+joinNames(atRisk),
			"Recreate them before you upgrade, or run "+link+" and keep the link until you have."))
	}
	if len(missed) > 0 {
		findings = append(findings, warning("pods", "the killall script, which Rancher runs to restore etcd, would leave these pods running: "+joinNames(missed),
			"Recreate them once the shim is in "+datadir.ShimDir(dataDir)+"."))
	}
	if findings == nil {
		return []finding{ok("pods", "their shims outlive an upgrade, and the killall script finds them")}
	}
	return findings
}

func joinNames(names []string) string {
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
