package collect

import (
	"os/exec"
	"testing"
)

func Test32BitParent(t *testing.T) {
	t.Parallel()
	p := start(t, 1, exec.Command(fixture(t, "parent32", "gcc", "-m32", "-nostdlib", "-static", "testdata/parent32.S")))
	p.checkSkipped(&spawner{}, p.request(p.dead), ForeignABI, "32-bit")
}

// From Linux 6.4 the kernel tells us; before, the stub's first call does.
func TestSyscallUserDispatch(t *testing.T) {
	t.Parallel()
	p := startC(t, 1, "spin dispatch")
	p.checkSkippedOnceRunning(SyscallDispatch, "dispatch")
	p.checkUndisturbed()
}

// A program may put any address in GS, but ptrace refuses to write one of the
// kernel's half, and only after it has written the registers that come before.
func TestSegmentBaseThatPtraceRefuses(t *testing.T) {
	t.Parallel()
	p := startC(t, 2, "futex high-gs")
	p.collect(p.dead)
	p.checkUndisturbed()
}
