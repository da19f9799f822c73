package parity_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
)

// loggedHooks gives a container hooks that write their names to a log. The
// prestart hook then runs script in the bundle.
func loggedHooks(t *testing.T, script string) (hooks oci.SpecOpts, ran func() string) {
	log := filepath.Join(t.TempDir(), "log")
	hook := func(name, then string) []specs.Hook {
		return []specs.Hook{{Path: "/bin/sh", Args: node.Sh("echo " + name + " >>" + log + "; " + then), Env: []string{"PATH=/usr/bin:/bin"}}}
	}
	hooks = node.Edit(func(s *specs.Spec) {
		s.Hooks = &specs.Hooks{
			Prestart:      hook("prestart", script), // deprecated, but GPU runtimes still use it
			CreateRuntime: hook("createRuntime", ""), CreateContainer: hook("createContainer", ""), Poststop: hook("poststop", ""),
		}
	})
	return hooks, func() string {
		names, _ := os.ReadFile(log)
		return strings.Join(strings.Fields(string(names)), " ")
	}
}

const everyHook = "prestart createRuntime createContainer poststop"

func TestHooksRunOnce(t *testing.T) {
	t.Parallel()
	badMount := node.Bind("/nowhere", "/mnt")
	for name, test := range map[string]struct {
		spec        node.Spec
		hook        string
		want, hooks string
	}{
		"a command that runs": {spec: node.Spec{Args: []string{"echo", "hello"}}, want: "hello", hooks: everyHook},
		"not on PATH":         {spec: node.Spec{Args: []string{"nowhere"}}, want: `"nowhere": executable file not found`, hooks: everyHook},
		"missing":             {spec: node.Spec{Args: []string{"/app/nowhere"}, Stdin: true}, want: "no such file", hooks: everyHook},
		"on a terminal":       {spec: node.Spec{Args: []string{"/app/nowhere"}, Terminal: true}, want: "no such file", hooks: everyHook},
		"not executable":      {spec: node.Spec{Args: []string{"/app/plain"}}, want: "permission denied", hooks: everyHook},
		"missing interpreter": {spec: node.Spec{Args: []string{"/app/no-interpreter"}}, want: "no such file", hooks: everyHook},
		"a bad mount":         {spec: node.Spec{Args: []string{"true"}, Opts: []oci.SpecOpts{badMount}}, want: "/nowhere", hooks: "poststop"},
		"a bad folder":        {spec: node.Spec{Args: []string{"true"}, Opts: []oci.SpecOpts{oci.WithProcessCwd("/app/plain")}}, want: "not a directory", hooks: everyHook},
		"a hook's command":    {spec: node.Spec{Args: []string{"/app/echo", "hello"}}, hook: "ln -s /bin/busybox rootfs/app/echo", want: "hello", hooks: everyHook},
	} {
		t.Run(name, func(t *testing.T) {
			alike(t, []string{test.want}, func(t *testing.T, s side) (outcome string) {
				hooks, ran := loggedHooks(t, test.hook)
				spec := test.spec
				spec.Image, spec.Opts = commands, append([]oci.SpecOpts{hooks}, spec.Opts...)
				c, err := node.Shared(t).Create(t, s.apply(spec))
				if err != nil {
					outcome = strings.ReplaceAll(err.Error(), c.ID, "ID")
				} else {
					node.Must(t, c.Start(t))
					r := c.Result(t)
					outcome = r.Stdout + r.Stderr
				}
				c.Delete(t)
				awaitNoTrace(t, c)
				if got := ran(); got != test.hooks {
					t.Errorf("the hooks ran as %q, want %q", got, test.hooks)
				}
				return outcome
			})
		})
	}
}

// The shim's trial without hooks succeeds here, and must leave no mark on the
// container that runs.
func TestPoststopRunsBeforeHooksRunAgain(t *testing.T) {
	t.Parallel()
	for name, terminal := range map[string]bool{"pipes": false, "terminal": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := node.Shared(t)
			events := d.Events(t)
			hooks, ran := loggedHooks(t, "! grep -q 'reapshim[-]init' config.json") // the brackets keep it from finding itself
			c := d.Run(t, node.Spec{Args: node.Sh("read word; echo got $word"), Stdin: true, Terminal: terminal, Opts: []oci.SpecOpts{hooks}})
			c.Type(t, "input\n")
			mustContain(t, c.Result(t).Stdout, "got input")
			c.Delete(t)
			if got, want := ran(), "prestart poststop "+everyHook; got != want {
				t.Errorf("the hooks ran as %q, want %q", got, want)
			}
			events.Await(t, c.ID, "/tasks/delete")
			var topics []string
			for _, event := range events.Of(c.ID) {
				topics = append(topics, event.Topic)
			}
			if got, want := strings.Join(topics, " "), "/tasks/create /tasks/start /tasks/exit /tasks/delete"; got != want {
				t.Errorf("the events were %q, want %q", got, want)
			}
		})
	}
}

// Our shim runs on one processor. runc, and through it the hooks, must not.
func TestHooksInheritTheStockGOMAXPROCS(t *testing.T) {
	t.Parallel()
	both(t, func(t *testing.T, s side) {
		file := filepath.Join(t.TempDir(), "seen")
		hook := node.Edit(func(s *specs.Spec) {
			s.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{Path: "/bin/sh", Args: node.Sh("echo $GOMAXPROCS >" + file)}}}
		})
		s.ready(t, node.Spec{Args: node.Sh("echo ready; exec sleep 1000"), Opts: []oci.SpecOpts{hook}})
		if seen := node.ReadFile(t, file); seen != "4\n" {
			t.Errorf("GOMAXPROCS was %q, want 4", seen)
		}
	})
}

// On cgroup v1 the removal of a cgroup looks like an OOM kill to upstream, if a
// cgroup of that name is there again. CRI would call the container OOMKilled.
func TestASecondAttemptRaisesNoOOMEvent(t *testing.T) {
	t.Parallel()
	d := node.Shared(t)
	events := d.Events(t)
	for range map[bool]int{false: 12, true: 1}[node.Scale(1) > 1] { // fewer under emulation
		c := d.Run(t, node.Spec{Image: commands, Args: []string{"/app/no-interpreter"}})
		events.Await(t, c.ID, "/tasks/exit")
		c.Delete(t)
		for _, event := range events.Of(c.ID) {
			if event.Topic == "/tasks/oom" {
				t.Fatalf("%s had an OOM event", c.ID)
			}
		}
	}
}
