package node

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// These tests watch a node from outside. With guestEnv set, the test binary is
// that node.
const guestEnv = "REAPSHIM_NODE_GUEST"

func TestMain(m *testing.M) {
	if marker := os.Getenv(guestEnv); marker != "" {
		os.Exit(Enter(func() int { return guest(marker) }))
	}
	os.Exit(m.Run())
}

// untidy is a T that never cleans up, as in a test binary that is cut short.
type untidy struct{}

func (untidy) Helper()                           {}
func (untidy) Cleanup(func())                    {}
func (untidy) Failed() bool                      { return false }
func (untidy) Logf(string, ...any)               {}
func (untidy) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (untidy) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

var writable = slices.Concat(emptied, overlaid)

// guest makes all the mess it can, and then ends as its argument says.
func guest(marker string) int {
	var t untidy
	for _, dir := range writable {
		WriteFile(t, filepath.Join(dir, marker), "")
	}
	c := Shared(t).Run(t, Spec{Shim: Stock, Args: []string{"/fixture", "forget", "3", "true", marker}})
	Eventually(t, "three zombies", func() bool { return len(c.Zombies(t)) == 3 })
	Must(t, c.Task.Pause(c.Context(t)))
	fmt.Println("ready")
	switch os.Args[1] {
	case "exit":
		return 7
	case "panic":
		panic("on purpose")
	}
	Eventually(t, "a signal", func() bool { return false })
	return 0
}

func TestNodeLeavesNothingBehind(t *testing.T) {
	for ending, test := range map[string]struct {
		signal syscall.Signal
		code   int
	}{
		"exit":   {code: 7},
		"panic":  {code: 2},
		"Ctrl-C": {signal: syscall.SIGINT, code: 137},
		"killed": {signal: syscall.SIGKILL, code: -1},
	} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			marker := fmt.Sprintf("reapshim-marker-%d-%s", os.Getpid(), ending)
			cmd := exec.Command(os.Args[0], ending, marker)
			// The guest runs only the stock shim, so ours need not be built.
			cmd.Env = append(cmd.Environ(), guestEnv+"="+marker, "REAPSHIM_TEST_SHIM=false")
			reader, writer := io.Pipe()
			cmd.Stdout, cmd.Stderr = writer, writer
			Must(t, cmd.Start())
			t.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGINT) })
			outer := Stat(t, cmd.Process.Pid)
			go func() { writer.CloseWithError(cmd.Wait()) }()

			output := Collect(reader)
			output.Await(t, "ready")
			if test.signal != 0 {
				if len(cgroupsOf(t, outer)) == 0 || !running(t, marker) {
					t.Error("cannot see the live node, so cannot tell what it leaves")
				}
				Must(t, cmd.Process.Signal(test.signal))
			}
			output.AwaitEOF(t)
			if code := cmd.ProcessState.ExitCode(); code != test.code {
				t.Errorf("exit code %d, want %d:\n%s", code, test.code, output)
			}

			Eventually(t, "the node's processes to go", func() bool { return !running(t, marker) })
			Eventually(t, "the node's cgroups to go", func() bool {
				left := cgroupsOf(t, outer)
				if test.signal == syscall.SIGKILL {
					// This is what the next node does.
					for _, dir := range left {
						sweep(filepath.Dir(dir))
					}
				}
				return len(left) == 0
			})
			for _, dir := range writable {
				if _, err := os.Stat(filepath.Join(dir, marker)); err == nil {
					t.Errorf("a file in %s reached the machine", dir)
				}
			}
		})
	}
}

func running(t *testing.T, marker string) bool {
	return slices.ContainsFunc(Processes(t), func(p procfs.Stat) bool {
		cmdline, _ := os.ReadFile(procfs.Path(p.PID, "cmdline"))
		return strings.Contains(string(cmdline), marker)
	})
}

func cgroupsOf(t *testing.T, outer procfs.Stat) (dirs []string) {
	mounts, err := hierarchies()
	Must(t, err)
	for _, m := range mounts {
		dir := filepath.Join(parentIn(m), fmt.Sprintf(cgroupName, outer.PID, outer.StartTime))
		if _, err := os.Stat(dir); err == nil {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
