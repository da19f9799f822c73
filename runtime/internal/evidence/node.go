package evidence

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// Node makes its main loop first, so its descriptors are among the lowest:
	// the epoll, and just after it the pipe that signals go through.
	lastLoopFD = 63
	lastEpoll  = lastLoopFD - 4
	// firstThreads covers Node's own, and the workers whose loops are that low.
	firstThreads = 32
	// signalMessage is the size of what libuv's handler writes to that pipe.
	signalMessage = 16
	// idleSamples is how often a busy loop is given the chance to be seen idle.
	idleSamples = 20
)

// nodeHasCaughtUp reports whether Node's main loop has dealt with every SIGCHLD so
// far. libuv's handler writes to a pipe of the loop, and the loop then waits for
// each child that it knows. An idle thread alone does not show that: execSync
// idles in a loop of its own while the main one stands still.
func nodeHasCaughtUp(s *Search, pid int) bool {
	const sigchld = 1 << (unix.SIGCHLD - 1)
	s.Cost += fileCost
	status, err := procfs.ReadStatus(pid)
	switch {
	case err != nil:
		return false
	case status.Caught&sigchld == 0: // libuv installs its handler before its first child
		return true
	case (status.Pending|status.SharedPending)&sigchld != 0:
		return false
	}
	var epolls []int
	for fd := 3; fd <= lastLoopFD; fd++ {
		s.Cost += fileCost
		if link, _ := os.Readlink(fdPath(pid, fd)); link == "anon_inode:[eventpoll]" {
			epolls = append(epolls, fd)
		} else if n, err := unreadInPipe(pid, fd); n >= signalMessage || err != nil && !procfs.Gone(err) {
			return false
		}
	}
	for range idleSamples {
		if idlesInMainLoop(s, pid, epolls) {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}

// idlesInMainLoop reports whether the main thread sleeps in Node's main loop, and
// not in the private loop of execSync. Descriptor numbers do not tell the two
// apart, so it checks that a thread waits on every epoll but the first, which is
// for tracing. During execSync no thread waits on the main loop's epoll.
func idlesInMainLoop(s *Search, pid int, epolls []int) bool {
	firstArgument := func(tid int) int {
		s.Cost += fileCost
		if call, err := procfs.ReadSyscall(pid, tid); err == nil && call.Number >= 0 {
			return int(call.Args[0])
		}
		return -1
	}
	main := slices.Index(epolls, firstArgument(pid))
	if main < 0 || epolls[main] > lastEpoll {
		return false
	}
	unattended := slices.Clone(epolls[1:])
	threads, _ := procfs.Tasks(pid)
	for i := 0; i < min(len(threads), firstThreads) && len(unattended) > 0; i++ {
		fd := firstArgument(threads[i])
		unattended = slices.DeleteFunc(unattended, func(epoll int) bool { return epoll == fd })
	}
	return len(unattended) == 0
}

func fdPath(pid, fd int) string { return procfs.Path(pid, "fd/"+strconv.Itoa(fd)) }

// unreadInPipe returns 0 for anything but an anonymous pipe, which is the only
// thing that it opens: opening a device or a FIFO has effects.
func unreadInPipe(pid, fd int) (int, error) {
	held, err := unix.Open(fdPath(pid, fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(held)
	ours := "/proc/self/fd/" + strconv.Itoa(held)
	if link, err := os.Readlink(ours); err != nil || !strings.HasPrefix(link, "pipe:") {
		return 0, err
	}
	pipe, err := unix.Open(ours, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pipe)
	n, err := unix.IoctlGetUint32(pipe, unix.TIOCINQ)
	return int(n), err
}
