package engines

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
)

// This file imitates what CRI-O 1.37, cri-dockerd and MicroK8s do, as their source
// has it, with the real conmon, runc, Docker and containerd.

var eagerly = map[string]string{"reapshim/collect": "eager", "reapshim/grace": "1s"}

func idOf(name string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(name))) }

// kubeletName turns NAMESPACE/POD/CONTAINER into the name that CRI-O and cri-dockerd give.
func kubeletName(path string) string {
	parts := strings.Split(path, "/")
	return strings.Join([]string{"k8s", parts[2], parts[1], parts[0], "ab12", "0"}, "_")
}

// runByCRIO starts a container as internal/oci/runtime_oci.go does, and returns its pid.
// CRI-O copies all of a pod's annotations into the spec, and then adds its own.
func runByCRIO(t *testing.T, name string, n int, ofPod map[string]string) int {
	t.Helper()
	install(t)
	id := idOf(name)
	bundle := "/run/containers/storage/overlay-containers/" + id + "/userdata"
	annotations := map[string]string{}
	maps.Copy(annotations, ofPod)
	annotations["io.container.manager"] = "cri-o"
	annotations["io.kubernetes.cri-o.SandboxID"] = idOf("sandbox of " + name)
	config, err := json.Marshal(specs.Spec{
		Version: "1.0.2", Root: &specs.Root{Path: rootfs}, Annotations: annotations,
		Process: &specs.Process{Args: forget(n), Cwd: "/", Env: []string{"PATH=/bin"}},
		Mounts:  []specs.Mount{{Destination: "/proc", Type: "proc", Source: "proc"}, {Destination: "/dev", Type: "tmpfs", Source: "tmpfs"}},
		Linux: &specs.Linux{
			CgroupsPath: "/kubepods/pod" + id[:8] + "/crio-" + id,
			Namespaces:  []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}},
		},
	})
	node.Must(t, err)
	node.WriteFile(t, bundle+"/config.json", string(config))

	runc := func(args ...string) *exec.Cmd {
		return exec.Command("runc", append([]string{"--root=/run/runc"}, args...)...)
	}
	node.Must(t, exec.Command("conmon", "-b", bundle, "-c", id, "--exit-dir", bundle, "-l", bundle+"/log", "-n", name,
		"-P", bundle+"/conmon-pidfile", "-p", bundle+"/pidfile", "-r", node.Program(t, "runc"), "--runtime-arg", "--root=/run/runc",
		"--socket-dir-path", "/run", "-u", id).Run())
	t.Cleanup(func() { must(t, runc("delete", "--force", id)) })
	node.Eventually(t, "the container to start", func() bool { return runc("start", id).Run() == nil })
	pid, err := strconv.Atoi(node.ReadFile(t, bundle+"/pidfile"))
	node.Must(t, err)
	return pid
}

// runByCRIDockerd starts a pod as core/sandbox_helpers.go and container_create.go do.
func runByCRIDockerd(t *testing.T, e engine, name string, n int, ofPod map[string]string) int {
	t.Helper()
	parent := "--cgroup-parent=/kubepods/pod" + idOf(name)[:8]
	flags := []string{parent, "--label=io.kubernetes.docker.type=podsandbox"}
	for key, value := range ofPod {
		flags = append(flags, "--label=annotation."+key+"="+value)
	}
	_, ofSandbox, _ := strings.Cut(strings.TrimPrefix(name, "k8s_"), "_")
	sandbox := e.start(t, "k8s_POD_"+ofSandbox, []string{"/fixture", "pause"}, flags...)
	return e.start(t, name, forget(n), parent, "--label=io.kubernetes.docker.type=container", "--label=io.kubernetes.sandbox.id="+sandbox.id).pid
}

