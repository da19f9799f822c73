package collect

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// listed is a number of children whose last ones go on the shortest list, in the
// second stop.
const listed = minBatch + 1 + minList

// inSecondStop is atStep, counted from the end of the first stop.
func inSecondStop(step int, env ...string) *spawner {
	return atStep(step, append(env, "SECOND_STOP=1")...)
}

func (p *parent) signalling(sig unix.Signal, env ...string) []string {
	return append(env, "SIGNAL_PID="+strconv.Itoa(p.pid), "SIGNAL="+strconv.Itoa(int(sig)))
}

// listStep collects some children, and returns the step of the second stop that sends
// the thread onto a list, or 0 if none does.
func (p *parent) listStep() (step int) {
	p.Helper()
	p.settle()
	s := inSecondStop(0, "SHOW_LISTS=1")
	p.runAndAccount(s, listed)
	_, _ = fmt.Sscanf(s.log.String(), "list at step %d", &step)
	return step
}

// listSteps returns the steps from the last word of a list to the end of its stop.
func (p *parent) listSteps() (steps []int) {
	p.Helper()
	var at int
	p.eventually("it is given a list", func() bool { at = p.listStep(); return at > 0 })
	for step := at - 3; step < at+16; step++ {
		steps = append(steps, step)
	}
	return steps
}

func TestOnlyASoleThreadThatIgnoresAMarkerGetsAList(t *testing.T) {
	for name, c := range map[string]struct {
		status procfs.Status
		mask   uint64
		want   unix.Signal
	}{
		"plain":           {procfs.Status{Threads: 1}, 0, unix.SIGURG},
		"two threads":     {procfs.Status{Threads: 2}, 0, 0},
		"one is caught":   {procfs.Status{Threads: 1, Caught: signalSet(unix.SIGURG)}, 0, unix.SIGWINCH},
		"neither is free": {procfs.Status{Threads: 1, Caught: signalSet(unix.SIGURG)}, signalSet(unix.SIGWINCH), 0},
		"faults blocked":  {procfs.Status{Threads: 1}, faultSignals, 0},
	} {
		if got := marker(c.status, c.mask); got != c.want {
			t.Errorf("%s: marker %d, want %d", name, got, c.want)
		}
	}
}

func TestAListFitsItsRoom(t *testing.T) {
	for room := range uint64(3 * slotSize) {
		n := listCapacity(room)
		if size := len(list(0, 0, unix.SIGURG, registers{}, make([]child, n))); n > 0 && size > int(room) || size%8 != 0 {
			t.Errorf("%d pids take %d bytes of %d", n, size, room)
		}
	}
}

// Each filter kills for one call that only a list makes, or for a pid on it.
func TestAListObeysSeccomp(t *testing.T) {
	kills := func(number, first int) string {
		return fmt.Sprintf("sleep filter=%d action=%d first=%d", number, uint32(unix.SECCOMP_RET_KILL_PROCESS), first)
	}
	const lastPID = 1 + listed
	left := map[string]int{kills(unix.SYS_RT_SIGPROCMASK, unix.SIG_UNBLOCK): 0, kills(unix.SYS_WAIT4, lastPID): 1}
	each(t, []string{kills(unix.SYS_RT_SIGPROCMASK, unix.SIG_UNBLOCK), kills(unix.SYS_WAIT4, lastPID)}, func(t *testing.T, traits string) {
		p := startC(t, listed, traits)
		p.settle()
		if result := p.run(&spawner{}, p.request(p.dead)); len(p.zombies()) != left[traits] {
			t.Errorf("%+v", result)
		}
		p.checkUndisturbed()
	})
}

func TestKilledAfterEveryStepOfAList(t *testing.T) {
	each(t, []string{"spin", "sleep", "epoll-masked"}, func(t *testing.T, traits string) {
		p := startC(t, 30*listed, traits)
		for _, step := range p.listSteps() {
			p.runAndAccount(inSecondStop(step, "THEN=die"), listed)
			p.checkUndisturbed()
		}
	})
}

