package collect

import (
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// maxFilters bounds the time that a stop spends on reading them.
const maxFilters = 64

// filters are the seccomp programs of a thread. All must allow a call.
type filters []*bpf.VM

func (t tracee) filters() (filters, error) {
	var all filters
	for index := range uintptr(maxFilters + 1) {
		// A thread's filters are only ever added to, so the length holds.
		length, err := t.transfer(unix.PTRACE_SECCOMP_GET_FILTER, index, nil)
		if errors.Is(err, unix.ENOENT) {
			return all, nil
		}
		program := make([]bpf.RawInstruction, length)
		if err == nil {
			_, err = t.transfer(unix.PTRACE_SECCOMP_GET_FILTER, index, unsafe.Pointer(unsafe.SliceData(program)))
		}
		if errors.Is(err, unix.ESRCH) {
			return nil, err
		}
		if err != nil {
			return nil, skipf(Seccomp, "the parent has a seccomp filter that this node does not let the shim read (%v)", err)
		}
		filter, err := cachedFilter(program)
		if err != nil {
			return nil, skipf(Seccomp, "the parent has a seccomp filter that cannot be evaluated (%v)", err)
		}
		all = append(all, filter)
	}
	return nil, skipf(Seccomp, "the parent has more than %d seccomp filters", maxFilters)
}

// compiled holds the latest filters. Most containers have the same one, and
// compiling it would take a good part of each stop.
var compiled []compiledFilter

type compiledFilter struct {
	program []bpf.RawInstruction
	vm      *bpf.VM
}

func cachedFilter(program []bpf.RawInstruction) (*bpf.VM, error) {
	const kept = 8
	for _, known := range compiled {
		if slices.Equal(known.program, program) {
			return known.vm, nil
		}
	}
	vm, err := compileFilter(program)
	if err == nil {
		compiled = slices.Insert(compiled[:min(len(compiled), kept-1)], 0, compiledFilter{program, vm})
	}
	return vm, err
}

func compileFilter(program []bpf.RawInstruction) (*bpf.VM, error) {
	instructions, _ := bpf.Disassemble(program) // Run fails on what this leaves raw
	return bpf.NewVM(instructions)
}

// allow reports whether c would run, and nothing else happen but a log line.
func (f filters) allow(c call) bool {
	if len(f) == 0 {
		return true
	}
	// This is struct seccomp_data. The VM is made for packets, and loads each
	// 32-bit word in network order.
	words := []uint64{uint64(uint32(c.number)) | auditArch<<32, c.pc}
	data := make([]byte, 0, 64)
	for _, word := range append(words, c.args[:]...) {
		data = binary.BigEndian.AppendUint64(data, word<<32|word>>32)
	}
	for _, filter := range f {
		verdict, err := filter.Run(data)
		action := uint32(verdict) & unix.SECCOMP_RET_ACTION_FULL
		if err != nil || action != unix.SECCOMP_RET_ALLOW && action != unix.SECCOMP_RET_LOG {
			return false
		}
	}
	return true
}

func refusedBySeccomp(name string) *skip {
	return skipf(Seccomp, "the parent's seccomp filter does not allow %s", name)
}

// mayUsePidfds reports whether the thread may make the calls with which Go's
// package os tests for pidfds. If one fails, Go holds no pidfd for any child.
func (l *borrowing) mayUsePidfds() bool {
	const anyFD = 3
	pc := l.own.pc()
	return l.seccomp.allow(l.own.calling(pc, unix.SYS_PIDFD_OPEN, 1, 0, 0, 0)) &&
		l.seccomp.allow(l.own.calling(pc, unix.SYS_WAITID, unix.P_PIDFD, anyFD, 0, unix.WEXITED)) &&
		l.seccomp.allow(l.own.calling(pc, unix.SYS_PIDFD_SEND_SIGNAL, anyFD, 0, 0, 0)) && //nolint:forbidigo // asks the filter, and sends nothing
		l.seccomp.allow(l.own.calling(pc, unix.SYS_CLONE, unix.CLONE_VFORK|unix.CLONE_VM|unix.CLONE_PIDFD, 0, 0, 0))
}
