package inventory

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/watch"
)

var errStopped = errors.New("the container has stopped")

// walkers bounds the walks of /proc that run at once, and with them the threads.
var walkers = make(chan struct{}, 2*runtime.GOMAXPROCS(0))

func localCensus(ctx context.Context, b bundle.Bundle, timeout time.Duration) (*model.Census, error) {
	return walk(ctx, b, timeout, func(c *census.Census) (*model.Census, error) {
		snapshot, err := c.Scan(true)
		if err != nil {
			return nil, err
		}
		return watch.Report{Snapshot: snapshot}.Summary(), nil
	})
}

// Tree returns the processes of a running container.
func Tree(ctx context.Context, b bundle.Bundle, timeout time.Duration) ([]census.Process, error) {
	return walk(ctx, b, timeout, (*census.Census).Tree)
}

// walk gives up on a read that takes too long: one of /proc can wait for a
// process that is stuck in exec, and cannot be cancelled.
func walk[T any](ctx context.Context, b bundle.Bundle, timeout time.Duration, read func(*census.Census) (T, error)) (T, error) {
	walkers <- struct{}{}
	defer func() { <-walkers }()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := guard.Await(ctx, "census", b.Dir, func() (none T, _ error) {
		c, err := open(b)
		if err != nil {
			return none, err
		}
		return read(c)
	})
	switch {
	case procfs.Gone(err):
		err = errStopped
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, guard.ErrHung):
		err = fmt.Errorf("could not read the container's processes within %v", timeout)
	}
	return result, err
}

func open(b bundle.Bundle) (*census.Census, error) {
	first, err := procfs.Identify(b.PID)
	if err != nil {
		return nil, fmt.Errorf("find the container's first process: %w", err)
	}
	// The bundle of a stopped container names a pid that may be another's by now.
	cgroups, err := procfs.ReadFile(procfs.Path(b.PID, "cgroup"))
	if err != nil {
		return nil, fmt.Errorf("find the container's cgroup: %w", err)
	}
	if !bytes.Contains(cgroups, []byte(cgroupName(b))) {
		return nil, errStopped
	}
	return census.Open(census.Container{PID: b.PID, StartTime: first.StartTime, ID: b.ID, CgroupsPath: b.CgroupsPath, Init: b.Init.Injected})
}

// cgroupName returns the last part of /a/b/NAME or of systemd's slice:prefix:NAME.
// Without a path runc names the cgroup after the container.
func cgroupName(b bundle.Bundle) string {
	path := strings.TrimRight(b.CgroupsPath, "/")
	return cmp.Or(path[strings.LastIndexAny(path, "/:")+1:], b.ID)
}
