//go:build k8s

package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// plugin returns a function that runs `kubectl reap`, and requires an exit code
// and some words in its output.
func plugin(t *testing.T) func(t *testing.T, code int, args string, want ...string) string {
	dir := t.TempDir()
	node.Must(t, os.Symlink(node.Build(t, "./cmd/reapctl"), filepath.Join(dir, "kubectl-reap")))
	return func(t *testing.T, code int, args string, want ...string) string {
		t.Helper()
		cmd := kube.Shared(t).Command(t, "kubectl", strings.Fields("reap "+args+" --timeout=30s")...)
		cmd.Env = append(cmd.Env, "PATH="+dir)
		out, err := cmd.CombinedOutput()
		words := strings.Join(strings.Fields(string(out)), " ")
		if cmd.ProcessState.ExitCode() != code || slices.ContainsFunc(want, func(w string) bool { return !strings.Contains(words, w) }) {
			t.Fatalf("kubectl reap %s: %v, want the exit code %d and %q in:\n%s", args, err, code, want, out)
		}
		t.Logf("kubectl reap %s\n%s", args, out)
		return string(out)
	}
}

// probed leaks a zombie a second. It is as confined as a pod can be, which asks
// the most of the agent.
func probed(name, annotations string) string {
	return `
apiVersion: apps/v1
kind: Deployment
metadata: {name: ` + name + `}
spec:
  selector: {matchLabels: {app: ` + name + `}}
  template:
    metadata: {labels: {app: ` + name + `}, annotations: {` + annotations + `}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000, runAsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: app
          image: busybox:1.37
          command: [sleep, "3600"]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          readinessProbe: {exec: {command: [timeout, "1", "true"]}, periodSeconds: 1, timeoutSeconds: 15}
`
}

// unclosedPipes runs twice as many commands as a pod may have pids, and waits for none.
const unclosedPipes = `
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command:
        - awk
        - |
          BEGIN {
            print | "sleep 3600"
            for (i = 0; i < 600; i++) { refused += (("exit %d #" i) | getline) < 0; system("exec sleep 0.03") }
            print "refused: " refused; fflush(); close("sleep 3600")
          }`

func podOf(t *testing.T, namespace, app string) (pod kube.Pod) {
	t.Helper()
	kube.Await(t, "a pod of "+app, func() error {
		list, err := kube.Get[struct{ Items []kube.Pod }](kube.Shared(t), "/api/v1/namespaces/"+namespace+"/pods?labelSelector=app="+app)
		if err != nil || len(list.Items) != 1 || !list.Items[0].Container("app").Running() {
			return errors.Join(err, fmt.Errorf("it has %+v", list.Items))
		}
		pod = list.Items[0]
		return nil
	})
	return pod
}

