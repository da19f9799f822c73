package evidence

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// A relocation is three words: the address of a pointer, a type, and the pointer's
// value. Some linkers leave the pointer itself zero in a position-independent program.
const relocationSize = 24

func (f elfFile) relocations() []byte {
	if list := f.sections[".rela.dyn"]; list != nil {
		return list
	}
	return f.sections[".rela"] //nolint:misspell // ELF's name for relocations
}

// findPointers returns the address of two pointers in a row.
func (f elfFile) findPointers(first, second uint64) (uint64, bool) {
	pair := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, first), second)
	for _, name := range []string{".go.module", ".noptrdata"} {
		if at := bytes.Index(f.sections[name], pair); at >= 0 {
			return f.addresses[name] + uint64(at), true
		}
	}
	var firsts, seconds []uint64
	const few = 16
	for list := f.relocations(); len(list) >= relocationSize; list = list[relocationSize:] {
		address := binary.LittleEndian.Uint64(list)
		if value := binary.LittleEndian.Uint64(list[16:]); value == first && len(firsts) < few {
			firsts = append(firsts, address)
		} else if value == second && len(seconds) < few {
			seconds = append(seconds, address)
		}
	}
	for _, address := range firsts {
		if slices.Contains(seconds, address+8) {
			return address, true
		}
	}
	return 0, false
}

// pointerAt returns the pointer at an address, or 0.
func (f elfFile) pointerAt(address uint64) uint64 {
	if data := f.at(address); len(data) >= 8 && binary.LittleEndian.Uint64(data) != 0 {
		return binary.LittleEndian.Uint64(data)
	}
	for list := f.relocations(); len(list) >= relocationSize; list = list[relocationSize:] {
		if binary.LittleEndian.Uint64(list) == address {
			return binary.LittleEndian.Uint64(list[16:])
		}
	}
	return 0
}

// at returns the data from an address to the end of its section.
func (f elfFile) at(address uint64) []byte {
	for name, data := range f.sections {
		if offset := address - f.addresses[name]; offset < uint64(len(data)) {
			return data[offset:]
		}
	}
	return nil
}
