package collect

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// signalAtEveryStep sends sig after each step in turn, and calls check.
func signalAtEveryStep(p *parent, sig unix.Signal, check func(step int)) {
	for step := 1; ; step++ {
		s := atStep(step, "SIGNAL_PID="+strconv.Itoa(p.pid), "SIGNAL="+strconv.Itoa(int(sig)))
		p.collectOne(s)
		if !s.reached() {
			return
		}
		check(step)
	}
}

func (p *parent) collectOne(s *spawner) {
	p.Helper()
	result := p.run(s, p.request(p.dead[:1]))
	if result.Reason != "" && result.Reason != Stopped && result.Reason != NoSafeMoment {
		p.Fatalf("%+v", result)
	}
	p.dead = p.dead[len(result.Collected):]
}

// The handler must run, and the wait must end because of it.
func TestSignalAtEveryStepEndsTheWait(t *testing.T) {
	each(t, []string{"spin", "sleep", "read", "sigsuspend", "epoll", "epoll-masked"}, func(t *testing.T, traits string) {
		p := startC(t, 100, traits)
		signalAtEveryStep(p, unix.SIGUSR1, func(int) { p.expect("woken"); p.settle() })
		p.checkUndisturbed()
	})
}

func TestSignalAtEveryStepDoesNotEndTheWait(t *testing.T) {
	signals := map[string]unix.Signal{"epoll": unix.SIGCHLD, "read restart": unix.SIGUSR1, "sleep": unix.SIGSTOP}
	each(t, []string{"epoll", "read restart", "sleep"}, func(t *testing.T, traits string) {
		p := startC(t, 100, traits)
		signalAtEveryStep(p, signals[traits], func(step int) {
			if signals[traits] == unix.SIGSTOP {
				p.eventually("it stops", func() bool { return must(procfs.ReadStat(p.pid)).State == 'T' })
				_ = p.cmd.Process.Signal(unix.SIGCONT)
			}
			if p.settle(); len(p.lines) > 0 {
				t.Fatalf("step %d: the parent says %q", step, p.next())
			}
		})
		if !strings.Contains(traits, "restart") {
			p.checkUndisturbed()
		}
	})
}

// However often we ask, the timeout comes.
func TestTimeoutIsNotPutOffAgainAndAgain(t *testing.T) {
	each(t, []string{"epoll ms=150", "epoll ms=2600", "sigwait ms=2600", "socket ms=500", "sleep ms=500"}, func(t *testing.T, traits string) {
		p := startC(t, 400, traits)
		p.collect(p.dead[:1])
		for len(p.lines) > 0 {
			p.expect("timeout")
		}
		for p.dead = p.dead[1:]; len(p.lines) == 0; time.Sleep(10 * time.Millisecond) {
			if len(p.dead) == 0 {
				t.Fatal("the wait never ends")
			}
			p.collectOne(&spawner{})
		}
		p.expect("timeout")
		p.checkUndisturbed()
	})
}

// A helper that is cut short, or a child that dies a little later, must not
// leave zombies for the rest of a long wait.
func TestLongWaitAllowsSeveralHelpers(t *testing.T) {
	t.Parallel()
	p := startC(t, 3, "epoll ms=3600000")
	for i := range p.dead {
		p.collect(p.dead[i : i+1])
	}
	p.checkUndisturbed()
}

// The parent is nearly always inside a sequence. Each stop sends it to its
// abort handler, though, and the next may find it there and borrow it.
func TestThreadInRestartableSequenceIsLeftAlone(t *testing.T) {
	t.Parallel()
	p := start(t, 50, exec.Command(fixture(t, "rseq", "gcc", "-O1", "testdata/rseq.c"), "50"))
	p.eventually("it is skipped inside the sequence", func() bool {
		result := p.run(&spawner{}, p.request(p.dead[:1]))
		if p.settle(); len(p.lines) > 0 {
			t.Fatalf("the parent says %q after %+v", p.next(), result)
		}
		if p.dead = p.dead[len(result.Collected):]; len(p.dead) == 0 {
			t.Fatal("the thread was never found inside the sequence")
		}
		return result.Reason == NoSafeMoment && strings.Contains(result.Detail, "restartable")
	})
}

// The kernel reports our stop before a fault that the thread has just raised.
func TestOwnFaultIsNotTakenForTheStubs(t *testing.T) {
	t.Parallel()
	p := start(t, 60, exec.Command(fixture(t, "trap", "gcc", "-O1", "testdata/trap.c"), "60"))
	p.collect(p.dead)
	if p.settle(); len(p.lines) > 0 {
		t.Error(p.next())
	}
}
