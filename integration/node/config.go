package node

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"text/template"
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

// ReadFile returns the content of a file that must be there.
func ReadFile(t T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	Must(t, err)
	return string(data)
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

// Lowering oom_score_adj needs CAP_SYS_RESOURCE, which sandboxed CI machines
// lack. NRI's usual socket is at a fixed path, which daemons side by side would share.
var daemonTemplate = template.Must(template.New("config.toml").Parse(`
{{- $cri := "io.containerd.cri.v1.runtime" }}
{{- if .V1 }}{{ $cri = "io.containerd.grpc.v1.cri" -}}
version = 2
{{- else -}}
version = 3
imports = []
[plugins."io.containerd.nri.v1.nri"]
  {{ with .NRI }}socket_path = "{{ . }}"{{ else }}disable = true{{ end }}
  plugin_request_timeout = "1m"
  plugin_registration_timeout = "1m"
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "{{ .Pause }}"
{{- end }}
[plugins."{{ $cri }}"]
  restrict_oom_score_adj = true
  {{ if .V1 }}sandbox_image = "{{ .Pause }}"{{ end }}
[plugins."{{ $cri }}".cni]
  conf_dir = "/etc/cni/node.d"
  {{ if .OneBinDir }}bin_dir = "/usr/lib/cni"{{ else }}bin_dirs = ["/usr/lib/cni"]{{ end }}
[plugins."{{ $cri }}".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
{{- range $shim, $path := .Shims }}
[plugins."{{ $cri }}".containerd.runtimes.{{ $shim.Handler }}]
{{- if $.ByName }}
  runtime_type = "{{ $shim }}"
{{- else }}
  runtime_type = "io.containerd.runc.v2"
  runtime_path = "{{ $path }}"
{{- end }}
  pod_annotations = ["reapshim/*"]
{{- end }}
`))

func daemonConfig(t T, version, nri string, shims map[Shim]string) string {
	t.Helper()
	var config strings.Builder
	Must(t, daemonTemplate.Execute(&config, struct {
		V1, ByName, OneBinDir bool
		Pause, NRI            string
		Shims                 map[Shim]string
	}{
		V1:        strings.HasPrefix(version, "1."),
		OneBinDir: strings.HasPrefix(version, "1.") || version == "2.0",
		// Debian's 1.6.20 accepts runtime_path, ignores it, and runs the stock shim.
		ByName: version == "1.6",
		Pause:  PauseImage,
		NRI:    nri,
		Shims:  shims,
	}))
	return config.String()
}

const cniConfigPath = "/etc/cni/node.d/10-node.conflist"

// The bridge exists only in the node's network namespace, which has no way out.
const cniConfig = `{"cniVersion": "1.0.0", "name": "node", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isGateway": true,
   "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/16"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}`
