package evidence

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
)

// reach is what a Go program can wait for, other than through a pidfd.
type reach int

const (
	nothing reach = iota
	knownPID
	anyChild
)

// waits are the functions that can wait for a bare pid. Process.Wait does so for
// a Process that FindProcess or a literal has made.
var waits = map[string]reach{
	"syscall.Wait4": anyChild, "syscall.wait4": anyChild,
	unixPackage + "Wait4": anyChild, unixPackage + "wait4": anyChild, unixPackage + "Waitid": anyChild,
	"os.(*Process).Wait": knownPID, "os.(*Process).Wait-fm": knownPID, "os.(*Process).wait": knownPID,
	"os.(*Process).pidWait": knownPID, "os.(*Process).pidfdWait": knownPID,
}

const unixPackage = "golang.org/x/sys/unix."

// harmless are the beginnings of the names of functions whose waits do not count.
// Each is a wrapper whose own callers count, or waits at once for a child that it
// has just started.
var harmless = []string{
	"os.", "os/exec.", "syscall.", "internal/", "runtime.", unixPackage,
	"github.com/containerd/containerd/v2/pkg/sys.checkPidFD",
	"github.com/containerd/containerd/v2/core/mount.getUsernsFD",
}

// kind says how the program can wait.
func (g *goProgram) kind() kind {
	farthest := nothing
	for _, r := range g.waiters() {
		farthest = max(farthest, r)
	}
	// os.pidfdWorks came with Go 1.23.
	pidfds := bytes.Contains(g.names, []byte("\x00os.pidfdWorks\x00"))
	switch {
	case farthest == anyChild || g.imports("\x00wait", "waitpid", "waitid", "wait3", "wait4"):
		return otherRuntime
	case farthest == knownPID:
		return golangForAny
	case !pidfds || g.imports("popen") || g.hidesC():
		return golangByPID
	}
	return golang
}

// hidesC reports whether the program calls C code that is linked into it
// statically, with the standard library's own left aside.
func (g *goProgram) hidesC() bool {
	return len(g.sections[".dynstr"]) == 0 && slices.ContainsFunc(g.functions, func(f function) bool {
		pkg, _, callsC := strings.Cut(g.name(f), "._Cfunc_")
		return callsC && !slices.Contains([]string{"net", "os/user", "plugin"}, pkg)
	})
}

// waiters yields the name of each function that waits for a bare pid, or of the
// wait itself where that is reached through a pointer.
func (g *goProgram) waiters() iter.Seq2[string, reach] {
	targets := map[uint32]reach{}
	rawCalls := map[uint32]bool{}
	for _, f := range g.functions {
		name := g.name(f)
		if r := waits[name]; r != nothing {
			targets[f.entry] = r
		} else if (strings.HasPrefix(name, "syscall.") || strings.HasPrefix(name, unixPackage)) && strings.Contains(name, "Syscall") {
			rawCalls[f.entry] = true
		}
	}
	return func(yield func(string, reach) bool) {
		for at, target := range g.calls(0, g.functions[len(g.functions)-1].end) {
			r := targets[target]
			if rawCalls[target] && g.loadsWait(at) {
				r = anyChild
			}
			if r == nothing {
				continue
			}
			caller := g.name(g.functionAt(at))
			if !slices.ContainsFunc(harmless, func(prefix string) bool { return strings.HasPrefix(caller, prefix) }) && !yield(caller, r) {
				return
			}
		}
		for entry, r := range targets {
			if len(targets) > 2*len(waits) || g.pointsTo(entry) { // each has at most one wrapper of its name
				if !yield(g.name(g.functionAt(entry)), r) {
					return
				}
			}
		}
	}
}

// loadsWait reports whether the code just before a call loads the number of wait4
// or waitid, into a register or onto the stack.
func (g *goProgram) loadsWait(call uint32) bool {
	const setUp = 128 // bytes, for six arguments
	before := g.code[call-min(call, setUp) : call]
	if g.machine == elf.EM_X86_64 {
		return bytes.Contains(before, []byte{61, 0, 0, 0}) || bytes.Contains(before, []byte{247, 0, 0, 0})
	}
	for word := range slices.Chunk(before, 4) {
		const (
			movz     = 0xd2800000
			register = 31
		)
		if w := binary.LittleEndian.Uint32(word) &^ register; w == movz|260<<5 || w == movz|95<<5 {
			return true
		}
	}
	return false
}

// pointsTo reports whether a function value or an interface's table holds the
// address of a function.
func (g *goProgram) pointsTo(entry uint32) bool {
	address := binary.LittleEndian.AppendUint64(nil, g.codeAddr+uint64(entry))
	for name, data := range g.sections {
		holdsPointers := strings.HasPrefix(name, ".data") || strings.HasPrefix(name, ".rela") || name == ".rodata" //nolint:misspell // ELF's name for relocations
		for holdsPointers {
			at := bytes.Index(data, address)
			if at < 0 {
				break
			} else if at%8 == 0 {
				return true
			}
			data = from(data, uint64(at/8*8+8))
		}
	}
	return false
}
