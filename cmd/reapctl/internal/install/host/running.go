package host

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/text"
)

// RunningShim is a process of our shim.
type RunningShim struct {
	Pod    string // its name, or the container's id outside Kubernetes
	Binary string // the path that it was started by
}

// Bundles returns the containers below containerd's state directory.
func Bundles(state string) ([]node.Bundle, error) {
	return node.ListBundles(filepath.Join(state, "io.containerd.runtime.v2.task"), "")
}

// RunningShims returns our shims that run below containerd's state directory.
func RunningShims(state string) ([]RunningShim, error) {
	bundles, err := Bundles(state)
	if err != nil {
		return nil, fmt.Errorf("listing the running containers: %w", err)
	}
	var shims []RunningShim
	for _, b := range bundles {
		// Only the sandbox's bundle tells which shim runs a pod. On 1.x a later
		// container's names the handler's binary, though it has joined that shim.
		if b.SandboxID != "" && !b.Sandbox {
			continue
		}
		first, err := procfs.ReadStat(b.PID)
		if !b.Ours || err != nil {
			continue
		}
		// Skip a container whose shim has died, and which now has another parent.
		if parent, err := procfs.ReadStat(first.PPID); err != nil || !strings.HasPrefix(parent.Name, "containerd-shim") {
			continue
		}
		shims = append(shims, RunningShim{Pod: text.Clean(b.Label(), 320), Binary: b.ShimBinary})
	}
	return shims, nil
}
