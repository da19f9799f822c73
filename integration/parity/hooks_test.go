package parity_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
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

// runc runs on one processor under our shim. A hook or another runtime must not,
// even in a shim that has run a plain container before, and runs one after.
func TestHooksAndOtherRuntimesInheritTheStockGOMAXPROCS(t *testing.T) {
	for _, through := range []string{"hook", "other-runtime", "runc"} {
		t.Run(through, func(t *testing.T) {
			t.Parallel()
			both(t, func(t *testing.T, s side) {
				dir := t.TempDir()
				note := "echo $GOMAXPROCS >>" + dir + "/seen"
				plain := node.Spec{Args: node.Sh("echo ready; exec sleep 1000"), Annotations: map[string]string{loadgen.Group: t.Name()}}
				spec := plain
				if through == "hook" {
					hook := []specs.Hook{{Path: "/bin/sh", Args: node.Sh(note)}}
					spec.Opts = []oci.SpecOpts{node.Edit(func(s *specs.Spec) { s.Hooks = &specs.Hooks{CreateRuntime: hook, Poststop: hook} })}
				} else {
					spec.Runc = &options.Options{BinaryName: filepath.Join(dir, through)}
					node.WriteFile(t, spec.Runc.BinaryName, "#!/bin/sh\n"+note+"\nexec "+node.Program(t, "runc")+` "$@"`)
				}
				s.ready(t, plain)
				c := s.ready(t, spec)
				s.ready(t, plain)
				c.Signal(t, syscall.SIGKILL)
				c.Wait(t)
				if through == "hook" {
					c.Delete(t) // for poststop; a runtime would also be run by containerd's own clean-up
				}
				want := map[bool]string{true: "1", false: "4"}[through == "runc" && s.injected]
				if got := slices.Compact(strings.Fields(node.ReadFile(t, dir+"/seen"))); !slices.Equal(got, []string{want}) {
					t.Errorf("GOMAXPROCS was %q, want %s", got, want)
				}
			})
		})
	}
}

// On cgroup v1 the removal of a cgroup looks like an OOM kill to upstream, if a
// cgroup of that name is there again. CRI would call the container OOMKilled.
func TestASecondAttemptRaisesNoOOMEvent(t *testing.T) {
	t.Parallel()
	d := node.Shared(t)
	events := d.Events(t)
	for range map[bool]int{false: 12, true: 1}[testing.Short()] {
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
