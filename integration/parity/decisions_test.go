package parity_test

import (
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

// checkLeftAlone wants the reason in the container's record and in the log.
func checkLeftAlone(t *testing.T, id string, decision node.Decision, reason string) {
	t.Helper()
	if decision.Injected || decision.Reason != reason || decision.Detail == "" {
		t.Fatalf("decision is %+v, want it left alone as %q, with a detail", decision, reason)
	}
	node.Eventually(t, "the decision in the log", func() bool { return strings.Contains(node.Shared(t).LogOf(id), reason) })
}

var showPID = node.Sh("echo pid $$.")

// isPID1 runs a container of a pod and reports whether its workload was PID 1.
func isPID1(t *testing.T, pod *node.Pod, name string) bool {
	t.Helper()
	c := pod.Run(t, node.PodContainerSpec{Name: name, Args: showPID})
	c.AwaitLog(t, ".")
	return c.Logs(t) == "pid 1.\n"
}

func TestReasonIsRecordedAndLogged(t *testing.T) {
	t.Parallel()
	for reason, spec := range map[string]node.Spec{
		"never":   {Annotations: never.annotations},
		"seccomp": {Opts: []oci.SpecOpts{refusing("setsid")}},
	} {
		t.Run(reason, func(t *testing.T) {
			spec.Args = []string{"sh", "-c", "exit $$"}
			c := node.Shared(t).Run(t, spec)
			checkLeftAlone(t, c.ID, c.Decision(t), reason)
			if pid := c.Wait(t); pid != 1 {
				t.Errorf("the workload was PID %d", pid)
			}
		})
	}
	for reason, spec := range map[string]node.PodSpec{"host-pid": {HostPID: true}, "shared-pid": {SharePID: true}} {
		t.Run(reason, func(t *testing.T) {
			pod := ours.pod(t, spec)
			checkLeftAlone(t, pod.ID, pod.Decision(t), "sandbox")
			c := pod.Run(t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}})
			checkLeftAlone(t, c.ID, c.Decision(t), reason)
		})
	}
}

func TestAnnotationForOneContainerBeatsThePods(t *testing.T) {
	t.Parallel()
	pod := node.Shared(t).RunPod(t, node.PodSpec{Annotations: map[string]string{"reapshim/init": "never", "reapshim/init.app": "auto"}})
	if isPID1(t, pod, "app") || !isPID1(t, pod, "sidecar") {
		t.Error("want the init in app and not in sidecar")
	}
}

func TestBadAnnotationFailsNothingAndSaysWhatIsAllowed(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ key, value, hint string }{
		{"reapshim/init", "yes", "never"},
		{"reapshim/signals", "", "pid1"},
		{"reapshim/collect", "always", "eager"},
		{"reapshim/grace", "10ms", "1s"},
		{"reapshim/max-zombies", "-1", "number"},
		{"reapshim/innit", "never", "max-zombies"},
	} {
		t.Run(test.key, func(t *testing.T) {
			c := node.Shared(t).Run(t, node.Spec{Args: []string{"true"}, Annotations: map[string]string{test.key: test.value}})
			decision := c.Decision(t)
			if mustContain(t, decision.Detail, test.key, test.hint); decision.Injected || c.Wait(t) != 0 {
				t.Errorf("it was not left alone: %+v", decision)
			}
		})
	}
}

func TestBadAnnotationLeavesOnlyItsContainerAlone(t *testing.T) {
	t.Parallel()
	pod := node.Shared(t).RunPod(t, node.PodSpec{Annotations: map[string]string{"reapshim/init.app": "yes"}})
	if !isPID1(t, pod, "app") || isPID1(t, pod, "sidecar") {
		t.Error("want the init in sidecar and not in app")
	}
}

// A lock file on a volume holds the pid of the last start.
func TestTheWorkloadHasTheSamePIDAtEveryStart(t *testing.T) {
	t.Parallel()
	for range 12 {
		c := node.Shared(t).Run(t, node.Spec{Args: node.Sh("echo $$")})
		if got := c.Result(t).Stdout; got != "16\n" {
			t.Fatalf("its pid is %q", got)
		}
		c.Delete(t)
	}
}

func TestBadNodeConfigFailsNoPod(t *testing.T) {
	for name, config := range map[string]string{
		"not TOML":    "init = ",
		"bad value":   `init = "yes"`,
		"unknown key": `innit = "never"`,
	} {
		t.Run(name, func(t *testing.T) {
			node.SetConfig(t, config)
			// Acting as the stock shim includes not reading annotations.
			pod := node.Shared(t).RunPod(t, node.PodSpec{Annotations: map[string]string{"reapshim/grace": "bad"}})
			c := pod.Run(t, node.PodContainerSpec{Args: node.Sh("echo pid $$.; exec sleep 1000")})
			c.AwaitLog(t, "pid 1.")
			checkLeftAlone(t, c.ID, c.Decision(t), "bad-node-config")
			mustContain(t, c.Decision(t).Detail, node.ConfigPath)
			if state := c.Status(t).GetState(); state != cri.ContainerState_CONTAINER_RUNNING {
				t.Errorf("the container is %v", state)
			}
		})
	}
}

// One pod, and so one shim, sees each change.
func TestNodeConfigIsReadForEachContainer(t *testing.T) {
	pod := node.Shared(t).RunPod(t, node.PodSpec{Namespace: "shop"})
	for _, test := range []struct {
		container, config string
		leftAlone         bool
	}{
		{"plain", "", false},
		{"never", `init = "never"`, true},
		{"off", "disabled = true", true},
		{"db", "[[rule]]\nnamespace = \"shop\"\ncontainer = \"db\"\ninit = \"never\"", true},
		{"web", "[[rule]]\nnamespace = \"shop\"\ncontainer = \"db\"\ninit = \"never\"", false},
	} {
		node.SetConfig(t, test.config)
		if got := isPID1(t, pod, test.container); got != test.leftAlone {
			t.Errorf("container %s under %q: workload is PID 1 = %v", test.container, test.config, got)
		}
	}
}

func TestControlPlaneIsLeftAlone(t *testing.T) {
	t.Parallel()
	pod := node.Shared(t).RunPod(t, node.PodSpec{Namespace: "kube-system"})
	if !isPID1(t, pod, "etcd") || !isPID1(t, pod, "kube-apiserver") || isPID1(t, pod, "kube-proxy") {
		t.Error("want the init in kube-proxy, and not in etcd or kube-apiserver")
	}
}

func TestTheLogKeepsTheDecisionOnceTheBundleIsGone(t *testing.T) {
	t.Parallel()
	c := node.Shared(t).RunPod(t, node.PodSpec{}).Run(t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}})
	running := c.Decision(t)
	c.Stop(t, 0)
	node.Eventually(t, "the bundle to go", func() bool { return !exists(c.Pod.Daemon.Bundle(node.CRINamespace, c.ID)) })
	if ended := c.Decision(t); ended != running {
		t.Errorf("the decision was %+v, and is now %+v", running, ended)
	}
}
