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

const (
	minRing = 8 << 10
	// maxRecord is the size of the largest record that we read.
	maxRecord = 40
)

// ringKind says what a set of rings records. They are locked kernel memory, so it
// also bounds their sum, and the size of one.
type ringKind struct {
	bits, sampleType uint64
	all, largest     int
}

var (
	// A process takes 64 bytes, for its fork and its exit.
	forksOnly = ringKind{bits: unix.PerfBitTask, all: 512 << 10, largest: 128 << 10}
	// A process takes about 120 bytes, with one exec.
	withNames = ringKind{bits: unix.PerfBitTask | unix.PerfBitComm | unix.PerfBitSampleIDAll, sampleType: unix.PERF_SAMPLE_TIME, all: 128 << 10, largest: 64 << 10}
)

// ring is the buffer of one CPU's perf event: a page of control, then the data.
// The event counts nothing, and is there for the records of forks alone.
type ring []byte

func openRings(cgroupDir string, kind ringKind) (rings []ring, err error) {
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
	size := max(min(1<<bits.Len(uint(kind.all/len(cpus)))/2, kind.largest), minRing, os.Getpagesize())
	for _, dir := range cpus {
		cpu, _ := strconv.Atoi(strings.TrimPrefix(filepath.Base(dir), "cpu"))
		r, err := openRing(int(cgroup.Fd()), cpu, size, kind)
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

func openRing(cgroup, cpu, size int, kind ringKind) (ring, error) {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: unix.PERF_ATTR_SIZE_VER3,
		Bits: kind.bits | unix.PerfBitUseClockID, Sample_type: kind.sampleType, Clockid: unix.CLOCK_BOOTTIME,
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

func (r ring) size() int { return len(r) - os.Getpagesize() }

// drain passes on each new record, and returns how many bytes they took up. The
// kernel drops what finds no room, and never overwrites.
func (r ring) drain(visit func(record []byte)) (used int) {
	control := (*unix.PerfEventMmapPage)(unsafe.Pointer(&r[0]))
	head := atomic.LoadUint64(&control.Data_head)
	tail := control.Data_tail
	eachRecord(r[os.Getpagesize():], tail, head, visit)
	atomic.StoreUint64(&control.Data_tail, head)
	return int(head - tail)
}

// eachRecord reads a circular buffer from tail to head. It cuts a record to
// maxRecord, and reuses its memory. Each begins with the header:
//
//	u32 type; u16 misc, size
func eachRecord(data []byte, tail, head uint64, visit func(record []byte)) {
	record := make([]byte, maxRecord)
	for head-tail <= uint64(len(data)) && tail != head {
		n := copy(record, data[tail%uint64(len(data)):])
		copy(record[n:], data)
		size := uint64(binary.NativeEndian.Uint16(record[6:]))
		if size == 0 || size > head-tail {
			return
		}
		visit(record[:min(size, maxRecord)])
		tail += size
	}
}

// onFork returns a visitor that passes on each new process. A record of a fork is:
//
//	header; u32 pid, ppid, tid, ptid; u64 time
func onFork(forked func(child, forker int32, at time.Duration)) func(record []byte) {
	const forkSize = 32
	order := binary.NativeEndian
	return func(record []byte) {
		if len(record) < forkSize || order.Uint32(record) != unix.PERF_RECORD_FORK {
			return
		}
		if pid := order.Uint32(record[8:]); pid == order.Uint32(record[16:]) {
			forked(int32(pid), int32(order.Uint32(record[12:])), time.Duration(order.Uint64(record[24:])))
		}
	}
}
