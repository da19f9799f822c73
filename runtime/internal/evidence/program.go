package evidence

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// recheck is the time between checks of whether a runtime still knows of a zombie.
const recheck = 4 * time.Second

// startup is how long a runtime may take to start the threads that show what it is.
const startup = time.Minute

// helperCost is about what it takes to start a helper that reads an executable.
const helperCost = 10 * time.Millisecond

// Program is what is known of the program that one parent runs.
type Program struct {
	file   executable // the rest holds until the parent runs another
	kind   kind
	source model.Source
	// readings counts the helpers that were asked for only to learn the source.
	readings int
	// reread is when to try again to recognise it; 0 once that is settled.
	firstSeen, reread time.Duration
	checked           time.Duration // when its runtime was last asked

	// The runtime no longer knows of the zombies that were dead at the time
	// forgotten, except those in pidfds.
	forgotten time.Duration
	pidfds    map[int]bool
	// native says that its runtime need not know of every child.
	native bool
	// NoPidfds says that it cannot use pidfds, so holding none means nothing.
	NoPidfds bool

	trial trial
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

// sign returns the evidence that the program gives for one of its zombies.
func (p *Program) sign(z model.Zombie) model.Evidence {
	switch {
	case p.kind == neverWaiting:
		return model.NeverWaits
	case p.native || z.Died > p.forgotten:
		return ""
	// A JVM has a thread blocked in a wait for each child that it knows of, and
	// its main thread starts none.
	case p.kind == jvm && z.OfMainThread:
		return model.UnknownToJVM
	// A worker has an event loop and children of its own.
	case p.kind == node && z.OfMainThread:
		return model.UnknownToNode
	case p.kind == golang && !p.NoPidfds && !p.pidfds[z.PID]:
		return model.NoPidfd
	}
	return ""
}

// Reaped takes note of a zombie that the parent has collected by itself.
func (p *Program) Reaped(gone model.Departure) {
	if p.sign(gone.Zombie) == model.NoPidfd {
		p.NoPidfds = true
	}
	p.trial.reaped(gone.PID)
}

func (p *Program) asksRuntime() bool {
	return p.reread > 0 || !p.native && (p.kind == jvm || p.kind == node || p.kind == golang && !p.NoPidfds)
}

func (p *Program) mayReapStrangers() bool {
	return p.kind == otherRuntime || p.kind == golangForAny || p.kind == reportsErrors
}

func (p *Program) reportsLostStatus() bool {
	return p.kind == golang || p.kind == golangByPID || p.kind == golangForAny || p.kind == reportsErrors
}

func (p *Program) refresh(s *Search, parent model.Parent) {
	p.identify(s, parent)
	unsigned := func(z model.Zombie) bool { return z.Died <= s.Now-lasting && p.sign(z) == "" }
	if p.reread == 0 && p.asksRuntime() && s.Now >= p.checked+recheck && slices.ContainsFunc(parent.Zombies, unsigned) {
		p.ask(s, parent)
	}
}

// identify finds out which program the parent runs now.
func (p *Program) identify(s *Search, parent model.Parent) {
	s.Cost += fileCost
	// This does not ask the file system, which may be the workload's own.
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, procfs.Path(parent.PID, "exe"), unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_CTIME, &stat) != nil {
		*p = Program{NoPidfds: p.NoPidfds, trial: p.trial}
		return
	}
	if file := (executable{parent.Name, File{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino, stat.Ctime}}); file != p.file {
		if p.file.inode != 0 && file.inode != p.file.inode {
			p.trial = trial{} // only for a new executable, not for a mere change of name
		}
		*p = Program{file: file, firstSeen: s.Now, reread: s.Now, NoPidfds: p.NoPidfds, trial: p.trial}
	}
	if p.reread > 0 && s.Now >= p.reread {
		runtime, err := recognise(s, parent, p.file)
		p.kind = runtime.Kind
		if runtime.Source.Language != "" {
			p.source = runtime.Source
		}
		if err == nil && (p.kind != otherRuntime || s.Now > p.firstSeen+startup) {
			p.reread = 0
		} else {
			p.reread = s.Now + recheck
		}
	}
}

