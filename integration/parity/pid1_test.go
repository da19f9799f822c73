package parity_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// These programs break behind our init. All of them work where we are the node's
// default. Each test also shows the symptom, so that it is known to see it.

var (
	byDefault = side{name: "default", shim: node.Default}
	leftAlone = side{name: "auto", shim: node.Ours}
	always    = side{name: "always", shim: node.Ours, annotations: map[string]string{"reapshim/init": "always"}, injected: true}
)

// recognised is for a program that init=auto leaves alone.
func recognised(t *testing.T, works, symptom string, observe func(*testing.T, side) string) {
	t.Helper()
	t.Parallel()
	for _, s := range []side{stock, byDefault, leftAlone} {
		expect(t, s, works, observe)
	}
	expect(t, always, symptom, observe)
}

// unrecognised is for one that needs init=never in a pod that asks for us.
func unrecognised(t *testing.T, works, symptom string, observe func(*testing.T, side) string) {
	t.Helper()
	differs(t, works, symptom, observe)
	expect(t, byDefault, works, observe)
}

// app is a pod's container with a volume at /data.
type app struct {
	args  []string
	files []node.File
	// hostPrograms mounts the node's Node, Java and bash.
	hostPrograms bool
}

func (a app) run(t *testing.T, s side, volume string) *node.PodContainer {
	t.Helper()
	c := s.pod(t, node.PodSpec{}).Run(t, node.PodContainerSpec{Args: a.args, Image: files(a.files...), Edit: func(config *cri.ContainerConfig) {
		config.Stdin = true
		config.Mounts = []*cri.Mount{{HostPath: volume, ContainerPath: "/data"}}
		for _, dir := range []string{"/usr", "/lib", "/lib64", "/etc"} {
			if a.hostPrograms && exists(dir) {
				config.Mounts = append(config.Mounts, &cri.Mount{HostPath: dir, ContainerPath: dir, Readonly: true})
			}
		}
	}})
	s.checkDecision(t, c.Decision)
	return c
}

// outcomeOn returns what the app writes to /data/result, or else what it has
// printed when it ends, or else its exit code.
func (a app) outcomeOn(t *testing.T, s side, volume string) (outcome string) {
	t.Helper()
	c := a.run(t, s, volume)
	node.Eventually(t, "a result or the container's end", func() bool {
		status := c.Status(t)
		result, _ := os.ReadFile(filepath.Join(volume, "result"))
		if outcome = string(result); status.GetState() == cri.ContainerState_CONTAINER_EXITED {
			outcome = cmp.Or(outcome, c.Logs(t), fmt.Sprintln("exit", status.GetExitCode()))
		}
		return strings.HasSuffix(outcome, "\n")
	})
	return strings.TrimSpace(outcome)
}

func (a app) outcome(t *testing.T, s side) string { return a.outcomeOn(t, s, t.TempDir()) }

// Node's own handler restores the default action and raises the signal again.
func TestNodeAnswersARequestAfterItsPodIsStopped(t *testing.T) {
	server := app{hostPrograms: true, args: []string{"node", "-e", `
		const server = require("http").createServer((request, response) => {
			response.flushHeaders()
			setInterval(() => require("fs").existsSync("/data/answer") && response.end("answered", process.exit), 20)
		}).listen(0, "127.0.0.1", () => console.log(server.address().port + " is open"))`}}
	recognised(t, "answered", "", func(t *testing.T, s side) string {
		volume := t.TempDir()
		c := server.run(t, s, volume)
		c.AwaitLog(t, " is open\n")
		pid := s.workload(t, c.PID(t))
		response, err := http.Get("http://127.0.0.1:" + strings.Fields(c.Logs(t))[0])
		node.Must(t, err)
		defer response.Body.Close()

		ctx := node.Context(t, node.CRINamespace)
		go func() {
			_, _ = c.Pod.Daemon.CRI.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: c.ID, Timeout: 600})
		}()
		node.Eventually(t, "Node to take the SIGTERM", func() bool {
			status, err := procfs.ReadStatus(pid)
			return err != nil || status.Caught&(1<<(syscall.SIGTERM-1)) == 0
		})
		node.WriteFile(t, filepath.Join(volume, "answer"), "")
		reply, _ := io.ReadAll(response.Body)
		return string(reply)
	})
}

func TestJcmdReachesAJVMAtPID1(t *testing.T) {
	// The debugger is a Java program that idles and needs no compiling.
	jvm := app{hostPrograms: true, args: []string{"java", "-XX:TieredStopAtLevel=1", "-m", "jdk.jdi/com.sun.tools.example.debug.tty.TTY"}}
	recognised(t, "exit 0", "exit 1", func(t *testing.T, s side) string {
		c := jvm.run(t, s, t.TempDir())
		c.AwaitLog(t, "Initializing")
		command := []string{"jcmd", "1", "VM.uptime"}
		if s.injected {
			command = slices.Insert(command, 1, "-J-Dsun.tools.attach.attachTimeout=500")
		}
		return fmt.Sprint("exit ", c.Exec(t, command...).Code)
	})
}