func TestSignalAtEveryStepOfAList(t *testing.T) {
	signals := map[string]unix.Signal{"sigsuspend": unix.SIGUSR1, "epoll": unix.SIGURG, "sleep": unix.SIGSTOP}
	each(t, []string{"sigsuspend", "epoll", "sleep"}, func(t *testing.T, traits string) {
		p := startC(t, 30*listed, traits)
		for _, step := range p.listSteps() {
			s := inSecondStop(step, p.signalling(signals[traits])...)
			result := p.run(s, p.request(p.dead[:listed]))
			_ = p.cmd.Process.Signal(unix.SIGCONT)
			if s.reached() && signals[traits] == unix.SIGUSR1 {
				p.expect("woken")
			}
			p.checkUndisturbed()
			if went := pids(gone(p.dead[:listed])); !slices.Equal(went, result.Collected) {
				t.Fatalf("step %d: %v went, but the result is %+v", step, went, result)
			}
			p.dead = p.zombies()
		}
	})
}

// The thread is held up for longer than the caller waits for it: just before it is on the
// list, and on it.
func TestAListThatOutlivesTheHelperIsCounted(t *testing.T) {
	t.Parallel()
	p := startC(t, 10*listed, "futex")
	for late, step := range map[int]int{0: p.listSteps()[1], minList: p.listSteps()[2]} {
		result := p.run(inSecondStop(step, p.signalling(unix.SIGSTOP, "THEN=die")...), p.request(p.dead[:listed]))
		before := len(gone(p.dead[:listed]))
		_ = p.cmd.Process.Signal(unix.SIGCONT)
		p.checkUndisturbed()
		if went := pids(gone(p.dead[:listed])); !slices.Equal(went, result.Collected) || len(went)-before != late {
			t.Errorf("step %d: %d went at once and %v in the end, but the result is %+v", step, before, went, result)
		}
		p.dead = p.zombies()
	}
}

// SIGSTOP cuts a list short, and the helper dies as it gives the thread back.
func TestAListThatIsCutShortWaitsForNoReusedPid(t *testing.T) {
	t.Parallel()
	steps := startC(t, 10*listed, "futex").listSteps()
	for _, step := range steps[5:10] {
		p := startC(t, listed, "futex")
		p.settle()
		result := p.run(inSecondStop(steps[2], p.signalling(unix.SIGSTOP, "DIE_AT_STEP="+strconv.Itoa(step))...), p.request(p.dead))
		_ = p.cmd.Process.Signal(unix.SIGVTALRM)
		_ = p.cmd.Process.Signal(unix.SIGCONT)
		if made := p.checkRecycledSurvive(step); made+len(result.Collected) != listed {
			t.Errorf("step %d: the parent itself collected %d, and the result is %+v", step, made, result)
		}
	}
}

// checkRecycledSurvive waits until the parent has given its children's pids to new ones.
func (p *parent) checkRecycledSurvive(step int) (made int) {
	p.Helper()
	must(fmt.Sscanf(p.next(), "recycled %d", &made))
	p.settle()
	if left := len(p.zombies()); left != made {
		p.Fatalf("step %d: %d of the %d new children are left", step, left, made)
	}
	return made
}

// The parent's handler collects its children, and gives their pids to new ones.
func TestAReusedPidIsNotWaitedFor(t *testing.T) {
	each(t, []string{"die", "go on"}, func(t *testing.T, then string) {
		check := func(step int, at func(int, ...string) *spawner) (reached bool) {
			p := startC(t, listed, "futex")
			defer p.kill()
			p.settle()
			s := at(step, p.signalling(unix.SIGVTALRM, "THEN="+then)...)
			if p.run(s, p.request(p.dead)); !s.reached() {
				return false
			}
			p.checkRecycledSurvive(step)
			return true
		}
		for step := 15; check(step, atStep) && step < 45; step++ {
		}
		for _, step := range startC(t, 10*listed, "futex").listSteps() {
			check(step, inSecondStop)
		}
	})
}
