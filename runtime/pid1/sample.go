package pid1

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	maxSignal = 64
	// maxExamined bounds the threads and descriptors examined for one signal.
	maxExamined = 1024
)

// signalSet has bit N-1 set for signal N.
type signalSet uint64

const everySignal = ^signalSet(0)

func (s signalSet) has(sig unix.Signal) bool { return s>>(sig-1)&1 != 0 }

// sample is what one thread does about one signal.
type sample struct {
	takes  bool // it handles the signal or may be waiting for it
	blocks bool
	asleep bool // throughout the sample, so its mask and its call belong together
	idle   bool // asleep of its own accord, and not held up by a disk or a vfork
	// unreadable says that it sleeps in a call that the kernel does not name.
	unreadable bool

	ticks, sleeps, preemptions uint64 // totals
}

func sampleThread(pid, tid int, sig unix.Signal) sample {
	// The kernel prints the counts of switches after the masks. So only the
	// reads before and after this one can show that the thread slept throughout.
	before, err := procfs.ReadStatus(tid)
	if err != nil || signalSet(before.Caught).has(sig) {
		return sample{takes: true}
	}
	during, _ := procfs.ReadStatus(tid)
	awaited, place := awaitedSignals(pid, tid)
	after, _ := procfs.ReadStatus(tid)
	stat, _ := procfs.ReadTaskStat(pid, tid)

	still := after.State != 'R' && after.Sleeps == before.Sleeps && after.Preemptions == before.Preemptions
	asleep := still && place == sleeping || during.State == 'Z'
	// One more copy of a signal that is queued already can do no new harm.
	queued := signalSet(during.SharedPending & during.Blocked).has(sig)
	return sample{
		takes:  awaited.has(sig) || queued || signalSet(after.Caught).has(sig),
		blocks: signalSet(before.Blocked | during.Blocked | after.Blocked).has(sig),
		asleep: asleep,
		idle:   asleep && after.State != 'D',

		unreadable: still && before.State != 'R' && place == hidden && !asleep,

		ticks: stat.CPUTicks, sleeps: after.Sleeps, preemptions: after.Preemptions,
	}
}

// otherThreadsVerdict looks for what settles the fate of a signal that the main
// thread blocks: a signalfd or another thread that takes it, or a thread that
// would die of it.
func otherThreadsVerdict(pid int, sig unix.Signal) verdict {
	if signalfdSignals(pid).has(sig) {
		return send
	}
	result := undecided
	tids, _ := procfs.Tasks(pid)
	for _, tid := range tids[:min(len(tids), maxExamined)] {
		if stat, err := procfs.ReadTaskStat(pid, tid); tid == pid || err != nil || stat.State == 'Z' {
			continue
		}
		thread := sampleThread(pid, tid, sig)
		// A thread that has just ended cannot be examined, and takes nothing.
		if _, err := procfs.ReadTaskStat(pid, tid); err != nil {
			continue
		}
		switch {
		case thread.takes || thread.unreadable:
			return send
		case thread.asleep && !thread.blocks:
			result = drop
		}
	}
	return result
}

// signalfdSignals returns the signals that the process reads through signalfds.
func signalfdSignals(pid int) (set signalSet) {
	dir, err := os.Open(procfs.Path(pid, "fd"))
	if err != nil {
		return 0
	}
	defer dir.Close()
	fds, _ := dir.Readdirnames(maxExamined)
	for _, fd := range fds {
		if name, _ := os.Readlink(procfs.Path(pid, "fd/"+fd)); name == "anon_inode:[signalfd]" {
			info, _ := procfs.ReadFile(procfs.Path(pid, "fdinfo/"+fd))
			_, mask, _ := strings.Cut(string(info), "sigmask:")
			signals, _ := strconv.ParseUint(strings.TrimSpace(mask), 16, 64)
			set |= signalSet(signals)
		}
	}
	return set
}

// threadState is what the kernel says that a thread is doing.
type threadState int

const (
	onCPU    threadState = iota // or waiting for one
	sleeping                    // in a call that the kernel has named
	hidden                      // it may be either
)

// awaitedSignals returns the set that a thread waits for in sigtimedwait, or
// every signal if that set cannot be read.
func awaitedSignals(pid, tid int) (signalSet, threadState) {
	call, err := procfs.ReadSyscall(pid, tid)
	if err != nil {
		// Where tracing is forbidden, the kernel still names the function.
		function, _ := procfs.ReadFile(procfs.TaskPath(pid, tid, "wchan"))
		switch name := strings.TrimSpace(string(function)); {
		case name == "" || name == "0":
			return 0, hidden
		case strings.Contains(name, "sigtimedwait"):
			return everySignal, sleeping
		}
		return 0, sleeping
	}
	switch call.Number {
	case procfs.Running:
		return 0, onCPU
	case unix.SYS_RT_SIGTIMEDWAIT, 177, 421: // the latter two in a 32-bit program
	default:
		return 0, sleeping
	}
	memory, err := os.Open(procfs.Path(tid, "mem"))
	if err != nil {
		return everySignal, sleeping
	}
	defer memory.Close()
	var word [8]byte
	if _, err := memory.ReadAt(word[:], int64(call.Args[0])); err != nil {
		return everySignal, sleeping
	}
	return signalSet(binary.LittleEndian.Uint64(word[:])), sleeping
}
