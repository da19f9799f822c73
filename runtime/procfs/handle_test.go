package procfs

import (
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// startInNamespace starts a process that is PID 1 of a namespace.
func startInNamespace(t *testing.T) *exec.Cmd {
	cmd := exec.Command("sleep", "infinity")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd
}

func TestAHandleLastsUntilItsProcessIsCollected(t *testing.T) {
	cmd := startInNamespace(t)
	p, _ := Identify(cmd.Process.Pid)
	handle, stat, err := Open(p)
	if err != nil || stat.PID != p.PID {
		t.Fatalf("%+v, %v", stat, err)
	}
	defer handle.Close()
	p.StartTime++
	if _, _, err := Open(p); !Gone(err) {
		t.Errorf("another process with the pid: %v", err)
	}

	_ = cmd.Process.Kill()
	_ = unix.Waitid(unix.P_PID, p.PID, nil, unix.WEXITED|unix.WNOWAIT, nil)
	if err := handle.Check(); err != nil {
		t.Errorf("as a zombie: %v", err)
	}
	_ = cmd.Wait()
	if err := handle.Check(); !Gone(err) {
		t.Errorf("once collected: %v", err)
	}
}

func TestPidsAreTranslatedWithAndWithoutTheKernelsHelp(t *testing.T) {
	pid := startInNamespace(t).Process.Pid
	opened := OpenPIDTranslator(pid, 1)
	defer opened.Close()
	for _, translator := range []PIDTranslator{opened, {depth: 1, file: -1}} {
		if inner, err := translator.Translate(pid); inner != 1 || err != nil {
			t.Errorf("%+v: %d, %v", translator, inner, err)
		}
		if inner, err := translator.Translate(unix.Getpid()); err == nil {
			t.Errorf("%+v: an outsider is %d", translator, inner)
		}
	}
}
