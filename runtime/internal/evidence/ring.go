package evidence

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The rings are locked kernel memory. A process takes 64 bytes of one, for its
// fork and its exit.
const (
	allRings = 512 << 10
	minRing  = 8 << 10
	maxRing  = 128 << 10
)

// ring is the buffer of one CPU's perf event: a page of control, then the data.
// The event counts nothing, and is there for the records of forks alone.
type ring []byte

func openRings(cgroupDir string) (rings []ring, err error) {
	cgroup, err := os.Open(cgroupDir)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	// Not runtime.NumCPU: the container may run where we may not.
	cpus, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*")
	if len(cpus) == 0 {
		return nil, errors.New("/sys lists no CPU")
	}
	size := max(min(1<<bits.Len(uint(allRings/len(cpus)))/2, maxRing), minRing, os.Getpagesize())
	for _, dir := range cpus {
		cpu, _ := strconv.Atoi(strings.TrimPrefix(filepath.Base(dir), "cpu"))
		r, err := openRing(int(cgroup.Fd()), cpu, size)
		if errors.Is(err, unix.ENODEV) { // the CPU is offline
			continue
		} else if err != nil {
			closeRings(rings)
			return nil, err
		}
		rings = append(rings, r)
	}
	if len(rings) == 0 {
		return nil, fmt.Errorf("perf_event_open: %w", unix.ENODEV)
	}
	return rings, nil
}

func openRing(cgroup, cpu, size int) (ring, error) {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: unix.PERF_ATTR_SIZE_VER3,
		Bits: unix.PerfBitTask | unix.PerfBitUseClockID, Clockid: unix.CLOCK_BOOTTIME,
	}
	fd, err := unix.PerfEventOpen(&attr, cgroup, cpu, -1, unix.PERF_FLAG_PID_CGROUP|unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("perf_event_open: %w", err)
	}
	defer unix.Close(fd) // the mapping keeps the event
	r, err := unix.Mmap(fd, 0, os.Getpagesize()+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map a perf event's buffer: %w", err)
	}
	return r, nil
}

func closeRings(rings []ring) {
	for _, r := range rings {
		_ = unix.Munmap(r)
	}
}

// read passes on each new process, and reports whether a quarter of the ring had
// filled. The kernel drops what finds no room, and never overwrites.
func (r ring) read(forked func(child, forker int32, at time.Duration)) (crowded bool) {
	control := (*unix.PerfEventMmapPage)(unsafe.Pointer(&r[0]))
	data := r[os.Getpagesize():]
	head := atomic.LoadUint64(&control.Data_head)
	tail := control.Data_tail
	parseRecords(data, tail, head, forked)
	atomic.StoreUint64(&control.Data_tail, head)
	return head-tail > uint64(len(data)/4)
}

// parseRecords reads a circular buffer from tail to head. A record of a fork is:
//
//	u32 type; u16 misc, size; u32 pid, ppid, tid, ptid; u64 time
func parseRecords(data []byte, tail, head uint64, forked func(child, forker int32, at time.Duration)) {
	const forkSize = 32
	order := binary.NativeEndian
	for head-tail <= uint64(len(data)) && tail != head {
		var record [forkSize]byte
		n := copy(record[:], data[tail%uint64(len(data)):])
		copy(record[n:], data)
		size := uint64(order.Uint16(record[6:]))
		if size == 0 || size > head-tail {
			return
		}
		pid := order.Uint32(record[8:])
		ppid := order.Uint32(record[12:])
		tid := order.Uint32(record[16:])
		if order.Uint32(record[:]) == unix.PERF_RECORD_FORK && size >= forkSize && pid == tid {
			forked(int32(pid), int32(ppid), time.Duration(order.Uint64(record[24:])))
		}
		tail += size
	}
}
