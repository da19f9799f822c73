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
	maxIdle   = 2
	idleLimit = time.Minute
	// A visit takes a millisecond or two, and a start ten times the CPU. So a Helper
	// waits for a process that is in use, unless no process has been handed out or back
	// for stalledAfter, or it has waited for longestQueue.
	stalledAfter = 40 * time.Millisecond
	longestQueue = 500 * time.Millisecond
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
// caller must call give. An urgent caller does not wait.
func (p *Pool) take(ctx context.Context, urgent bool) *helperProcess {
	turn := make(chan *helperProcess, 1)
	latest := time.Now().Add(longestQueue)
	for {
		process, wait := p.tryTake(turn, !urgent && ctx.Err() == nil && time.Now().Before(latest))
		if wait <= 0 {
			return process
		}
		select {
		case process := <-turn:
			return process
		case <-time.After(wait):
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
	switch {
	case len(p.idle) > 0:
		process = p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		process.expiry.Stop()
	case mayWait && p.inUse > 0 && wait > 0:
		if !slices.Contains(p.queue, turn) {
			p.queue = append(p.queue, turn)
		}
		return nil, wait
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
