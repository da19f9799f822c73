package evidence

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// maxDescriptors bounds what is read of a Go program. One with more gives no sign.
const maxDescriptors = 16384

// KernelHasPidfds tries the newest of the calls that Go needs. The error is
// EBADF from Linux 5.4 on, and EINVAL before.
func KernelHasPidfds() bool {
	const noSuchFD = 1<<31 - 1
	if !errors.Is(unix.Waitid(unix.P_PIDFD, noSuchFD, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG, nil), unix.EBADF) {
		return false
	}
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	return err == nil && unix.Close(fd) == nil
}

// heldPidfds returns the pids to which a process holds a pidfd. It is not ok
// unless it has seen every descriptor.
func heldPidfds(s *Search, pid int) (held map[int]bool, ok bool) {
	dir, err := os.Open(procfs.Path(pid, "fd"))
	if err != nil {
		return nil, false
	}
	defer dir.Close()
	fds, err := dir.Readdirnames(maxDescriptors + 1)
	s.Cost += time.Duration(len(fds)) * fileCost / 3
	if err != nil || len(fds) > maxDescriptors {
		return nil, false
	}
	held = map[int]bool{}
	for _, fd := range fds {
		link, err := os.Readlink(procfs.Path(pid, "fd/"+fd))
		var info []byte
		if strings.HasPrefix(link, "anon_inode:[pidfd]") || strings.HasPrefix(link, "pidfd:") {
			s.Cost += fileCost
			info, err = procfs.ReadFile(procfs.Path(pid, "fdinfo/"+fd))
		}
		if err != nil && !procfs.Gone(err) {
			return nil, false
		}
		for line := range bytes.Lines(info) {
			if number, found := bytes.CutPrefix(line, []byte("Pid:")); found {
				child, _ := strconv.Atoi(string(bytes.TrimSpace(number)))
				held[child] = true
			}
		}
	}
	return held, true
}
