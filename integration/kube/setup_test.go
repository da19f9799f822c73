//go:build k8s

package kube_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// The tests share one cluster and its cluster-wide names, so only subtests are parallel.
func TestMain(m *testing.M) { node.Main(m) }

var namespaces atomic.Int32

func newNamespace(t *testing.T) string {
	t.Helper()
	name := fmt.Sprint("test-", namespaces.Add(1))
	kube.Shared(t).AddNamespace(t, name)
	return name
}

// programs returns a folder with the shim and reapctl.
func programs(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	kube.Output(t, exec.Command("cp", node.ShimPath(t), node.Build(t, "./cmd/reapctl"), dir))
	return dir
}

// reapctl runs on the machine, as an operator would run it from a tarball.
func reapctl(t *testing.T, m *kube.Machine, args ...string) string {
	t.Helper()
	return m.Run(t, append([]string{filepath.Join(programs(t), "reapctl")}, args...)...)
}

var image []byte

// addMachine returns a stock machine that has the project's image.
func addMachine(t *testing.T, spec kube.MachineSpec) *kube.Machine {
	t.Helper()
	m := kube.Shared(t).AddMachine(t, spec)
	if image == nil {
		image = []byte(kube.Output(t, exec.Command(node.Build(t, "./contrib/packaging/mkimage"),
			"-version", "test", "-license", filepath.Join(node.Root(), "LICENSE"), runtime.GOARCH+"="+programs(t))))
	}
	m.Import(t, image)
	return m
}

// release is the chart, installed as the manual says.
type release struct {
	*kube.Cluster
	namespace string
}

const chartNamespace = "kube-system"

func (r release) leasePath() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + r.namespace + "/leases/reapshim"
}

func chart() string { return filepath.Join(node.Root(), "contrib/chart") }

func installChart(t *testing.T, values ...string) release {
	t.Helper()
	r := newRelease(t, chartNamespace)
	r.set(t, values...)
	return r
}

// newRelease installs nothing yet.
func newRelease(t *testing.T, namespace string) release {
	t.Helper()
	r := release{kube.Shared(t), namespace}
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := r.Command(t, "kubectl", "logs", "--namespace", r.namespace, "--selector=app.kubernetes.io/name=reapshim",
				"--all-containers", "--prefix", "--ignore-errors", "--tail=30").CombinedOutput()
			t.Logf("the chart's pods logged:\n%s", out)
		}
		r.delete(t)
	})
	return r
}

// set installs or upgrades the release, in the mode install and with default values
// but for those given.
func (r release) set(t *testing.T, values ...string) {
	t.Helper()
	values = append([]string{"mode=install", "image.repository=localhost/reapshim", "image.tag=test"}, values...)
	kube.Output(t, r.Command(t, "helm", "upgrade", "--install", "reapshim", chart(), "--namespace", r.namespace, "--set", strings.Join(values, ",")))
	r.hurry(t)
}

// hurry has the kubelets bring new values to the pods now, as the manual shows.
func (r release) hurry(t *testing.T) {
	t.Helper()
	// It fails for a pod that has just been replaced.
	_ = r.Command(t, "kubectl", "annotate", "pods", "--namespace", r.namespace, "--selector=app.kubernetes.io/name=reapshim",
		"--overwrite", fmt.Sprint("refreshed=", time.Now().UnixNano())).Run()
}

// helm runs install or upgrade on the release, and returns the chart's notes.
func (r release) helm(t *testing.T, verb, chart string, flags ...string) string {
	t.Helper()
	return kube.Output(t, r.Command(t, "helm", append([]string{verb, "reapshim", chart, "--namespace", r.namespace}, flags...)...))
}

// notRestarted requires that a machine still has the same pod, with the same containers.
func (r release) notRestarted(t *testing.T, m *kube.Machine, before kube.Pod) {
	t.Helper()
	now := r.pod(t, m)
	for _, name := range []string{"agent", "settings"} {
		if now.Container(name).ID() != before.Container(name).ID() {
			t.Errorf("the container %s went from %+v to %+v", name, before.Container(name), now.Container(name))
		}
	}
}

func (r release) delete(t *testing.T) {
	t.Helper()
	kube.Output(t, r.Command(t, "helm", "uninstall", "reapshim", "--namespace", r.namespace, "--ignore-not-found"))
}

func (r release) await(t *testing.T) {
	t.Helper()
	r.Kubectl(t, "rollout", "status", "--namespace", r.namespace, "daemonset/reapshim", "--timeout", node.Scale(kube.Patience).String())
}

func (r release) pods(t *testing.T, m *kube.Machine) []kube.Pod {
	t.Helper()
	list, err := kube.Get[struct{ Items []kube.Pod }](r.Cluster,
		"/api/v1/namespaces/"+r.namespace+"/pods?labelSelector=app.kubernetes.io/name=reapshim&fieldSelector=spec.nodeName="+m.Name)
	node.Must(t, err)
	return list.Items
}

// pod returns the DaemonSet's pod on a machine.
func (r release) pod(t *testing.T, m *kube.Machine) (pod kube.Pod) {
	t.Helper()
	kube.Await(t, "the chart's pod on "+m.Name, func() error {
		pods := r.pods(t, m)
		if len(pods) != 1 || pods[0].Metadata.DeletionTimestamp != "" {
			return fmt.Errorf("it has %+v", pods)
		}
		pod = pods[0]
		return nil
	})
	return pod
}

// replacePod deletes the DaemonSet's pod on a machine, and waits for the next to be Ready.
func (r release) replacePod(t *testing.T, m *kube.Machine) {
	t.Helper()
	r.Kubectl(t, "delete", "pod", "--namespace", r.namespace, r.pod(t, m).Metadata.Name)
	r.AwaitPod(t, r.namespace, r.pod(t, m).Metadata.Name, "Ready", kube.Pod.Ready)
}

// holder returns the node that has the turn to restart.
func (r release) holder(t *testing.T) string {
	t.Helper()
	lease, err := kube.Get[struct {
		Spec struct{ HolderIdentity string }
	}](r.Cluster, r.leasePath())
	node.Must(t, err)
	return lease.Spec.HolderIdentity
}

func labelled(t *testing.T, m *kube.Machine) bool {
	t.Helper()
	n, err := kube.Get[kube.Node](kube.Shared(t), "/api/v1/nodes/"+m.Name)
	node.Must(t, err)
	return n.Metadata.Labels["reapshim/ready"] == "true"
}

// containerdRun identifies one run of the machine's containerd.
func containerdRun(t *testing.T, m *kube.Machine) string {
	t.Helper()
	return m.Run(t, "systemctl", "show", "--property=InvocationID", "containerd")
}

// undisturbed requires that a pod's container is still the same one, and that
// an exec, which is what a probe is, still works in it.
func undisturbed(t *testing.T, before kube.Pod) {
	t.Helper()
	c, meta := kube.Shared(t), before.Metadata
	kube.Await(t, "an exec in "+meta.Name, func() error {
		now, err := kube.Get[kube.Pod](c, kube.PodPath(meta.Namespace, meta.Name))
		node.Must(t, err)
		if app := now.Container("app"); now.Ended() || app.ID() != before.Container("app").ID() {
			t.Fatalf("pod %s was disturbed: %+v", meta.Name, now.Status)
		}
		if out, err := c.Command(t, "kubectl", "exec", "--namespace", meta.Namespace, meta.Name, "--", "true").CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	c.AwaitPod(t, meta.Namespace, meta.Name, "Ready", kube.Pod.Ready)
}
