// Package collector_test runs leakers and late waiters under real containerd.
//
// The workloads, in neglect/ and testdata/, are of four kinds:
//
//   - A leaker takes BURST INTERVAL MORE. It leaves BURST zombies at once, prints
//     "burst", leaves MORE at one every INTERVAL ms, prints "done", and idles.
//   - A parent prints "ready", and echoes its input while it idles in its own way.
//   - A late waiter prints "holding" when its children are under way. Once its
//     input ends it waits for them, and prints how many statuses it has lost.
//   - A correct program prints "ready", later "result:" and what it has found, and idles.
//
// Each prints "failed" and exits if a fork or anything else goes wrong.
package collector_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
)

func TestMain(m *testing.M) { node.Main(m) }

const (
	// mark is the default of max-zombies under collect=bounded.
	mark = 256
	// grace is all that the tests shorten.
	grace = time.Second
	// programs is where a container finds the workloads.
	programs = "/programs"
)

func collecting(mode string) map[string]string {
	return map[string]string{"reapshim/collect": mode, "reapshim/grace": grace.String()}
}

// shortGrace leaves the mode at its default.
func shortGrace() map[string]string { return map[string]string{"reapshim/grace": grace.String()} }

var asPID1 = map[string]string{"reapshim/init": "never"}

// programDir lies inside the node, and so goes with it.
var programDir = sync.OnceValue(func() string { return filepath.Join(os.TempDir(), "collector") })

// program is one of the workloads.
type program struct {
	command  string
	hostRoot bool // it needs the machine's libraries or interpreters
	build    func() error
}

func building(command ...string) func() error {
	return sync.OnceValue(func() error {
		if err := os.MkdirAll(programDir(), 0o755); err != nil {
			return err
		}
		cmd := exec.Command("sh", "-c", strings.Join(command, " "))
		cmd.Env = append(os.Environ(), "OUT="+programDir())
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w (`make test-tools` installs what the tests need)\n%s", command[0], err, output)
		}
		return nil
	})
}

func compiled(name, compiler string) program { return compiledFrom("neglect.c", name, compiler) }

func compiledFrom(source, name, compiler string) program {
	return program{
		command:  programs + "/" + name,
		hostRoot: !strings.Contains(compiler, "-static"),
		build:    building(compiler, "-O1 -pthread testdata/"+source+" -o $OUT/"+name),
	}
}

func builtWith(goCommand, name string) program {
	return program{
		command: programs + "/" + name,
		build:   building("env -u GOROOT GO111MODULE=off CGO_ENABLED=0", goCommand, "build -o $OUT/"+name, "testdata/"+name+".go"),
	}
}

// interpreted runs the machine's own interpreter: the first on PATH may be a
// version manager's wrapper, so the script asks it where it really is.
func interpreted(script, whereAmI string) program {
	name := strings.ReplaceAll(script, ".", "-")
	return program{
		command:  programs + "/" + name + " " + programs + "/" + script,
		hostRoot: true,
		build: building("real=$("+whereAmI+") && cp testdata/"+script+" $OUT &&",
			`printf '#!/bin/sh\nexec %s "$@"\n' "$real" > $OUT/`+name, "&& chmod 755 $OUT/"+name),
	}
}

const (
	wherePython = `python3 -c 'import sys; print(sys.executable, "-u")'`
	whereNode   = "node -p process.execPath"
	runJava     = "java -Xshare:auto -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp " + programs + " "
)

var (
	glibc       = compiled("glibc", "gcc")
	glibcStatic = compiled("glibc-static", "gcc -static")
	musl        = compiled("musl", "musl-gcc")
	muslStatic  = compiled("musl-static", "musl-gcc -static")
	python      = interpreted("neglect.py", wherePython)
	nodeJS      = interpreted("neglect.js", whereNode)
	java        = program{
		command:  runJava + "Neglect",
		hostRoot: true,
		build:    building("javac -J-XX:TieredStopAtLevel=1 -d $OUT testdata/Neglect.java"),
	}
	forkExec = builtWith("go", "forkexec")
	oldGo    = builtWith(filepath.Join(node.Tools(), "old-go/bin/go"), "late")
	golang   = program{command: "/neglect"}
	busybox  = program{}
)

