package collect

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/testkernel"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// The tests here are not parallel, because they change what the process has probed.

// onKernel starts helpers that have yet to probe, and get these answers.
func onKernel(t *testing.T, rules ...testkernel.Rule) *spawner {
	probed.Store(nil)
	t.Cleanup(func() { probed.Store(nil) })
	return &spawner{start: testkernel.Kernel{Rules: rules}.Start}
}

func TestProbeLeavesNoChild(t *testing.T) {
	stallLimit = patience
	before := must(procfs.Children(os.Getpid()))
	if kernel, err := Probe(); err != nil || kernel != (Kernel{OwnMask: true, Rseq: true}) {
		t.Errorf("got %+v and %v; these tests need Linux 5.13", kernel, err)
	}
	if after := must(procfs.Children(os.Getpid())); !slices.Equal(before, after) {
		t.Errorf("the children were %v, and are now %v", before, after)
	}
}

func TestSubjectOfAProbeExitsWithItsInput(t *testing.T) {
	if err := exec.Command("/proc/self/exe", HelperArg, subjectArg).Run(); err != nil {
		t.Error(err)
	}
}

// RHEL 8 is such a kernel, in that it has some of the later changes.
func TestMaskFixWithoutNewerRequests(t *testing.T) {
	s, p := onKernel(t, testkernel.Linux418.Rules...), startC(t, 1, "ppoll")
	p.settle()
	if result := p.run(s, p.request(p.dead)); len(result.Collected) != 1 {
		t.Errorf("got %+v", result)
	}
	p.checkUndisturbed()
	if kernel := probed.Load(); kernel == nil || *kernel != (Kernel{OwnMask: true}) {
		t.Errorf("the helper found %+v", kernel)
	}
}

// A request that succeeds and does nothing gives a wrong mask, as Linux 5.0 does.
func TestNewerRequestsWithoutMaskFix(t *testing.T) {
	for _, request := range []uint32{unix.PTRACE_GETSIGMASK, unix.PTRACE_SETSIGMASK} {
		s, p := onKernel(t, testkernel.Rule{Call: unix.SYS_PTRACE, First: &request}), startC(t, 1, "ppoll")
		p.settle()
		p.checkSkipped(s, p.request(p.dead), NoSafeMoment, "ppoll")
		p.checkUndisturbed()
	}
}

func TestLaterHelpersDoNotProbe(t *testing.T) {
	s, p := onKernel(t), startC(t, 1, "ppoll")
	probed.Store(&Kernel{}) // a probe would find better
	p.settle()
	p.checkSkipped(s, p.request(p.dead), NoSafeMoment, "ppoll")
}

func TestARefusedProbeIsNoAnswer(t *testing.T) {
	s, p := onKernel(t, testkernel.Rule{Call: unix.SYS_PTRACE, Errno: unix.EPERM}), startC(t, 1, "futex")
	p.settle()
	if p.checkSkipped(s, p.request(p.dead), Forbidden, "does not let"); probed.Load() != nil {
		t.Errorf("the helper found %+v", probed.Load())
	}
}
