package evidence

import (
	"bufio"
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// A container chooses its executables and its descriptors, so all is bounded. A
// program beyond a bound gives no sign.
const (
	maxSections    = 128
	maxSectionText = 64 << 10
	maxNames       = 64 << 20
	maxDescriptors = 16384
	readPatience   = 5 * time.Second
	// byteCost is about what it takes to scan one byte of names.
	byteCost = 2 * time.Nanosecond
)

// usesPidfds reports whether p is a Go program that holds a pidfd for each child
// that it can still wait for.
func usesPidfds(s *Search, p model.Parent) bool {
	if !kernelHasPidfds() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), readPatience)
	defer cancel()
	type finding struct {
		uses    bool
		scanned int64
	}
	found, _ := guard.Await(ctx, "read-executable", p.Cgroup, func() (f finding, _ error) {
		file, err := os.Open(procfs.Path(p.PID, "exe"))
		if err != nil {
			return f, err
		}
		defer file.Close()
		f.uses, f.scanned = startsChildrenWithPidfds(file)
		return f, nil
	})
	s.Cost += 4*fileCost + time.Duration(found.scanned)*byteCost
	return found.uses
}

// kernelHasPidfds tries the newest of the calls that Go needs. The error is
// EBADF from Linux 5.4 on, and EINVAL before.
func kernelHasPidfds() bool {
	const noSuchFD = 1<<31 - 1
	if !errors.Is(unix.Waitid(unix.P_PIDFD, noSuchFD, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG, nil), unix.EBADF) {
		return false
	}
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	return err == nil && unix.Close(fd) == nil
}

// startsChildrenWithPidfds reads the names of an executable's Go functions, which
// survive stripping. os.pidfdWorks came with Go 1.23. A program that links
// syscall.ForkExec, or C code that forks, has children without a pidfd.
func startsChildrenWithPidfds(file io.ReaderAt) (yes bool, scanned int64) {
	sections, err := readSections(file)
	table := sections[".gopclntab"]
	if table == nil {
		table = sections[".data.rel.ro.gopclntab"]
	}
	// The header of Go 1.20 and later. The names lie between two offsets.
	var header struct {
		Magic           uint32
		_               [28]byte
		Names, AfterAll uint64
	}
	if err != nil || table == nil || binary.Read(table, binary.LittleEndian, &header) != nil ||
		header.Magic != 0xfffffff1 || header.AfterAll-header.Names > maxNames {
		return false, 0
	}
	functions := io.NewSectionReader(table, int64(header.Names), int64(header.AfterAll-header.Names))
	found, ok := findNames(functions, "os.pidfdWorks", "syscall.ForkExec")
	yes, scanned = ok && found["os.pidfdWorks"] && !found["syscall.ForkExec"], functions.Size()
	if imports := sections[".dynstr"]; yes && imports != nil {
		found, ok = findNames(imports, "fork", "vfork", "forkpty", "popen", "posix_spawn", "posix_spawnp")
		return ok && len(found) == 0, scanned + imports.Size()
	}
	return yes, scanned
}

// findNames looks for names in a table where each ends with a zero byte. It is
// not ok unless it has read them all.
func findNames(table *io.SectionReader, wanted ...string) (found map[string]bool, ok bool) {
	if table.Size() > maxNames {
		return nil, false
	}
	found = map[string]bool{}
	names, read := bufio.NewReaderSize(table, 64<<10), int64(0)
	for {
		name, err := names.ReadSlice(0)
		read += int64(len(name))
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return found, read == table.Size()
		}
		for _, w := range wanted {
			if string(name[:len(name)-1]) == w {
				found[w] = true
			}
		}
	}
}

// readSections returns the sections of a 64-bit ELF file by name. elf.NewFile
// would inflate a compressed table of names, whatever its size.
func readSections(file io.ReaderAt) (map[string]*io.SectionReader, error) {
	read := func(offset uint64, into []byte) error {
		_, err := file.ReadAt(into, int64(offset))
		return err
	}
	var header elf.Header64
	data := make([]byte, binary.Size(header))
	if err := read(0, data); err != nil {
		return nil, fmt.Errorf("read the ELF header: %w", err)
	}
	_, _ = binary.Decode(data, binary.LittleEndian, &header) // the size is right
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG+"\x02\x01")) || header.Shnum > maxSections || header.Shstrndx >= header.Shnum {
		return nil, errors.New("not an ordinary 64-bit ELF file")
	}
	list := make([]elf.Section64, header.Shnum)
	data = make([]byte, binary.Size(list))
	if err := read(header.Shoff, data); err != nil {
		return nil, fmt.Errorf("read the list of sections: %w", err)
	}
	_, _ = binary.Decode(data, binary.LittleEndian, list)
	names := make([]byte, min(list[header.Shstrndx].Size, maxSectionText))
	if err := read(list[header.Shstrndx].Off, names); err != nil {
		return nil, fmt.Errorf("read the names of the sections: %w", err)
	}
	sections := map[string]*io.SectionReader{}
	for _, s := range list {
		name, _, _ := bytes.Cut(names[min(int(s.Name), len(names)):], []byte{0})
		sections[string(name[:min(len(name), model.MaxName)])] = io.NewSectionReader(file, int64(s.Off), int64(s.Size))
	}
	return sections, nil
}

// heldPidfds returns the pids to which a process holds a pidfd. It is not ok
// unless it has seen every descriptor.
func heldPidfds(s *Search, pid int) (held map[int]bool, ok bool) {
	dir, err := os.Open(procfs.Path(pid, "fd"))
	if err != nil {
		return nil, false
	}
	defer dir.Close()
	fds, err := dir.Readdirnames(maxDescriptors + 1)
	if s.Cost += time.Duration(len(fds)) * fileCost / 3; err != nil || len(fds) > maxDescriptors {
		return nil, false
	}
	held = map[int]bool{}
	for _, fd := range fds {
		link, err := os.Readlink(procfs.Path(pid, "fd/"+fd))
		var info []byte
		if strings.HasPrefix(link, "anon_inode:[pidfd]") || strings.HasPrefix(link, "pidfd:") {
			s.Cost += fileCost
			info, err = procfs.ReadFile(procfs.Path(pid, "fdinfo/"+fd))
		}
		if err != nil && !procfs.Gone(err) {
			return nil, false
		}
		for line := range bytes.Lines(info) {
			if number, found := bytes.CutPrefix(line, []byte("Pid:")); found {
				child, _ := strconv.Atoi(string(bytes.TrimSpace(number)))
				held[child] = true
			}
		}
	}
	return held, true
}
