package rollout

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// hostPath holds the directories in which distributions keep systemctl and containerd.
const hostPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin"

// host runs the image's programs among the node's files. The pod must be
// privileged and share the node's PID namespace.
type host struct {
	programs *os.File // the directory of this executable
	mounts   *os.File // the node's mount namespace
}

func openHost() (*host, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding the image's programs: %w", err)
	}
	if sameFile("/proc/1/ns/mnt", "/proc/self/ns/mnt") {
		return nil, errors.New("PID 1 is not the node's: this must run in a pod with hostPID")
	}
	mounts, err := os.Open("/proc/1/ns/mnt")
	if err != nil {
		return nil, fmt.Errorf("the container must be privileged: %w", err)
	}
	programs, err := os.Open(filepath.Dir(self))
	if err != nil {
		return nil, fmt.Errorf("opening the image's programs: %w", err)
	}
	return &host{programs: programs, mounts: mounts}, nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// program returns the path by which the node sees one of the image's programs.
func (h *host) program(name string) string {
	return fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), h.programs.Fd(), name)
}

// run runs cmd in the node's mount namespace.
func (h *host) run(cmd *exec.Cmd) error {
	cmd.Env = []string{hostPath}
	done := make(chan error)
	go func() {
		// Never unlocked, so that no other goroutine runs on the moved thread.
		runtime.LockOSThread()
		// setns refuses a thread that shares its root directory with others.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- os.NewSyscallError("unshare", err)
		} else if err := unix.Setns(int(h.mounts.Fd()), unix.CLONE_NEWNS); err != nil {
			done <- fmt.Errorf("entering the node's mount namespace: %w", err)
		} else {
			done <- cmd.Run()
		}
	}()
	return <-done
}
