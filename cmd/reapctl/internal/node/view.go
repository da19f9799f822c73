package node

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// maxUserFile bounds a spec or a config that a user has written, and maxUserText
	// what is kept of it.
	maxUserFile = 2 << 20
	maxUserText = 16 << 10
)

// view is the file system as an engine sees it. Our own may be a pod's.
type view struct {
	root string // "" if it is our own
	// uid is the user of a rootless engine, and otherwise 0. Only that user's files
	// are read, so that no link of theirs can lead us to anybody else's.
	uid int
}

// ownMounts reports whether the engine is in neither our mount namespace nor the node's.
func (v view) ownMounts() bool { return v.root != "" && v.root != nodeRoot }

func (v view) path(name string) string { return inRoot(v.root, name) }

// socket returns our way to one of root's sockets. It prefers the short one, because
// an address has at most 107 bytes.
func (v view) socket(address string) string {
	address = strings.TrimPrefix(address, "unix://")
	if far := v.path(address); far != address && address != "" && !sameFile(far, address) {
		return far
	}
	return address
}

func (v view) open(name string) (*os.File, error) {
	if v.uid == 0 {
		return os.Open(v.path(name))
	}
	// To open a device or a FIFO can have effects, or block. O_PATH opens nothing.
	handle, err := unix.Open(v.path(name), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if unix.Fstat(handle, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || int(stat.Uid) != v.uid {
		return nil, fmt.Errorf("%s is not a plain file of user %d", name, v.uid)
	}
	return os.OpenFile("/proc/self/fd/"+strconv.Itoa(handle), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

func (v view) read(name string) ([]byte, error) {
	if v.uid == 0 {
		return procfs.ReadFile(v.path(name))
	}
	file, err := v.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxUserFile))
}

func (v view) line(name string) string {
	data, _ := v.read(name)
	return strings.TrimSpace(string(data))
}

func (v view) decode(name string, into any) error {
	data, err := v.read(name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("decode %s: %w", name, err)
	}
	return nil
}
