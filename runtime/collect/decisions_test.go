package collect

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// fakeSurroundings has these descriptors, and N seconds at address N.
type fakeSurroundings struct{}

const (
	pipeFile = iota
	socketFile
	otherFile
)

func (fakeSurroundings) isPipe(fd uint64) bool { return fd == pipeFile }
func (fakeSurroundings) reading(fd uint64) wait {
	return wait{effect: []effect{pipeFile: resumes, socketFile: postpones, otherFile: harms}[fd]}
}

func (fakeSurroundings) timespec(address uint64) (time.Duration, bool) {
	return time.Duration(address) * time.Second, address < 100
}

func TestClassify(t *testing.T) {
	type args = [6]uint64
	const forEver = 1<<64 - 1
	for name, c := range map[string]struct {
		number int
		args   args
		want   wait
	}{
		"futex":                {unix.SYS_FUTEX, args{}, wait{effect: resumes}},
		"ppoll with a mask":    {unix.SYS_PPOLL, args{3: 8}, wait{effect: resumes, masked: true}},
		"epoll for ever":       {unix.SYS_EPOLL_PWAIT, args{3: forEver}, wait{effect: mendable}},
		"epoll, 32-bit -1":     {unix.SYS_EPOLL_PWAIT, args{3: 1<<32 - 1}, wait{effect: mendable}},
		"epoll with a timeout": {unix.SYS_EPOLL_PWAIT, args{3: 250, 4: 8}, wait{postpones, 250 * time.Millisecond, true}},
		"sigtimedwait":         {unix.SYS_RT_SIGTIMEDWAIT, args{2: 5}, wait{postpones, 5 * time.Second, false}},
		"unreadable timeout":   {unix.SYS_EPOLL_PWAIT2, args{3: 999}, wait{effect: harms}},
		"read of a pipe":       {unix.SYS_READ, args{pipeFile}, wait{effect: resumes}},
		"read of a socket":     {unix.SYS_READ, args{socketFile}, wait{effect: postpones}},
		"read of a file":       {unix.SYS_READ, args{otherFile}, wait{effect: harms}},
		"recvmsg of all":       {unix.SYS_RECVMSG, args{2: unix.MSG_WAITALL}, wait{effect: harms}},
		"atomic write":         {unix.SYS_WRITE, args{pipeFile, 0, 4096}, wait{effect: resumes}},
		"larger write":         {unix.SYS_WRITE, args{pipeFile, 0, 4097}, wait{effect: harms}},
		"write to a socket":    {unix.SYS_WRITE, args{socketFile, 0, 1}, wait{effect: harms}},
		"vfork":                {unix.SYS_CLONE, args{}, wait{effect: harms}},
		"page fault":           {procfs.NoSyscall, args{}, wait{effect: harms}},
		"running":              {procfs.Running, args{}, wait{effect: unknown}},
	} {
		if got := classify(call{number: c.number, args: c.args}, fakeSurroundings{}); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

func TestOrderOfPreference(t *testing.T) {
	costs := []int{
		cost(wait{effect: resumes}, false), cost(wait{effect: mendable}, false),
		cost(wait{effect: resumes}, true), cost(wait{effect: mendable}, true),
		cost(wait{effect: postpones}, false), cost(wait{effect: postpones}, true),
		cost(wait{effect: unknown}, false), cost(wait{effect: harms}, false),
	}
	if !slices.IsSorted(costs) || len(slices.Compact(costs)) != len(costs) {
		t.Errorf("costs %v do not rise", costs)
	}
}

func TestShadowStackIsRefused(t *testing.T) {
	status := must(procfs.ParseStatus([]byte("State:\tS (sleeping)\nx86_Thread_features:\tshstk wrss \nx86_Thread_features_locked:\t\n")))
	if err := checkThread(status); !errors.Is(err, errShadowStack) {
		t.Errorf("checkThread = %v", err)
	}
}

func TestFilterSeesTheWholeCall(t *testing.T) {
	c := call{number: 61, pc: 0x1111_2222_3333, args: [6]uint64{5: 0x4444_5555_6666}}
	for offset, want := range map[uint32]uint32{0: 61, 4: auditArch, 8: 0x2222_3333, 12: 0x1111, 56: 0x5555_6666, 60: 0x4444} {
		allows := func(value uint32) bool {
			return filters{must(compileFilter(must(bpf.Assemble([]bpf.Instruction{
				bpf.LoadAbsolute{Off: offset, Size: 4},
				bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: 1},
				bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
				bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
			}))))}.allow(c)
		}
		if !allows(want) || allows(want+1) {
			t.Errorf("offset %d does not hold %#x", offset, want)
		}
	}
}

func TestChooseSlot(t *testing.T) {
	const ours, theirs, free = 0x1000, 0x2000, 0
	for name, c := range map[string]struct {
		slots      []uint64
		want, room int
	}{
		"a free one":                {[]uint64{theirs, free, free}, 1, 0},
		"the thread's own old one":  {[]uint64{free, ours}, 1, 0},
		"a list leaves a slot free": {[]uint64{ours, free, free, free}, 0, 2},
		"no list beside another's":  {[]uint64{free, free, free, theirs}, 0, 0},
		"never another's":           {[]uint64{theirs, theirs}, -1, 0},
		"no slack":                  {nil, -1, 0},
	} {
		slack := make([]byte, len(c.slots)*slotSize)
		for i, sp := range c.slots {
			if sp != free {
				copy(slack[i*slotSize:], stub(0, registers{}, 0))
				le.PutUint64(slack[i*slotSize:], sp)
			}
		}
		offset, ok := chooseSlot(slack, slotSize, ours)
		if ok != (c.want >= 0) || ok && offset != c.want*slotSize {
			t.Errorf("%s: offset %d, %v; want slot %d", name, offset, ok, c.want)
		}
		if room := roomForList(slack, offset); ok && room.size() != uint64(c.room*slotSize) {
			t.Errorf("%s: room %v, want %d slots", name, room, c.room)
		}
	}
}

func TestLargestStubFitsItsSlot(t *testing.T) {
	var r registers
	if _, err := binary.Decode(bytes.Repeat([]byte{0xf0}, binary.Size(r)), le, &r); err != nil {
		t.Fatal(err)
	}
	if size := len(stub(0, r, 0)); size != slotSize {
		t.Errorf("%d bytes, want %d", size, slotSize)
	}
}

// debug/elf is the second opinion on real programs: a dynamic one and Go's.
func TestSlackHoldsNoSection(t *testing.T) {
	t.Parallel()
	for _, pid := range []int{startC(t, 0, "futex").pid, os.Getpid()} {
		checked := 0
		for _, m := range must(readImages(pid)) {
			memory := must(os.Open(procfs.Path(pid, "mem")))
			defer memory.Close()
			source := io.ReaderAt(io.NewSectionReader(memory, int64(m.header), int64(m.end-m.header)))
			if !m.vdso {
				mapped := must(os.Open(must(filepath.Glob(procfs.Path(pid, fmt.Sprintf("map_files/*-%x", m.end))))[0]))
				defer mapped.Close()
				source = mapped
			}
			file, head := must(elf.NewFile(source)), make(elfHead, headerBytes)
			must(source.ReadAt(head, 0))
			base := file.Progs[slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD })].Vaddr
			for _, s := range m.slack(head, uint64(os.Getpagesize())) {
				checked++
				for _, section := range file.Sections {
					start := section.Addr - base + m.header
					if section.Flags&elf.SHF_ALLOC != 0 && start < s.end && s.start < start+section.Size {
						t.Errorf("slack %x overlaps %s", s, section.Name)
					}
				}
			}
		}
		if checked < 2 {
			t.Errorf("process %d has only %d spans of slack", pid, checked)
		}
	}
}

