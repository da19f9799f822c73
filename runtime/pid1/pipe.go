package pid1

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/clock"
)

// openPipe opens one of the init's pipes for reading. A workload can put
// anything in its place, and merely opening a device may have effects.
func (p *Process) openPipe(fd int) (int, error) {
	handle, err := unix.Open(p.descriptor(fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open the init's descriptor %d: %w", fd, err)
	}
	defer unix.Close(handle)
	if _, err := p.running(); err != nil {
		return -1, err
	}
	self := "/proc/self/fd/" + strconv.Itoa(handle)
	if name, _ := os.Readlink(self); !strings.HasPrefix(name, "pipe:[") {
		return -1, fmt.Errorf("the init's descriptor %d is not a pipe", fd)
	}
	pipe, err := unix.Open(self, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open the init's pipe %d for reading: %w", fd, err)
	}
	return pipe, nil
}

// follow calls drain whenever the pipe may have data, until the init exits or ctx
// ends. drain returns the result of one read, and how long to pause after it:
// reading spends root's CPU outside the pod's quota.
func (p *Process) follow(ctx context.Context, fd int, drain func(fd int) (n int, rest time.Duration)) error {
	pipe, err := p.openPipe(fd)
	if err != nil {
		return err
	}
	defer unix.Close(pipe)
	for {
		// After the end of ctx there is one more read, for what the init wrote last.
		last := ctx.Err() != nil
		switch n, rest := drain(pipe); {
		case n == 0 || last:
			return nil
		case n > 0:
			clock.Sleep(ctx, rest)
		default:
			if err := awaitReadable(ctx, pipe); err != nil && ctx.Err() == nil {
				return fmt.Errorf("wait for the init's pipe %d: %w", fd, err)
			}
		}
	}
}

// awaitReadable holds no buffer and no thread. It registers the pipe with Go's
// poller only while it waits. Every write to a registered pipe wakes the poller,
// which would be once for each orphan.
func awaitReadable(ctx context.Context, pipe int) error {
	fd, err := unix.FcntlInt(uintptr(pipe), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	polled := os.NewFile(uintptr(fd), "pipe")
	defer polled.Close()
	raw, err := polled.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = polled.SetReadDeadline(time.Now()) })() //nolint:gocritic // it runs no code of ours
	return raw.Read(func(uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready != 0
	})
}