func TestAgentAloneOnAStockNode(t *testing.T) {
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	c, namespace, reap := kube.Shared(t), newNamespace(t), plugin(t)
	run, config := containerdRun(t, m), m.ReadFile(t, kube.ContainerdConfig)
	c.Apply(t, strings.Replace(sleeper("full", ""), "name: app", "name: spared", 1), "--namespace", namespace)
	r := installChart(t, "mode=agent", "networkPolicy.enabled=true", "hostUnits[0].name=containerd", "nodeConfig.rule[0].container=spared", "nodeConfig.rule[0].collect=off",
		"nodeConfig.rule[1].container=protected", "nodeConfig.rule[1].report-only=true",
		"access.readers[0].kind=User", "access.readers[0].name=reader", "access.collectors[0].kind=User", "access.collectors[0].name=collector")
	r.await(t)
	c.Apply(t, probed("web", ""), "--namespace", namespace)
	web, agent := podOf(t, namespace, "web"), r.pod(t, m)
	in := " -n " + namespace + " "

	t.Cleanup(func() {
		if containerdRun(t, m) != run || m.ReadFile(t, kube.ContainerdConfig) != config || labelled(t, m) {
			t.Error("the node has been changed")
		}
		for _, path := range []string{"/opt/reapshim", "/etc/reapshim", "/var/lib/reapshim"} {
			if _, err := os.Lstat(m.Path(path)); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the node has %s", path)
			}
		}
	})

	t.Run("a pod probed with timeout holds no zombie older than 30 s", func(t *testing.T) {
		t.Parallel()
		const limit = 30 * time.Second
		seen := map[int]time.Time{}
		var oldest time.Duration
		start := time.Now()
		kube.Await(t, "20 zombies to come and go", func() error {
			_, zombies := web.Container("app").Processes(t)
			for _, z := range zombies {
				if seen[z.PID].IsZero() {
					seen[z.PID] = time.Now()
				}
				if oldest = max(oldest, time.Since(seen[z.PID])); oldest > limit {
					t.Fatalf("%+v has been a zombie for %v", z, oldest)
				}
			}
			if gone := len(seen) - len(zombies); gone < 20 || time.Since(start) < limit+2*time.Second {
				return fmt.Errorf("%d have gone", gone)
			}
			return nil
		})
		t.Logf("the oldest of %d zombies lasted %v", len(seen), oldest.Round(time.Second/10))
		undisturbed(t, web)
		reap(t, 0, "status --as=reader"+in, web.Metadata.Name+" app Deployment/web "+m.Name, "sleep")
		reap(t, 0, "explain "+web.Metadata.Name+in, "collected", "collect=auto")
	})

	t.Run("one command from outside lets a full pod fork again", func(t *testing.T) {
		t.Parallel()
		full := c.AwaitPod(t, namespace, "full", "Ready", kube.Pod.Ready)
		shell := func(script string) error {
			return c.Command(t, "kubectl", "exec", "--namespace", namespace, "full", "--", "sh", "-c", script).Run()
		}
		const forks = "for i in $(seq 50); do sleep 0.3 & done; wait"
		_ = shell("while (true &); do :; done") // it ends when a fork fails
		if shell(forks) == nil {
			t.Fatalf("the pod can still fork, with %d zombies", full.Container("spared").Zombies(t))
		}
		reap(t, 3, "status -A --as=reader --fail-at=250", "full spared - "+m.Name, "sleep[1]", "/300(pod)", "1 of 1 node answered")
		reap(t, 0, "explain full --as=reader"+in, "runs on "+m.Name, `"sleep" (pid 1) holds`, "(off)", "Next: kubectl reap collect "+namespace+"/full")
		reap(t, 5, "explain full -c other --as=reader"+in, "no such container")
		reap(t, 1, "collect full --as=reader"+in, "needs the chart's role reapshim-collect")
		reap(t, 1, "status --as=stranger"+in, "needs the chart's role reapshim-read")
		// The values' rule has kept the agent away.
		if n := full.Container("spared").Zombies(t); n < 250 {
			t.Fatalf("%d zombies are left before the command", n)
		}

		start := time.Now()
		reap(t, 0, "collect full --as=collector"+in, "collected")
		node.Must(t, shell(forks))
		t.Logf("it had forked again %v after the command began", time.Since(start).Round(time.Second/10))
		if now := c.AwaitPod(t, namespace, "full", "Ready", kube.Pod.Ready).Container("spared"); now.ID() != full.Container("spared").ID() || now.RestartCount != 0 {
			t.Errorf("the container is now %+v", now)
		}
	})

	t.Run("a pod that leaks successes is lent pids, and one that leaks failures is warned", func(t *testing.T) {
		t.Parallel()
		for status, name := range []string{"successes", "failures"} {
			c.Apply(t, fmt.Sprintf(unclosedPipes, name, status), "--namespace", namespace)
		}
		c.AwaitLog(t, c.AwaitPod(t, namespace, "successes", "Ready", kube.Pod.Ready), "app", "refused: 0")
		kube.Await(t, "the pod's event", func() error {
			events := c.Kubectl(t, "get", "events", "--namespace", namespace, "--field-selector=reason=ZombieLeak,involvedObject.name=failures")
			if !strings.Contains(events, `"awk" (pid 1)`) || !strings.Contains(events, "reapshim/collect to eager") {
				return errors.New(events)
			}
			return nil
		})
	})

	t.Run("reapctl on the node goes by the agent's rules and figures", func(t *testing.T) {
		t.Parallel()
		c.Apply(t, strings.Replace(sleeper("protected", ""), "name: app", "name: protected", 1), "--namespace", namespace)
		c.AwaitPod(t, namespace, "protected", "Ready", kube.Pod.Ready)
		c.Kubectl(t, "exec", "--namespace", namespace, "protected", "--", "timeout", "1", "true")
		for args, want := range map[string]string{
			"collect " + namespace + "/protected":                     "report-only",
			"explain " + namespace + "/" + web.Metadata.Name + "/app": "collected",
		} {
			kube.Await(t, want, func() error {
				out, _ := m.Command(append([]string{node.Build(t, "./cmd/reapctl")}, strings.Fields(args+" --timeout=30s")...)...).CombinedOutput()
				if strings.Contains(string(out), "collected 1 of") {
					t.Fatalf("reapctl %s: %s", args, out)
				}
				if !strings.Contains(string(out), want) || strings.Contains(string(out), "None by the shim") {
					return errors.New(string(out))
				}
				return nil
			})
		}
	})

	t.Run("the roles and the ports give no more than they must", func(t *testing.T) {
		t.Parallel()
		c.Apply(t, sleeper("bystander", ""), "--namespace", chartNamespace)
		c.AwaitPod(t, chartNamespace, "bystander", "Ready", kube.Pod.Ready)
		for args, want := range map[string]string{
			"exec --as=collector " + agent.Metadata.Name + " -c agent -- reapctl doctor":                   "may run only reapctl collect",
			"exec --as=collector " + agent.Metadata.Name + " -c agent -- reapctl collect --cluster --help": "only its flags for one node",
			"exec --as=collector bystander -- true":                                                        "reach only its agents",
			"port-forward --as=reader bystander :80":                                                       "reach only its agents",
			"exec bystander -- echo an administrator may":                                                  "an administrator may\n",
		} {
			if out, _ := c.Command(t, "kubectl", strings.Fields("--namespace="+chartNamespace+" "+args)...).CombinedOutput(); !strings.Contains(string(out), want) {
				t.Errorf("kubectl %s: want %q in:\n%s", args, want, out)
			}
		}
		if metrics, err := c.Read(kube.PodPath(chartNamespace, agent.Metadata.Name) + "/proxy/metrics"); !strings.Contains(metrics, "systemd/containerd.service") {
			t.Errorf("the agent does not watch the unit that the values name: %v\n%s", err, metrics)
		}
		client := http.Client{Transport: &http.Transport{}, Timeout: time.Minute}
		for url, want := range map[string]string{":9847/metrics": "200", ":9847/v1/status": "404", ":9848/v1/status": "connection refused"} {
			got := ""
			if response, err := client.Get("http://" + agent.Status.PodIP + url); err != nil {
				got = err.Error()
			} else {
				got = response.Status
				_ = response.Body.Close()
			}
			if !strings.Contains(got, want) {
				t.Errorf("%s on the agent's address: %s, want %s", url, got, want)
			}
		}
	})
}

