package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/internal/testwait"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// CRINamespace is the containerd namespace that holds pods.
const CRINamespace = "k8s.io"

// PodSpec describes a CRI pod.
type PodSpec struct {
	Shim        Shim   // Ours if empty
	Handler     string // the shim's if empty
	Name        string // unique if empty
	Namespace   string // "default" if empty
	Annotations map[string]string

	SharePID, HostPID bool
	// Network gives the pod a network of its own through CNI. Without it the
	// pod uses the node's, and starts sooner.
	Network bool
	Edit    func(*cri.PodSandboxConfig)
}

// Pod is a running sandbox. It is removed when its test ends.
type Pod struct {
	ID     string
	Daemon *Daemon
	Config *cri.PodSandboxConfig // Linux.CgroupParent is the pod's own cgroup
}

// RunPod starts a sandbox as a kubelet would.
func (d *Daemon) RunPod(t T, spec PodSpec) *Pod {
	t.Helper()
	pod, err := d.TryPod(t, spec)
	Must(t, err)
	return pod
}

// TryPod is RunPod for a pod that may be refused.
func (d *Daemon) TryPod(t T, spec PodSpec) (*Pod, error) {
	t.Helper()
	spec.Shim = cmp.Or(spec.Shim, Ours)
	d.mustHave(t, spec.Shim)
	d.Import(t, CRINamespace, Pause)

	modes := &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_CONTAINER}
	if spec.Network {
		modes.Network = cri.NamespaceMode_POD
	}
	if spec.SharePID {
		modes.Pid = cri.NamespaceMode_POD
	}
	if spec.HostPID {
		modes.Pid = cri.NamespaceMode_NODE
	}
	uid := unique("pod")
	metadata := &cri.PodSandboxMetadata{Name: cmp.Or(spec.Name, uid), Namespace: cmp.Or(spec.Namespace, "default"), Uid: uid}
	pod := &Pod{Daemon: d, Config: &cri.PodSandboxConfig{
		Metadata:     metadata,
		Annotations:  spec.Annotations,
		LogDirectory: filepath.Join("/var/log/pods", uid),
		Labels: map[string]string{
			"io.kubernetes.pod.name":      metadata.Name,
			"io.kubernetes.pod.namespace": metadata.Namespace,
			"io.kubernetes.pod.uid":       uid,
		},
		DnsConfig: &cri.DNSConfig{Servers: []string{"127.0.0.1"}},
		Linux: &cri.LinuxPodSandboxConfig{
			// Named as a kubelet does, with a hexadecimal uid.
			CgroupParent:    fmt.Sprintf("/kubepods/pod%x", uid),
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: modes},
		},
	}}
	if spec.Edit != nil {
		spec.Edit(pod.Config)
	}
	response, err := d.CRI.RunPodSandbox(Context(t, CRINamespace), &cri.RunPodSandboxRequest{
		Config: pod.Config, RuntimeHandler: cmp.Or(spec.Handler, spec.Shim.Handler()),
	})
	if err != nil {
		return nil, err
	}
	pod.ID = response.GetPodSandboxId()
	t.Cleanup(func() { pod.Remove(t) })
	return pod, nil
}

// Remove stops and removes the pod with its containers, if it is still there.
func (p *Pod) Remove(t T) {
	t.Helper()
	ctx := Context(t, CRINamespace)
	// A kubelet retries too: while a dead shim is cleaned up, requests fail.
	var err error
	if !testwait.Until(patience, func() bool {
		_, _ = p.Daemon.CRI.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: p.ID})
		_, err = p.Daemon.CRI.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: p.ID})
		return err == nil
	}) {
		t.Errorf("removing pod %s: %v", p.Config.GetMetadata().GetName(), err)
	}
}

// Decision returns what our shim decided about the sandbox's init.
func (p *Pod) Decision(t T) Decision {
	t.Helper()
	return readDecision(t, p.Daemon.Bundle(CRINamespace, p.ID))
}

// PodContainerSpec describes a container of a pod.
type PodContainerSpec struct {
	Name  string // unique if empty
	Args  []string
	Image Image
	Edit  func(*cri.ContainerConfig)
}

// PodContainer is a container of a pod.
type PodContainer struct {
	ID  string
	Pod *Pod
}

// Run creates and starts a container in the pod.
func (p *Pod) Run(t T, spec PodContainerSpec) *PodContainer {
	t.Helper()
	c, err := p.Try(t, spec)
	Must(t, err)
	return c
}

