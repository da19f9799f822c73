package collect

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// Reason is a stable code that says why not every child was collected.
type Reason = model.SkipReason

// The reasons. docs/reference/ptrace.md says what an operator can do about each.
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
	TimedWait       Reason = "timed-wait"
	Withheld        Reason = "withheld"
	Interrupted     Reason = "interrupted"
	Unresponsive    Reason = "unresponsive"
	HelperFailed    Reason = "helper-failed"
	NoPidfds        Reason = "no-pidfds"
)

// transient reports whether a better moment may come.
func transient(r Reason) bool {
	switch r {
	case Gone, ForeignABI, ShadowStack, Seccomp, SyscallDispatch, Forbidden, NoRoom:
		return false
	default:
		return true
	}
}

// skip is an error that the operator gets to read.
type skip = model.Skip

func skipf(reason Reason, format string, args ...any) *skip {
	return &skip{Reason: reason, Detail: fmt.Sprintf(format, args...), Retry: transient(reason)}
}

var (
	errGone        = skipf(Gone, "the parent has exited")
	errStopped     = skipf(Stopped, "the parent is stopped by a signal")
	errPaused      = skipf(Frozen, "the container is paused, or is being checkpointed")
	errForeignABI  = skipf(ForeignABI, "the parent runs 32-bit code")
	errShadowStack = skipf(ShadowStack, "the parent uses a shadow stack")
	errDispatch    = skipf(SyscallDispatch, "the parent intercepts its own system calls (syscall user dispatch)")
	errNoRoom      = skipf(NoRoom, "the parent's code has no spare bytes for the instructions that make collection safe")
	errSignalled   = skipf(NoSafeMoment, "the parent gets signals too often")
	errInterrupted = skipf(Interrupted, "the collection was cancelled or ran out of time")
	errNoPidfds    = skipf(NoPidfds, "the parent's seccomp filter refuses pidfds, so their absence is no evidence")
)

// notNow is a moment that turned out to be a bad one. The helper looks for
// another before it gives up.
func notNow(why string) *skip { return skipf(NoSafeMoment, "%s", why) }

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
		return skipf(Changed, "a thread of the parent exited or called exec meanwhile")
	case errors.Is(err, fs.ErrPermission):
		return skipf(Forbidden, "this node does not let the shim trace the parent (%v)", err)
	default:
		return skipf(HelperFailed, "%v", err)
	}
}
