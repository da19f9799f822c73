package kernels_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/testkernel"
)

// On a machine whose kernel.yama.ptrace_scope is 3 already, such as a guest that
// was booted for this test, nothing is imitated.
func TestYamaScope3(t *testing.T) {
	t.Parallel()
	launch, cause := testkernel.Yama3.Start, "refuses ptrace"
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); string(scope) == "3\n" {
		launch, cause = (*exec.Cmd).Start, "ptrace_scope is 3"
	}
	eachWay(t, launch, func(t *testing.T, w way) {
		w.checkDoctor(t, "ptrace", cause, "none is collected", "init: always")
		c := w.server(t, eager)
		awaitGone, stay := orphan(t, c, plainOrphan), 1
		if w.shim == node.Ours {
			awaitGone()
			neglect(t, c)
			stay = 3
		}
		if w.agent != nil {
			w.agent.Await(t, "ptrace-forbidden")
		} else {
			w.awaitExplained(t, c, "skipped (ptrace-forbidden)", "no zombie can be collected here")
		}
		if w.shim == node.Default {
			w.awaitExplained(t, c, "reapshim/init: always")
		}
		if out := w.reapctl(t, "collect", c.ID, "--timeout=2m"); !strings.Contains(out, "ptrace-forbidden") {
			t.Errorf("collect says %s", out)
		}
		if zombies := c.Zombies(t); len(zombies) != stay {
			t.Errorf("the zombies are %v, want %d", zombies, stay)
		}
	})
}

func TestPerfAndBPFRefused(t *testing.T) {
	t.Parallel()
	kernel := testkernel.Kernel{Rules: []testkernel.Rule{{Call: unix.SYS_PERF_EVENT_OPEN, Errno: unix.EACCES}}}
	// On cgroup v2 runc itself needs bpf, to limit devices.
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err != nil {
		kernel.Rules = append(kernel.Rules, testkernel.Rule{Call: unix.SYS_BPF, Errno: unix.EPERM})
	}
	eachWay(t, kernel.Start, func(t *testing.T, w way) {
		w.checkDoctor(t, "forks", "permission denied", "collected late, or stays")
		w.checkCollects(t)
		// A Go program would give evidence of its own.
		c := w.serverOf(t, map[string]string{"reapshim/grace": "1s"}, "busybox", "awk", `BEGIN { print "ready"; fflush(); system("exec sleep 1000") }`)
		awaitGone := orphan(t, c, hiddenOrphan)
		switch w.shim {
		case node.Ours:
			awaitGone()
		case node.Default:
			w.awaitExplained(t, c, "refuses the record of forks", "reapshim/init: always")
		default:
			w.agent.Await(t, "perf_event_open: permission denied")
			orphan(t, c, plainOrphan)()
			if zombies := c.Zombies(t); len(zombies) != 1 {
				t.Errorf("the zombies are %v, want the hidden orphan alone", zombies)
			}
		}
	})
}

func TestLinux418(t *testing.T) {
	t.Parallel()
	eachWay(t, testkernel.Linux418.Start, func(t *testing.T, w way) {
		w.checkDoctor(t, "features", "pidfds", "computes")
		c := w.checkCollects(t)
		// On such a kernel a Go program holds no pidfd for any child, wanted or not.
		log := func() string { return w.LogOf(c.ID) }
		if w.agent != nil {
			log = w.agent.String
		}
		node.Eventually(t, "the collection to be logged", func() bool { return strings.Contains(log(), "collected") })
		if strings.Contains(log(), "no-pidfd") {
			t.Errorf("missing pidfds were taken for evidence:\n%s", log())
		}

		awaitGone := orphan(t, c, plainOrphan)
		if w.shim != node.Default {
			awaitGone()
			return
		}
		// PID 1 has the filter, as it has on a node whose containerd is given one.
		w.awaitExplained(t, c, "skipped (seccomp)")
		w.checkDoctor(t, "ptrace", "containerd runs under a seccomp filter")
	})
}