// withInit adds busybox's init as /init, with a service that names PID 1.
func withInit(list ...node.File) []node.File {
	return append(list,
		node.File{Path: "/init", Link: "/bin/busybox"},
		node.File{Path: "/etc/inittab", Data: "::once:/service\n"},
		node.File{Path: "/service", Data: "#!/bin/sh\ncat /proc/1/comm >/data/result\nexec sleep 1000\n"})
}

const initAborts = "init: must be run as PID 1"

func TestInitBehindAProgramThatExecsItsArguments(t *testing.T) {
	recognised(t, "init", initAborts, app{args: []string{"/fixture", "as", "0", "/init"}, files: withInit()}.outcome)
}

func TestInitThatAScriptComputes(t *testing.T) {
	t.Parallel()
	programs := node.WithLibraries(t, "/bin/bash", node.Program(t, "bash"))
	for _, name := range []string{"runsvdir", "runsv"} {
		programs = append(programs, node.WithLibraries(t, "/usr/bin/"+name, node.Program(t, name))...)
	}
	programs = append(programs, node.File{Path: "/etc/sv/app/run", Link: "/service"})
	for name, test := range map[string]struct{ script, works, symptom string }{
		"array":   {`cmd=(/init); exec "${cmd[@]}"`, "init", initAborts},
		"which":   {`S=$(which runsvdir); exec $S /etc/sv`, "runsvdir", "reapshim-init"},
		"loop":    {`for p in /opt/start /init; do [ -x $p ] && exec $p; done`, "init", initAborts},
		"default": {`: "${I:=/init}"; exec "$I"`, "init", initAborts},
	} {
		entrypoint := node.File{Path: "/entrypoint", Data: "#!/bin/bash\n" + test.script + "\n"}
		t.Run(name, func(t *testing.T) {
			recognised(t, test.works, test.symptom, app{args: []string{"/entrypoint"}, files: append(withInit(entrypoint), programs...)}.outcome)
		})
	}
}

func TestInitInASecondScript(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"beside the first": `exec "$(dirname "$0")/next.sh"`,
		"in a variable":    `APP_HOME=/app; exec "$APP_HOME/next.sh"`,
	} {
		t.Run(name, func(t *testing.T) {
			unrecognised(t, "init", initAborts, app{args: []string{"/app/entrypoint"}, files: withInit(
				node.File{Path: "/app/entrypoint", Data: "#!/bin/sh\n" + script + "\n"},
				node.File{Path: "/app/next.sh", Data: "#!/bin/sh\nexec /init\n"},
			)}.outcome)
		})
	}
}

// This has the name and the shape of KubeVirt's monitor, which is no Debian package.
func TestMonitorAdoptsItsDaemon(t *testing.T) {
	monitor := node.File{Path: "/usr/bin/virt-launcher-monitor", Data: `#!/bin/sh
		daemon=$(sleep 1000 >/dev/null & echo $!)
		grep -qw $daemon /proc/$$/task/$$/children && echo found || echo not found`}
	recognised(t, "found", "not found", app{args: []string{monitor.Path}, files: []node.File{monitor}}.outcome)
}

var locker = app{args: []string{"/fixture", "lock", "/data/lock"}}

func TestStalePidFileThatHolds1(t *testing.T) {
	unrecognised(t, "started", "refused", func(t *testing.T, s side) string {
		volume := t.TempDir()
		node.WriteFile(t, filepath.Join(volume, "lock"), "1")
		return locker.outcomeOn(t, s, volume)
	})
}

func TestStalePidFileOfAnEarlierStart(t *testing.T) {
	unrecognised(t, "started", "refused", func(t *testing.T, s side) string {
		volume, again := t.TempDir(), locker
		if first := locker.outcomeOn(t, s, volume); first != "started" {
			t.Fatalf("the first start gave %q", first)
		}
		// Behind our init the pid varies by chance. This is a start whose pid is one
		// below the last, so that its second thread has the pid in the file.
		if s.injected {
			again.args = node.Sh("echo $(($$ + 1)) >/data/lock; exec /fixture lock /data/lock")
		}
		return again.outcomeOn(t, s, volume)
	})
}

func TestSetUpThatRunsOnlyAsPID1(t *testing.T) {
	unrecognised(t, "prepared", "exit 0", app{args: node.Sh("[ $$ != 1 ] || echo prepared >/data/result")}.outcome)
}

func TestWatchdogThatTakesParent1ForAnOrphan(t *testing.T) {
	unrecognised(t, "serving", "exit 3", app{args: node.Sh("[ $PPID = 1 ] && exit 3; echo serving")}.outcome)
}

func TestReloadThroughPID1AfterDroppingRoot(t *testing.T) {
	script := "trap 'echo reloaded' USR2; kill -USR2 1 2>/dev/null || echo refused"
	unrecognised(t, "reloaded", "refused", app{args: append([]string{"/fixture", "as", "2000"}, node.Sh(script)...)}.outcome)
}