// Each case is a copy of the chart's pod that lacks one thing, and must then
// fail to collect.
func TestAgentAloneNeedsEachPrivilege(t *testing.T) {
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	c, namespace := kube.Shared(t), newNamespace(t)
	installChart(t, "mode=agent", "agent.collect=false", "agent.events=false").await(t)
	spec := strings.Replace(c.Kubectl(t, "get", "daemonset/reapshim", "--namespace", chartNamespace, "--output=jsonpath={.spec.template.spec}"),
		`"restartPolicy":"Always"`, `"restartPolicy":"Never"`, 1)
	lacks := map[string][2]string{
		"nothing":           {"{", "{"},
		"host-pid":          {`"hostPID":true`, `"hostPID":false`},
		"root":              {`"runAsUser":0`, `"runAsUser":65534`},
		"sys-ptrace":        {`"SYS_PTRACE","SYS_ADMIN"`, `"SYS_ADMIN"`},
		"sys-admin":         {`"SYS_ADMIN",`, ``},
		"dac-read-search":   {`,"DAC_READ_SEARCH"`, ``},
		"unconfined":        {`"seccompProfile":{"type":"Unconfined"}`, `"seccompProfile":{"type":"RuntimeDefault"}`},
		"run":               {`"mountPath":"/run"`, `"mountPath":"/elsewhere"`},
		"cgroup":            {`"mountPath":"/sys/fs/cgroup"`, `"mountPath":"/elsewhere"`},
		"proc":              {`"mountPath":"/proc"`, `"mountPath":"/elsewhere"`},
		"config-sys-ptrace": {`"SYS_PTRACE","SYS_CHROOT"`, `"SYS_CHROOT"`},
		"config-sys-chroot": {`,"SYS_CHROOT"`, ``},
	}
	for name, edit := range lacks {
		if !strings.Contains(spec, edit[0]) {
			t.Fatalf("no %s in %s", edit[0], spec)
		}
		// The agent comes first in the spec, and the step config last.
		edited := strings.Replace(spec, edit[0], edit[1], 1)
		if strings.HasPrefix(name, "config-") {
			edited = strings.ReplaceAll(spec, edit[0], edit[1])
		}
		c.Apply(t, `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"lacks-`+name+`"},"spec":`+edited+"}", "--namespace", chartNamespace)
	}
	c.Apply(t, probed("web", ""), "--namespace", namespace)
	web := podOf(t, namespace, "web")
	collects := func(name string) bool {
		t.Helper()
		pod := c.AwaitPod(t, chartNamespace, "lacks-"+name, "running or ended", func(p kube.Pod) bool { return p.Ended() || p.Container("agent").Running() })
		if pod.Ended() {
			t.Logf("without %s: %s", name, pod.Container("config").State.Terminated.Message)
			return false
		}
		kube.AwaitLeak(t, web.Container("app"))
		_, before := web.Container("app").Processes(t)
		out, _ := c.Command(t, "kubectl", "exec", "--namespace", chartNamespace, pod.Metadata.Name, "--container=agent", "--",
			"reapctl", "collect", namespace+"/"+web.Metadata.Name).CombinedOutput()
		t.Logf("without %s: %s", name, out)
		_, after := web.Container("app").Processes(t)
		return slices.ContainsFunc(before, func(z procfs.Stat) bool {
			return !slices.ContainsFunc(after, func(left procfs.Stat) bool { return left.PID == z.PID })
		})
	}
	for name := range lacks {
		// /run and /proc are for asking an agent, and for the lock below.
		if want := name == "nothing" || name == "run" || name == "proc"; collects(name) != want {
			t.Errorf("without %s it collects: %v", name, !want)
		}
	}

	// What the node's /proc gives is the lock that a collector on the node holds.
	var status struct {
		Containers []struct {
			PID int `json:"host_pid"`
		}
	}
	node.Must(t, json.Unmarshal([]byte(reapctl(t, m, "status", "--output=json", "--timeout=1m", web.Container("app").ID())), &status))
	lock, err := os.Open(m.Path(procfs.Path(status.Containers[0].PID, "mem")))
	node.Must(t, err)
	defer lock.Close()
	node.Must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	if with, without := collects("nothing"), collects("proc"); with || !without {
		t.Errorf("from a locked parent it collects with the node's /proc: %v, and without: %v", with, without)
	}
}

