package collect

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// The stub goes into slack: bytes that are executable only because they share
// a page with code, such as those past the end of a loaded ELF file's text. No
// address in the program refers to them. Slack is cut into slots:
//
//	0   the thread's stack pointer
//	8   the thread's signal mask
//	16  code, whose first 8 bytes are always the same and mark the slot as taken
const (
	slotMask = 8
	slotCode = 16
	markSize = 8
	// slotCalled is where the thread is after the stub's first instruction.
	slotCalled = slotCode + uint64(len(syscallInstruction))
)

const (
	maxMapsBytes = 64 << 20
	maxImages    = 1024
	maxTries     = 16 // images looked at in one stop
	headerBytes  = 4096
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
		maps, err := os.Open(procfs.TaskPath(pid, tid, "maps"))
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
			header = start
			headerInode = f[4]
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

// span is a range of addresses.
type span struct{ start, end uint64 }

func (s span) size() uint64 { return s.end - s.start }

// elfHead is the first headerBytes of a 64-bit ELF file. The workload chose them.
type elfHead []byte

const (
	programHeaderSize = 56
	sectionHeaderSize = 64
)

// table returns count entries at offset, or none unless all lie in the head.
func (h elfHead) table(offset uint64, count uint16, size int) iter.Seq[[]byte] {
	length := uint64(count) * uint64(size)
	if offset > uint64(len(h)) || offset+length > uint64(len(h)) {
		offset = 0
		length = 0
	}
	return slices.Chunk([]byte(h[offset:offset+length]), size)
}

func (h elfHead) programHeadersEnd() uint64 {
	return le.Uint64(h[32:]) + uint64(le.Uint16(h[56:]))*programHeaderSize
}

func (h elfHead) sectionHeadersEnd() uint64 {
	return le.Uint64(h[40:]) + uint64(le.Uint16(h[60:]))*sectionHeaderSize
}

// slack returns the image's unused bytes. It returns none unless the file and
// the mapping agree on where the code ends.
func (m image) slack(h elfHead, pageSize uint64) (spans []span) {
	const (
		load           = 1
		readAndExecute = 5
	)
	if string(h[:6]) != "\x7fELF\x02\x01" {
		return nil
	}
	var code span
	var bias uint64
	first := true
	for p := range h.table(le.Uint64(h[32:]), le.Uint16(h[56:]), programHeaderSize) {
		if le.Uint32(p) != load {
			continue
		}
		if first {
			bias = m.header - le.Uint64(p[16:])&^(pageSize-1)
			first = false
		}
		start := bias + le.Uint64(p[16:])
		switch end := start + le.Uint64(p[40:]); {
		case start >= m.end || end <= m.end-pageSize && !m.vdso: // not in the last page
		case le.Uint32(p[4:]) != readAndExecute || code != span{} || end > m.end:
			return nil
		default:
			code = span{start, end}
		}
	}
	add := func(start, end uint64) {
		start = (start + 7) &^ 7
		if start < end && start >= m.header {
			spans = append(spans, span{start, end})
		}
	}
	switch {
	case code == span{}:
	case m.vdso: // the whole file is mapped, and debuggers read its section table
		add(max(code.end, m.header+h.sectionHeadersEnd(), m.end-pageSize), m.end)
	default:
		add(code.end, m.end)
		if gap := h.gapAfterHeaders(); code.start == m.header && gap.end < code.end-code.start {
			add(m.header+gap.start, m.header+gap.end)
		}
	}
	return spans
}

// gapAfterHeaders returns the offsets between the section table and the first
// section, where the table comes first. Go's linker leaves 2 kB there. That
// matters on arm64, where a static program is out of the vDSO's reach.
func (h elfHead) gapAfterHeaders() span {
	const (
		null   = 0
		noBits = 8
	)
	gap := span{start: max(h.programHeadersEnd(), h.sectionHeadersEnd())}
	for s := range h.table(le.Uint64(h[40:]), le.Uint16(h[60:]), sectionHeaderSize) {
		if kind := le.Uint32(s[4:]); kind != null && kind != noBits {
			gap.end = min(cmp.Or(gap.end, headerBytes), max(le.Uint64(s[24:]), 1))
		}
	}
	if gap.start >= gap.end {
		return span{}
	}
	return gap
}

// chooseSlot returns the offset in slack of a slot with room for size bytes.
//
// A dead helper leaves its slot taken, and its thread may yet need it, at any
// later time if a signal handler has interrupted the stub. Only a thread that
// is back on the same stack pointer, and in no stub, proves the slot unused.
func chooseSlot(slack []byte, size int, sp uint64) (offset int, ok bool) {
	for at := 0; at+size <= len(slack); at += slotSize {
		switch {
		case taken(slack, at) && le.Uint64(slack[at:]) == sp:
			return at, true
		case !taken(slack, at) && !ok:
			offset = at
			ok = true
		}
	}
	return offset, ok
}

func taken(slack []byte, at int) bool {
	return at+slotCode+markSize <= len(slack) && string(slack[at+slotCode:][:markSize]) == stubMark
}

// roomForList returns the offsets for a list whose stub is at offset. A list bears no
// mark. Another helper may be at work on a process that shares this memory, so the list
// leaves that one the next slot, and there is no list beside another's stub.
func roomForList(slack []byte, offset int) span {
	for at := 0; at < len(slack); at += slotSize {
		if at != offset && taken(slack, at) {
			return span{}
		}
	}
	return span{uint64(min(offset+2*slotSize, len(slack))), uint64(len(slack))}
}

// slackOf reads the ELF headers anew, during the stop: the list of images may be
// from before an exec or a dlclose.
func (t tracee) slackOf(m image) []span {
	head := make(elfHead, headerBytes)
	if t.read(m.header, head) != nil {
		return nil
	}
	return m.slack(head, uint64(os.Getpagesize()))
}

// inSlack reports whether pc is in a stub or a list, which a dead helper has left.
func (t tracee) inSlack(images []image, pc uint64) bool {
	return slices.ContainsFunc(images, func(m image) bool {
		return (m.end-pc <= uint64(os.Getpagesize()) || pc-m.header < headerBytes) &&
			slices.ContainsFunc(t.slackOf(m), func(s span) bool { return s.start <= pc && pc < s.end })
	})
}

// findSlot returns the address for a stub that ends in the state of r, and the
// room for a list after it. The thread must be in no stub.
func (t tracee) findSlot(images []image, r registers) (address uint64, room span, ok bool) {
	size := len(stub(0, r, 0))
	pc := r.pc()
	// These go first: no other thread can unload them during the stop.
	stays := func(m image) bool { return m.vdso || m.header <= pc && pc < m.end }
	first := slices.DeleteFunc(slices.Clone(images), func(m image) bool { return !stays(m) })
	tries := 0
	for _, m := range append(first, slices.DeleteFunc(slices.Clone(images), stays)...) {
		if !reaches(m.header, pc) && !reaches(m.end, pc) {
			continue
		}
		tries++
		if tries > maxTries {
			break
		}
		for _, s := range t.slackOf(m) {
			slack := make([]byte, s.size())
			if !reaches(s.start, pc) || !reaches(s.end, pc) || t.read(s.start, slack) != nil {
				continue
			}
			if offset, ok := chooseSlot(slack, size, r.sp()); ok {
				free := roomForList(slack, offset)
				return s.start + uint64(offset), span{s.start + free.start, s.start + free.end}, true
			}
		}
	}
	return 0, span{}, false
}
