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

// Runtime is what is known of how a program treats its children.
type Runtime int

// The runtimes of which something is known. Only the last two may wait for a
// process that they did not start.
const (
	OtherRuntime Runtime = iota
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
		return OtherRuntime, fmt.Errorf("read its executable: %w", err)
	}
	return runtime, nil
}

func readRuntime(path string) (Runtime, error) {
	file, err := os.Open(path)
	if err != nil {
		return OtherRuntime, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() > maxExecutable {
		return OtherRuntime, err
	}
	// A mapping shares the pages that the program has loaded anyway.
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return OtherRuntime, err
	}
	return runtimeOf(data), unix.Munmap(data)
}

func runtimeOf(data []byte) Runtime {
	file, err := parseELF(data)
	if err != nil {
		return OtherRuntime
	}
	if program, ok := readGo(file); ok {
		return program.runtime()
	}
	switch {
	// Node exports libuv for add-ons, or is a stub that loads a library.
	case file.imports("uv_spawn"), bytes.Contains(file.sections[".dynstr"], []byte("\x00libnode.so")):
		return node
	// Rust's standard library names its own source files in its panics.
	case bytes.Contains(file.sections[".rodata"], []byte("/rustc/")):
		return reportsErrors
	}
	return OtherRuntime
}

// elfFile is a 64-bit ELF file.
type elfFile struct {
	machine  elf.Machine
	sections map[string][]byte
	textAddr uint64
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
	file := elfFile{machine: elf.Machine(header.Machine), sections: map[string][]byte{}}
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
		if name == ".text" {
			file.textAddr = s.Addr
		}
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
