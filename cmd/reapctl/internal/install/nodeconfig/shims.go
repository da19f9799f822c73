package nodeconfig

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/shimname"
)

// shimIsNeeded reports whether a pod runs under our shim, or whether an uninstall
// has yet to keep new pods from it, as after --no-restart.
func shimIsNeeded() bool {
	_, err := os.Stat(host.RecordPath)
	return err == nil || anyShimRuns()
}

// anyShimRuns reports whether one of our shims runs a container on this node.
func anyShimRuns() bool {
	executables, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, exe := range executables {
		// Compare only the start: after an upgrade the link ends in " (deleted)".
		path, _ := os.Readlink(exe)
		if !strings.HasPrefix(filepath.Base(path), shimname.Binary) {
			continue
		}
		// containerd starts a shim in the bundle of its first container.
		dir, _ := os.Readlink(filepath.Join(filepath.Dir(exe), "cwd"))
		if _, ok := node.ReadBundle(dir); ok {
			return true
		}
	}
	return false
}
