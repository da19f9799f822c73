package collector_test

import (
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/shim/api"
)

// inheriting leaves ten zombies to a parent, as an entrypoint script does.
func inheriting(parent string) string {
	return "for i in 0 1 2 3 4 5 6 7 8 9; do " + afterExec + "exit $i & done; exec " + parent
}

func TestEveryKindOfParentIsCollectedFromAndGoesOn(t *testing.T) {
	t.Parallel()
	shifted := []specs.LinuxIDMapping{{ContainerID: 0, HostID: 100000, Size: 65536}}
	nobody := oci.WithUIDGID(65534, 65534)
	for name, parent := range map[string]struct {
		program
		args string
		opts []oci.SpecOpts
	}{
		"glibc in epoll":        {program: glibc, args: "epoll"},
		"glibc in futex":        {program: glibc, args: "futex"},
		"static glibc in epoll": {program: glibcStatic, args: "epoll"},
		"musl in epoll":         {program: musl, args: "epoll"},
		"static musl in futex":  {program: muslStatic, args: "futex"},
		"Go idle":               {program: golang, args: "idle"},
		"Go busy":               {program: golang, args: "busy"},
		"Python in epoll":       {program: python, args: "epoll"},
		"Python in futex":       {program: python, args: "futex"},
		"Node":                  {program: nodeJS, args: "idle"},
		"Java":                  {program: java, args: "idle"},
		"busybox":               {program: busybox, args: "cat"},
		"not root":              {glibc, "epoll", []oci.SpecOpts{nobody, oci.WithCapabilities(nil)}},
		"default seccomp":       {golang, "idle", []oci.SpecOpts{nobody, oci.WithCapabilities(nil), seccomp.WithDefaultProfile()}},
		"user namespace":        {muslStatic, "epoll", []oci.SpecOpts{oci.WithUserNamespace(shifted, shifted)}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := parent.spec(t, inheriting("@ "+parent.args))
			spec.Opts = append(spec.Opts, parent.opts...)
			// Root in a user namespace cannot make these in an image that real root owns.
			spec.Image.Files = []node.File{{Path: "/proc/"}, {Path: "/sys/"}, {Path: "/dev/"}, {Path: "/run/"}, {Path: programs + "/"}}
			stock := run(t, spec, node.Stock, nil)
			awaitZombies(t, stock, 10, 10)
			stock.Delete(t)

			c := run(t, spec, node.Ours, collecting("eager"))
			c.Type(t, "before\n")
			await(t, c.Stdout.String, "before")
			node.Eventually(t, "the collection", func() bool { return statusOf(t, c.Bundle()).Collected == 10 })
			awaitZombies(t, c, 0, 0)
			c.Type(t, "after\n")
			await(t, c.Stdout.String, "after")
		})
	}
}

// Nothing shows whether a running thread is in a call that a stop would cut short.
func TestAParentThatNeverRestsKeepsItsZombiesAndExplainSaysWhy(t *testing.T) {
	t.Parallel()
	c := run(t, muslStatic.spec(t, inheriting("@ busy")), node.Ours, collecting("eager"))
	awaitParent(t, c, "the skip", func(p *api.Parent) bool { return p.Skip != nil })
	if out := string(must(c.Daemon.Reapctl(t, "explain", c.ID).Output())); !strings.Contains(strings.Join(strings.Fields(out), " "), "until it rests, or a limit is passed") {
		t.Errorf("explain says:\n%s", out)
	}
	awaitZombies(t, c, 10, 10)
}

func refusing(action specs.LinuxSeccompAction, calls ...string) oci.SpecOpts {
	return node.Edit(func(s *specs.Spec) {
		s.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{{Names: calls, Action: action}}}
	})
}

func TestAParentThatMayNotWaitIsSkippedAndReported(t *testing.T) {
	t.Parallel()
	spec := muslStatic.spec(t, "")
	spec.Args = []string{muslStatic.command, "forget", "10", "0", "0"}
	spec.Opts = append(spec.Opts, refusing(specs.ActKillProcess, "wait4", "waitid"))
	c := run(t, spec, node.Ours, collecting("eager"))
	parent := awaitParent(t, c, "the skip", func(p *api.Parent) bool { return p.Skip != nil })
	if parent.Skip.Reason != "seccomp" || parent.Skip.Detail == "" {
		t.Errorf("the shim reports %v", parent)
	}
	node.Eventually(t, "the log", func() bool { return strings.Contains(c.Daemon.LogOf(c.ID), "could not collect zombies") })
	awaitZombies(t, c, 10, 10)
}
