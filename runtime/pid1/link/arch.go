package main

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
)

type architecture struct {
	name    string
	machine elf.Machine
	trap    []byte // an instruction that ends the process
}

var architectures = []architecture{
	{"amd64", elf.EM_X86_64, []byte{0x0f, 0x0b}},
	{"arm64", elf.EM_AARCH64, []byte{0, 0, 0, 0}},
}

const threadLocal = "R_TLS_LE"

// relocate patches image at the offset at, so that it refers to the offset to.
func relocate(image []byte, r relocation, at, to int) error {
	order := binary.LittleEndian
	or := func(at, bits int) { order.PutUint32(image[at:], order.Uint32(image[at:])|uint32(bits)) }
	switch r.kind {
	case "R_CALL", "R_PCREL":
		order.PutUint32(image[at:], uint32(to-(at+r.size)))
	case "R_CALLARM64":
		or(at, (to-at)>>2&(1<<26-1))
	case "R_ADDRARM64": // ADRP, then ADD
		pages := to>>12 - at>>12
		or(at, pages&3<<29|pages>>2&(1<<19-1)<<5)
		or(at+4, to&0xfff<<10)
	case threadLocal:
		// After a call to assembly, amd64 code reloads R14 from thread-local
		// storage. We have none, and our assembly leaves R14 alone.
		reload := []byte{0x64, 0x4c, 0x8b, 0x34, 0x25} // MOVQ FS:offset, R14
		if !bytes.HasSuffix(image[:at], reload) {
			return errors.New("unknown use of thread-local storage")
		}
		copy(image[at-len(reload):], []byte{0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0}) // a NOP as long
	default:
		return fmt.Errorf("unsupported relocation %s", r.kind)
	}
	return nil
}
