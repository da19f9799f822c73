//go:build k8s

package kube_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

// reapCommand prepares a call of the plugin through kubectl, which becomes the plugin.
func reapCommand(t *testing.T, args string) *exec.Cmd {
	t.Helper()
	dir := t.TempDir()
	node.Must(t, os.Symlink(node.Build(t, "./cmd/reapctl"), filepath.Join(dir, "kubectl-reap")))
	cmd := kube.Shared(t).Command(t, "kubectl", strings.Fields("reap "+args)...)
	cmd.Env = append(cmd.Env, "PATH="+dir)
	return cmd
}

// debugObjects returns the Jobs and pods that the plugin has made in a namespace.
func debugObjects(t *testing.T, namespace string) (jobs, pods []kube.Pod) {
	t.Helper()
	list := func(group, resource string) []kube.Pod {
		found, err := kube.Get[struct{ Items []kube.Pod }](kube.Shared(t),
			group+"/namespaces/"+namespace+"/"+resource+"?labelSelector=app.kubernetes.io/name=kubectl-reap")
		node.Must(t, err)
		return found.Items
	}
	return list("/apis/batch/v1", "jobs"), list("/api/v1", "pods")
}

func awaitNoDebugPod(t *testing.T, namespace string) {
	t.Helper()
	began := time.Now()
	kube.Await(t, "the debug pod to go", func() error {
		if jobs, pods := debugObjects(t, namespace); len(jobs)+len(pods) > 0 {
			return fmt.Errorf("there are the Jobs %+v and the pods %+v", jobs, pods)
		}
		return nil
	})
	t.Logf("the Job and its pod were gone after %v", time.Since(began).Round(100*time.Millisecond))
}

// awaitDeleted requires that the plugin has itself deleted its Job.
func awaitDeleted(t *testing.T, namespace string) {
	t.Helper()
	if jobs, _ := debugObjects(t, namespace); len(jobs) > 0 {
		t.Errorf("the plugin has left %+v", jobs)
	}
	awaitNoDebugPod(t, namespace)
}

// Nothing of reapshim is installed, on the machine or in the cluster.
func TestADebugPodRescuesAPodOnAStockNode(t *testing.T) {
	c := kube.Shared(t)
	namespace := newNamespace(t)
	m := c.AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
	reap := plugin(t)
	stuck := startStuckPod(t, m, namespace)
	target := " -n " + namespace + " stuck"

	reap(t, 1, "collect"+target, "found no agent", "--debug-pod")
	awaitDeleted(t, "kube-system")
	stuck.rescue(t, func() string { return reap(t, 0, "collect --debug-pod"+target, "collected") })
	awaitDeleted(t, "kube-system")
}

const leakers = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s, tier: front}, annotations: {%[3]s}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: app
          image: busybox:1.37
          command: [/fixture, forget, "7", "true"]
          livenessProbe: {exec: {command: ["true"]}, periodSeconds: 3600}
