package collector_test

import (
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/reapshim/reapshim/integration/node"
)

var (
	correctPython = interpreted("correct.py", wherePython)
	correctNode   = interpreted("correct.js", whereNode)
	correctRuby   = interpreted("correct.rb", "command -v ruby")
	correctPerl   = interpreted("correct.pl", "command -v perl")
	correctC      = compiledFrom("correct.c", "correct-c", "musl-gcc -static")
	correctGo     = builtWith("go", "correct")
	correctJava   = program{
		command:  runJava + "Correct",
		hostRoot: true,
		build:    building("javac -J-XX:TieredStopAtLevel=1 -d $OUT testdata/Correct.java && gcc -shared -fPIC testdata/correct_jni.c -o $OUT/libcorrect.so"),
	}
)

const scriptNamedTail = `#!/bin/sh
echo ready
(sleep 0.3; exit 3) &
read -t 15 line
wait $!
echo "result: status $?"
read line
`

// correct is a program that is PID 1, and whose result no collector may change.
type correct struct {
	program
	script string
	want   string
	pids   int64
	// probes is how many orphans it gains, one a second.
	probes int
	// annotations only ever shorten the grace, to bring a collection forward.
	annotations map[string]string
	// collected says that the orphans must go all the same.
	collected bool
}

// withAgents returns a daemon whose stock containers have two agents to watch them.
func withAgents(t *testing.T) *node.Daemon {
	d := node.StartDaemon(t, node.Config{})
	d.Collect(t, (*exec.Cmd).Start)
	d.Collect(t, (*exec.Cmd).Start)
	return d
}

func (c correct) check(t *testing.T, agents *node.Daemon) {
	spec := c.spec(t, c.script)
	spec.Pids = c.pids
	spec.Opts = append(spec.Opts, oci.WithEnv([]string{"GOMAXPROCS=2"}))
	spec.Image.Files = []node.File{{Path: "/opt/tail", Mode: 0o755, Data: scriptNamedTail}, {Path: "/opt/timeout", From: node.Program(t, "busybox")}}
	type setup struct {
		daemon *node.Daemon
		shim   node.Shim
	}
	plain := setup{node.Shared(t), node.Stock}
	atOnce(t, map[string]setup{"stock": plain, "shim": {node.Shared(t), node.Default}, "agents": {agents, node.Stock}}, func(t *testing.T, s setup) {
		container := runOn(t, s.daemon, spec, s.shim, c.annotations)
		container.Stdout.Await(t, "ready")
		for range c.probes {
			container.Exec(t, "/opt/timeout", "1", "true")
			time.Sleep(time.Second)
		}
		for !strings.Contains(container.Stdout.String(), "result:") && len(node.Living(t, container.ID)) > 0 {
			time.Sleep(time.Second)
		}
		if got := container.Stdout.String(); got != "ready\nresult: "+c.want+"\n" {
			t.Fatalf("it says %q and %q, want the result %q", got, container.Stderr.String(), c.want)
		}
		if c.collected && s != plain {
			awaitZombies(t, container, 0, 0)
		}
	})
}

// It loads the machine too much to run beside the parallel tests.
func TestCorrectProgramsGetTheStockShimsResults(t *testing.T) {
	agents := withAgents(t)
	var turn sync.Mutex
	atOnce(t, map[string]correct{
		"long sweep":             {program: correctPython, script: "exec @ sweep 500 20", pids: 1000, annotations: shortGrace(), want: "450 failures"},
		"sweep near the limit":   {program: correctPython, script: "exec @ sweep 228 20", pids: 240, want: "205 failures"},
		"Go batch":               {program: correctGo, script: "exec @ batch", pids: 240, want: "0 errors"},
		"lease in Python":        {program: correctPython, script: "exec @ leases", probes: 3, annotations: shortGrace(), want: "on time", collected: true},
		"lease in C":             {program: correctC, script: "exec @ accept", probes: 3, annotations: shortGrace(), want: "on time", collected: true},
		"busy reaper":            {program: correctPython, script: "exec @ busy_reaper", probes: 1, want: "1 reaped"},
		"blocked SIGCHLD":        {program: correctPython, script: "exec @ blocked_sigchld", probes: 1, want: "1 reaped"},
		"reaper on a timer":      {program: correctPython, script: "exec @ reaper_on_a_timer", want: "2 restarts"},
		"own child, own session": {program: correctRuby, script: "exec @", want: "status 0"},
		"renames itself":         {program: correctPerl, script: "exec @", want: "status 0"},
		"bare pid":               {program: correctGo, script: "exec @ bare-pid", annotations: shortGrace(), want: "status 1"},
		"short read":             {program: correctC, script: "exec @ getrandom", probes: 15, annotations: shortGrace(), want: "never short", collected: true},
		"Node's low descriptor":  {program: correctNode, script: "exec @", want: "status 1"},
		"JVM's native child":     {program: correctJava, script: "exec @", want: "status 3"},
		"script named tail":      {program: busybox, script: "exec /opt/tail", want: "status 3"},
	}, func(t *testing.T, c correct) {
		// Under emulation, with all at once, a probe comes after its program has given up.
		if slower() > 1 {
			turn.Lock()
			defer turn.Unlock()
		}
		c.check(t, agents)
	})
}

// Each run of `reapctl collect` is a new collector, which remembers no earlier stop.
func TestATimerFiresWhileCronCollects(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	c := runOn(t, d, correctPython.spec(t, "exec @ leases"), node.Stock, nil)
	c.Stdout.Await(t, "ready")
	for round := 0; round < 8 && !strings.Contains(c.Stdout.String(), "result:"); round++ {
		c.Exec(t, "busybox", "timeout", "1", "true")
		time.Sleep(4 * time.Second)
		out, _ := d.Reapctl(t, "collect", c.ID).CombinedOutput() // it fails if no good moment comes
		t.Logf("%s", out)
	}
	if got := c.Stdout.String(); !strings.Contains(got, "result: on time") {
		t.Errorf("it says %q", got)
	}
}
