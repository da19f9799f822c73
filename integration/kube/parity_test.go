//go:build k8s

package kube_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
)

// side is one half of a comparison: a namespace in which every pod gets one shim.
type side struct {
	*testing.T
	cluster   *kube.Cluster
	machine   *kube.Machine
	namespace string
	ours      bool
}

// behaviour is something that a user can see of a pod. Both shims must give want.
type behaviour struct {
	name    string
	observe func(side) string
	want    string
}

func TestPodsBehaveAsUnderTheStockShim(t *testing.T) {
	for _, spec := range []kube.MachineSpec{
		{Containerd: "2.4", SystemdCgroup: true},
		{Containerd: "2.2"},
	} {
		t.Run(fmt.Sprintf("containerd %s systemd %v", spec.Containerd, spec.SystemdCgroup), func(t *testing.T) {
			m := kube.Shared(t).AddMachine(t, spec)
			reapctl(t, m, "install")
			m.AddRuntimeClass(t)
			for _, b := range behaviours {
				for shim, ours := range map[string]bool{"stock": false, "ours": true} {
					t.Run(b.name+"/"+shim, func(t *testing.T) {
						t.Parallel()
						if got := b.observe(newSide(t, m, ours)); got != b.want {
							t.Errorf("got:\n%s\nwant:\n%s", got, b.want)
						}
					})
				}
			}
			for name, test := range promises {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					test(newSide(t, m, false), newSide(t, m, true))
				})
			}
		})
	}
}

func newSide(t *testing.T, m *kube.Machine, ours bool) side {
	s := side{T: t, cluster: kube.Shared(t), machine: m, namespace: newNamespace(t), ours: ours}
	t.Cleanup(func() {
		s.kubectl("delete", "pods", "--all", "--wait=false", "--grace-period=1")
	})
	return s
}

func (s side) kubectl(args ...string) string {
	s.Helper()
	return s.cluster.Kubectl(s.T, append([]string{"--namespace", s.namespace}, args...)...)
}

// create makes the pod "p". It takes the lines of its spec, with IMAGE for the
// image, and more fields for its metadata.
func (s side) create(spec string, metadata ...string) {
	s.Helper()
	if s.ours {
		spec += "\nruntimeClassName: reap"
	}
	spec = strings.NewReplacer("IMAGE", `image: "busybox:1.37"`, "\n", "\n  ").Replace(spec)
	// Not apply, which refuses duplicate names that create accepts.
	cmd := s.cluster.Command(s.T, "kubectl", "create", "--namespace", s.namespace, "--validate=false", "--filename=-")
	cmd.Stdin = strings.NewReader("apiVersion: v1\nkind: Pod\nmetadata: {" + strings.Join(append(metadata, "name: p"), ", ") + "}\nspec:" + spec)
	kube.Output(s.T, cmd)
}

func (s side) await(what string, done func(kube.Pod) bool) kube.Pod {
	s.Helper()
	return s.cluster.AwaitPod(s.T, s.namespace, "p", what, done)
}

// running waits for a container to run, and makes sure that the comparison
// means something: on our side, our init is its PID 1.
func (s side) running(name string) kube.Pod {
	s.Helper()
	pod := s.await("running "+name, func(p kube.Pod) bool { return p.Container(name).Running() })
	if decision, isOurs := s.machine.Decision(s.T, pod.Container(name)); isOurs != s.ours || decision.Injected != s.ours {
		s.Fatalf("container %s: under our shim: %v, decision %+v", name, isOurs, decision)
	}
	return pod
}

func (s side) log(pod kube.Pod, container, until string) string {
	s.Helper()
	return s.cluster.AwaitLog(s.T, pod, container, until)
}

// event returns the first event of the pod that contains want.
func (s side) event(want string) (event string) {
	s.Helper()
	kube.Await(s.T, "the event "+want, func() error {
		events := s.cluster.Events(s.namespace, "p")
		for _, event = range events {
			if strings.Contains(event, want) {
				return nil
			}
		}
		return fmt.Errorf("the pod has %q", events)
	})
	return event
}

// ended waits for the pod to end, and says how it and the named containers did.
func (s side) ended(containers ...string) string {
	s.Helper()
	pod := s.await("ended", kube.Pod.Ended)
	text := pod.Status.Phase
	for _, name := range containers {
		text += "; " + name + " " + describe(pod.Container(name).State.Terminated)
	}
	return text
}

func describe(end kube.Termination) string {
	return strings.TrimSpace(fmt.Sprint(end.Reason, " ", end.ExitCode, " ", end.Message))
}

// held keeps a deleted pod's last status readable, until stop has read it.
const held = "finalizers: [test/held]"

// stop deletes a held pod, and says how it ended.
func (s side) stop(containers ...string) string {
	s.Helper()
	s.kubectl("delete", "pod", "p", "--wait=false")
	text := s.ended(containers...)
	s.kubectl("patch", "pod", "p", "--patch", `{"metadata":{"finalizers":null}}`)
	s.cluster.AwaitGone(s.T, kube.PodPath(s.namespace, "p"))
	return text
}
