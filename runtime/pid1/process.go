package pid1

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// ErrNoWorkload means that PID 1 is not our init with a workload behind it: it
// has yet to fork, it has exited, or the workload took its place.
var ErrNoWorkload = errors.New("the init has no workload")

// ErrReplaced means that the init could not fork, so the workload is PID 1.
var ErrReplaced = errors.New("the workload took the init's place")

// Process is one container's init, as the host sees it.
type Process struct {
	id       model.Process
	path     string // of the init in the container
	launcher string // what the process ran when we found it

	// identifying makes the signals for a workload that is stuck in exec wait
	// in goroutines, so that only the first of them holds a thread.
	identifying sync.Mutex
	// continues counts SIGCONTs, each of which cancels a SIGSTOP that still waits.
	continues atomic.Uint64

	ordering     sync.Mutex
	orderPending bool          // the init was not seen to carry out the last order
	orderDone    chan struct{} // FollowSignals passes on the init's answers
}

// Find returns the process that is, or is about to exec, the init at path.
func Find(pid int, path string) (*Process, error) {
	id, err := procfs.Identify(pid)
	if err != nil {
		return nil, fmt.Errorf("identify the init, process %d: %w", pid, err)
	}
	p := &Process{id: id, orderDone: make(chan struct{}, 1), path: path}
	p.launcher, err = p.running()
	return p, err
}

// running returns the name of the process's executable. Reading the link, unlike
// following it, touches no file system of the container's.
func (p *Process) running() (string, error) {
	name, err := os.Readlink(procfs.Path(p.id.PID, "exe"))
	if err != nil {
		return "", fmt.Errorf("find what the init runs: %w", err)
	}
	if _, err := procfs.StatOf(p.id); err != nil {
		return "", os.ErrNotExist
	}
	return strings.TrimSuffix(name, " (deleted)"), nil
}

// isInit also accepts "/", which is what the link shows once a privileged
// workload has unmounted the init.
func (p *Process) isInit(name string) bool { return name == p.path || name == "/" && p.launcher != "/" }

func (p *Process) descriptor(fd int) string { return procfs.Path(p.id.PID, "fd/"+strconv.Itoa(fd)) }

// workload returns the host pid of the workload. It is the init's first child
// for as long as the init lives, because orphans join the end of the list.
func (p *Process) workload() (int, error) {
	children, _ := procfs.TaskChildren(p.id.PID, p.id.PID)
	if name, _ := p.running(); len(children) == 0 || !p.isInit(name) {
		return 0, ErrNoWorkload
	}
	return children[0], nil
}

// identifyWorkload hangs for as long as the workload is stuck in exec.
func (p *Process) identifyWorkload() (model.Process, error) {
	p.identifying.Lock()
	defer p.identifying.Unlock()
	pid, err := p.workload()
	if err != nil {
		return model.Process{}, err
	}
	// Check the pid again, in case it was reused while we read.
	workload, err := procfs.Identify(pid)
	if again, _ := p.workload(); again != pid || procfs.Gone(err) {
		return model.Process{}, ErrNoWorkload
	}
	return workload, err
}

// AwaitWorkload waits until the init has started the workload.
func (p *Process) AwaitWorkload(ctx context.Context) (err error) {
	settled := clock.Until(ctx, time.Second, func() bool {
		var name string
		if name, err = p.running(); err == nil && !p.isInit(name) && name != p.launcher {
			err = ErrReplaced
		}
		return err != nil || p.WorkloadPID() != 0
	})
	if !settled {
		return ctx.Err()
	}
	return err
}
