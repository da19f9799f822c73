package collect

import (
	"flag"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

var kills = flag.Int("kills", 40, "how many helpers TestKilledAtRandom kills")

// failsWithEINTR reports whether a stop makes this wait fail until we mend it.
func failsWithEINTR(traits string) bool { return traits == "epoll" || traits == "epoll-masked" }

// runAndAccount checks that the result names the children that went, even
// though the helper may have been killed.
func (p *parent) runAndAccount(s *spawner, n int) Result {
	p.Helper()
	children := p.dead[:n]
	result := p.run(s, p.request(children))
	if result.Reason != "" && !result.Retry {
		p.Fatalf("%+v\n%s", result, &s.log)
	}
	p.settle()
	went := pids(gone(children))
	if !slices.Equal(went, result.Collected) {
		p.Fatalf("%v went, but the result is %+v", went, result)
	}
	p.dead = p.dead[len(went):]
	return result
}

// One parent lives through all the kills, so each helper also meets what the
// earlier ones have left behind.
func TestKilledAfterEveryStep(t *testing.T) {
	each(t, []string{"spin", "sleep", "read", "sigsuspend", "ppoll", "epoll-masked"}, func(t *testing.T, traits string) {
		p := startC(t, 150, traits)
		step, spurious := 1, 0
		for ; ; step++ {
			s := atStep(step, "THEN=die")
			result := p.runAndAccount(s, 2)
			spurious += p.wake()
			if result.Reason == "" {
				break
			}
			if s.reached() != (result.Reason == HelperFailed) {
				t.Fatalf("step %d: %+v\n%s", step, result, &s.log)
			}
		}
		// Between the interrupt and the mending, nothing can hide the EINTR.
		window := 0
		if failsWithEINTR(traits) {
			window = map[string]int{"amd64": 3, "arm64": 10}[runtime.GOARCH]
		}
		if step < 35 || spurious > window {
			t.Errorf("%d steps with %d spurious EINTRs, want at most %d", step, spurious, window)
		}
		t.Logf("%d steps, %d of them with an EINTR", step, spurious)
	})
}

func TestKilledAtRandom(t *testing.T) {
	traits := []string{"spin", "sleep", "pselect", "epoll", "futex threads=3"}
	each(t, traits, func(t *testing.T, trait string) {
		random := rand.New(rand.NewPCG(uint64(*kills), uint64(len(trait))))
		var p *parent
		span, spurious := time.Millisecond, 0
		for killed := 0; killed < *kills/len(traits); {
			// Every other helper gets as far as a list, if the parent can take one.
			batch := 3
			at := atStep
			steps := 30
			if killed%2 == 1 {
				batch = 2 * listed
				at = inSecondStop
				steps = 70
			}
			if p == nil || len(p.dead) < batch {
				if p != nil {
					p.kill()
				}
				p = startC(t, 200, trait)
			}
			delay := strconv.FormatInt(random.Int64N(int64(span)), 10)
			result := p.runAndAccount(at(1+random.IntN(steps), "THEN=die-soon", "NANOSECONDS="+delay), batch)
			// Keep the moments within the length of a stop on this machine.
			if result.Reason == HelperFailed && len(result.Collected) < batch {
				killed, span = killed+1, span+span/16
			} else {
				span -= span / 4
			}
			spurious += p.wake()
		}
		if spurious > 0 && !failsWithEINTR(trait) {
			t.Errorf("%d spurious EINTRs", spurious)
		}
		t.Logf("%d kills, %d with an EINTR", *kills/len(traits), spurious)
	})
}

// A sleep is restarted from the kernel's record of its deadline, which must
// outlive the helper.
func TestSleepKeepsItsDeadlineThroughKills(t *testing.T) {
	t.Parallel()
	p := startC(t, 100, "sleep ms=300")
	for step := 0; len(p.lines) == 0; step++ {
		if len(p.dead) == 0 {
			t.Fatal("the sleep never ends")
		}
		p.runAndAccount(atStep(25+step%20, "THEN=die"), 1)
	}
	p.expect("timeout")
	p.checkUndisturbed()
}

// A stop signal keeps the thread on the dead helper's stub.
func TestThreadLeftParked(t *testing.T) {
	t.Parallel()
	p := startC(t, 100, "futex")
	parked := 0
	for step := 20; step < 45; step++ {
		p.runAndAccount(&spawner{}, 1)
		p.run(atStep(step, "THEN=die", "SIGNAL_PID="+strconv.Itoa(p.pid), "SIGNAL="+strconv.Itoa(int(unix.SIGSTOP))), p.request(p.dead[:1]))
		_ = p.cmd.Process.Signal(unix.SIGSTOP)
		p.eventually("it stops", func() bool { return must(procfs.ReadStat(p.pid)).State == 'T' })
		if must(procfs.ReadStatus(p.pid)).Blocked&signalSet(unix.SIGTERM) != 0 {
			parked++
		}
		if result := p.run(&spawner{}, p.request(p.dead[1:2])); result.Reason != Stopped {
			t.Fatalf("step %d: %+v", step, result)
		}
		_ = p.cmd.Process.Signal(unix.SIGCONT)
		p.collect(p.dead[1:2])
		p.checkUndisturbed()
		p.dead = p.zombies()
	}
	if parked == 0 {
		t.Error("no helper left the thread parked")
	}
}

// A parent that is slow to leave a dead helper's stub still makes its wait4.
func TestAWaitThatOutlivesTheHelperIsCounted(t *testing.T) {
	t.Parallel()
	p := startC(t, 100, "futex")
	for step := 20; step < 45; step++ {
		s := atStep(step, "THEN=die", "SIGNAL_PID="+strconv.Itoa(p.pid), "SIGNAL="+strconv.Itoa(int(unix.SIGSTOP)))
		s.exited = func() { time.AfterFunc(50*time.Millisecond, func() { _ = p.cmd.Process.Signal(unix.SIGCONT) }) }
		p.runAndAccount(s, 2)
	}
}

// The parent is held up for longer than the caller waits for it.
func TestAWaitThatIsStillToComeIsCounted(t *testing.T) {
	// These cover one whole wait4 on either architecture.
	each(t, []string{"38", "39", "40", "41", "42", "43"}, func(t *testing.T, step string) {
		p := startC(t, minBatch, "futex")
		p.settle()
		result := p.run(atStep(must(strconv.Atoi(step)), p.signalling(unix.SIGSTOP, "THEN=die")...), p.request(p.dead))
		_ = p.cmd.Process.Signal(unix.SIGCONT)
		p.checkUndisturbed()
		if went := pids(gone(p.dead)); !slices.Equal(went, result.Collected) {
			t.Errorf("%v went, but the result is %+v", went, result)
		}
	})
}

// A handler that has interrupted a dead helper's stub will return to it, so the
// next helper must not write its own there.
func TestHandlerReturnsToADeadHelpersStub(t *testing.T) {
	t.Parallel()
	p := startC(t, 100, "read")
	for step := 20; step < 45; step++ {
		s := atStep(step, "THEN=die", "SIGNAL_PID="+strconv.Itoa(p.pid), "SIGNAL="+strconv.Itoa(int(unix.SIGALRM)))
		if p.runAndAccount(s, 2); !s.reached() {
			break
		}
		p.expect("lingering")
		p.collect(p.dead[:1])
		p.dead = p.dead[1:]
		must(p.input.WriteString("x"))
		p.checkUndisturbed()
	}
}
