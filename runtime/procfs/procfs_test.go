package procfs

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestReadsARealZombie(t *testing.T) {
	cmd := exec.Command("sh", "-c", "exit 7")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	pid := cmd.Process.Pid
	var info unix.Siginfo
	if err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	stat, err := ReadStat(pid)
	if err != nil || !stat.Zombie() || stat.Name != "sh" || stat.PPID != os.Getpid() || stat.WaitStatus != 7<<8 {
		t.Errorf("ReadStat = %+v, %v", stat, err)
	}
	status, err := ReadStatus(pid)
	if err != nil || status.State != 'Z' || status.TGID != pid || status.NSpid[0] != pid {
		t.Errorf("ReadStatus = %+v, %v", status, err)
	}
	if children, err := Children(os.Getpid()); !slices.Contains(children, pid) {
		t.Errorf("Children = %v, %v; want %d among them", children, err, pid)
	}
	_ = cmd.Wait()
	if _, err := ReadStat(pid); !Gone(err) {
		t.Errorf("after wait: %v, want gone", err)
	}
}

func statLine(name string) []byte {
	return fmt.Appendf(nil, "412 (%s) Z 7 7 7 0 -1 64 98 5 0 0 2 3 0 0 20 0 1 0 5731%s 1792\n", name, strings.Repeat(" 0", 29))
}

func checkName(t *testing.T, name string) {
	t.Helper()
	want := Stat{PID: 412, Name: name, State: 'Z', PPID: 7, Session: 7, Flags: 64, ChildFaults: 5, UserTicks: 2, CPUTicks: 5, Threads: 1, StartTime: 5731, WaitStatus: 1792}
	if got, err := ParseStat(statLine(name)); err != nil || got != want {
		t.Fatalf("name %q: got %+v, %v", name, got, err)
	}
}

func TestRefusesMalformedFiles(t *testing.T) {
	for _, in := range []string{"", "(a) Z", "1 (a", "x (a) Z", "1 (a) Z 1 2", "1 (a) Z x"} {
		if got, err := ParseStat([]byte(in)); err == nil {
			t.Errorf("ParseStat(%q) = %+v", in, got)
		}
	}
	for _, in := range []string{"", "State:\n", "State:\tS\nSigBlk:\tzz\n", "State:\tS\nNSpid:\t1 x\n"} {
		if got, err := ParseStatus([]byte(in)); err == nil {
			t.Errorf("ParseStatus(%q) = %+v", in, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(statLine("a) b"))
	f.Add([]byte("State:\tS (sleeping)\nNSpid:\t9\t1\nSigCgt:\t0000000000004002\n"))
	for _, name := range []string{"", ")", "(", ") R 1 (", "a\n1 (b) Z", " \t-9\xff"} {
		f.Add([]byte(name))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = ParseStat(data)
		_, _ = ParseStatus(data)
		checkName(t, string(data))
	})
}
