package collect

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/reapshim/reapshim/runtime/guard"
)

const (
	// maxIdle is how many processes a pool keeps, and idleLimit for how long.
	maxIdle   = 4
	idleLimit = 30 * time.Second
	// A visit takes a millisecond or two, and a start ten times the CPU. So a Helper
	// waits for a process that is in use, unless none has been handed out or back for
	// stalledAfter. That is long enough for a node with no CPU to spare.
	stalledAfter = 250 * time.Millisecond
	// With an idle process at hand it waits only for slowAfter, so that processes which
	// are not needed stay idle and end.
	slowAfter    = 20 * time.Millisecond
	longestQueue = 2 * time.Second
)

// Pool keeps helper processes between collections, for a program that watches many
// containers. A process serves one Helper at a time, and one that has failed is not
// kept. So a parent that hangs its helper delays the others by stalledAfter, once.
// The zero value is ready to use. The processes end with the program.
type Pool struct {
	mu    sync.Mutex
	idle  []*helperProcess // the most recently used is last
	inUse int
	moved time.Time
	// queue has a channel for each Helper that waits, the oldest first.
	queue []chan *helperProcess
}

// take returns a process, or nil if the caller is to start one. Either way the
// caller must call give. It waits for patience at most.
func (p *Pool) take(ctx context.Context, patience time.Duration) *helperProcess {
	turn := make(chan *helperProcess, 1)
	latest := time.Now().Add(min(patience, longestQueue))
	for {
		process, wait := p.tryTake(turn, ctx.Err() == nil && time.Now().Before(latest))
		if wait <= 0 {
			return process
		}
		select {
		case process := <-turn:
			return process
		case <-time.After(min(wait, time.Until(latest))):
		case <-ctx.Done():
		}
	}
}

// tryTake is take, unless it puts turn in the queue and says how long to wait on it.
func (p *Pool) tryTake(turn chan *helperProcess, mayWait bool) (process *helperProcess, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(turn) > 0 {
		return <-turn, 0
	}
	wait = stalledAfter - time.Since(p.moved)
	if len(p.idle) > 0 {
		wait = slowAfter - time.Since(p.moved)
	}
	if mayWait && p.inUse > 0 && wait > 0 {
		if !slices.Contains(p.queue, turn) {
			p.queue = append(p.queue, turn)
		}
		return nil, wait
	}
	if len(p.idle) > 0 {
		process = p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		process.expiry.Stop()
	}
	p.queue = slices.DeleteFunc(p.queue, func(other chan *helperProcess) bool { return other == turn })
	p.inUse++
	p.moved = time.Now()
	return process, 0
}

// give takes back what take has handed out. process is nil if it has ended.
func (p *Pool) give(process *helperProcess) {
	if !p.keep(process) && process != nil {
		_ = process.end(true) // it is idle, so closing its input ends it
	}
}

func (p *Pool) keep(process *helperProcess) (kept bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.moved = time.Now()
	if len(p.queue) > 0 {
		p.queue[0] <- process
		p.queue = p.queue[1:]
		return true
	}
	p.inUse--
	if process == nil || len(p.idle) == maxIdle {
		return false
	}
	p.idle = append(p.idle, process)
	process.expiry = time.AfterFunc(idleLimit, func() { _ = guard.Do("collect-idle", func() { p.expire(process) }) })
	return true
}

func (p *Pool) expire(process *helperProcess) {
	p.mu.Lock()
	wasIdle := slices.Contains(p.idle, process)
	p.idle = slices.DeleteFunc(p.idle, func(other *helperProcess) bool { return other == process })
	p.mu.Unlock()
	if wasIdle {
		_ = process.end(true)
	}
}
