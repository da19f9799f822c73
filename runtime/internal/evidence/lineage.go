package evidence

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/text"
)

const (
	// maxLineage bounds the processes of one Lineage.
	maxLineage = 4096
	// maxNames bounds a chain, and the programs that are kept of one process.
	maxNames = 8
	// runcStage begins the names that runc gives itself on its way into a container.
	runcStage = "runc:["
	// selfExec is the name after an exec of /proc/self/exe. busybox then renames
	// itself to the applet.
	selfExec = "exe"
)

// Lineage is a record of forks that also has each process's programs. It only
// tells people where a zombie came from, and is never evidence.
//
// It has rings of its own. In those of a ForkRecord, a process that renames itself
// in a loop would crowd out the forks, and opening them for a container whose
// zombies need no such proof would change which of those are collected.
//
// The zero value is closed. It is not safe for concurrent use.
type Lineage struct {
	rings []ring
	// pending are the changes that came while the rings were being read.
	pending   []change
	processes map[int32]*process
	added     int
	// runtime is the parent of the container's first process, such as the shim.
	runtime int32
	// lossy says that the kernel may have dropped records.
	lossy bool
}

type process struct {
	pid int32
	// forked is 0 unless its fork is on record, and exited until its exit is.
	forked, exited time.Duration
	programs       []string

	forker *process
	// inherited is how many programs its forker had run by then.
	inherited int
	// outside says that the container's runtime started it, as for a probe.
	outside bool
}

// change is a fork, an exit, or a new name.
type change struct {
	kind       uint32
	at         time.Duration
	pid, other int32 // other is the forker, or the parent at the exit
	name       string
	exec       bool
}

// Living is a process that was there when a Lineage was opened.
type Living struct {
	PID, PPID int
	Name      string
}

// Open starts to record in a cgroup and below it. Call Begin next.
func (l *Lineage) Open(cgroupDir string) (err error) {
	if l.rings, err = openRings(cgroupDir, withNames); err != nil {
		return fmt.Errorf("open the kernel's record of forks: %w", err)
	}
	return nil
}

// Begin takes the processes that were listed after Open, and the first one's pid.
func (l *Lineage) Begin(living []Living, first int) {
	l.processes = map[int32]*process{}
	l.lossy = len(living) > maxLineage/2
	living = living[:min(len(living), maxLineage/2)]
	for _, p := range living {
		l.add(int32(p.PID)).rename(p.Name, true)
	}
	for _, p := range living {
		known := l.processes[int32(p.PID)]
		known.forker = l.processes[int32(p.PPID)]
		known.inherited = 1
		known.outside = known.outside || known.forker == nil && p.PID != first && !l.lossy
		if p.PID == first {
			l.runtime = int32(p.PPID)
		}
	}
}

// IsOpen reports whether forks are being recorded.
func (l *Lineage) IsOpen() bool { return len(l.rings) > 0 }

// Full reports whether it has stopped taking in processes.
func (l *Lineage) Full() bool { return l.added >= maxLineage }

// Close stops the recording, and forgets all.
func (l *Lineage) Close() {
	closeRings(l.rings)
	*l = Lineage{}
}

