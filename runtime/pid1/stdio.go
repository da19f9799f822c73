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

// orderLimit is how long we wait for an init that is stopped or starved.
const orderLimit = 2 * time.Second

// OpenStdio has the init hold its standard streams in a way that CRIU can dump.
// It reports whether they were not held so before.
func (p *Process) OpenStdio() bool { return p.order(wire.OpenStdio, true) }

// ReleaseStdio undoes OpenStdio, also in a restored init.
func (p *Process) ReleaseStdio() { p.order(wire.ReleaseStdio, false) }

func (p *Process) order(value uint64, open bool) (given bool) {
	if _, err := p.workload(); err != nil || p.stdioIsOpen() == open {
		return false
	}
	if _, err := os.Lstat(procfs.Path(p.id.PID, "fd/2")); err != nil {
		return false
	}
	if procfs.Signal(p.id, wire.OrderSignal, queuedInfo(wire.OrderSignal, value)) != nil {
		return false
	}
	for start := time.Now(); p.stdioIsOpen() != open && time.Since(start) < orderLimit; {
		time.Sleep(200 * time.Microsecond)
	}
	return true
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
