package evidence

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// A container chooses its executables, so all is bounded. A program beyond a
// bound gives no sign.
const (
	maxExecutable = 4 << 30
	maxSections   = 128
	// maxSection is also below the size from which an arm64 call needs a trampoline.
	maxSection = 120 << 20
)

// Runtime is what is known of a program.
type Runtime struct {
	Kind   kind
	Source model.Source
}

// kind is how a program treats its children.
type kind int

// The runtimes of which something is known. Only the last two may wait for a
// process that they did not start.
const (
	otherRuntime kind = iota
	neverWaiting
	jvm
	node
	golang        // holds a pidfd for each child that it can still wait for
	golangByPID   // may wait for a child of its own by its bare pid
	golangForAny  // may wait for any process whose pid it has learnt
	reportsErrors // Perl, Ruby or Rust
)

// ReadRuntime reads a process's executable. Only a helper process may call it:
// the file may be on a file system that hangs, and while the shim had it open,
// so would each of its children, runc included, as they closed it at exec.
func ReadRuntime(pid int) (Runtime, error) {
	runtime, err := readRuntime(procfs.Path(pid, "exe"))
	if err != nil {
		return Runtime{}, fmt.Errorf("read its executable: %w", err)
	}
	return runtime, nil
}

func readRuntime(path string) (Runtime, error) {
	file, err := os.Open(path)
	if err != nil {
		return Runtime{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() > maxExecutable {
		return Runtime{}, err
	}
	// A mapping shares the pages that the program has loaded anyway.
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return Runtime{}, err
	}
	return runtimeOf(data), unix.Munmap(data)
}

func runtimeOf(data []byte) Runtime {
	file, err := parseELF(data)
	if err != nil {
		return Runtime{}
	}
	if program, ok := readGo(file); ok {
		return Runtime{Kind: program.kind(), Source: model.Source{Language: language.Go, Starts: program.starts()}}
	}
	runtime := Runtime{Source: model.Source{Language: file.language()}}
	switch {
	// Node exports libuv for add-ons, or is a stub that loads a library.
	case file.imports("uv_spawn"), bytes.Contains(file.sections[".dynstr"], []byte("\x00libnode.so")):
		runtime.Kind = node
	case file.isRust():
		runtime.Kind = reportsErrors
	}
	return runtime
}

// elfFile is a 64-bit ELF file.
type elfFile struct {
	machine   elf.Machine
	sections  map[string][]byte
	addresses map[string]uint64 // of the sections
}

// imports reports whether the file shares one of the symbols with a library.
func (f elfFile) imports(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return bytes.Contains(f.sections[".dynstr"], []byte(name+"\x00")) })
}

// parseELF copies nothing. elf.NewFile would inflate a compressed table of
// names, whatever its size.
func parseELF(data []byte) (elfFile, error) {
	var header elf.Header64
	if _, err := binary.Decode(data, binary.LittleEndian, &header); err != nil {
		return elfFile{}, fmt.Errorf("read the ELF header: %w", err)
	}
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG+"\x02\x01")) || header.Shnum > maxSections || header.Shstrndx >= header.Shnum {
		return elfFile{}, errors.New("not an ordinary 64-bit ELF file")
	}
	list := make([]elf.Section64, header.Shnum)
	if _, err := binary.Decode(from(data, header.Shoff), binary.LittleEndian, list); err != nil {
		return elfFile{}, fmt.Errorf("read the list of sections: %w", err)
	}
	file := elfFile{machine: elf.Machine(header.Machine), sections: map[string][]byte{}, addresses: map[string]uint64{}}
	names := from(data, list[header.Shstrndx].Off)
	for _, s := range list {
		if s.Flags&uint64(elf.SHF_ALLOC) == 0 || s.Type == uint32(elf.SHT_NOBITS) {
			continue
		}
		content := from(data, s.Off)
		name := nameAt(names, uint64(s.Name), model.MaxName)
		if s.Size > uint64(min(len(content), maxSection)) {
			return elfFile{}, errors.New("a section is cut short, or too large")
		}
		file.sections[name] = content[:s.Size]
		file.addresses[name] = s.Addr
	}
	return file, nil
}

// from returns the data from an offset on, which is none if that is beyond the end.
func from(data []byte, offset uint64) []byte { return data[min(offset, uint64(len(data))):] }

// nameAt returns a name that ends with a zero byte, cut to a length.
func nameAt(table []byte, offset uint64, longest int) string {
	rest := from(table, offset)
	name, _, _ := bytes.Cut(rest[:min(len(rest), longest)], []byte{0})
	return string(name)
}
