package main

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// link returns an executable with one read-only segment: the headers, an empty
// plan, a trap, and all that entry reaches.
func link(arch architecture, symbols map[string]*symbol, entry string) ([]byte, error) {
	image := make([]byte, wire.PlanOffset+binary.Size(wire.Plan{}))
	place := func(data []byte, size, alignment int) int {
		image = append(image, make([]byte, -len(image)&(alignment-1))...)
		offset := len(image)
		image = append(image, make([]byte, size)...)
		copy(image[offset:], data)
		return offset
	}
	trap := place(arch.trap, len(arch.trap), 4)

	offsets := map[string]int{}
	var placed []*symbol
	var reach func(name, from string) error
	reach = func(name, from string) error {
		if _, done := offsets[name]; done {
			return nil
		}
		s := symbols[name]
		switch {
		case strings.HasPrefix(name, "runtime.panic"), strings.HasPrefix(name, "runtime.morestack"):
			offsets[name] = trap
			return nil
		case s == nil:
			return fmt.Errorf("%s needs %s, which the init does not have", from, name)
		case s.kind == "STEXT":
			offsets[name] = place(s.data, s.size, 16)
		case s.kind == "SRODATA":
			offsets[name] = place(s.data, s.size, 8)
		default:
			return fmt.Errorf("%s uses the global variable %s", from, name)
		}
		placed = append(placed, s)
		for _, r := range s.relocations {
			// Relocations of no size are notes for Go's linker.
			if r.size > 0 && r.kind != threadLocal {
				if err := reach(r.target, name); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if err := reach(entry, "the ELF header"); err != nil {
		return nil, err
	}

	for _, s := range placed {
		for _, r := range s.relocations {
			if r.size == 0 {
				continue
			}
			if err := relocate(image, r, offsets[s.name]+r.offset, offsets[r.target]+r.addend); err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	return image, writeHeaders(image, arch, offsets[entry])
}

func writeHeaders(image []byte, arch architecture, entry int) error {
	size := uint64(len(image))
	headers := struct {
		file        elf.Header64
		load, stack elf.Prog64
	}{
		file: elf.Header64{
			Ident:   [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:    uint16(elf.ET_EXEC),
			Machine: uint16(arch.machine),
			Version: uint32(elf.EV_CURRENT),
			Entry:   wire.LoadAddress + uint64(entry),
			Phoff:   64, Ehsize: 64, Phentsize: 56, Phnum: 2,
		},
		load: elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X),
			Vaddr: wire.LoadAddress, Paddr: wire.LoadAddress, Filesz: size, Memsz: size,
			Align: 64 << 10, // the largest page size
		},
		// Without this header the stack would be executable.
		stack: elf.Prog64{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
	}
	_, err := binary.Encode(image[:wire.PlanOffset], binary.LittleEndian, headers)
	return err
}
