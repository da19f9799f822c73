//go:build faults

package faults

import (
	"encoding/binary"
	"fmt"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/node"
)

// The numbers and layouts in this file are those of linux/fuse.h.
const fuseGetattr, fuseOpen, fuseFlush, fuseInit = 3, 14, 25, 26

// mountFUSE covers path with a file or a folder, as mode says. Its server works
// only during a call of serveUntil, which returns after a request of that kind. It
// never answers a flush. release fails every request that waits.
func mountFUSE(t *testing.T, path string, mode uint32) (serveUntil func(operation uint32), release func()) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatalf("this test needs /dev/fuse: %v", err)
	}

	node.Must(t, unix.Mount("hung", path, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other", device, mode)))
	release = sync.OnceFunc(func() {
		_ = unix.Unmount(path, unix.MNT_FORCE|unix.MNT_DETACH)
		unix.Close(device)
	})
	t.Cleanup(release)

	order := binary.NativeEndian
	answers := map[uint32][]byte{fuseGetattr: make([]byte, 104), fuseOpen: make([]byte, 16), fuseInit: make([]byte, 64)}
	order.PutUint32(answers[fuseInit], 7)
	order.PutUint32(answers[fuseInit][4:], 31)
	order.PutUint64(answers[fuseGetattr], 3600)   // seconds for which they are valid
	order.PutUint64(answers[fuseGetattr][16:], 1) // the inode
	order.PutUint32(answers[fuseGetattr][76:], mode)
	order.PutUint32(answers[fuseGetattr][80:], 1) // links
	return func(last uint32) {
		for request := make([]byte, 1<<17); order.Uint32(request[4:]) != last; {
			if _, err := unix.Read(device, request); err != nil || order.Uint32(request[4:]) == fuseFlush {
				return
			}
			answer, status := answers[order.Uint32(request[4:])], int32(0)
			if answer == nil {
				status = -int32(unix.ENOSYS)
			}
			const headerSize = 16
			header := append(order.AppendUint32(order.AppendUint32(nil, uint32(headerSize+len(answer))), uint32(status)), request[8:16]...)
			_, _ = unix.Write(device, append(header, answer...))
		}
	}, release
}
