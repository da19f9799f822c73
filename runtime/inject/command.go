package inject

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// headSize holds a script's first line, and an ELF file's interpreter.
const headSize = 2048

// container is the view that a workload's command is judged in.
type container struct {
	*rootfs
	env []string
}

func (c container) getenv(name string) string {
	for _, entry := range slices.Backward(c.env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// lookPath finds a command as runc does.
func (c container) lookPath(name string) (string, *file, error) {
	if strings.Contains(name, "/") {
		f, err := c.read(name, headSize)
		if err == nil && !f.executable {
			err = unix.EACCES
		}
		return name, f, err
	}
	if dirs := c.getenv("PATH"); dirs != "" {
		for dir := range strings.SplitSeq(dirs, ":") {
			found, f, err := c.lookPath(path.Join(dir, ".") + "/" + name)
			if err == nil && !path.IsAbs(dir) {
				return found, f, errors.New("found only through a relative entry of PATH")
			}
			if err == nil || unreadable(err) {
				return found, f, err
			}
		}
	}
	return "", nil, errors.New("not found in PATH")
}

func unreadable(err error) bool {
	_, ok := errors.AsType[*unreadableError](err)
	return ok
}

// checkFormat returns an error if the kernel will refuse to run f. Each runtime has
// its own message and exit status for that, so such a container gets no init.
func (c container) checkFormat(f *file) error {
	interpreter, known := interpreterOf(f.head)
	if !known && !hasExtraFormats() {
		return unix.ENOEXEC
	}
	if interpreter != "" {
		if handle, _, err := c.resolve(interpreter); err == nil {
			unix.Close(handle)
		} else if errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("interpreter %q: %w", interpreter, err)
		}
	}
	return nil
}

// hasExtraFormats reports whether the node may run foreign files, as with qemu.
func hasExtraFormats() bool {
	entries, _ := os.ReadDir("/proc/sys/fs/binfmt_misc")
	// Each format has a file here, beside the two control files.
	return len(entries) > len([]string{"register", "status"})
}

// shebang returns the interpreter and its one optional argument, or nil.
func shebang(head []byte) []string {
	line, ok := bytes.CutPrefix(head, []byte("#!"))
	line, _, _ = bytes.Cut(line, []byte("\n"))
	words := strings.Trim(string(line), " \t")
	if !ok || words == "" {
		return nil
	}
	if end := strings.IndexAny(words, " \t"); end > 0 {
		return []string{words[:end], strings.TrimLeft(words[end:], " \t")}
	}
	return []string{words}
}

// interpreterOf returns the program that the kernel needs to run a file, if its
// head names one, and whether the kernel knows the format.
func interpreterOf(head []byte) (interpreter string, known bool) {
	if words := shebang(head); words != nil {
		return words[0], true
	}
	var header elf.Header64
	if _, err := binary.Decode(head, binary.LittleEndian, &header); err != nil || !bytes.HasPrefix(head, []byte(elf.ELFMAG)) {
		return "", false
	}
	if elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 {
		return "", true // the kernel may have a 32-bit mode
	}
	native := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	if elf.Machine(header.Machine) != native {
		return "", false
	}
	from := func(offset uint64) []byte { return head[min(offset, uint64(len(head))):] }
	table := from(header.Phoff)
	for range header.Phnum {
		var segment elf.Prog64
		size, err := binary.Decode(table, binary.LittleEndian, &segment)
		if err != nil {
			break
		}
		if name, _, whole := bytes.Cut(from(segment.Off), []byte{0}); whole && elf.ProgType(segment.Type) == elf.PT_INTERP {
			return string(name), true
		}
		table = table[size:]
	}
	return "", true
}