func TestParseMaps(t *testing.T) {
	images, top := parseMaps(strings.NewReader(`1000-2000 r--p 00000000 fe:00 7 /a program
2000-4000 r-xp 00001000 fe:00 7 /a program
5000-6000 r-xp 00000000 00:00 0
6000-7000 r-xs 00000000 fe:00 8 /shared
7000-8000 rwxp 00000000 fe:00 9 /writable
8000-9000 r-xp 00000000 fe:00 10 /x [vdso]
a000-b000 r-xp 00000000 00:00 0 [vdso]
`))
	if want := []image{{0xa000, 0xb000, true}, {0x1000, 0x4000, false}, {0x8000, 0x9000, false}}; !slices.Equal(images, want) || top != 0xb000 {
		t.Errorf("%v up to %x, want %v", images, top, want)
	}
}

func ownHead() []byte { return must(os.ReadFile("/proc/self/exe"))[:headerBytes] }

// checkParsers holds that whatever the workload has us read, we neither panic
// nor write outside the first or last page of the image.
func checkParsers(t *testing.T, data []byte, end uint32, vdso bool) {
	parseMaps(bytes.NewReader(data))
	head := make(elfHead, headerBytes)
	copy(head, data)
	m := image{0x10000, 0x11000 + uint64(end)&^0xfff, vdso}
	for _, s := range m.slack(head, 0x1000) {
		inFirst, inLast := s.start >= m.header+64 && s.end <= m.header+0x1000, s.start >= m.end-0x1000 && s.end <= m.end
		if s.start%8 != 0 || s.start >= s.end || !inFirst && !inLast {
			t.Fatalf("slack %x in %v", s, m)
		}
	}
}

func FuzzParsers(f *testing.F) {
	own := must(readImages(os.Getpid()))[1]
	head := ownHead()
	end := uint32(own.end - own.header - 0x1000)
	f.Add(head, end, false)
	// The fields that slack reads: where the two tables are and how long, and the
	// type, flags, address and size of the first three segments.
	fields := []struct{ offset, size int }{{32, 8}, {40, 8}, {56, 2}, {60, 2}}
	for i := range 3 {
		segment := int(le.Uint64(head[32:])) + i*programHeaderSize
		fields = append(fields, []struct{ offset, size int }{{segment, 4}, {segment + 4, 4}, {segment + 16, 8}, {segment + 40, 8}}...)
	}
	for _, field := range fields {
		for _, value := range []uint64{0, 1, headerBytes - 1, math.MaxUint64} {
			damaged := slices.Clone(head)
			copy(damaged[field.offset:], le.AppendUint64(nil, value)[:field.size])
			f.Add(damaged, end, false)
			f.Add(damaged, end, true)
		}
	}
	f.Add([]byte("a000-b000 r-xp 00000000 00:00 0 [vdso]\n"), uint32(0), true)
	f.Fuzz(checkParsers)
}

// Another thread may unload any library but the one that ours is in.
func TestSlotIsInTheThreadsOwnImageIfNotInTheVDSO(t *testing.T) {
	t.Parallel()
	p, checked := startC(t, 0, "futex"), 0
	files := must(readImages(p.pid))[1:]
	for _, m := range files {
		var r unix.PtraceRegs
		r.SetPC(m.header + (m.end-m.header)/2)
		if want, _, ok := tracee(p.pid).findSlot([]image{m}, registers(r)); ok {
			checked++
			if got, _, _ := tracee(p.pid).findSlot(files, registers(r)); got != want {
				t.Errorf("slot %x for a thread at %x, want %x", got, r.PC(), want)
			}
		}
	}
	if checked < 2 {
		t.Errorf("only %d images have room", checked)
	}
}