// Without IPC_LOCK the records of forks count towards a limit that pods inherit
// from containerd, and that older systemds set to 64 KiB.
func TestAgentNeedsIPCLockForManyLeaks(t *testing.T) {
	m := addMachine(t, kube.MachineSpec{SystemdCgroup: true})
	node.WriteFile(t, m.Path(kube.Units+"/containerd.service.d/memlock.conf"), "[Service]\nLimitMEMLOCK=64K\n")
	m.Run(t, "systemctl", "daemon-reload")
	m.Run(t, "systemctl", "restart", "containerd")
	c, namespace := kube.Shared(t), newNamespace(t)
	const leakers = 8
	var containers []string
	for i := range leakers {
		containers = append(containers, fmt.Sprintf(`{name: c%d, image: "busybox:1.37", command: [sh, -c, "while sleep 2; do (true &); done & exec /fixture idle"]}`, i))
	}
	c.Apply(t, "---\n"+`{apiVersion: v1, kind: Pod, metadata: {name: many}, spec: {terminationGracePeriodSeconds: 0, containers: [`+strings.Join(containers, ",")+`]}}`, "--namespace", namespace)
	r := installChart(t, "mode=agent", "reportOnly=true")
	r.await(t)

	kube.Await(t, "a record for each container", func() error {
		living, _ := r.pod(t, m).Container("agent").Processes(t)
		mapped := 0
		for _, p := range living {
			maps, _ := os.ReadFile(procfs.Path(p.PID, "maps"))
			mapped += strings.Count(string(maps), "[perf_event]")
		}
		if want := leakers * runtime.NumCPU(); mapped < want {
			return fmt.Errorf("the agent has %d buffers, want %d", mapped, want)
		}
		return nil
	})

	c.Kubectl(t, "patch", "daemonset/reapshim", "--namespace", chartNamespace, "--type=json",
		`--patch=[{"op": "replace", "path": "/spec/template/spec/containers/0/securityContext/capabilities/add", "value": ["SYS_PTRACE", "SYS_ADMIN", "DAC_READ_SEARCH"]}]`)
	r.await(t)
	awaitContainer(t, namespace, "many", "a record to be refused", func(c account) bool { return c.ForkRecordError != "" })
}
