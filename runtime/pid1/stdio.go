package pid1

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// orderLimit is how long we wait for an init that is stopped or starved.
	orderLimit = 2 * time.Second
	// orderRecheck is for when no answer comes: FollowSignals is not running yet,
	// or the init was restored from the checkpoint of a release that gave none.
	orderRecheck = 20 * time.Millisecond
)

// OpenStdio has the init hold its standard streams in a way that CRIU can dump.
// It reports whether they were not held so before.
func (p *Process) OpenStdio() bool { return p.order(wire.OpenStdio, true) }

// ReleaseStdio undoes OpenStdio, also in a restored init.
func (p *Process) ReleaseStdio() { p.order(wire.ReleaseStdio, false) }

func (p *Process) order(value uint64, open bool) (given bool) {
	p.ordering.Lock()
	defer p.ordering.Unlock()
	// The descriptors say nothing while the init has an order still to carry out.
	if _, err := p.workload(); err != nil || !p.orderPending && p.stdioIsOpen() == open {
		return false
	}
	if _, err := os.Lstat(p.descriptor(2)); err != nil {
		return false
	}
	if procfs.Signal(p.id, wire.OrderSignal, queuedInfo(wire.OrderSignal, value)) != nil {
		return false
	}
	// Orders are queued, so the last one holds even if we stop waiting for it.
	limit := time.After(orderLimit)
	for p.stdioIsOpen() != open {
		select {
		case <-p.orderDone:
		case <-time.After(orderRecheck):
		case <-limit:
			p.orderPending = true
			return true
		}
	}
	// Behind a pending order, the descriptors may only have yet to change twice.
	p.orderPending = p.orderPending && p.hasQueuedOrder()
	return true
}

func (p *Process) hasQueuedOrder() bool {
	status, _ := procfs.ReadStatus(p.id.PID)
	return signalSet(status.SharedPending).has(wire.OrderSignal)
}

// stdioIsOpen looks at the last of the three descriptors. One that the init had
// to close needs nothing more for CRIU, and counts as open.
func (p *Process) stdioIsOpen() bool {
	info, _ := procfs.ReadFile(procfs.Path(p.id.PID, "fdinfo/2"))
	_, rest, _ := strings.Cut(string(info), "flags:\t")
	octal, _, _ := strings.Cut(rest, "\n")
	flags, _ := strconv.ParseUint(octal, 8, 64)
	return flags&unix.O_PATH == 0
}
