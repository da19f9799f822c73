package parity_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

var commands = files(
	node.File{Path: "/app/plain", Mode: 0o644, Data: "#!/bin/sh\n"},
	node.File{Path: "/app/root-only", Mode: 0o700, Data: "#!/bin/sh\n"},
	node.File{Path: "/app/dangling", Link: "/nowhere"},
	node.File{Path: "/app/no-interpreter", Data: "#!/bin/nowhere\n"},
	node.File{Path: "/app/crlf", Data: "#!/bin/sh\r\necho hello\r\n"},
	node.File{Path: "/app/no-shebang", Data: "echo hello\n"},
	node.File{Path: "/app/script", Data: "#!/bin/echo one  argument\n"},
	node.File{Path: "/app/nested", Data: "#!/app/script\n"},
	node.File{Path: "/first/tool", Mode: 0o644, Data: "#!/bin/echo\n"},
	node.File{Path: "/second/tool/"},
	node.File{Path: "/third/tool", Data: "#!/bin/echo\n"},
	node.File{Path: "/fourth/tool", Data: "#!/bin/echo\n"},
)

func env(variables ...string) oci.SpecOpts {
	return node.Edit(func(s *specs.Spec) { s.Process.Env = variables })
}

func TestCreateFailsForACommandThatCannotRun(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		command, cause string
		opts           []oci.SpecOpts
	}{
		"not on PATH":      {command: "nowhere", cause: "executable file not found in $PATH"},
		"no PATH":          {command: "sh", cause: "executable file not found in $PATH", opts: []oci.SpecOpts{env()}},
		"missing":          {command: "/app/nowhere", cause: "no such file or directory"},
		"dangling symlink": {command: "/app/dangling", cause: "no such file or directory"},
		"below a file":     {command: "/app/plain/x", cause: "not a directory"},
		"not executable":   {command: "/app/plain", cause: "permission denied"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			both(t, func(t *testing.T, s side) {
				d := node.Shared(t)
				events := d.Events(t)
				c, err := d.Create(t, s.apply(node.Spec{Args: []string{test.command}, Image: commands, Opts: test.opts}))
				if err == nil {
					t.Fatal("Create succeeded")
				}
				mustContain(t, err.Error(), fmt.Sprintf("exec: %q", test.command), test.cause)
				awaitNoTrace(t, c)
				events.Sync(t)
				if stray := events.Of(c.ID); len(stray) > 0 {
					t.Errorf("a task that never existed has events: %v", stray)
				}
			})
		})
	}
}

// awaitNoTrace waits until a container's shim, state and cgroup are gone.
func awaitNoTrace(t *testing.T, c *node.Container) {
	t.Helper()
	node.Eventually(t, "the shim to exit", func() bool { return len(shimsOf(t, c.ID)) == 0 })
	for _, dir := range []string{c.Bundle(), "/run/containerd/runc/default/" + c.ID, node.PidsDir("default/" + c.ID)} {
		node.Eventually(t, dir+" to go", func() bool { return !exists(dir) })
	}
}

