package node

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/watch"
)

// walkers bounds the walks of /proc that run at once, and with them the threads.
var walkers = make(chan struct{}, 2*runtime.GOMAXPROCS(0))

// censusOf counts the zombies in a scope. If that has ended, the error satisfies
// procfs.Gone.
func censusOf(ctx context.Context, scope census.Container, timeout time.Duration) (*model.Census, error) {
	return walk(ctx, strconv.Itoa(scope.PID), timeout, func() (census.Container, error) { return scope, nil }, summary)
}

func summary(c *census.Census) (*model.Census, error) {
	snapshot, err := c.Scan(true)
	if err != nil {
		return nil, err
	}
	return watch.Report{Snapshot: snapshot}.Summary(), nil
}

// processesOf returns the processes in a scope.
func processesOf(ctx context.Context, scope census.Container, timeout time.Duration) ([]census.Process, error) {
	return walk(ctx, strconv.Itoa(scope.PID), timeout, func() (census.Container, error) { return scope, nil }, (*census.Census).Tree)
}

func walk[T any](ctx context.Context, target string, timeout time.Duration, find func() (census.Container, error), read func(*census.Census) (T, error)) (T, error) {
	walkers <- struct{}{}
	defer func() { <-walkers }()
	return Within(ctx, target, timeout, func() (none T, _ error) {
		scope, err := find()
		if err != nil {
			return none, err
		}
		c, err := census.Open(scope)
		if err != nil {
			return none, err
		}
		return read(c)
	})
}

// Within gives up on a read that takes too long: one of /proc can wait for a
// process that is stuck in exec, and cannot be cancelled.
func Within[T any](ctx context.Context, target string, timeout time.Duration, read func() (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := guard.Await(ctx, "census", target, read)
	return result, overdue(err, timeout)
}

// overdue words the error of a read that has taken too long.
func overdue(err error, timeout time.Duration) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, guard.ErrHung) {
		return fmt.Errorf("could not read the container's processes within %v", timeout)
	}
	return err
}
