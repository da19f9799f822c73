package inject

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxSymlinks = 40 // as in the kernel
	maxSteps    = 1024
)

// rootfs looks at a container's files as its first process would. Any call may
// hang on a mount of the container's, so use it under guard.Within.
type rootfs struct {
	fd     int
	cwd    string
	user   user
	remote map[string]bool // mount points that we do not enter
}

// user is who runs the workload, in the host's ids.
type user struct {
	uid         int
	gids        []int
	dacOverride bool
}

// mayExecute looks at the mode alone. It can be wrong about a file with an ACL,
// but the runtime checks again.
func (u user) mayExecute(stat *unix.Stat_t) bool {
	bits := uint32(0o001)
	switch {
	case u.dacOverride:
		return stat.Mode&0o111 != 0 || stat.Mode&unix.S_IFMT == unix.S_IFDIR
	case int(stat.Uid) == u.uid:
		bits = 0o100
	case slices.Contains(u.gids, int(stat.Gid)):
		bits = 0o010
	}
	return stat.Mode&bits != 0
}

// file is what we learn of a regular file.
type file struct {
	// names holds the name that was asked for, and that of each link after it.
	names      []string
	executable bool
	head       []byte
}

// read returns a regular file with its first limit bytes.
func (r *rootfs) read(name string, limit int64) (*file, error) {
	handle, names, err := r.resolve(name)
	if err != nil {
		return nil, err
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	var mount unix.Statfs_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, unix.EACCES // execve returns this too
	}
	if err := unix.Fstatfs(handle, &mount); err != nil {
		return nil, err
	}
	f := &file{names: names, executable: r.user.mayExecute(&stat) && mount.Flags&unix.ST_NOEXEC == 0}
	// Files in /proc have size 0, so this also skips them. Reading one may block.
	limit = min(limit, stat.Size)
	if limit == 0 {
		return f, nil
	}
	content, err := os.OpenFile("/proc/self/fd/"+strconv.Itoa(handle), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, &unreadableError{err}
	}
	defer content.Close()
	f.head = make([]byte, limit)
	if _, err := io.ReadFull(content, f.head); err != nil {
		return nil, &unreadableError{err}
	}
	return f, nil
}

// unreadableError means that we cannot examine a file. It may still exist, and
// the workload may be able to run it.
type unreadableError struct{ error }

// resolve returns an O_PATH descriptor. It walks one name at a time and follows
// links itself, as text, so nothing leads out of the root on any kernel.
func (r *rootfs) resolve(name string) (handle int, names []string, err error) {
	if !path.IsAbs(name) {
		name = r.cwd + "/" + name
	}
	opened := []int{r.fd}
	paths := []string{""}
	// truncate closes all but the first keep entries of the path walked so far.
	truncate := func(keep int) {
		for _, fd := range opened[keep:] {
			unix.Close(fd)
		}
		opened = opened[:keep]
		paths = paths[:keep]
	}
	defer func() { truncate(1) }()

	rest := strings.Split(name, "/")
	links := 0
	for steps := 0; len(rest) > 0; steps++ {
		step := rest[0]
		rest = rest[1:]
		switch {
		case steps > maxSteps || links > maxSymlinks:
			return -1, nil, unix.ELOOP
		case step == "" || step == ".":
			continue
		case step == "..":
			truncate(max(len(opened)-1, 1))
			continue
		}
		if len(rest) == 0 {
			names = append(names, step)
		}
		here := paths[len(paths)-1] + "/" + step
		if r.remote[here] {
			return -1, nil, &unreadableError{fmt.Errorf("%s is a network or FUSE mount", here)}
		}
		fd, err := unix.Openat(opened[len(opened)-1], step, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, nil, err
		}
		opened = append(opened, fd)
		paths = append(paths, here)
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return -1, nil, err
		}
		switch kind := stat.Mode & unix.S_IFMT; {
		case kind == unix.S_IFLNK:
			var buffer [unix.PathMax]byte
			n, err := unix.Readlinkat(fd, "", buffer[:])
			if err != nil {
				return -1, nil, err
			}
			target := string(buffer[:n])
			truncate(len(opened) - 1)
			if path.IsAbs(target) {
				truncate(1)
			}
			rest = append(strings.Split(target, "/"), rest...)
			links++
		case len(rest) == 0:
		case kind != unix.S_IFDIR:
			return -1, nil, unix.ENOTDIR
		case !r.user.mayExecute(&stat):
			return -1, nil, unix.EACCES
		}
	}
	handle, err = unix.FcntlInt(uintptr(opened[len(opened)-1]), unix.F_DUPFD_CLOEXEC, 0)
	return handle, names, err
}
