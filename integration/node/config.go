package node

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// ConfigPath is where the shim looks for the node config.
const ConfigPath = "/etc/reapshim/config.toml"

// SetConfig writes the node config until t ends. Every container on the node
// reads it, so t must not be parallel.
func SetConfig(t testing.TB, toml string) {
	t.Helper()
	// Setenv is called for its panic in a parallel test.
	t.Setenv("REAPSHIM_NODE_CONFIGURED", "1")
	WriteFile(t, ConfigPath, toml)
	t.Cleanup(func() { _ = os.Remove(ConfigPath) })
}

// WriteFile replaces a file inside the node, making its folders. The file is
// executable, so that it may be a script.
func WriteFile(t T, path, content string) {
	t.Helper()
	mustBeInside(t)
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	// A fork that catches the file open for writing would cause ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	temporary := filepath.Join(filepath.Dir(path), unique(".new"))
	Must(t, os.WriteFile(temporary, []byte(content), 0o755))
	Must(t, os.Rename(temporary, path))
}

// Lowering oom_score_adj needs CAP_SYS_RESOURCE, which sandboxed CI machines lack.
const runtimeConfig = `
[plugins.@CRI@]
  restrict_oom_score_adj = true
[plugins.@CRI@.cni]
  conf_dir = "/etc/cni/node.d"
  @CNI@
[plugins.@CRI@.containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins.@CRI@.containerd.runtimes.reap]
  runtime_type = "io.containerd.runc.v2"
  runtime_path = "@SHIM@"
  pod_annotations = ["reapshim/*"]
`

func daemonConfig(version, shim string) string {
	if strings.HasPrefix(version, "1.") {
		return "version = 2\n" + strings.NewReplacer(
			"@CRI@", `"io.containerd.grpc.v1.cri"`,
			"@CNI@", `bin_dir = "/usr/lib/cni"`,
			"@SHIM@", shim,
			"restrict_oom", `sandbox_image = "`+PauseImage+"\"\n  restrict_oom",
		).Replace(runtimeConfig)
	}
	// NRI's socket is at a fixed path, which daemons side by side would fight over.
	return `version = 3
imports = []
[plugins."io.containerd.nri.v1.nri"]
  disable = true
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "` + PauseImage + `"` + strings.NewReplacer(
		"@CRI@", `"io.containerd.cri.v1.runtime"`,
		"@CNI@", `bin_dirs = ["/usr/lib/cni"]`,
		"@SHIM@", shim,
	).Replace(runtimeConfig)
}

const cniConfigPath = "/etc/cni/node.d/10-node.conflist"

// The bridge exists only in the node's network namespace, which has no way out.
const cniConfig = `{"cniVersion": "1.0.0", "name": "node", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isGateway": true,
   "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/16"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}`
