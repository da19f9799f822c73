package collect

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// Reason is a stable code that says why not every child was collected.
type Reason string

// The reasons. docs/ptrace.md says what an operator can do about each.
const (
	Gone            Reason = "gone"
	Changed         Reason = "changed"
	Frozen          Reason = "frozen"
	Stopped         Reason = "stopped"
	Traced          Reason = "traced"
	ForeignABI      Reason = "foreign-abi"
	ShadowStack     Reason = "shadow-stack"
	Seccomp         Reason = "seccomp"
	SyscallDispatch Reason = "syscall-dispatch"
	Forbidden       Reason = "ptrace-forbidden"
	NoRoom          Reason = "no-room"
	NoSafeMoment    Reason = "no-safe-moment"
	Withheld        Reason = "withheld"
	Interrupted     Reason = "interrupted"
	Unresponsive    Reason = "unresponsive"
	HelperFailed    Reason = "helper-failed"
)

func (r Reason) passes() bool {
	switch r {
	case Gone, ForeignABI, ShadowStack, Seccomp, SyscallDispatch, Forbidden, NoRoom:
		return false
	default:
		return true
	}
}

// skip is an error that the operator gets to read. It holds no text that the
// workload chose.
type skip struct {
	Reason Reason
	Detail string
}

func (s *skip) Error() string { return s.Detail }

func skipf(reason Reason, format string, args ...any) *skip {
	return &skip{reason, fmt.Sprintf(format, args...)}
}

func (s *skip) result(collected []int) Result {
	if s == nil {
		return Result{Collected: collected}
	}
	return Result{collected, s.Reason, s.Detail, s.Reason.passes()}
}

var (
	errGone        = &skip{Gone, "the parent has exited"}
	errStopped     = &skip{Stopped, "the parent is stopped by a signal"}
	errForeignABI  = &skip{ForeignABI, "the parent runs 32-bit code"}
	errShadowStack = &skip{ShadowStack, "the parent uses a shadow stack"}
	errDispatch    = &skip{SyscallDispatch, "the parent intercepts its own system calls (syscall user dispatch)"}
	errNoRoom      = &skip{NoRoom, "the parent's code has no spare bytes for the instructions that make collection safe"}
	errSignalled   = &skip{NoSafeMoment, "the parent gets signals too often"}
	errInterrupted = &skip{Interrupted, "the collection was cancelled or ran out of time"}
)

// notNow is a moment that turned out to be a bad one. The helper looks for
// another before it gives up.
func notNow(why string) *skip { return &skip{NoSafeMoment, why} }

// explain turns any error of the helper's into a skip.
func explain(err error, parent Process) *skip {
	var s *skip
	switch {
	case err == nil:
		return nil
	case errors.Is(checkAlive(parent), errGone):
		return errGone
	case errors.As(err, &s):
		return s
	case procfs.Gone(err):
		return &skip{Changed, "a thread of the parent exited or called exec meanwhile"}
	case errors.Is(err, fs.ErrPermission):
		return skipf(Forbidden, "this node does not let the shim trace the parent (%v)", err)
	default:
		return &skip{HelperFailed, err.Error()}
	}
}