// ask finds out which zombies the runtime has forgotten.
func (p *Program) ask(s *Search, parent model.Parent) {
	pid := parent.PID
	p.checked = s.Now
	maps, err := readInTime(procfs.Path(pid, "maps"), parent.Cgroup)
	if errors.Is(err, errHangs) {
		return
	}
	s.Cost += time.Duration(len(maps)/1024+1) * fileCost
	exe, _ := os.Readlink(procfs.Path(pid, "exe"))
	p.native = err != nil || hasNativeCode(maps, p.kind, exe)
	switch {
	case p.native:
	case p.kind == jvm, p.kind == node && nodeHasCaughtUp(s, pid):
		p.forgotten = s.Now - lasting
	case p.kind == golang:
		if held, ok := heldPidfds(s, pid); ok {
			p.forgotten = s.Now - lasting
			p.pidfds = held
		}
	}
}

func recognise(s *Search, p model.Parent, exe executable) (Runtime, error) {
	link, _ := os.Readlink(procfs.Path(p.PID, "exe"))
	file := path.Base(strings.TrimSuffix(link, " (deleted)"))
	s.Cost += 2 * fileCost
	status, err := procfs.ReadStatus(p.PID)
	catches := func(signal unix.Signal) bool { return status.Caught&(1<<(signal-1)) != 0 }
	switch named := language.OfExecutable(file); {
	case err != nil:
		return Runtime{}, err
	case keepsAlive(p, file) && !catches(unix.SIGCHLD):
		return Runtime{Kind: neverWaiting}, nil
	case file == "java" && s.hasThread(p, "VM Thread"):
		return Runtime{Kind: jvm, Source: model.Source{Language: language.Java}}, nil
	case language.ReportsLostStatus(named):
		return Runtime{Kind: reportsErrors, Source: model.Source{Language: named}}, nil
	}
	// Reading the executable takes a helper, so there must be a hint first. Go
	// catches SIGURG as a matter of course, and Rust what a stack overflow raises.
	mayBeGo := p.Threads > 1 && catches(unix.SIGURG)
	mayBeNode := p.Threads > 1 && (file == "node" || file == "nodejs")
	mayBeRust := catches(unix.SIGSEGV) && catches(unix.SIGBUS) && !catches(unix.SIGILL) && !catches(unix.SIGABRT)
	var runtime Runtime
	if mayBeGo || mayBeNode || mayBeRust {
		if runtime, err = s.read(p, exe.File); err != nil {
			return Runtime{}, err
		}
	}
	switch {
	case runtime.Kind == golang && !KernelHasPidfds():
		runtime.Kind = golangByPID
	case runtime.Kind == node && !mayBeNode, runtime.Kind == reportsErrors && !mayBeRust:
		runtime.Kind = otherRuntime
	}
	// An interpreter is itself written in C or Rust, and any program may link a
	// Rust library.
	switch read := runtime.Source.Language; read {
	case "", language.C, language.Rust:
		runtime.Source.Language = s.languageOfProcess(p, file)
		if runtime.Source.Language == "" && read == language.Rust && mayBeRust {
			runtime.Source.Language = language.Rust
		}
	}
	return runtime, nil
}

// keepsAlive reports whether p is `sleep infinity`, `tail -f /dev/null` or `cat`.
// A script of such a name has it too, but its first argument is the shell.
func keepsAlive(p model.Parent, file string) bool {
	if !slices.Contains([]string{"sleep", "tail", "cat"}, p.Name) || p.Threads > 1 || !slices.Contains([]string{p.Name, "busybox", "coreutils"}, file) {
		return false
	}
	first := startedAs(p)
	return first == p.Name || first == "coreutils"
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