// Read takes in what has happened until now, and reports whether it should be called
// more often. Each CPU has a ring, so a later change may lack the one that led to it.
func (l *Lineage) Read(now time.Duration) (crowded bool) {
	overflowed := false
	for _, r := range l.rings {
		used := r.drain(func(record []byte) {
			if c, ok := parseChange(record); ok {
				l.pending = append(l.pending, c)
			}
		})
		crowded = crowded || used > r.size()/4
		overflowed = overflowed || used > r.size()-2*maxRecord
	}
	l.lossy = l.lossy || overflowed
	slices.SortStableFunc(l.pending, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	for len(l.pending) > 0 && l.pending[0].at <= now {
		l.apply(l.pending[0])
		l.pending = l.pending[1:]
	}
	return crowded
}

// parseChange reads a record about a process, and refuses one about a thread:
//
//	header; u32 pid, ppid, tid, ptid; u64 time; u64 time   for a fork or an exit
//	header; u32 pid, tid; char name[8 or 16]; u64 time     for a name
func parseChange(record []byte) (change, bool) {
	const shortest = 32
	if len(record) < shortest {
		return change{}, false
	}
	order := binary.NativeEndian
	c := change{kind: order.Uint32(record), pid: int32(order.Uint32(record[8:])), at: time.Duration(order.Uint64(record[len(record)-8:]))}
	switch c.kind {
	case unix.PERF_RECORD_FORK, unix.PERF_RECORD_EXIT:
		c.other = int32(order.Uint32(record[12:]))
		return c, c.pid > 0 && c.pid == int32(order.Uint32(record[16:]))
	case unix.PERF_RECORD_COMM:
		name, _, _ := bytes.Cut(record[16:len(record)-8], []byte{0})
		c.name = string(name)
		c.exec = order.Uint16(record[4:])&unix.PERF_RECORD_MISC_COMM_EXEC != 0
		return c, c.pid > 0 && c.pid == int32(order.Uint32(record[12:]))
	}
	return change{}, false
}

func (l *Lineage) apply(c change) {
	if l.Full() {
		return
	}
	switch c.kind {
	case unix.PERF_RECORD_FORK:
		forker := l.find(c.other, c.at)
		child := l.add(c.pid)
		child.forked = c.at
		child.forker = forker
		child.inherited = len(forker.programs)
	case unix.PERF_RECORD_COMM:
		l.find(c.pid, c.at).rename(c.name, c.exec)
	case unix.PERF_RECORD_EXIT:
		if p := l.processes[c.pid]; p != nil {
			p.exited = c.at
			p.outside = p.outside || p.forker == nil && c.other == l.runtime
		}
	}
}

// find returns the process that has a pid at some moment. One that nobody in the
// container forked has come from outside, unless its record has been lost.
func (l *Lineage) find(pid int32, at time.Duration) *process {
	// The kernel also reports an exit just before the exec of a setuid program.
	if p := l.processes[pid]; p != nil && (p.exited == 0 || at < p.exited+time.Second) {
		p.exited = 0
		return p
	}
	p := l.add(pid)
	p.outside = !l.lossy
	return p
}

func (l *Lineage) add(pid int32) *process {
	l.added++
	l.processes[pid] = &process{pid: pid}
	return l.processes[pid]
}

// rename keeps the names of programs. Any other name may be a process's title,
// which can hold an argument.
func (p *process) rename(name string, exec bool) {
	switch {
	case strings.HasPrefix(name, runcStage):
		p.programs = nil
		p.outside = true
	case exec && len(p.programs) < maxNames:
		p.programs = append(p.programs, name)
	case !exec && len(p.programs) > 0 && p.programs[len(p.programs)-1] == selfExec:
		p.programs[len(p.programs)-1] = name
	}
}

// Origin says where a parent's zombie came from, if that is on record. Its text is clean.
func (l *Lineage) Origin(parent model.Parent, z model.Zombie) model.Origin {
	p := l.processes[int32(z.PID)]
	// A record from outside the zombie's life is of another process with its pid.
	if p == nil || p.forked == 0 || p.forked < z.Started() || p.forked > z.Died {
		return model.Origin{}
	}
	if int(p.forker.pid) == parent.PID {
		if p.inherited < len(p.forker.programs) {
			return model.Origin{Cause: model.Entrypoint}
		}
		return model.Origin{Cause: model.OwnChildren}
	}
	names := append(slices.Clone(p.programs), z.Name)
	// The bound also ends a loop, which a listing of changing processes can hold.
	for range 8 * maxNames {
		forker := p.forker
		switch {
		case forker == nil:
			return model.Origin{}
		case int(forker.pid) == parent.PID:
			return model.Origin{Cause: model.Helpers, Chains: []model.Chain{{Names: tidy(slices.Insert(names, 0, parent.Name))}}}
		}
		names = slices.Concat(forker.programs[:min(p.inherited, len(forker.programs))], names)
		if forker.outside && len(forker.programs) > 0 {
			return model.Origin{Cause: model.Exec, Chains: []model.Chain{{Names: tidy(names), Exec: tidy(forker.programs)}}}
		}
		p = forker
	}
	return model.Origin{}
}

// tidy returns clean names without repeats, and cuts the middle out of a long chain.
func tidy(raw []string) (names []string) {
	for _, name := range raw {
		names = append(names, text.Clean(name, model.MaxName))
	}
	names = slices.Compact(names)
	if len(names) > maxNames {
		names = slices.Replace(names, maxNames/2, len(names)-maxNames/2+1, "...")
	}
	return names
}
