package collect

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/reapshim/reapshim/internal/model"
)

// This file serves programs that collect without package watch, which keeps each
// parent's history itself.

// Result says what became of a Request. A child that had gone already is
// neither collected nor a Reason.
type Result struct {
	Collected []int  // pids, as in the Request
	Reason    Reason // empty if none of the children is left
	Detail    string // a sentence for the operator
	Retry     bool   // a better moment may come
}

// Run collects the children of req with a Helper of its own. An error means that
// no helper was started; all else is in the Result, which may be a partial one.
func Run(ctx context.Context, spawn Spawner, req Request) (Result, error) {
	take := make([]model.Zombie, len(req.Children))
	for i, child := range req.Children {
		take[i] = model.Zombie{PID: child.PID, StartTime: child.StartTime}
	}
	helper, memory := Helper{Spawn: spawn}, memories.of(req.Parent)
	defer helper.Close()
	collected, err := helper.Collect(ctx, model.Parent{PID: req.Parent.PID, StartTime: req.Parent.StartTime, Cgroup: req.Cgroup}, take, false, &memory)
	memories.keep(req.Parent, memory)
	if s, ok := errors.AsType[*skip](err); ok {
		return Result{collected, s.Reason, s.Detail, s.Retry}, nil
	}
	return Result{Collected: collected}, err
}

type memoryTable struct {
	mu       sync.Mutex
	byParent map[Process]model.Tracing
	sweepAt  int
}

var memories = memoryTable{byParent: map[Process]model.Tracing{}}

func (t *memoryTable) of(parent Process) model.Tracing {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byParent[parent]
}

func (t *memoryTable) keep(parent Process, m model.Tracing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byParent) > t.sweepAt {
		maps.DeleteFunc(t.byParent, func(p Process, _ model.Tracing) bool { return pidIsFree(p.PID) })
		t.sweepAt = 2 * len(t.byParent)
	}
	t.byParent[parent] = m
}
