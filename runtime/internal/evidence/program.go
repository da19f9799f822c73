package evidence

import (
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// recheck spaces the questions to a runtime that has not yet let go of a zombie.
const recheck = 4 * time.Second

// startup is how long a runtime may take to start the threads that show what it is.
const startup = time.Minute

// helperCost is about what it takes to start a helper that reads an executable.
const helperCost = 10 * time.Millisecond

// Program is what is known of the program that one parent runs.
type Program struct {
	file executable // the rest holds until the parent runs another
	kind Runtime
	// reread is when to try again to recognise it; 0 once that is settled.
	firstSeen, reread time.Duration
	checked           time.Duration // when its runtime was last asked

	// forgotten says that the runtime does not know the zombies that were dead
	// by then, except those to which it held a pidfd.
	forgotten time.Duration
	pidfds    map[int]bool
	// NoPidfds says that it cannot use pidfds, so holding none means nothing.
	NoPidfds bool
}

type executable struct {
	name string // of the process, which an applet of busybox changes
	File
}

// File identifies an executable.
type File struct {
	device, inode uint64
	changed       unix.StatxTimestamp
}

// Sign returns the evidence that the program gives for one of its zombies.
func (p *Program) Sign(z model.Zombie) model.Evidence {
	switch {
	case p.kind == neverWaiting:
		return model.NeverWaits
	// A JVM has a thread blocked in a wait for each child that it knows of.
	// Its main thread starts nothing, so native code's children are elsewhere.
	case p.kind == jvm && z.OfMainThread:
		return model.UnknownToJVM
	// A worker has an event loop and children of its own.
	case p.kind == node && z.OfMainThread && z.Died <= p.forgotten:
		return model.UnknownToNode
	case p.kind == golang && !p.NoPidfds && z.Died <= p.forgotten && !p.pidfds[z.PID]:
		return model.NoPidfd
	}
	return ""
}

// Reaped takes note of a zombie that the parent has collected by itself.
func (p *Program) Reaped(gone model.Departure) {
	if p.Sign(gone.Zombie) == model.NoPidfd {
		p.NoPidfds = true
	}
}

func (p *Program) asksRuntime() bool {
	return p.reread > 0 || p.kind == node || p.kind == golang && !p.NoPidfds
}

func (p *Program) refresh(s *Search, parent model.Parent) {
	s.Cost += fileCost
	// This does not ask the file system, which may be the workload's own.
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, procfs.Path(parent.PID, "exe"), unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_CTIME, &stat) != nil {
		*p = Program{NoPidfds: p.NoPidfds}
		return
	}
	if file := (executable{parent.Name, File{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino, stat.Ctime}}); file != p.file {
		*p = Program{file: file, firstSeen: s.Now, reread: s.Now, NoPidfds: p.NoPidfds}
	}
	if p.reread > 0 && s.Now >= p.reread {
		var err error
		if p.kind, err = recognise(s, parent, p.file); err == nil && (p.kind != OtherRuntime || s.Now > p.firstSeen+startup) {
			p.reread = 0
		} else {
			p.reread = s.Now + recheck
		}
	}

	unsigned := func(z model.Zombie) bool { return z.Died <= s.Now-lasting && p.Sign(z) == "" }
	if p.reread > 0 || !p.asksRuntime() || s.Now < p.checked+recheck || !slices.ContainsFunc(parent.Zombies, unsigned) {
		return
	}
	p.checked = s.Now
	if p.kind == node && nodeHasCaughtUp(s, parent.PID) {
		p.forgotten = s.Now - lasting
	} else if p.kind == golang {
		if held, ok := heldPidfds(s, parent.PID); ok {
			p.forgotten, p.pidfds = s.Now-lasting, held
		}
	}
}

func recognise(s *Search, p model.Parent, exe executable) (Runtime, error) {
	link, _ := os.Readlink(procfs.Path(p.PID, "exe"))
	file := path.Base(strings.TrimSuffix(link, " (deleted)"))
	switch {
	// Containers are kept alive with `sleep infinity`, `tail -f /dev/null` or `cat`.
	case slices.Contains([]string{"sleep", "tail", "cat"}, p.Name) && p.Threads == 1 &&
		slices.Contains([]string{p.Name, "busybox", "coreutils"}, file):
		return neverWaiting, nil
	case file == "java" && s.hasThread(p, "VM Thread"):
		return jvm, nil
	}
	// Reading the executable takes a helper. Go and Node both have threads, and
	// only Go catches SIGURG as a matter of course.
	s.Cost += fileCost
	status, err := procfs.ReadStatus(p.PID)
	mayBeGo, mayBeNode := status.Caught&(1<<(unix.SIGURG-1)) != 0 && KernelHasPidfds(), file == "node" || file == "nodejs"
	if err != nil || p.Threads < 2 || !mayBeGo && !mayBeNode {
		return OtherRuntime, err
	}
	began := time.Now()
	runtime, err := s.ReadRuntime(p, exe.File)
	s.Cost += min(time.Since(began), helperCost)
	if runtime == golang && mayBeGo || runtime == node && mayBeNode {
		return runtime, nil
	}
	return OtherRuntime, err
}

// hasThread looks among the first threads, which is where a runtime's own are.
func (s *Search) hasThread(p model.Parent, name string) bool {
	threads, _ := procfs.Tasks(p.PID)
	return slices.ContainsFunc(threads[:min(len(threads), maxThreads)], func(tid int) bool {
		s.Cost += fileCost
		comm, _ := procfs.ReadFile(procfs.TaskPath(p.PID, tid, "comm"))
		return string(comm) == name+"\n"
	})
}
