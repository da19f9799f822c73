//go:build k8s

package kube_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// kubeProxy is shaped like rke2's: static, privileged and on the host's network,
// with a Go server as PID 1 and busybox's timeout around what it runs.
const kubeProxy = `
apiVersion: v1
kind: Pod
metadata:
  name: kube-proxy
  namespace: kube-system
  labels: {component: kube-proxy, tier: control-plane}
spec:
  hostNetwork: true
  priorityClassName: system-cluster-critical
  containers:
    - name: kube-proxy
      image: busybox:1.37
      command: [/fixture, idle]
      securityContext: {privileged: true}
      resources: {requests: {cpu: 250m, memory: 128Mi}}
      livenessProbe:
        exec: {command: [timeout, "1", "true"]}
        periodSeconds: 1
        timeoutSeconds: 15
        failureThreshold: 30
      volumeMounts: [{name: file0, mountPath: /etc/kubernetes/kubelet.yaml, readOnly: true}]
  volumes: [{name: file0, hostPath: {path: /etc/kubernetes/kubelet.yaml, type: File}}]
`

func TestDefaultReachesAStaticPod(t *testing.T) {
	for _, spec := range []kube.MachineSpec{{Containerd: "2.4", SystemdCgroup: true}, {Containerd: "1.7"}} {
		t.Run("containerd "+spec.Containerd, func(t *testing.T) {
			c := kube.Shared(t)
			m := c.AddMachine(t, spec)
			mirror := "kube-proxy-" + m.Name
			node.WriteFile(t, m.Path(kube.StaticPods+"/kube-proxy.yaml"), kubeProxy)
			stock := c.AwaitPod(t, "kube-system", mirror, "Ready", kube.Pod.Ready).Container("kube-proxy")
			kube.AwaitLeak(t, stock)

			if out := reapctl(t, m, "install", "--default"); !strings.Contains(out, mirror) {
				t.Errorf("install does not name the pod that is still to be recreated:\n%s", out)
			}
			kube.AwaitLeak(t, stock)

			stopSandboxes(t, m)
			ours := c.AwaitPod(t, "kube-system", mirror, "recreated", func(p kube.Pod) bool {
				return p.Ready() && p.Container("kube-proxy").ID() != stock.ID()
			})
			proxy := ours.Container("kube-proxy")
			if decision, _ := m.Decision(t, proxy); decision.Reason != "not-asked" {
				t.Errorf("its decision is %+v", decision)
			}
			wantPID1(t, proxy, "fixture")
			holdsNoOldZombie(t, proxy)
		})
	}
}

func wantPID1(t *testing.T, c kube.Container, name string) {
	t.Helper()
	living, _ := c.Processes(t)
	for _, p := range living {
		if status, err := procfs.ReadStatus(p.PID); err == nil && p.Name == name && status.NSpid[len(status.NSpid)-1] == 1 {
			return
		}
	}
	t.Errorf("%s is not PID 1 among %+v", name, living)
}

// holdsNoOldZombie follows a container's zombies until many have come and gone.
func holdsNoOldZombie(t *testing.T, c kube.Container) {
	t.Helper()
	const enough, promised = 20, 15 * time.Second
	firstSeen := map[int]time.Time{}
	var oldest time.Duration
	kube.Await(t, "zombies to come and go", func() error {
		_, zombies := c.Processes(t)
		for _, z := range zombies {
			if _, seen := firstSeen[z.PID]; !seen {
				firstSeen[z.PID] = time.Now()
			}
			if oldest = max(oldest, time.Since(firstSeen[z.PID])); oldest > node.Scale(promised) {
				t.Fatalf("%+v has been a zombie for %v, and %d others are left", z, oldest, len(zombies)-1)
			}
		}
		if gone := len(firstSeen) - len(zombies); gone < enough {
			return fmt.Errorf("%d have gone", gone)
		}
		return nil
	})
	t.Logf("the oldest of %d zombies stayed for %v", len(firstSeen), oldest)
}

// stopSandboxes is the `crictl stopp` that install recommends.
func stopSandboxes(t *testing.T, m *kube.Machine) {
	conn, err := grpc.NewClient("unix://"+m.Path("/run/containerd/containerd.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	node.Must(t, err)
	defer conn.Close()
	runtime := cri.NewRuntimeServiceClient(conn)
	list, err := runtime.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{})
	node.Must(t, err)
	for _, sandbox := range list.GetItems() {
		_, err := runtime.StopPodSandbox(t.Context(), &cri.StopPodSandboxRequest{PodSandboxId: sandbox.GetId()})
		node.Must(t, err)
	}
}
