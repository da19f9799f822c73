//go:build vm

package k8s

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/integration/vm/qemu"
)

func TestMain(m *testing.M) { node.Main(m) }

const (
	nodeName     = "guest"
	neglectImage = "node.test/neglect:1"
)

// machine is the cluster's one node.
type machine struct {
	*kube.Cluster
	guest *qemu.Guest
}

// join boots the guest as a stock node that has the project's image.
func join(t *testing.T) machine {
	t.Helper()
	m, dir := machine{Cluster: kube.Shared(t)}, t.TempDir()
	// The tap lies in the private node's network namespace, which has no way out.
	for _, args := range []string{
		"tuntap add guest mode tap", "address add 10.99.0.1/24 dev guest", "link set guest up",
		"route add 10.99.1.0/24 via 10.99.0.2",
	} {
		kube.Output(t, exec.Command(node.Program(t, "ip"), strings.Fields(args)...))
	}

	programs := t.TempDir()
	kube.Output(t, exec.Command("cp", node.ShimPath(t), node.Build(t, "./cmd/reapctl"), programs))
	neglect := node.Image{Name: neglectImage, Files: []node.File{{Path: "/neglect", From: node.Build(t, "./integration/fixture")}}}
	files := map[string]string{}
	for path, content := range map[string]string{
		"/etc/kubernetes/kubeconfig": m.Kubectl(t, "config", "view", "--flatten"),
		"/opt/images/pause":          string(node.Pause.Archive(t)),
		"/opt/images/neglect":        string(neglect.Archive(t)),
		"/opt/images/reapshim": kube.Output(t, exec.Command(node.Build(t, "./contrib/packaging/mkimage"),
			"-version", "test", "-license", filepath.Join(node.Root(), "LICENSE"), "amd64="+programs)),
	} {
		files[path] = filepath.Join(dir, filepath.Base(path))
		node.WriteFile(t, files[path], content)
	}
	maps.Copy(files, map[string]string{
		"/usr/bin/kubelet":                    kube.Program(t, "kubelet"),
		"/etc/kubernetes/kubelet.yaml":        "testdata/kubelet.yaml",
		"/etc/systemd/system/kubelet.service": "testdata/kubelet.service",
	})

	var err error
	m.guest, err = qemu.Boot(t.Context(), qemu.Job{Arch: "amd64", Tools: node.Tools(), CPUs: 2, Node: true, Reboots: true, Tap: "guest", Files: files})
	node.Must(t, err)
	t.Cleanup(m.guest.Close)
	m.sh(t, `systemctl enable --now containerd
		for image in /opt/images/*; do ctr --namespace k8s.io images import --local $image; done
		systemctl enable --now kubelet`)
	kube.Await(t, "the guest to be Ready", func() error {
		n, err := kube.Get[kube.Node](m.Cluster, "/api/v1/nodes/"+nodeName)
		if err == nil && (!n.Status.Conditions.Ready() || len(n.Spec.Taints) > 0) {
			err = fmt.Errorf("it is %+v", n)
		}
		return err
	})
	return m
}

// sh runs a script in the guest. It must succeed.
func (m machine) sh(t *testing.T, script string) string {
	t.Helper()
	var output strings.Builder
	if status, err := m.guest.Exec(&output, "bash", "-ec", script); status != 0 || err != nil {
		t.Fatalf("%s: status %d, %v\n%s", script, status, err, &output)
	}
	return output.String()
}

// inspect returns the name of a container's PID 1, and the pids of its zombies.
// It finds the container only where the systemd driver puts it on cgroup v2.
func (m machine) inspect(t *testing.T, c kube.Container) (first string, zombies []string) {
	t.Helper()
	listing := m.sh(t, `pids=$(paste -sd, /sys/fs/cgroup/kubepods.slice/*/*/cri-containerd-`+c.ID()+`.scope/cgroup.procs)
		ps -o comm= -p $(</run/containerd/io.containerd.runtime.v2.task/k8s.io/`+c.ID()+`/init.pid)
		ps -o state=,pid= --ppid $pids || true`)
	first, rest, _ := strings.Cut(listing, "\n")
	for line := range strings.Lines(rest) {
		if pid, dead := strings.CutPrefix(line, "Z"); dead {
			zombies = append(zombies, strings.TrimSpace(pid))
		}
	}
	return first, zombies
}
