package pid1

import (
	"encoding/binary"
	"math/bits"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	maxSignal = 64
	// maxLooked bounds the threads and descriptors looked at for one signal.
	maxLooked = 1024

	sampleEvery = 10 * time.Millisecond
	sampleLimit = 3 * time.Second
	// How many samples show that a thread means to block a signal, or not to.
	blockedSamples = 20
	freeSamples    = 5
)

// reachesPID1 reports whether the workload would have got sig as PID 1. The
// kernel never applies a default action to PID 1, so a catchable signal reaches
// it only through a handler, sigtimedwait or a signalfd. When the workload
// cannot be examined it says yes.
//
// A blocked signal is the hard case. Shells and libc block all signals for a
// moment around a fork, and one sent then would end the workload when it is
// unblocked. So we hold the signal back, and watch the main thread until it is
// clear whether anything will take it.
func reachesPID1(pid int, sig unix.Signal) bool {
	// SIGCONT wakes a stopped process even when it is then dropped.
	if sig < 1 || sig > maxSignal || sig == unix.SIGKILL || sig == unix.SIGSTOP || sig == unix.SIGCONT {
		return true
	}
	bit := uint64(1) << (sig - 1)
	var blocked, free int
	var ticks uint64
	searched := false
	for start := time.Now(); ; time.Sleep(sampleEvery) {
		now := sampleThread(pid, pid, bit)
		switch {
		case now.takes:
			return true
		case now.asleep && !now.blocks:
			return false
		case now.blocks && !searched:
			searched = true
			if taken, known := takenElsewhere(pid, bit); known {
				return taken
			}
		}
		// A thread that waits for a CPU, or for its vfork, shows nothing new. One
		// just woken from sigtimedwait even seems not to block what it waits for.
		if moved := now.idle || now.ticks > ticks; moved && now.blocks {
			blocked++
		} else if moved {
			free++
		}
		ticks = now.ticks
		if blocked >= blockedSamples || free >= freeSamples || time.Since(start) > sampleLimit {
			return now.blocks && free < freeSamples && !now.forking
		}
	}
}

// sample is what one thread does about one signal.
type sample struct {
	takes   bool // it has a handler for it or waits for it, or we cannot tell
	blocks  bool
	asleep  bool // in a call other than a wait for it
	idle    bool // asleep or stopped of its own accord
	forking bool // held up with nearly every signal blocked, as in vfork
	ticks   uint64
}

func sampleThread(pid, tid int, bit uint64) sample {
	before, err := procfs.ReadStatus(tid)
	if err != nil || (before.Caught|before.Ignored)&bit != 0 {
		return sample{takes: true}
	}
	awaited, asleep := awaitedSignals(pid, tid)
	// sigtimedwait unblocks what it waits for, so ask on both sides of it.
	after, _ := procfs.ReadStatus(tid)
	stat, _ := procfs.ReadTaskStat(pid, tid)
	return sample{
		takes:   awaited&bit != 0,
		blocks:  (before.Blocked|after.Blocked)&bit != 0,
		asleep:  asleep,
		idle:    asleep && stat.State != 'D' && stat.State != 'R',
		forking: stat.State == 'D' && bits.OnesCount64(after.Blocked) > maxSignal/2,
		ticks:   stat.CPUTicks,
	}
}

// takenElsewhere looks for what settles the fate of a signal that the main
// thread blocks: a signalfd or another thread that takes it, or a thread that
// would die of it.
func takenElsewhere(pid int, bit uint64) (taken, known bool) {
	if signalfdSignals(pid)&bit != 0 {
		return true, true
	}
	tids, _ := procfs.Tasks(pid)
	for _, tid := range tids[:min(len(tids), maxLooked)] {
		if stat, err := procfs.ReadTaskStat(pid, tid); tid == pid || err != nil || stat.State == 'Z' {
			continue
		}
		thread := sampleThread(pid, tid, bit)
		if thread.takes {
			return true, true
		}
		known = known || thread.asleep && !thread.blocks
	}
	return false, known
}

// signalfdSignals returns the signals that the process reads through signalfds.
func signalfdSignals(pid int) (set uint64) {
	dir, err := os.Open(procfs.Path(pid, "fd"))
	if err != nil {
		return 0
	}
	defer dir.Close()
	fds, _ := dir.Readdirnames(maxLooked)
	for _, fd := range fds {
		if name, _ := os.Readlink(procfs.Path(pid, "fd/"+fd)); name == "anon_inode:[signalfd]" {
			info, _ := procfs.ReadFile(procfs.Path(pid, "fdinfo/"+fd))
			_, mask, _ := strings.Cut(string(info), "sigmask:")
			signals, _ := strconv.ParseUint(strings.TrimSpace(mask), 16, 64)
			set |= signals
		}
	}
	return set
}

// awaitedSignals returns the set that a thread waits for in sigtimedwait, or
// every signal if that cannot be told.
func awaitedSignals(pid, tid int) (set uint64, asleep bool) {
	const unknown = ^uint64(0)
	call, err := procfs.ReadSyscall(pid, tid)
	if err != nil {
		return unknown, true
	}
	switch call.Number {
	case procfs.Running:
		return 0, false
	case unix.SYS_RT_SIGTIMEDWAIT, 177, 421: // the latter two in a 32-bit program
	default:
		return 0, true
	}
	memory, err := os.Open(procfs.Path(tid, "mem"))
	if err != nil {
		return unknown, true
	}
	defer memory.Close()
	var word [8]byte
	if _, err := memory.ReadAt(word[:], int64(call.Args[0])); err != nil {
		return unknown, true
	}
	return binary.LittleEndian.Uint64(word[:]), true
}
