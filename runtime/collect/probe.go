package collect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// Kernel is what this kernel's ptrace can do. Its version would not tell, because
// distributions backport some changes and not others.
type Kernel struct {
	// OwnMask says that a tracer sees and sets the signal mask to which ppoll and
	// its like will return. Before Linux 5.1 it got the mask of the wait, and
	// putting that back would leave it in force for good.
	OwnMask bool
	// Rseq says that a tracer can find a thread's restartable sequences, as it can
	// from Linux 5.13. Without that, a thread that computes cannot be borrowed.
	Rseq bool
}

// probed is the answer of the first helper that had one. Later ones are told it.
var probed atomic.Pointer[Kernel]

// subjectArg follows HelperArg in the process that Probe traces.
const subjectArg = "probe"

// The masks of that process's thread: its own, and the one that it gives ppoll.
var (
	subjectMask = signalSet(unix.SIGUSR1)
	waitMask    = ^signalSet(unix.SIGKILL, unix.SIGSTOP)
)

// Probe tries ptrace on a child of its own, which takes as long as a start of this
// program. It waits for that child, so the caller must not be one that reaps them
// all, as the shim does. If ptrace is refused, the error is an fs.ErrPermission.
func Probe() (kernel Kernel, err error) {
	// A probe that fails must leave the helper time to go on without it.
	deadline := time.Now().Add(stallLimit * 4 / 5)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	subject, err := startHelper(startPlainly, subjectArg)
	if err != nil {
		return kernel, fmt.Errorf("start a process to try ptrace on: %w", err)
	}
	defer func() { _ = subject.end(false) }()

	var tid int
	_ = subject.output.SetReadDeadline(deadline)
	if subject.reports.Decode(&tid) != nil || !clock.Until(ctx, 5*time.Millisecond, func() bool {
		status, _ := procfs.ReadStatus(tid)
		return status.State == 'S' && status.Blocked == waitMask
	}) {
		return kernel, errors.New("the process to try ptrace on did not get ready in time")
	}
	if err := onDisposableThread(func() error { return kernel.learnFrom(tid) }); err != nil {
		return Kernel{}, fmt.Errorf("trace a process of our own: %w", err)
	}
	return kernel, nil
}

// learnFrom tests the ptrace requests on a thread, and leaves it with a wrong
// signal mask. It avoids the methods of tracee, because the tests count each call
// of those as a step of a collection.
func (k *Kernel) learnFrom(tid int) error {
	if err := unix.PtraceSeize(tid); err != nil {
		return err
	}
	err := unix.PtraceInterrupt(tid)
	for again := err == nil; again; again = errors.Is(err, unix.EINTR) {
		_, err = unix.Wait4(tid, nil, unix.WALL, nil)
	}
	if err != nil {
		return err
	}
	works := func(request, size uintptr, data unsafe.Pointer) bool {
		_, _, errno := unix.Syscall6(unix.SYS_PTRACE, request, uintptr(tid), size, uintptr(data), 0, 0)
		return errno == 0
	}
	shows := func(want uint64) bool {
		var mask uint64
		return works(unix.PTRACE_GETSIGMASK, unsafe.Sizeof(mask), unsafe.Pointer(&mask)) && mask == want
	}
	other := signalSet(unix.SIGUSR2)
	k.OwnMask = shows(subjectMask) && works(unix.PTRACE_SETSIGMASK, unsafe.Sizeof(other), unsafe.Pointer(&other)) && shows(other)
	k.Rseq = works(unix.PTRACE_GET_RSEQ_CONFIGURATION, 0, nil)
	return nil
}

// subjectMain is the process that Probe traces. It waits in ppoll until its input
// ends, so it exits if the helper is killed. It does not use the main thread:
// Probe's wait for the process would mistake a stop of that thread for an exit.
func subjectMain() {
	_ = onDisposableThread(awaitTracer)
	os.Exit(0)
}

func awaitTracer() error {
	own := unix.Sigset_t{Val: [16]uint64{subjectMask}}
	input := unix.PollFd{Fd: 0, Events: unix.POLLIN}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &own, nil); err != nil {
		return err
	}
	fmt.Println(unix.Gettid())
	// unix.Ppoll gives the mask no size, which the kernel refuses.
	_, _, _ = unix.Syscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&input)), 1, 0, uintptr(unsafe.Pointer(&waitMask)), unsafe.Sizeof(waitMask), 0)
	return nil
}
