// Package parity_test runs each behaviour under the stock shim and under ours.
//
// The two outcomes must be equal, and must also be what the test expects: two
// equal failures prove nothing. With -short, long tables are sampled.
package parity_test

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

func TestMain(m *testing.M) { node.Main(m) }

// side is one way to run a container.
type side struct {
	name        string
	shim        node.Shim
	annotations map[string]string
	injected    bool // whether run expects our init
}

var (
	stock = side{name: "stock", shim: node.Stock}
	ours  = side{name: "ours", shim: node.Ours, injected: true}
	never = side{name: "never", shim: node.Ours, annotations: map[string]string{"reapshim/init": "never"}}
)

func (s side) apply(spec node.Spec) node.Spec {
	annotations := map[string]string{}
	maps.Copy(annotations, s.annotations)
	maps.Copy(annotations, spec.Annotations)
	spec.Shim, spec.Annotations = s.shim, annotations
	return spec
}

// run starts a container. It checks the decision, because a container that we
// left alone would pass every test here.
func (s side) run(t *testing.T, spec node.Spec) *node.Container {
	t.Helper()
	c := node.Shared(t).Run(t, s.apply(spec))
	s.checkDecision(t, c.Decision)
	return c
}

func (s side) checkDecision(t *testing.T, read func(node.T) node.Decision) {
	t.Helper()
	if s.shim == node.Stock {
		return
	}
	if decision := read(t); decision.Injected != s.injected {
		t.Errorf("decision is %+v, want injected=%v", decision, s.injected)
	}
}

// ready runs a container until it has printed "ready".
func (s side) ready(t *testing.T, spec node.Spec) *node.Container {
	t.Helper()
	c := s.run(t, spec)
	c.Stdout.Await(t, "ready")
	return c
}

func (s side) pod(t *testing.T, spec node.PodSpec) *node.Pod {
	t.Helper()
	spec.Shim, spec.Annotations = s.shim, s.annotations
	return node.Shared(t).RunPod(t, spec)
}

// expect runs observe as a subtest and wants an exact outcome.
func expect[V comparable](t *testing.T, s side, want V, observe func(*testing.T, side) V) {
	t.Helper()
	t.Run(s.name, func(t *testing.T) {
		if got := observe(t, s); got != want {
			t.Errorf("\n got %#v\nwant %#v", got, want)
		}
	})
}

// same wants one exact outcome under both shims.
func same[V comparable](t *testing.T, want V, observe func(*testing.T, side) V) {
	t.Helper()
	t.Parallel()
	expect(t, stock, want, observe)
	expect(t, ours, want, observe)
}

// alike is for outcomes that depend on the machine or on runc's version. Each
// must contain the wanted parts, and the two must be equal.
func alike(t *testing.T, parts []string, observe func(*testing.T, side) string) {
	t.Helper()
	t.Parallel()
	var outcomes []string
	both(t, func(t *testing.T, s side) {
		got := observe(t, s)
		mustContain(t, got, parts...)
		outcomes = append(outcomes, got)
	})
	if len(outcomes) == 2 && outcomes[0] != outcomes[1] {
		t.Errorf("the shims differ:\nstock %q\n ours %q", outcomes[0], outcomes[1])
	}
}

// both runs a test that makes its own assertions under each shim.
func both(t *testing.T, test func(*testing.T, side)) {
	t.Helper()
	for _, s := range []side{stock, ours} {
		t.Run(s.name, func(t *testing.T) { test(t, s) })
	}
}

// result observes a container's whole life.
func result(spec node.Spec) func(*testing.T, side) node.Result {
	return func(t *testing.T, s side) node.Result { return s.run(t, spec).Result(t) }
}

// output observes what a container prints on its way to success.
func output(spec node.Spec) func(*testing.T, side) string {
	return func(t *testing.T, s side) string {
		r := s.run(t, spec).Result(t)
		if r.Code != 0 || r.Stderr != "" {
			t.Errorf("the container failed: %+v", r)
		}
		return r.Stdout
	}
}

func mustContain(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in %q", part, text)
		}
	}
}

// serve ends a script that has set traps. It idles until it reads a line "end".
const serve = `; echo ready; until read line && [ "$line" = end ]; do :; done`

// finish lets a script get past serve, once its signals have been dealt with.
func finish(t *testing.T, c *node.Container) node.Result {
	t.Helper()
	settle(t, c)
	c.Type(t, "end\n")
	return c.Result(t)
}

// settle waits until PID 1 and then the workload sleep with no signal pending.
// A signal that was wrongly passed on has had its effect by then.
func settle(t *testing.T, c *node.Container) {
	t.Helper()
	children, _ := procfs.Children(c.PID())
	for _, pid := range append([]int{c.PID()}, children...) {
		node.Eventually(t, fmt.Sprintf("process %d to settle", pid), func() bool {
			status, err := procfs.ReadStatus(pid)
			return err != nil || status.State == 'Z' || status.State == 'S' && status.Pending|status.SharedPending == 0
		})
	}
}

// workload returns the node's pid of the program that a container asked for, given
// that of its first process.
func (s side) workload(t *testing.T, first int) int {
	t.Helper()
	if !s.injected {
		return first
	}
	children, err := procfs.Children(first)
	if err != nil || len(children) != 1 {
		t.Fatalf("the init has children %v (%v), want one", children, err)
	}
	return children[0]
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func files(list ...node.File) node.Image { return node.Image{Files: list} }