// Try is Run for a container that may fail to start. It is returned even then.
func (p *Pod) Try(t T, spec PodContainerSpec) (*PodContainer, error) {
	t.Helper()
	name := cmp.Or(spec.Name, unique("app"))
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name},
		Image:    &cri.ImageSpec{Image: p.Daemon.Import(t, CRINamespace, spec.Image)},
		Command:  spec.Args,
		LogPath:  name + ".log",
		Labels:   map[string]string{"io.kubernetes.container.name": name},
		Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{
			NamespaceOptions: p.Config.GetLinux().GetSecurityContext().GetNamespaceOptions(),
		}},
	}
	maps.Copy(config.Labels, p.Config.GetLabels())
	if spec.Edit != nil {
		spec.Edit(config)
	}
	Must(t, os.MkdirAll(p.Config.GetLogDirectory(), 0o755))
	ctx := Context(t, CRINamespace)
	created, err := p.Daemon.CRI.CreateContainer(ctx, &cri.CreateContainerRequest{PodSandboxId: p.ID, Config: config, SandboxConfig: p.Config})
	Must(t, err)
	c := &PodContainer{ID: created.GetContainerId(), Pod: p}
	_, err = p.Daemon.CRI.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: c.ID})
	return c, err
}

func (c *PodContainer) status(t T) *cri.ContainerStatusResponse {
	t.Helper()
	response, err := c.Pod.Daemon.CRI.ContainerStatus(Context(t, CRINamespace), &cri.ContainerStatusRequest{ContainerId: c.ID, Verbose: true})
	Must(t, err)
	return response
}

// Status returns what a kubelet would see.
func (c *PodContainer) Status(t T) *cri.ContainerStatus {
	t.Helper()
	return c.status(t).GetStatus()
}

// PID returns the pid on the node of the container's first process.
func (c *PodContainer) PID(t T) int {
	t.Helper()
	var info struct {
		PID int `json:"pid"`
	}
	Must(t, json.Unmarshal([]byte(c.status(t).GetInfo()["info"]), &info))
	return info.PID
}

// Wait returns the container's status once it has exited.
func (c *PodContainer) Wait(t T) *cri.ContainerStatus {
	t.Helper()
	Eventually(t, "the exit of "+c.ID, func() bool { return c.Status(t).GetState() == cri.ContainerState_CONTAINER_EXITED })
	return c.Status(t)
}

// Stop sends the stop signal, then SIGKILL after grace seconds, and returns the
// exit code.
func (c *PodContainer) Stop(t T, grace int64) int {
	t.Helper()
	_, err := c.Pod.Daemon.CRI.StopContainer(Context(t, CRINamespace), &cri.StopContainerRequest{ContainerId: c.ID, Timeout: grace})
	Must(t, err)
	return int(c.Wait(t).GetExitCode())
}

// Exec runs a command as an exec probe does.
func (c *PodContainer) Exec(t T, args ...string) Result {
	t.Helper()
	response, err := c.Pod.Daemon.CRI.ExecSync(Context(t, CRINamespace), &cri.ExecSyncRequest{ContainerId: c.ID, Cmd: args})
	Must(t, err)
	return Result{Code: int(response.GetExitCode()), Stdout: string(response.GetStdout()), Stderr: string(response.GetStderr())}
}

// Logs returns both streams so far, without CRI's prefixes.
func (c *PodContainer) Logs(t T) string {
	t.Helper()
	data, _ := os.ReadFile(c.Status(t).GetLogPath())
	var text strings.Builder
	for line := range strings.Lines(string(data)) {
		// 2026-01-02T03:04:05.6Z stdout F hello
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 {
			text.WriteString(fields[3])
		}
	}
	return text.String()
}

// AwaitLog waits until the logs contain want.
func (c *PodContainer) AwaitLog(t T, want string) {
	t.Helper()
	if !testwait.Until(patience, func() bool { return strings.Contains(c.Logs(t), want) }) {
		t.Fatalf("%q never appeared in the log %q", want, tail(c.Logs(t), 30))
	}
}

// Zombies lists the zombies of a running container.
func (c *PodContainer) Zombies(t T) []procfs.Stat {
	t.Helper()
	return zombiesOf(t, c.ID, c.PID(t))
}

var loggedDecision = regexp.MustCompile(`msg="reapshim: (.*)" container=\S+ injected=(true|false) reason=(\S+)`)

// Decision returns what our shim decided about the container's init. CRI removes
// the bundle as soon as the container ends, and then only the log knows.
func (c *PodContainer) Decision(t T) Decision {
	t.Helper()
	record, err := os.ReadFile(filepath.Join(c.Pod.Daemon.Bundle(CRINamespace, c.ID), model.BundleRecordName))
	if err == nil {
		return parseDecision(t, record)
	}
	var line []string
	Eventually(t, fmt.Sprintf("the decision in the log (%v)", err), func() bool {
		line = loggedDecision.FindStringSubmatch(c.Pod.Daemon.LogOf(c.ID))
		return line != nil
	})
	return Decision{Detail: line[1], Injected: line[2] == "true", Reason: line[3]}
}
