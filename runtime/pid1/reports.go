package pid1

import (
	"bytes"
	"context"
	"encoding/binary"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// Orphan is a process that the init reaped. The container can forge any field.
type Orphan struct {
	PID        int    // in the container's namespace; 0 if there is only Unlisted
	Name       string // raw: pass it through text.Clean before showing it
	WaitStatus int
	// Unlisted is how many were reaped before this one with no report of
	// their own, because they came faster than we read.
	Unlisted uint64
}

const (
	reportSize = int(unsafe.Sizeof(wire.Report{}))
	// reportBatch is all that a pipe holds with the largest pages.
	reportBatch = 1 << 20
	reportPause = 50 * time.Millisecond

	maxPID = 1 << 22
	// maxUnlisted is more than a container can fork between two reads, so a
	// larger step in the total is forged.
	maxUnlisted = 1 << 32
)

// FollowReports calls reaped for each orphan until the init exits or ctx ends.
// Call it after AwaitWorkload.
func (p *Process) FollowReports(ctx context.Context, reaped func(Orphan)) error {
	var total uint64
	return p.follow(ctx, wire.ReportsFD, func(fd int) (int, time.Duration) {
		guard.Failpoint("init-report")
		waiting, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		buffer := make([]byte, min(max(int(waiting), reportSize), reportBatch))
		n, _ := unix.Read(fd, buffer)
		total = parseReports(buffer[:max(n, 0)], total, reaped)
		if n <= 0 {
			return n, 0
		}
		return n, reportPause
	})
}

// parseReports passes on the reports in data that count beyond total, and
// returns the new total. It skips, byte by byte, what cannot be a report, so
// junk that the workload writes into the pipe does not shift the real ones.
func parseReports(data []byte, total uint64, reaped func(Orphan)) uint64 {
	order := binary.LittleEndian
	reported := total
	for len(data) >= reportSize {
		r := wire.Report{
			Total:      order.Uint64(data),
			PID:        int32(order.Uint32(data[8:])),
			WaitStatus: order.Uint16(data[12:]),
			Mark:       order.Uint16(data[14:]),
			Name:       [16]byte(data[16:]),
		}
		if r.Mark != wire.ReportMark || r.Total <= total || r.Total-total > maxUnlisted || r.PID < 0 || r.PID > maxPID || r.Name[15] != 0 {
			data = data[1:]
			continue
		}
		total = r.Total
		data = data[reportSize:]
		if r.PID != 0 {
			name, _, _ := bytes.Cut(r.Name[:], []byte{0})
			reaped(Orphan{PID: int(r.PID), Name: string(name), WaitStatus: int(r.WaitStatus), Unlisted: total - reported - 1})
			reported = total
		}
	}
	if total > reported {
		reaped(Orphan{Unlisted: total - reported})
	}
	return total
}
