package evidence

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"iter"
	"slices"
)

const (
	maxFunctions = 1 << 20
	maxFuncName  = 256
	// maxCPrefix bounds the C code that a linker has put before Go's, and
	// maxMain the size of runtime.main.
	maxCPrefix = 4 << 20
	maxMain    = 4 << 10
)

// goProgram is an executable of Go 1.18 or later. Its table of functions survives
// stripping. debug/gosym reads that table too, but trusts it with any amount of memory.
type goProgram struct {
	elfFile
	table     []byte
	tableAddr uint64
	header    goHeader
	names     []byte
	main      function   // runtime.main
	functions []function // by entry
	// code begins at the first Go function, whose address is codeAddr.
	code     []byte
	codeAddr uint64
}

// goHeader begins the table. Its last fields are the offsets of the table's parts.
type goHeader struct {
	_           [6]byte
	Step        uint8 // the unit of offsets into the code in Values
	_           uint8
	Count, _, _ uint64

	Names, Units, Files, Values, Functions uint64
}

// function holds offsets into the code, the names and the list of functions.
type function struct{ entry, end, name, record uint32 }

func (g *goProgram) name(f function) string { return nameAt(g.names, uint64(f.name), maxFuncName) }

func readGo(file elfFile) (*goProgram, bool) {
	table, tableAddr := goTable(file)
	var header goHeader
	if _, err := binary.Decode(table, binary.LittleEndian, &header); err != nil || header.Count > maxFunctions {
		return nil, false
	}
	// Each function has an offset into the code, and one to a record with its name.
	list := from(table, header.Functions)
	if uint64(len(list)) < 8*header.Count+4 || header.Names > header.Units || header.Units > uint64(len(table)) {
		return nil, false
	}
	g := &goProgram{elfFile: file, table: table, tableAddr: tableAddr, header: header, names: table[header.Names:header.Units]}
	word := binary.LittleEndian.Uint32
	for i := range header.Count {
		f := function{entry: word(list[8*i:]), record: word(list[8*i+4:]), end: word(list[8*i+8:])}
		record := from(list, uint64(f.record))
		if len(record) < 8 || f.end < f.entry {
			return nil, false
		}
		f.name = word(record[4:])
		g.functions = append(g.functions, f)
	}
	return g, g.findCode()
}

// goTable returns the data from the start of the table on, and its address. A C
// linker merges that of a position-independent program into another section.
func goTable(file elfFile) ([]byte, uint64) {
	step := map[elf.Machine]byte{elf.EM_X86_64: 1, elf.EM_AARCH64: 4}[file.machine]
	for _, name := range []string{".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"} {
		for _, version := range []byte{0xf1, 0xf0} {
			if at := bytes.Index(file.sections[name], []byte{version, 0xff, 0xff, 0xff, 0, 0, step, 8}); at >= 0 && step > 0 {
				return file.sections[name][at:], file.addresses[name] + uint64(at)
			}
		}
	}
	return nil, 0
}

// findCode finds where Go's code begins, which the file does not always say: it
// is where runtime.main makes the calls that it is known to make. That also
// proves that calls can be read in this program.
func (g *goProgram) findCode() bool {
	known := map[string]function{"runtime.main": {}, "runtime.gcenable": {}, "runtime.gopark": {}}
	for _, f := range g.functions {
		name := g.name(f)
		if found, wanted := known[name]; wanted && found.end == 0 {
			known[name] = f
		}
	}
	main := known["runtime.main"]
	text := g.sections[".text"]
	if main.end == 0 || main.end-main.entry > maxMain {
		return false
	}
	g.main = main
	const alignment = 16
	for start := 0; start < maxCPrefix && start+int(g.functions[len(g.functions)-1].end) <= len(text); start += alignment {
		g.code = text[start:]
		g.codeAddr = g.addresses[".text"] + uint64(start)
		var enables, parks bool
		for _, target := range g.calls(main.entry, main.end) {
			enables = enables || target == known["runtime.gcenable"].entry
			parks = parks || target == known["runtime.gopark"].entry
		}
		if enables && parks {
			return true
		}
	}
	return false
}

// calls yields the place and the target of each direct call or jump in a stretch
// of code, in no set order. On amd64 it also yields bytes that only look like one,
// but those next to never hit the entry of a given function.
func (g *goProgram) calls(start, end uint32) iter.Seq2[uint32, uint32] {
	return func(yield func(at, target uint32) bool) {
		if g.machine == elf.EM_AARCH64 {
			for at := start; at+4 <= end; at += 4 {
				const (
					opcode = 0x7c000000
					branch = 0x14000000 // B and BL
				)
				word := binary.LittleEndian.Uint32(g.code[at:])
				if word&opcode == branch && !yield(at, at+uint32(int32(word<<6)>>4)) {
					return
				}
			}
			return
		}
		const (
			call = 0xe8
			jump = 0xe9
			size = 5
		)
		if end-start < size {
			return
		}
		opcodes := g.code[:end-size+1]
		for _, opcode := range []byte{call, jump} {
			for at := start; ; at++ {
				skipped := bytes.IndexByte(opcodes[at:], opcode)
				if skipped < 0 {
					break
				}
				at += uint32(skipped)
				if !yield(at, at+size+binary.LittleEndian.Uint32(g.code[at+1:])) {
					return
				}
			}
		}
	}
}

// functionAt returns the function that holds an offset into the code.
func (g *goProgram) functionAt(offset uint32) function {
	i, _ := slices.BinarySearchFunc(g.functions, offset+1, func(f function, next uint32) int { return cmp.Compare(f.entry, next) })
	return g.functions[max(i-1, 0)]
}
