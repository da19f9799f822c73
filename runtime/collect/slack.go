package collect

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// The stub goes into slack: the bytes between the end of a loaded ELF file's
// code and the end of that page. They are executable, and no address in the
// program refers to them. Slack is cut into slots:
//
//	0   the thread's stack pointer
//	8   the thread's signal mask
//	16  code, whose first 8 bytes are always the same and mark the slot as taken
const (
	slotMask = 8
	slotCode = 16
	markSize = 8
)

const (
	maxMapsBytes = 64 << 20
	maxImages    = 1024
	maxTries     = 16 // images looked at in one stop
	headerBytes  = 2048
)

var le = binary.LittleEndian

// image is a private, executable mapping of an ELF file.
type image struct {
	header uint64 // where the start of the file is mapped
	end    uint64
	vdso   bool
}

// readImages lists the parent's images, the vDSO first: every process has it,
// and nobody unloads it.
func readImages(pid int) ([]image, error) {
	tids, err := procfs.Tasks(pid)
	if err != nil {
		return nil, err
	}
	for _, tid := range tids { // a thread that has exited shows no mappings
		maps, err := os.Open(taskPath(pid, tid, "maps"))
		if procfs.Gone(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		images, top := parseMaps(io.LimitReader(maps, maxMapsBytes))
		_ = maps.Close()
		switch {
		case top > 1<<32:
			return images, nil
		case top > 0:
			return nil, errForeignABI
		}
	}
	return nil, os.ErrNotExist
}

// parseMaps also returns the highest address in use. It reads lines such as
//
//	7f2a1c428000-7f2a1c5bd000 r-xp 00028000 fe:00 1835 /usr/lib/libc.so.6
func parseMaps(maps io.Reader) (images []image, top uint64) {
	var header uint64
	var headerInode string
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		f := strings.Fields(lines.Text())
		if len(f) < 5 {
			continue
		}
		from, to, _ := strings.Cut(f[0], "-")
		start, _ := strconv.ParseUint(from, 16, 64)
		end, _ := strconv.ParseUint(to, 16, 64)
		top = max(top, end)
		if strings.Trim(f[2], "0") == "" && f[4] != "0" && (f[4] != headerInode || f[1] != "r-xp") {
			header, headerInode = start, f[4]
		}
		switch {
		case f[1] != "r-xp":
		case len(f) == 6 && f[5] == "[vdso]":
			images = slices.Insert(images, 0, image{start, end, true})
		case f[4] == headerInode && len(images) < maxImages:
			images = append(images, image{header: header, end: end})
		}
	}
	return images, top
}

// slack returns where the image's slack starts, given the start of its file.
// That is m.end unless the file and the mapping agree in every respect.
func (m image) slack(file []byte, pageSize uint64) uint64 {
	const (
		programHeaderSize = 56
		sectionHeaderSize = 64
		load              = 1
		readAndExecute    = 5
	)
	if len(file) < 64 || string(file[:6]) != "\x7fELF\x02\x01" {
		return m.end
	}
	table, count := le.Uint64(file[32:]), uint64(le.Uint16(file[56:]))
	if table > uint64(len(file)) || table+count*programHeaderSize > uint64(len(file)) {
		return m.end
	}
	var used, bias uint64
	first := true
	for h := range slices.Chunk(file[table:table+count*programHeaderSize], programHeaderSize) {
		if le.Uint32(h) != load {
			continue
		}
		if first {
			bias, first = m.header-le.Uint64(h[16:])&^(pageSize-1), false
		}
		start := bias + le.Uint64(h[16:])
		end := start + le.Uint64(h[40:])
		switch {
		case start >= m.end || end <= m.end-pageSize && !m.vdso:
		case le.Uint32(h[4:]) != readAndExecute:
			return m.end
		default:
			used = max(used, end)
		}
	}
	if used == 0 {
		return m.end
	}
	if m.vdso { // the whole file is mapped, and debuggers read its section table
		used = max(used, m.header+le.Uint64(file[40:])+uint64(le.Uint16(file[60:]))*sectionHeaderSize)
	}
	return min((min(max(used, m.end-pageSize), m.end)+7)&^7, m.end)
}

// chooseSlot returns the offset in slack of a slot with room for size bytes.
//
// A dead helper leaves its slot taken, and its thread may yet need it, at any
// later time if a signal handler has interrupted the stub. Only a thread that
// is back on the same stack pointer, and in no stub, proves the slot unused.
func chooseSlot(slack []byte, size int, sp uint64, inStub bool) (offset int, ok bool) {
	for at := 0; at+size <= len(slack); at += slotSize {
		switch taken := string(slack[at+slotCode:][:markSize]) == stubMark; {
		case taken && le.Uint64(slack[at:]) == sp && !inStub:
			return at, true
		case !taken && !ok:
			offset, ok = at, true
		}
	}
	return offset, ok
}

// findSlot returns the address for a stub that ends in the state of r. It
// reads the ELF headers anew, during the stop: the list of images may be from
// before an exec or a dlclose.
func (t tracee) findSlot(images []image, r registers) (address uint64, ok bool) {
	pageSize := uint64(os.Getpagesize())
	size := len(stub(0, r, 0))
	file := make([]byte, headerBytes)
	slackOf := func(m image) uint64 {
		if t.read(m.header, file) != nil {
			return m.end
		}
		return m.slack(file, pageSize)
	}
	inStub := slices.ContainsFunc(images, func(m image) bool {
		return m.end-r.pc() <= pageSize && r.pc() >= slackOf(m)
	})
	tries := 0
	for _, m := range images {
		if !reaches(m.end-pageSize, r.pc()) || !reaches(m.end, r.pc()) {
			continue
		}
		if tries++; tries > maxTries {
			break
		}
		start := slackOf(m)
		slack := make([]byte, m.end-start)
		if len(slack) < size || t.read(start, slack) != nil {
			continue
		}
		if offset, ok := chooseSlot(slack, size, r.sp(), inStub); ok {
			return start + uint64(offset), true
		}
	}
	return 0, false
}