// chartAgent starts an agent with the rights and the mounts that the chart gives it.
func chartAgent(t *testing.T, d *node.Daemon, opts ...oci.SpecOpts) agent {
	t.Helper()
	node.WriteFile(t, "/run/reapshim/.keep", "")
	spec := toolbox(t, append(opts,
		oci.WithCapabilities([]string{"CAP_SYS_PTRACE", "CAP_SYS_ADMIN", "CAP_DAC_READ_SEARCH"}),
		node.Edit(func(s *specs.Spec) { s.Mounts = nil }),
		oci.WithMounts([]specs.Mount{{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"}, {Destination: "/sys", Type: "sysfs", Source: "sysfs"}}),
		node.Bind("/run", "/run"), node.Bind("/sys/fs/cgroup", "/sys/fs/cgroup"), node.Bind("/proc", "/proc"))...)
	spec.Image.Files = []node.File{{Path: "/etc/reapshim", Link: "/proc/1/root/etc/reapshim"}}
	spec.Args = append([]string{"/reapctl", patient}, agentArgs...)
	return agentAt(t, d.Run(t, spec).Stderr)
}

func TestTheChartsAgentKeepsToTheRulesOfPods(t *testing.T) {
	// MicroK8s keeps containerd's socket and state outside /run, where the pod has no mount.
	microk8s := node.StartDaemon(t, node.Config{Dir: "/var/lib/snap/microk8s/common/run"})
	dockerd := docker(t)
	node.SetConfig(t, "[[rule]]\nnamespace = 'bank'\nreport-only = true")
	a := chartAgent(t, microk8s, hostPID)
	if status, body := a.get(t, "/healthz"); status != http.StatusOK {
		t.Errorf("/healthz: %d %s", status, body)
	}

	// Whatever a pod says of itself, it stays in its namespace.
	impostor := map[string]string{"io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.container-name": "app"}
	maps.Copy(impostor, eagerly)
	spared := map[string]int{}
	for engine, run := range map[string]func(path string, n int, annotations map[string]string) int{
		"cri-o": func(path string, n int, annotations map[string]string) int {
			return runByCRIO(t, kubeletName(path), n, annotations)
		},
		"docker": func(path string, n int, annotations map[string]string) int {
			return runByCRIDockerd(t, dockerd, kubeletName(path), n, annotations)
		},
		"containerd": func(path string, n int, annotations map[string]string) int {
			parts := strings.Split(path, "/")
			pod := microk8s.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: parts[0], Name: parts[1], Annotations: annotations})
			return pod.Run(t, node.PodContainerSpec{Name: parts[2], Args: forget(n)}).PID(t)
		},
	} {
		for _, path := range []string{"kube-system/" + engine + "/etcd", "bank/" + engine + "/app"} {
			spared[path] = run(path, 2, impostor)
		}
		run("shop/"+engine+"/app", 3, eagerly)
		a.await(t, collected("app", "shop", engine, 3))
		if got := one(t, "status", "shop/"+engine); got.Engine != engine || got.Name != "app" {
			t.Errorf("under %s: %+v", engine, got)
		}
	}
	for path, pid := range spared {
		expect(t, reapctl(t, "collect", path), 3, "left (left-alone)")
		expect(t, reapctl(t, "collect", "--pid", strconv.Itoa(pid)), 3, "left (left-alone)")
	}

	// Without a name, either could be etcd. An image can bring labels, but not a pod.
	runByCRIO(t, "nameless", 2, eagerly)
	dockerd.run(t, "nameless", 2, append(eagerLabels, "--cgroup-parent=/kubepods/pod1", "--label=io.kubernetes.docker.type=container")...)
	// RKE1 runs it in no pod at all.
	dockerd.run(t, "etcd", 2, eagerLabels...)
	statusOfAll(t, 18)
	result := reapctl(t, "collect", "--all")
	if expect(t, result, 4); strings.Count(result.Stdout, "in a pod whose name is not known") != 2 {
		t.Errorf("collect --all:\n%s", result.Stdout)
	}
	hasZombies(t, 0, 18)
}

func TestWithoutTheHostsProcesses(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	leakyPod(t, d, "shop", "web", "app", 3)
	const blind = "cannot see the host's processes"

	pod := d.Run(t, toolbox(t, oci.WithPrivileged, node.Bind(d.Dir, "/host")))
	for _, args := range [][]string{{"status"}, {"status", "--address=/host/containerd.sock"}, {"collect", "--all"}, {"events"}} {
		expect(t, pod.Exec(t, append([]string{"/reapctl"}, args...)...), 1, blind, "hostPID")
	}
	expect(t, d.Run(t, toolbox(t, hostPID)).Exec(t, "/reapctl", "status"), 1, blind)

	for lacks, a := range map[string]agent{
		"the host's PID namespace": chartAgent(t, d),
		"SYS_PTRACE":               agentAt(t, d.Run(t, withArgs(toolbox(t, hostPID), agentArgs)).Stderr),
	} {
		if status, body := a.get(t, "/healthz"); status != http.StatusServiceUnavailable || !strings.Contains(body, blind) {
			t.Errorf("without %s, /healthz says %d %s", lacks, status, body)
		}
	}
}

func withArgs(spec node.Spec, args []string) node.Spec {
	spec.Args = append([]string{"/reapctl"}, args...)
	return spec
}