func shimsOf(t *testing.T, id string) (pids []int) {
	for _, p := range node.Processes(t) {
		cmdline, _ := os.ReadFile(procfs.Path(p.PID, "cmdline"))
		if strings.HasPrefix(p.Name, "containerd-shim") && strings.Contains(string(cmdline), id) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// runc's versions disagree on whether Create catches these, or the exec after
// Start. Either way the user must learn of the failure and its cause.
func TestFailureOfTheExecNamesTheCause(t *testing.T) {
	t.Parallel()
	noexec := filepath.Join(t.TempDir(), "script")
	node.WriteFile(t, noexec, "#!/bin/sh\n")
	for name, test := range map[string]struct {
		command, cause string
		opts           []oci.SpecOpts
	}{
		"missing interpreter": {command: "/app/no-interpreter", cause: "no such file or directory"},
		"CRLF shebang":        {command: "/app/crlf", cause: "no such file or directory"},
		"no shebang":          {command: "/app/no-shebang", cause: "exec format error"},
		"folder":              {command: "/app", cause: "/app"},
		"another user's":      {command: "/app/root-only", cause: "permission denied", opts: []oci.SpecOpts{oci.WithUIDGID(2000, 2000), oci.WithCapabilities(nil)}},
		"noexec mount": {command: "/mounted", cause: "permission denied", opts: []oci.SpecOpts{
			oci.WithMounts([]specs.Mount{{Type: "bind", Source: noexec, Destination: "/mounted", Options: []string{"bind", "noexec"}}}),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			alike(t, nil, func(t *testing.T, s side) string {
				c, err := node.Shared(t).Create(t, s.apply(node.Spec{Args: []string{test.command}, Image: commands, Opts: test.opts}))
				if err != nil {
					mustContain(t, err.Error(), test.command, test.cause)
					return "Create fails"
				}
				node.Must(t, c.Start(t))
				r := c.Result(t)
				mustContain(t, r.Stderr, test.command, test.cause)
				if r.Code == 0 {
					t.Error("the container succeeded")
				}
				return fmt.Sprint("exit ", r.Code)
			})
		})
	}
}

func TestMissingCommandIsAStartErrorInAPod(t *testing.T) {
	same(t, "StartError 128", func(t *testing.T, s side) string {
		pod := s.pod(t, node.PodSpec{})
		c, err := pod.Try(t, node.PodContainerSpec{Args: []string{"nowhere"}})
		if err == nil {
			t.Fatal("the container started")
		}
		status := c.Wait(t)
		mustContain(t, status.GetMessage(), `"nowhere": executable file not found in $PATH`)
		// The pod's shim is still good for the next container.
		pod.Run(t, node.PodContainerSpec{Args: []string{"echo", "next"}}).AwaitLog(t, "next")
		return fmt.Sprint(status.GetReason(), " ", status.GetExitCode())
	})
}

func TestWorkloadStartsAsWritten(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		args []string
		opts []oci.SpecOpts
		want string
	}{
		"PATH skips what cannot run": {[]string{"tool"}, []oci.SpecOpts{env("PATH=/none:/first:/second:/third:/fourth")}, "/third/tool\n"},
		"the last PATH counts":       {[]string{"tool"}, []oci.SpecOpts{env("PATH=/third", "PATH=/fourth")}, "/fourth/tool\n"},
		"relative command":           {[]string{"./tool"}, []oci.SpecOpts{oci.WithProcessCwd("/third")}, "./tool\n"},
		"shebang with an argument":   {[]string{"/app/script", "x"}, nil, "one  argument /app/script x\n"},
		"script as interpreter":      {[]string{"/app/nested"}, nil, "one  argument /app/script /app/nested\n"},
		"argv[0]":                    {[]string{"cat", "/proc/self/cmdline", "/proc/self/comm"}, nil, "cat\x00/proc/self/cmdline\x00/proc/self/comm\x00cat\n"},
		"odd arguments":              {[]string{"printf", "[%s]", "", "--", "a b", "-h", "é\n"}, nil, "[][--][a b][-h][é\n]"},
		"a long argument":            {[]string{"sh", "-c", "echo ${#0}", strings.Repeat("x", 100_000)}, nil, "100000\n"},
		"working directory":          {[]string{"readlink", "/proc/self/cwd"}, []oci.SpecOpts{oci.WithProcessCwd("/app")}, "/app\n"},
		// The fourth is the directory that ls reads.
		"open descriptors": {[]string{"ls", "/proc/self/fd"}, nil, "0\n1\n2\n3\n"},
		"leads a session":  {node.Sh(`set -- $(cat /proc/$$/stat); echo $(($5 - $$)) $(($6 - $$))`), nil, "0 0\n"},
	} {
		t.Run(name, func(t *testing.T) {
			same(t, test.want, output(node.Spec{Args: test.args, Image: commands, Opts: test.opts}))
		})
	}
}

func TestWorkloadInheritsWhatRuncSet(t *testing.T) {
	t.Parallel()
	adjustment := 500
	tuned := []oci.SpecOpts{
		oci.WithUIDGID(2000, 2000), oci.WithUmask(0o027),
		node.Edit(func(s *specs.Spec) {
			s.Process.User.AdditionalGids = []uint32{7, 8}
			s.Process.OOMScoreAdj = &adjustment
			s.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 777, Hard: 777}}
		}),
	}
	for name, test := range map[string]struct {
		args []string
		opts []oci.SpecOpts
		want []string
	}{
		"environment": {
			[]string{"/bin/cat", "/proc/self/environ"},
			[]oci.SpecOpts{env("B=1", "A=x=y", "EMPTY=", "B=2", "LINES=a\nb")},
			[]string{"B=2\x00", "A=x=y\x00", "EMPTY=\x00", "LINES=a\nb\x00", "HOME=/\x00"},
		},
		"signal mask and dispositions": {[]string{"grep", "^Sig[BIC]", "/proc/self/status"}, nil, []string{"SigBlk:\t0000000000000000", "SigIgn:", "SigCgt:\t0000000000000000"}},
		"descriptor flags":             {[]string{"grep", "flags", "/proc/self/fdinfo/0", "/proc/self/fdinfo/1", "/proc/self/fdinfo/2"}, nil, []string{"2:flags"}},
		"root's capabilities":          {showCredentials, nil, []string{"Uid:\t0\t0", "CapEff:\t00000000a80425fb"}},
		"a user's credentials":         {showCredentials, tuned, []string{"Uid:\t2000\t2000", "Groups:\t7 8", "Umask:\t0027", "CapEff:\t0000000000000000"}},
		"limits":                       {[]string{"cat", "/proc/self/limits", "/proc/self/oom_score_adj"}, tuned, []string{" 777 ", "\n500\n"}},
		"root folder":                  {[]string{"ls", "-A", "/", "/tmp", "/etc", "/run"}, nil, []string{"fixture"}},
	} {
		t.Run(name, func(t *testing.T) {
			alike(t, test.want, output(node.Spec{Args: test.args, Opts: test.opts}))
		})
	}
}

var showCredentials = []string{"grep", "-E", "^(Umask|Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp)", "/proc/self/status"}
