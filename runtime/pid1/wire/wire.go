// Package wire holds what the shim and the init must agree on. It has types
// and constants only, because the init can link nothing else.
package wire

// Where the executable is loaded, and where in it the Plan lies: straight
// after the ELF header and its two program headers.
const (
	LoadAddress = 0x400000
	PlanOffset  = 64 + 2*56
)

// Plan tells one container's init what to do. The shim writes it into that
// container's private copy of the executable, so it takes up no argument, no
// environment variable and no descriptor.
type Plan struct {
	// The capability sets of the container's own spec. They apply if Lent.
	Effective, Permitted, Inheritable, Ambient uint64

	// Lent says that the init was started with more inheritable and ambient
	// capabilities than the spec has, and must put the spec's sets back.
	Lent bool
	// InPlace makes the init exec the workload as PID 1, and so vanish.
	InPlace bool
	// Terminal says that standard input is the controlling terminal.
	Terminal bool
	// ForwardAll passes on even the signals that PID 1 would never get.
	ForwardAll bool
}

// The init keeps both ends of two non-blocking pipes, so that a write can
// neither block nor break. The shim opens the read ends through /proc.
const (
	// ReportsFD carries Reports. When it is full the oldest are dropped.
	ReportsFD = 3
	// SignalsFD carries one byte for each signal that the init leaves to the
	// shim: the signal's number. It also carries the bytes below.
	SignalsFD = 5
)

// These bytes in the pipe of signals are no signal's number. So an init and a
// shim of different releases, which a checkpoint can bring together, agree.
const (
	// OrderDone says that the init has carried out an order.
	OrderDone = 0
	// The value that sigqueue gave a signal comes before the signal's number, in
	// ValueDigits bytes. Each is ValueDigit plus four bits, the highest first.
	ValueDigit  = 0x80
	ValueDigits = 16
)

// ReportMark tells a Report from what a workload may write into the pipe.
const ReportMark = 0xfe01

// Report says that the init reaped one orphan. With no PID it gives only the total.
type Report struct {
	Total      uint64 // orphans reaped so far, so a lost report loses no count
	PID        int32  // in the container's namespace
	WaitStatus uint16
	Mark       uint16   // always ReportMark
	Name       [16]byte // padded with zeros
}

// The shim gives the init an order by queueing OrderSignal with one of the
// values below. With any other value that signal is for the workload.
const (
	OrderSignal = 64

	// OpenStdio asks for ordinary descriptors of the standard streams. CRIU
	// cannot dump an O_PATH descriptor of a pipe.
	OpenStdio = 0x72656170_6f70656e
	// ReleaseStdio asks for O_PATH descriptors again.
	ReleaseStdio = 0x72656170_70617468
)

// WorkloadPID is the workload's pid behind the init. It is above what the threads
// of runc use up.
const WorkloadPID = 16

// ThreadFlags are the flags of clone with which the init uses up a pid: VM, FS, FILES,
// SIGHAND, VFORK and THREAD. Such a thread costs far less than a fork, and is
// nobody's child.
const ThreadFlags = 0x100 | 0x200 | 0x400 | 0x800 | 0x4000 | 0x10000
