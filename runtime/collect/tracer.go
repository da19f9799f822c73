package collect

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// tracer is an OS thread that makes ptrace requests. If a piece of work fails, the
// thread exits, and the next piece gets a new one. That is the only way to let go of
// a tracee that is not stopped, and it makes any failure the same as the helper's
// death, which is safe. The zero value is ready to use.
type tracer struct {
	tid     int // 0 if there is no thread
	work    chan func() error
	results chan error
}

// run calls fn on the thread. fn must return an error unless it has detached.
func (t *tracer) run(fn func() error) error {
	if t.tid == 0 {
		t.work = make(chan func() error)
		t.results = make(chan error)
		started := make(chan int)
		go serve(started, t.work, t.results)
		t.tid = <-started
	}
	t.work <- fn
	// If the tracee calls exec, two of its threads swap ids, and a running wait for
	// either would never end, whereas a new one fails at once. So keep interrupting the
	// thread with SIGURG, for which Go's runtime does nothing but restart the call.
	restart := time.NewTicker(50 * time.Millisecond)
	defer restart.Stop()
	for {
		select {
		case <-restart.C:
			_ = unix.Tgkill(os.Getpid(), t.tid, unix.SIGURG) //nolint:forbidigo // it can reach only this process
		case err := <-t.results:
			if err != nil {
				t.end()
			}
			return err
		}
	}
}

// end returns once the thread has exited.
func (t *tracer) end() {
	if t.tid == 0 {
		return
	}
	close(t.work)
	for unix.Access("/proc/self/task/"+strconv.Itoa(t.tid), unix.F_OK) == nil {
		time.Sleep(50 * time.Microsecond)
	}
	t.tid = 0
}

func serve(started chan<- int, work <-chan func() error, results chan<- error) {
	runtime.LockOSThread() // so the thread exits when this goroutine does
	tid := unix.Gettid()
	if tid == os.Getpid() { // the main thread never exits: occupy it until another has the job
		other := make(chan int)
		go serve(other, work, results)
		started <- <-other
		runtime.UnlockOSThread()
		return
	}
	// Raise our priority: the workload's thread stays stopped for as long as this
	// one waits for a CPU.
	_ = unix.Setpriority(unix.PRIO_PROCESS, tid, -15)
	started <- tid
	for fn := range work {
		results <- fn()
	}
}

// onDisposableThread runs fn on an OS thread that has exited by the time it returns.
func onDisposableThread(fn func() error) error {
	var t tracer
	defer t.end()
	return t.run(fn)
}
