// Package procfs reads the few files of the host's /proc that we need. Parts
// of them, a process's name above all, are chosen by the container.
package procfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxFile bounds any one read: it holds the children list of a million pids.
const maxFile = 8 << 20

// Path returns /proc/PID/name.
func Path(pid int, name string) string {
	return "/proc/" + strconv.Itoa(pid) + "/" + name
}

// TaskPath returns /proc/PID/task/TID/name, which exists only while tid is a
// thread of pid.
func TaskPath(pid, tid int, name string) string {
	return Path(pid, "task/"+strconv.Itoa(tid)+"/"+name)
}

// Gone reports whether err means that the process no longer exists.
func Gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
}

// ReadFile reads a file of /proc or of a cgroup. It takes half the system
// calls of os.ReadFile, which asks for the size and offers the file to the
// runtime's poller.
func ReadFile(path string) ([]byte, error) { return readFileAt(unix.AT_FDCWD, path) }

func readFileAt(dir int, path string) ([]byte, error) {
	fd, err := unix.Openat(dir, path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	data := make([]byte, 0, 512)
	for len(data) <= maxFile {
		if len(data) == cap(data) {
			data = slices.Grow(data, 3*len(data))
		}
		n, err := unix.Read(fd, data[len(data):cap(data)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return data, nil
		default:
			data = data[:len(data)+n]
		}
	}
	return nil, fmt.Errorf("%s is larger than %d bytes", path, maxFile)
}

// Tasks returns the ids of a process's threads.
func Tasks(pid int) ([]int, error) {
	dir, err := os.Open(Path(pid, "task"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	tids := make([]int, 0, len(names))
	for _, name := range names {
		if tid, err := strconv.Atoi(name); err == nil {
			tids = append(tids, tid)
		}
	}
	return tids, nil
}

// TaskChildren returns the children of one thread, dead ones included, in the
// order in which it got them. It needs a kernel with CONFIG_PROC_CHILDREN.
func TaskChildren(pid, tid int) ([]int, error) {
	data, err := ReadFile(TaskPath(pid, tid, "children"))
	if err != nil {
		return nil, err
	}
	return ParseInts(data)
}

// Children returns the children of all of a process's threads.
func Children(pid int) ([]int, error) {
	tids, err := Tasks(pid)
	if err != nil {
		return nil, err
	}
	var all []int
	for _, tid := range tids {
		children, err := TaskChildren(pid, tid)
		if err != nil && !Gone(err) {
			return nil, err
		}
		all = append(all, children...)
	}
	return all, nil
}

// ParseInts parses decimal numbers that white space separates.
func ParseInts(data []byte) ([]int, error) {
	var numbers []int
	for field := range bytes.FieldsSeq(data) {
		n, err := strconv.Atoi(string(field))
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, n)
	}
	return numbers, nil
}