`

// deployLeakers runs a Deployment whose pods hold 7 zombies each. It goes when the
// test ends, or they would move to the next test's machine.
func deployLeakers(t *testing.T, namespace, name string, replicas int, annotations string) {
	t.Helper()
	c := kube.Shared(t)
	c.Apply(t, fmt.Sprintf(leakers, name, replicas, annotations), "--namespace", namespace)
	t.Cleanup(func() { c.Kubectl(t, "delete", "--cascade=foreground", "--namespace", namespace, "deploy/"+name) })
	c.Kubectl(t, "wait", "--for=condition=Available", "--namespace", namespace, "deploy/"+name, "--timeout", kube.Patience.String())
}

func TestADebugPodDoesWhatAnAgentDoes(t *testing.T) {
	c := kube.Shared(t)
	m := c.AddMachine(t, kube.MachineSpec{})
	reap := plugin(t)
	const namespace = "deploy"
	c.AddNamespace(t, namespace)
	deployLeakers(t, namespace, "web", 2, "")
	deployLeakers(t, namespace, "batch", 1, "reapshim/collect: 'off'")
	batch := podOf(t, namespace, "batch")

	type container struct {
		Node               string
		Owner              struct{ Name string }
		Zombies, Collected int
		Probes             []struct{ Kind string }
	}
	ask := func(args string) []container {
		t.Helper()
		var answer struct{ Containers []container }
		node.Must(t, json.Unmarshal([]byte(kube.Output(t, reapCommand(t, args+" --debug-pod --timeout=30s -o json"))), &answer))
		return answer.Containers
	}
	const in = " -n " + namespace

	if got := ask("status --node " + m.Name + in); len(got) != 3 || got[0].Zombies != 7 || got[0].Node != m.Name {
		t.Errorf("status has %+v", got)
	}
	if got := ask("explain deploy/web -c app" + in); len(got) != 2 || got[1].Owner.Name != "web" || got[1].Zombies != 7 || len(got[1].Probes) != 1 {
		t.Errorf("explain has %+v", got)
	}
	reap(t, 0, "explain --debug-pod deploy/"+batch.Metadata.Name, "kubectl reap collect --debug-pod deploy/"+batch.Metadata.Name)

	const config = "/etc/reapshim/config.toml"
	node.WriteFile(t, m.Path(config), "report-only = true\n")
	reap(t, 3, "collect --debug-pod deploy/web"+in, "report-only")
	node.Must(t, os.Remove(m.Path(config)))

	out := reap(t, 4, "collect --debug-pod -l tier=front"+in, "collect is off for it")
	if strings.Count(out, "collected 7 of 7") != 2 || strings.Count(out, "Starting a privileged pod") != 1 || batch.Container("app").Zombies(t) != 7 {
		t.Errorf("want two pods cleared from one debug pod, and batch left alone")
	}
	// An image without gzip gets the program as it is.
	plain := node.Image{Name: "node.test/plain:1", Scratch: true}
	for _, tool := range []string{"sh", "cat", "chmod", "sleep", "uname"} {
		plain.Files = append(plain.Files, node.WithLibraries(t, "/bin/"+tool, "/bin/"+tool)...)
	}
	m.Import(t, plain.Archive(t))
	reap(t, 0, "collect deploy/batch -v=6 --debug-pod --debug-image="+plain.Name+in, "collected 7 of 7", "Sending reapctl", "/apis/batch/v1/")
	awaitDeleted(t, "kube-system")
}

func TestADebugPodThatIsRefusedSaysWhy(t *testing.T) {
	c := kube.Shared(t)
	m := c.AddMachine(t, kube.MachineSpec{})
	reap := plugin(t)
	bare := node.Image{Name: "node.test/bare:1", Scratch: true, Files: []node.File{{Path: "/empty"}}}
	m.Import(t, bare.Archive(t))
	namespace := newNamespace(t)
	guarded := newNamespace(t)
	c.Kubectl(t, "label", "namespace", guarded, "pod-security.kubernetes.io/enforce=baseline")
	c.Kubectl(t, "create", "rolebinding", "viewer", "--namespace", namespace, "--clusterrole=view", "--user=viewer")

	status := "status -A --debug-pod --node " + m.Name + " --debug-namespace="
	reap(t, 1, status+guarded, "allows no privileged pod", `PodSecurity "baseline:latest"`, "--debug-namespace")
	reap(t, 1, status+"nowhere", "there is no namespace nowhere")
	reap(t, 1, status+namespace+" --as=viewer", "it takes the rights to create and delete jobs")
	// Nothing listens on that port of the machine.
	reap(t, 1, status+namespace+" --debug-image=127.0.0.1:5000/missing:1", "cannot get the image 127.0.0.1:5000/missing:1", "--debug-image")
	reap(t, 1, status+namespace+" --debug-image="+bare.Name, "an image that has a shell")
	awaitDeleted(t, namespace)
	awaitDeleted(t, guarded)
}

// uplink passes connections on to the API server. It stalls the first that sends
// much, and from then on all the others too if it is to be cut.
type uplink struct {
	address string
	stalled chan struct{}
	cut     atomic.Bool
}

func startUplink(t *testing.T, cutWhenStalled bool) *uplink {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	node.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	u := &uplink{address: listener.Addr().String(), stalled: make(chan struct{})}
	serve := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", "10.96.0.1:443")
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		if _, err := io.CopyN(gate{server, &u.cut}, client, 1<<20); err == nil {
			u.cut.Store(cutWhenStalled)
			close(u.stalled)
			<-t.Context().Done()
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(client)
		}
	}()
	return u
}

// gate drops what is written once it is cut, as a network does that has gone.
type gate struct {
	io.Writer
	cut *atomic.Bool
}

func (g gate) Write(p []byte) (int, error) {
	if g.cut.Load() {
		return len(p), nil
	}
	return g.Writer.Write(p)
}

func TestADebugPodGoesWhateverBecomesOfThePlugin(t *testing.T) {
	m := kube.Shared(t).AddMachine(t, kube.MachineSpec{})
	// start returns a plugin that is in the middle of sending reapctl.
	start := func(t *testing.T, cut bool) (_ *exec.Cmd, namespace string) {
		t.Parallel()
		namespace = newNamespace(t)
		u := startUplink(t, cut)
		cmd := reapCommand(t, fmt.Sprintf("status -A --debug-pod --node %s --debug-namespace=%s --server=https://%s --tls-server-name=kubernetes",
			m.Name, namespace, u.address))
		cmd.Stderr = new(strings.Builder)
		node.Must(t, cmd.Start())
		t.Cleanup(func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
			t.Logf("the plugin said:\n%s", cmd.Stderr)
		})
		select {
		case <-u.stalled:
		case <-time.After(node.Scale(kube.Patience)):
			t.Fatal("reapctl was not sent")
		}
		return cmd, namespace
	}

	t.Run("Ctrl-C", func(t *testing.T) {
		cmd, namespace := start(t, false)
		_, pods := debugObjects(t, namespace)
		pod, err := kube.Shared(t).Read(kube.PodPath(namespace, pods[0].Metadata.Name))
		node.Must(t, err)
		for _, unwanted := range []string{"hostPath", "hostNetwork", "serviceAccountToken"} {
			if strings.Contains(pod, unwanted) {
				t.Errorf("the pod has %s: %s", unwanted, pod)
			}
		}
		node.Must(t, cmd.Process.Signal(syscall.SIGINT))
		err = cmd.Wait()
		if said := fmt.Sprint(cmd.Stderr); err == nil || strings.Count(said, "\n") != 2 {
			t.Errorf("it ended with %v, and should have said only that it began and was interrupted:\n%s", err, said)
		}
		awaitDeleted(t, namespace)
	})
	t.Run("killed", func(t *testing.T) {
		cmd, namespace := start(t, false)
		node.Must(t, cmd.Process.Kill())
		awaitNoDebugPod(t, namespace)
	})
	t.Run("cut off", func(t *testing.T) {
		_, namespace := start(t, true)
		awaitNoDebugPod(t, namespace)
	})
	t.Run("but not while it is needed", func(t *testing.T) {
		_, namespace := start(t, false)
		time.Sleep(45 * time.Second) // without heartbeats it ends after 30 s
		if _, pods := debugObjects(t, namespace); len(pods) != 1 || !pods[0].Container("debug").Running() {
			t.Errorf("the pods are %+v", pods)
		}
	})
}
