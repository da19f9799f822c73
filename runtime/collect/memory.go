package collect

import (
	"maps"
	"sync"
	"time"
)

// memory is what one helper must tell the next about a parent, so that a
// disturbance that can be borne once is not repeated.
type memory struct {
	// PutOff holds, by thread, the last wait whose timeout we have restarted.
	PutOff map[int]postponed
	// Barred is set once a seccomp filter has refused us. Filters are for life.
	Barred *skip
}

type postponed struct {
	// Switches is the thread's count of voluntary context switches, which
	// stays the same for as long as that wait lasts.
	Switches uint64
	// WindowEnd is until when it may be restarted again.
	WindowEnd time.Time
}

// maxPutOff bounds PutOff in a parent whose threads come and go.
const maxPutOff = 1024

func (m *memory) putOff(tid int, p postponed) {
	if m.PutOff == nil || len(m.PutOff) >= maxPutOff {
		m.PutOff = map[int]postponed{}
	}
	m.PutOff[tid] = p
}

type memoryTable struct {
	mu       sync.Mutex
	byParent map[Process]memory
	sweepAt  int
}

var memories = memoryTable{byParent: map[Process]memory{}}

func (t *memoryTable) of(parent Process) memory {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byParent[parent]
}

func (t *memoryTable) keep(parent Process, m memory) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byParent) > t.sweepAt {
		maps.DeleteFunc(t.byParent, func(p Process, _ memory) bool { return pidIsFree(p.PID) })
		t.sweepAt = 2 * len(t.byParent)
	}
	t.byParent[parent] = m
}
