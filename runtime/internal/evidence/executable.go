package evidence

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// A container chooses its executables, so all is bounded. A program beyond a
// bound gives no sign.
const (
	maxSections    = 128
	maxSectionText = 64 << 10
	maxNames       = 64 << 20
)

// Runtime is what an executable shows of how it treats its children.
type Runtime int

// The runtimes that give a sign.
const (
	OtherRuntime Runtime = iota
	neverWaiting
	jvm
	node
	golang // one that holds a pidfd for each child that it can still wait for
)

// ReadRuntime reads a process's executable. Only a helper process may call it:
// the file may be on a file system that hangs, and while the shim had it open,
// so would each of its children, runc included, as they closed it at exec.
func ReadRuntime(pid int) (Runtime, error) {
	file, err := os.Open(procfs.Path(pid, "exe"))
	if err != nil {
		return OtherRuntime, fmt.Errorf("read its executable: %w", err)
	}
	defer file.Close()
	return runtimeOf(file), nil
}

func runtimeOf(file io.ReaderAt) Runtime {
	sections, err := readSections(file)
	if err != nil {
		return OtherRuntime
	}
	// Node exports libuv for add-ons, or is a stub that loads a library.
	var libuv, forks bool
	whole := eachName(sections[".dynstr"], func(name []byte) {
		libuv = libuv || string(name) == "uv_spawn" || bytes.HasPrefix(name, []byte("libnode.so"))
		forks = forks || slices.Contains(forkingCalls, string(name))
	})
	// The names of Go's functions survive stripping. os.pidfdWorks came with
	// Go 1.23. Children of syscall.ForkExec, or of C code, have no pidfd.
	var pidfds bool
	whole = whole && eachName(goFunctions(sections), func(name []byte) {
		pidfds = pidfds || string(name) == "os.pidfdWorks"
		forks = forks || string(name) == "syscall.ForkExec"
	})
	switch {
	case whole && pidfds && !forks:
		return golang
	case libuv:
		return node
	}
	return OtherRuntime
}

var forkingCalls = []string{"fork", "vfork", "forkpty", "popen", "posix_spawn", "posix_spawnp"}

// goFunctions returns the table of names of Go 1.20 and later, or nil.
func goFunctions(sections map[string]*io.SectionReader) *io.SectionReader {
	table := sections[".gopclntab"]
	if table == nil {
		table = sections[".data.rel.ro.gopclntab"]
	}
	var header struct {
		Magic      uint32
		_          [28]byte
		Start, End uint64
	}
	if table == nil || binary.Read(table, binary.LittleEndian, &header) != nil || header.Magic != 0xfffffff1 {
		return nil
	}
	return io.NewSectionReader(table, int64(header.Start), int64(header.End-header.Start))
}

// eachName goes through a table where each name ends with a zero byte, and
// reports whether it has seen them all. A nil table has none.
func eachName(table *io.SectionReader, visit func(name []byte)) bool {
	if table == nil || uint64(table.Size()) > maxNames {
		return table == nil
	}
	names, read := bufio.NewReaderSize(io.LimitReader(table, maxNames), 64<<10), int64(0)
	for {
		name, err := names.ReadSlice(0)
		if read += int64(len(name)); err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return read == table.Size()
		}
		visit(name[:len(name)-1])
	}
}

// readSections returns the sections of a 64-bit ELF file by name. elf.NewFile
// would inflate a compressed table of names, whatever its size.
func readSections(file io.ReaderAt) (map[string]*io.SectionReader, error) {
	from := func(offset uint64) io.Reader { return io.NewSectionReader(file, int64(offset), maxSectionText) }
	var header elf.Header64
	if err := binary.Read(from(0), binary.LittleEndian, &header); err != nil {
		return nil, fmt.Errorf("read the ELF header: %w", err)
	}
	if !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG+"\x02\x01")) || header.Shnum > maxSections || header.Shstrndx >= header.Shnum {
		return nil, errors.New("not an ordinary 64-bit ELF file")
	}
	list := make([]elf.Section64, header.Shnum)
	if err := binary.Read(from(header.Shoff), binary.LittleEndian, list); err != nil {
		return nil, fmt.Errorf("read the list of sections: %w", err)
	}
	names := make([]byte, min(list[header.Shstrndx].Size, maxSectionText))
	if _, err := io.ReadFull(from(list[header.Shstrndx].Off), names); err != nil {
		return nil, fmt.Errorf("read the names of the sections: %w", err)
	}
	sections := map[string]*io.SectionReader{}
	for _, s := range list {
		name, _, _ := bytes.Cut(names[min(int(s.Name), len(names)):], []byte{0})
		sections[string(name[:min(len(name), model.MaxName)])] = io.NewSectionReader(file, int64(s.Off), int64(s.Size))
	}
	return sections, nil
}
