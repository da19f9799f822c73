//go:build k8s

package kube_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/containerd/console"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// serve is the rest of a shell script that runs until it is signalled.
const serve = "echo ready; while :; do sleep 0.2 & wait; done"

var behaviours = []behaviour{
	{"init containers", func(s side) string {
		s.create(`
restartPolicy: Never
volumes: [{name: v, emptyDir: {}}]
initContainers:
  - {name: one, IMAGE, command: [sh, -c, "echo one >/v/f"], volumeMounts: [{name: v, mountPath: /v}]}
  - {name: two, IMAGE, command: [sh, -c, "sleep 600 & echo two >>/v/f"], volumeMounts: [{name: v, mountPath: /v}]}
containers:
  - {name: app, IMAGE, command: [sh, -c, "xargs </v/f >/dev/termination-log"], volumeMounts: [{name: v, mountPath: /v}]}`)
		return s.ended("one", "two", "app")
	}, "Succeeded; one Completed 0; two Completed 0; app Completed 0 one two"},

	{"failing init container", func(s side) string {
		s.create(`
restartPolicy: Never
initContainers: [{name: one, IMAGE, command: [sh, -c, "echo no >&2; exit 3"], terminationMessagePolicy: FallbackToLogsOnError}]
containers: [{name: app, IMAGE, command: ["true"]}]`)
		return s.ended("one")
	}, "Failed; one Error 3 no"},

	{"sidecar", func(s side) string {
		s.create(`
restartPolicy: Never
initContainers:
  - name: sidecar
    IMAGE
    restartPolicy: Always
    command: [sh, -c, "trap 'echo flushed >/dev/termination-log; exit 0' TERM; touch /tmp/up; ` + serve + `"]
    startupProbe: {exec: {command: [test, -e, /tmp/up]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 60}
containers: [{name: app, IMAGE, command: [sh, -c, "until [ -e /tmp/go ]; do sleep 0.2; done"]}]`)
		s.running("sidecar")
		s.running("app")
		s.release("app")
		s.await("without its sidecar", func(p kube.Pod) bool { return p.Container("sidecar").State.Terminated.Reason != "" })
		return s.ended("app", "sidecar")
	}, "Succeeded; app Completed 0; sidecar Completed 0 flushed"},

	// /proc/1/root is how people reach the files of an image that has no shell.
	{"ephemeral container", func(s side) string {
		s.create(`
containers: [{name: app, IMAGE, env: [{name: K, value: v}], command: [sh, -c, "echo mine >/tmp/f; exec /fixture idle"]}]`)
		s.log(s.running("app"), "app", "ready")
		s.kubectl("debug", "p", "--image=busybox:1.37", "--target=app", "--container=debug", "--profile=general", "--", "sh", "-c",
			`cat /proc/1/root/tmp/f; tr '\0' '\n' </proc/1/environ | grep ^K=; ps -o args | grep -cx '/fixture idle'; exit 7`)
		pod := s.await("debugged", func(p kube.Pod) bool { return p.Container("debug").State.Terminated.Reason != "" })
		return s.log(pod, "debug", "") + describe(pod.Container("debug").State.Terminated) + fmt.Sprint(", ready ", pod.Ready())
	}, "mine\nK=v\n1\nError 7, ready true"},

	{"hooks", func(s side) string {
		s.create(`
containers:
  - name: app
    IMAGE
    command: [sh, -c, "trap 'echo -n \"USR1 \" >>/dev/termination-log; touch /tmp/seen' USR1; trap 'echo TERM >>/dev/termination-log; exit 0' TERM; touch /tmp/up; `+serve+`"]
    lifecycle:
      postStart: {exec: {command: [sh, -c, "until [ -e /tmp/up ]; do sleep 0.1; done; echo hooked >/proc/1/fd/1"]}}
      preStop: {exec: {command: [sh, -c, "kill -USR1 1; until [ -e /tmp/seen ]; do sleep 0.1; done"]}}`, held)
		s.log(s.running("app"), "app", "hooked")
		return s.stop("app")
	}, "Succeeded; app Completed 0 USR1 TERM"},

	{"failing hook", func(s side) string {
		s.create(`
restartPolicy: Never
containers:
  - name: app
    IMAGE
    command: [sh, -c, "trap 'exit 9' TERM; touch /tmp/up; ` + serve + `"]
    lifecycle: {postStart: {exec: {command: [sh, -c, "until [ -e /tmp/up ]; do sleep 0.1; done; exit 1"]}}}`)
		return s.ended("app") + "; " + s.event("FailedPostStartHook")
	}, "Failed; app Error 9; Warning FailedPostStartHook: PostStartHook failed"},

	{"probe that times out", func(s side) string {
		s.create(`
containers:
  - name: app
    IMAGE
    command: [sh, -c, "trap 'exit 9' TERM; ` + serve + `"]
    livenessProbe: {exec: {command: [sh, -c, "[ ! -e /tmp/go ] || { sleep 6; true; }"]}, periodSeconds: 1, timeoutSeconds: 4, failureThreshold: 2}`)
		s.log(s.running("app"), "app", "ready")
		s.release("app")
		pod := s.await("restarted", func(p kube.Pod) bool { return p.Container("app").RestartCount > 0 && p.Ready() })
		s.event("timed out after 4s")
		return describe(pod.Container("app").LastState.Terminated)
	}, "Error 9"},

	{"exec -it", func(s side) string {
		s.create(`
containers: [{name: app, IMAGE, command: [/fixture, idle]}]`)
		s.running("app")
		return s.session("exec", "-it", "p", "--", "sh")
	}, "exit status 5"},

	{"attach -it", func(s side) string {
		s.create(`
restartPolicy: Never
containers: [{name: app, IMAGE, command: [sh], stdin: true, tty: true}]`)
		s.running("app")
		s.session("attach", "-it", "p")
		return s.ended("app")
	}, "Failed; app Error 5"},

	{"user namespace", func(s side) string {
		s.create(`
hostUsers: false
containers: [{name: app, IMAGE, command: [sh, -c, "trap 'exit 0' TERM; id -u; awk '{print $1, ($2 > 0), $3}' /proc/self/uid_map; `+serve+`"]}]`, held)
		return s.log(s.running("app"), "app", "ready") + s.stop("app")
	}, "0\n0 1 65536\nready\nSucceeded; app Completed 0"},

	{"restricted pod security", func(s side) string {
		s.create(`
securityContext: {runAsUser: 2000, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
containers:
  - name: app
    IMAGE
    command: [sh, -c, "trap 'exit 0' TERM; id -u; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status | xargs; `+serve+`"]
    securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}`, held)
		return s.log(s.running("app"), "app", "ready") + s.stop("app")
	}, "2000\nCapEff: 0000000000000000 NoNewPrivs: 1 Seccomp: 2\nready\nSucceeded; app Completed 0"},

	// The shell outlives its killed child. systemd removes an empty cgroup at once,
	// and under either shim containerd may then miss the kill and report "Error".
	{"OOMKilled", func(s side) string {
		s.create(`
restartPolicy: Never
containers:
  - name: app
    IMAGE
    command: [sh, -c, "until [ -e /tmp/go ]; do sleep 0.2; done; sleep 1; dd if=/dev/zero of=/dev/null bs=256M; code=$?; sleep 2; exit $code"]
    resources: {limits: {memory: 64Mi}}`)
		s.running("app")
		s.release("app")
		return s.ended("app")
	}, "Failed; app OOMKilled 137"},

	{"StartError for a missing command", startError("no-such-command"),
		startFailure + `exec: "no-such-command": executable file not found in $PATH`},
	{"StartError for a file that is no program", startError("/etc/passwd"),
		startFailure + `exec: "/etc/passwd": permission denied`},

	{"graceful stop", func(s side) string {
		s.create(`
containers: [{name: app, IMAGE, command: [sh, -c, "trap 'sleep 2; echo drained >/dev/termination-log; exit 42' TERM; `+serve+`"]}]`, held)
		s.log(s.running("app"), "app", "ready")
		return s.stop("app")
	}, "Failed; app Error 42 drained"},

	{"stop of a program with no handler", func(s side) string {
		s.create(`
terminationGracePeriodSeconds: 3
containers: [{name: app, IMAGE, command: [sleep, "3600"]}]`, held)
		s.running("app")
		return s.stop("app")
	}, "Failed; app Error 137"},

	{"duplicate names", func(s side) string {
		s.create(duplicates, held)
		return s.log(s.running("app"), "app", "ready") + s.stop("app")
	}, "K=second\nready\nSucceeded; app Completed 0"},

	{"duplicate names and a killed shim", func(s side) string {
		s.create(duplicates, held)
		pod := s.running("app")
		s.log(pod, "app", "ready")
		living, _ := pod.Container("app").Processes(s.T)
		shim := node.Stat(s.T, living[0].PPID)
		if !strings.HasPrefix(shim.Name, "containerd-shim") {
			s.Fatalf("the container's parent is %+v", shim)
		}
		node.Must(s.T, syscall.Kill(shim.PID, syscall.SIGKILL))
		// The code is 137 or 255, as one or another of containerd's goroutines notices first.
		text := s.ended()
		s.stop()
		kube.Await(s.T, "the bundle to go", func() error {
			if _, err := os.Stat(s.machine.Bundle(pod.Container("app"))); !os.IsNotExist(err) {
				return cmp.Or(err, errors.New("it is still there"))
			}
			return nil
		})
		for _, p := range living {
			if now, err := procfs.ReadStat(p.PID); err == nil && now.StartTime == p.StartTime {
				text += fmt.Sprintf("; %+v is left", now)
			}
		}
		return text
	}, "Failed"},
}