// spec returns a container that runs script, with the program in place of "@".
// A script can also use muslStatic, by its command.
func (p program) spec(t *testing.T, script string) node.Spec {
	t.Helper()
	node.Must(t, muslStatic.build())
	if p.build != nil {
		node.Must(t, p.build())
	}
	spec := node.Spec{
		Args:     node.Sh(strings.ReplaceAll(script, "@", p.command)),
		HostRoot: p.hostRoot,
		Stdin:    true,
		Opts:     []oci.SpecOpts{node.Bind(programDir(), programs)},
	}
	if strings.HasPrefix(script, afterExec) { // see adopting
		spec.Annotations = asPID1
	}
	if p.command == golang.command {
		// The runtime's threads count against a limit, so their number must
		// not depend on the machine.
		spec.Opts = append(spec.Opts, node.Bind(node.Build(t, "./integration/fixture"), p.command), oci.WithEnv([]string{"GOMAXPROCS=2"}))
	}
	return spec
}

func run(t *testing.T, spec node.Spec, shim node.Shim, annotations map[string]string) *node.Container {
	t.Helper()
	return runOn(t, node.Shared(t), spec, shim, annotations)
}

func runOn(t *testing.T, d *node.Daemon, spec node.Spec, shim node.Shim, annotations map[string]string) *node.Container {
	t.Helper()
	spec.Shim = shim
	all := map[string]string{}
	maps.Copy(all, spec.Annotations)
	maps.Copy(all, annotations)
	spec.Annotations = all
	return d.Run(t, spec)
}

// atOnce runs a subtest for each case, all at the same time. They mostly wait.
func atOnce[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

// await waits for a word from a workload that must not fail meanwhile.
func await(t *testing.T, output func() string, word string) {
	t.Helper()
	node.Eventually(t, fmt.Sprintf("%q", word), func() bool {
		text := output()
		if strings.Contains(text, "failed") {
			t.Fatalf("the workload says %q", text)
		}
		return strings.Contains(text, word)
	})
}

// zombiesBelow counts the dead descendants of a process, without the census.
func zombiesBelow(pid int) (n int) {
	children, _ := procfs.Children(pid)
	for _, child := range children {
		if stat, err := procfs.ReadStat(child); err == nil && stat.Zombie() {
			n++
		} else if err == nil {
			n += zombiesBelow(child)
		}
	}
	return n
}

// awaitZombies waits until a running container has from low to high zombies.
func awaitZombies(t *testing.T, c *node.Container, low, high int) {
	t.Helper()
	node.Eventually(t, fmt.Sprintf("%d to %d zombies in %s", low, high, c.ID), func() bool {
		n := zombiesBelow(c.PID())
		if first, err := procfs.ReadStat(c.PID()); err != nil || first.Zombie() {
			t.Fatalf("%s has ended, saying %q", c.ID, c.Stdout.String())
		}
		if low <= n && n <= high {
			return true
		}
		time.Sleep(200 * time.Millisecond) // counting is not free
		return false
	})
}

// statusOf asks the shim what it knows about a container.
func statusOf(t *testing.T, bundle string) *api.Container {
	t.Helper()
	client := loadgen.API(t, bundle)
	defer client.Close()
	response, err := client.Status(node.Context(t, "default"), &api.StatusRequest{ContainerId: filepath.Base(bundle)})
	node.Must(t, err)
	if len(response.Containers) != 1 || response.Containers[0].Census == nil || response.ShimPanics != 0 {
		t.Fatalf("status is %v", response)
	}
	return response.Containers[0]
}

// awaitParent waits until the shim reports a parent that satisfies done.
func awaitParent(t *testing.T, c *node.Container, what string, done func(*api.Parent) bool) (parent *api.Parent) {
	t.Helper()
	node.Eventually(t, what, func() bool {
		for _, parent = range statusOf(t, c.Bundle()).Census.Parents {
			if done(parent) {
				return true
			}
		}
		time.Sleep(200 * time.Millisecond)
		return false
	})
	return parent
}

// judged is how long the tests leave zombies in the collector's sight before
// they believe that it is not going to take them: several graces, and more
// than it gives a zombie with evidence.
const judged = 10 * time.Second

func longDead(p *api.Parent) bool { return p.DeadFor.AsDuration() >= judged }
