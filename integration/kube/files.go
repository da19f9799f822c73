package kube

import (
	"fmt"
	"strings"

	"github.com/reapshim/reapshim/integration/node"
)

// kubeletSysctls are the machine-wide settings that a kubelet changes.
var kubeletSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
	"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

// Paths on a machine.
const (
	ContainerdConfig = "/etc/containerd/config.toml"
	StaticPods       = "/etc/kubernetes/manifests"
	Units            = "/etc/machine/units"
)

// files returns what a new machine has on top of the private node's files.
func (m *Machine) files() map[string]string {
	var masked strings.Builder
	for _, key := range kubeletSysctls {
		fmt.Fprintf(&masked, "AssertPathIsMountPoint=/proc/sys/%s\n", key)
	}
	driver := "cgroupfs"
	if m.SystemdCgroup {
		driver = "systemd"
	}
	fill := strings.NewReplacer(
		"@HOME@", m.home, "@IP@", m.IP, "@KUBECONFIG@", m.cluster.Kubeconfig, "@MASKED@", masked.String(),
		"@DRIVER@", driver, "@SYSTEMD@", fmt.Sprint(m.SystemdCgroup), "@PODS@", m.pods,
	).Replace

	config := containerd2
	if strings.HasPrefix(m.Containerd, "1.") {
		config = containerd1
	}
	files := map[string]string{
		ContainerdConfig:                 fill(config),
		"/etc/cni/machine.d/10.conflist": fill(cni),
		"/etc/kubernetes/kubelet.yaml":   fill(kubeletConfig),
		StaticPods + "/.keep":            "",
		Units + "/containerd.service":    fill(containerdUnit),
		Units + "/kubelet.service":       fill(kubeletUnit),
		"/etc/machine/empty-resolv.conf": "",
		"/etc/hostname":                  m.Name + "\n",
	}
	for _, target := range []string{"sysinit", "basic", "shutdown"} {
		files[Units+"/"+target+".target"] = "[Unit]\nDefaultDependencies=no\n"
	}
	return files
}

// A stock node: one handler, and no word of reapshim. Lowering oom_score_adj
// needs CAP_SYS_RESOURCE, which sandboxed CI machines lack.
const (
	containerd2 = `# The operator's own comment.
version = 3

[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "` + node.PauseImage + `"

[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true

[plugins."io.containerd.cri.v1.runtime".cni]
  conf_dir = "/etc/cni/machine.d"
  bin_dirs = ["/usr/lib/cni"]

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options]
  SystemdCgroup = @SYSTEMD@
`
	containerd1 = `# The operator's own comment.
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + node.PauseImage + `"
  restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = "/etc/cni/machine.d"
  bin_dir = "/usr/lib/cni"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = @SYSTEMD@
`
)

const cni = `{"cniVersion": "1.0.0", "name": "machine", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
   "ipam": {"type": "host-local", "ranges": [[{"subnet": "@PODS@"}]]}}
]}`

const containerdUnit = `[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
Restart=always
RestartSec=5
TasksMax=infinity
StandardOutput=append:@HOME@/containerd.log
`

// systemd refuses to start the kubelet unless each of its sysctls is masked.
const kubeletUnit = `[Unit]
@MASKED@
[Service]
ExecStart=/usr/local/bin/kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=@KUBECONFIG@ --node-ip=@IP@
Restart=always
TasksMax=infinity
StandardOutput=append:@HOME@/kubelet.log
`

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: ` + StaticPods + `
cgroupDriver: @DRIVER@
enforceNodeAllocatable: []
podPidsLimit: 300
oomScoreAdj: 0
maxOpenFiles: 20000
failSwapOn: false
failCgroupV1: false
nodeStatusUpdateFrequency: 2s
address: @IP@
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
resolvConf: /etc/machine/empty-resolv.conf
# The disk is not ours: neither evict pods nor drop images because of it.
evictionHard: {memory.available: 10Mi}
imageGCHighThresholdPercent: 100
`
