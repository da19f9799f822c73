package evidence

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// This file tells a parent's language, for the advice. Nothing in it is evidence.
// Where it is unsure it gives no language, because wrong advice is worse than none.

const (
	// worthReading is the number of zombies, not known to be orphans, for which a
	// helper reads an executable only to learn its language.
	worthReading = 4
	maxReadings  = 2
	// runtimeThreads covers those that a runtime starts before the program runs.
	runtimeThreads = 32
)

var systemDirs = []string{"/bin", "/sbin", "/usr/bin", "/usr/sbin"}

// Describe is Mark for a caller that wants no evidence. It sets only the Source.
func (s *Search) Describe(parent *model.Parent, program *Program) {
	if len(parent.Zombies) > 0 && parent.Zombies[0].Died+lasting <= s.Now && s.Cost < budget {
		program.identify(s, *parent)
	}
	parent.Source = program.describe(s, *parent)
}

// describe returns what is known of the program's source. A program that gives no
// cheaper sign is read once it seems to leak children of its own.
func (p *Program) describe(s *Search, parent model.Parent) model.Source {
	if p.source.Language != "" || p.kind != otherRuntime || p.file.inode == 0 || p.readings >= maxReadings || s.Cost >= budget {
		return p.source
	}
	unexplained := 0
	for _, z := range parent.Zombies {
		if z.Died+lasting <= s.Now && z.Evidence == "" {
			unexplained++
		}
	}
	if unexplained < worthReading {
		return p.source
	}
	// What the distribution has installed may be an interpreter, such as awk, and is
	// not the user's to fix.
	s.Cost += fileCost
	if exe, _ := os.Readlink(procfs.Path(parent.PID, "exe")); slices.Contains(systemDirs, path.Dir(exe)) {
		p.readings = maxReadings
		return p.source
	}
	p.readings++
	if read, err := s.read(parent, p.file.File); err == nil {
		p.readings = maxReadings
		// A Rust program would have given a hint. This one only links a Rust library.
		if read.Source.Language != language.Rust {
			p.source = read.Source
		}
	}
	return p.source
}

// read has a helper read a parent's executable.
func (s *Search) read(p model.Parent, file File) (Runtime, error) {
	began := time.Now()
	runtime, err := s.ReadRuntime(p, file)
	s.Cost += min(time.Since(began), helperCost)
	return runtime, err
}

// languageOfProcess goes by the name of the executable, and else by the threads.
// Libraries say too little: haproxy links Lua's, and gdb Python's.
func (s *Search) languageOfProcess(p model.Parent, file string) string {
	if file == "busybox" {
		// A script has a name of its own, but its first argument is the shell.
		s.Cost += fileCost
		file = strings.TrimPrefix(startedAs(p), "-")
	}
	if code := language.OfExecutable(file); code != "" || p.Threads <= 1 || p.Threads > maxThreads {
		return code
	}
	threads, _ := procfs.Tasks(p.PID)
	for _, tid := range threads[:min(len(threads), runtimeThreads)] {
		s.Cost += fileCost
		name, _ := procfs.ReadFile(procfs.TaskPath(p.PID, tid, "comm"))
		if code := language.OfThread(string(bytes.TrimSuffix(name, []byte("\n")))); code != "" {
			return code
		}
	}
	return ""
}

// language tells the language of an executable whose table of Go functions cannot
// be read, if it has one.
func (f elfFile) language() string {
	has := func(section string) bool { return f.sections[section] != nil }
	switch {
	case has(".gopclntab") || has(".go.buildinfo"):
		return language.Go
	case bytes.Contains(f.sections[".dynstr"], []byte("\x00BUN_1.")): // the version of its symbols
		return language.Bun
	case f.imports("_ZN4node5StartEiPPc"): // node::Start
		return language.Node
	case f.imports("napi_create_function"): // another host of JavaScript, such as Deno
		return ""
	case f.isRust():
		return language.Rust
	case f.isC():
		return language.C
	}
	return ""
}

// Rust's standard library names its own source files in its panics.
func (f elfFile) isRust() bool { return bytes.Contains(f.sections[".rodata"], []byte("/rustc/")) }

// otherCompilers are what the runtimes of Ada, Crystal, D, Fortran, gccgo, Haskell,
// Nim, Swift and V leave among a program's symbols or strings.
var otherCompilers = []string{
	"libgnat", "GNAT Version", "Crystal::", "phobos", "core.exception", "gfortran", "libgo.so", "GHCRTS", "fatal.nim", "libswift", "V panic",
}

// isC reports whether the program itself asks libc for a child. That is also true
// of an interpreter that is written in C, but nearly all of those load extensions.
func (f elfFile) isC() bool {
	if !f.imports("fork", "posix_spawn", "posix_spawnp", "popen") || f.imports("dlopen") {
		return false
	}
	return !slices.ContainsFunc(otherCompilers, func(mark string) bool {
		return bytes.Contains(f.sections[".dynstr"], []byte(mark)) || bytes.Contains(f.sections[".rodata"], []byte(mark))
	})
}