const duplicates = `
restartPolicy: Never
containers:
  - name: app
    IMAGE
    command: [sh, -c, "trap 'exit 0' TERM; env | grep ^K=; ` + serve + `"]
    env: [{name: K, value: first}, {name: K, value: second}]
    ports: [{containerPort: 80}, {containerPort: 80}]`

const startFailure = "Failed; app StartError 128 failed to create containerd task: failed to create shim task: OCI runtime create failed: " +
	"runc create failed: unable to start container process: error during container init: "

func startError(command string) func(side) string {
	return func(s side) string {
		s.create(`
restartPolicy: Never
containers: [{name: app, IMAGE, command: [` + command + `]}]`)
		return s.ended("app")
	}
}

// release lets a container that waits for /tmp/go carry on. The container may
// end before the exec does, so the exec's own status says nothing.
func (s side) release(container string) {
	out, err := s.cluster.Command(s.T, "kubectl", "exec", "--namespace", s.namespace, "p", "--container", container, "--", "touch", "/tmp/go").CombinedOutput()
	if err != nil {
		s.Logf("releasing %s: %v: %s", container, err, out)
	}
}

// session uses a shell through kubectl on a terminal: it resizes the window,
// interrupts a command, stops a job and exits with 5.
func (s side) session(args ...string) string {
	terminal, name, err := console.NewPty()
	node.Must(s.T, err)
	defer terminal.Close()
	node.Must(s.T, terminal.Resize(console.WinSize{Height: 24, Width: 80}))
	tty, err := os.OpenFile(name, os.O_RDWR|syscall.O_NOCTTY, 0)
	node.Must(s.T, err)
	defer tty.Close()

	cmd := s.cluster.Command(s.T, "kubectl", append([]string{"--namespace", s.namespace}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	node.Must(s.T, cmd.Start())
	s.Cleanup(func() { _ = cmd.Process.Kill() })
	shown, seen := node.Collect(terminal), 0

	// The keys never hold the text that is awaited, which the echo would satisfy.
	press := func(keys, want string) {
		s.Helper()
		_, err := terminal.Write([]byte(keys))
		node.Must(s.T, err)
		kube.Await(s.T, fmt.Sprintf("%q on the terminal", want), func() error {
			text := shown.String()[seen:]
			before, _, found := strings.Cut(text, want)
			if !found {
				return fmt.Errorf("it shows %q", text)
			}
			seen += len(before) + len(want)
			return nil
		})
	}
	press("echo $((6 * 7))\n", "42")
	node.Must(s.T, terminal.Resize(console.WinSize{Height: 50, Width: 132}))
	press(`until [ "$(stty size)" = "50 132" ]; do sleep 0.1; done; echo re''sized`+"\n", "resized")
	press("/fixture idle\n", "ready")
	press("\x03", "# ")
	press("echo status $?\n", "status 130")
	press("/fixture idle\n", "ready")
	press("\x1a", "Stopped")
	press("kill -9 %1; wait; sleep 0.2; jobs; echo do''ne\n", "done")
	press("exit 5\n", "")
	return fmt.Sprint(cmd.Wait())
}
