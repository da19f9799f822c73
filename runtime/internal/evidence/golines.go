package evidence

import (
	"encoding/binary"
	"iter"
	"strings"
)

const (
	// maxSteps bounds the entries of line tables that are decoded for one program.
	maxSteps = 1 << 24
	// maxInlining bounds the depth of inlined calls.
	maxInlining = 32
	maxFileName = 4096
)

// goLayout says where a release of Go keeps what differs between releases.
type goLayout struct {
	recordSize int // of runtime._func, after which come its lists of offsets
	// The size of a runtime.inlinedCall, and where it has the function's name.
	// The place of the call follows the name.
	inlinedSize, inlinedName uint64
}

// goLayouts has the layouts of Go 1.18 and of Go 1.20, by the table's first byte.
var goLayouts = map[byte]goLayout{
	0xf0: {recordSize: 40, inlinedSize: 20, inlinedName: 12},
	0xf1: {recordSize: 44, inlinedSize: 16, inlinedName: 4},
}

// Offsets in a function's record, and indexes into its two lists.
const (
	recordFiles    = 20
	recordLines    = 24
	recordTables   = 28
	recordUnit     = 32
	inlineIndexes  = 2 // runtime's PCDATA_InlTreeIndex
	inlineTreeData = 3 // runtime's FUNCDATA_InlTree
)

// goLines turns a place in a Go program's code into places in its source.
type goLines struct {
	*goProgram
	goLayout
	funcData []byte // holds the trees of inlined calls; nil if it was not found
	steps    int
}

// frame is a line of a function, which may have been inlined.
type frame struct {
	function string // empty if it is inlined, and its name cannot be read
	file     string
	line     int
}

func newGoLines(g *goProgram) *goLines {
	l := &goLines{goProgram: g, goLayout: goLayouts[g.table[0]]}
	l.findFuncData()
	return l
}

// wordAt returns 0 for an offset beyond the end.
func wordAt(data []byte, offset uint64) uint32 {
	if rest := from(data, offset); len(rest) >= 4 {
		return binary.LittleEndian.Uint32(rest)
	}
	return 0
}

func (l *goLines) record(f function) []byte {
	return from(from(l.table, l.header.Functions), uint64(f.record))
}

// frames yields the lines that an offset into the code stands for: first the
// innermost inlined function's, and last that of the function which holds it.
func (l *goLines) frames(at uint32) iter.Seq[frame] {
	return func(yield func(frame) bool) {
		f := l.functionAt(at)
		record := l.record(f)
		offset := at - f.entry
		for range maxInlining {
			here := frame{file: l.fileAt(record, offset), line: l.valueAt(wordAt(record, recordLines), offset)}
			index := l.valueAt(l.inlineTable(record), offset)
			if index < 0 {
				here.function = l.name(f)
				yield(here)
				return
			}
			here.function, offset = l.inlined(record, index)
			if !yield(here) || here.function == "" {
				return
			}
		}
	}
}

func (l *goLines) fileAt(record []byte, offset uint32) string {
	index := l.valueAt(wordAt(record, recordFiles), offset)
	if index < 0 {
		return ""
	}
	name := wordAt(from(l.table, l.header.Units), 4*(uint64(wordAt(record, recordUnit))+uint64(index)))
	return nameAt(from(l.table, l.header.Files), uint64(name), maxFileName)
}

// values yields the entries of one of a function's tables: a value, and the offset
// into the function up to which it holds. Each is stored as the change from the last.
func (l *goLines) values(table uint32) iter.Seq2[int, uint64] {
	return func(yield func(int, uint64) bool) {
		data := from(from(l.table, l.header.Values), uint64(table))
		value := int32(-1)
		var end uint64
		for table != 0 && l.steps < maxSteps {
			l.steps++
			change, n := binary.Varint(data)
			if n <= 0 || change == 0 && end > 0 {
				return
			}
			length, m := binary.Uvarint(data[n:])
			if m <= 0 {
				return
			}
			data = data[n+m:]
			value += int32(change)
			end += length * uint64(l.header.Step)
			if !yield(int(value), end) {
				return
			}
		}
	}
}

// valueAt returns -1 if the table has no value for the offset.
func (l *goLines) valueAt(table, offset uint32) int {
	for value, end := range l.values(table) {
		if uint64(offset) < end {
			return value
		}
	}
	return -1
}

// inlineTable returns the table that says which inlined call each instruction of a
// function belongs to, or 0 if there is none.
func (l *goLines) inlineTable(record []byte) uint32 {
	if wordAt(record, recordTables) <= inlineIndexes {
		return 0
	}
	return wordAt(record, uint64(l.recordSize)+4*inlineIndexes)
}

// inlined returns the function of an inlined call, and the offset of an
// instruction that stands for the call itself.
func (l *goLines) inlined(record []byte, index int) (name string, caller uint32) {
	if len(record) < l.recordSize || record[l.recordSize-1] <= inlineTreeData {
		return "", 0
	}
	tree := wordAt(record, uint64(l.recordSize)+4*(uint64(wordAt(record, recordTables))+inlineTreeData))
	call := from(l.funcData, uint64(tree)+uint64(index)*l.inlinedSize)
	at := uint64(wordAt(call, l.inlinedName))
	if at == 0 || at >= uint64(len(l.names)) || l.names[at-1] != 0 {
		return "", 0
	}
	return nameAt(l.names, at, maxFuncName), wordAt(call, l.inlinedName+4)
}

// findFuncData finds the trees of inlined calls. A field of runtime.moduledata
// points to them, but moves between releases. It is the one by which all that
// runtime.main has inlined gets a name from the runtime.
func (l *goLines) findFuncData() {
	const firstField, lastField = 36, 52
	module, found := l.findPointers(l.tableAddr, l.tableAddr+l.header.Names)
	for field := uint64(firstField); found && field <= lastField; field++ {
		l.funcData = l.at(l.pointerAt(module + 8*field))
		if l.namesInlinedInMain() {
			return
		}
	}
	l.funcData = nil
}

func (l *goLines) namesInlinedInMain() (named bool) {
	record := l.record(l.main)
	for index := range l.values(l.inlineTable(record)) {
		if index < 0 {
			continue
		}
		name, caller := l.inlined(record, index)
		ofRuntime := strings.HasPrefix(name, "runtime") || strings.HasPrefix(name, "internal/")
		if !ofRuntime || caller >= l.main.end-l.main.entry {
			return false
		}
		named = true
	}
	return named
}
