package main

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

type symbol struct {
	name, kind  string
	size        int
	data        []byte
	relocations []relocation
}

// relocation asks for the address of target+addend in data[offset:offset+size].
type relocation struct {
	offset, size, addend int
	kind, target         string
}

// A symbol's listing looks like this. Instructions, which start with two
// offsets, are of no use to us.
//
//	program.exit STEXT size=80 args=0x8 locals=0x40
//		0x0000 00000 (linux.go:31)	TEXT	program.exit(SB), ABIInternal, $64-8
//		0x0000 49 3b 66 10 76 34 55 48 89 e5 48 83 ec 38 48 c7  I;f.v4UH..H..8H.
//		rel 39+4 t=R_CALL program.call+0
var (
	headerLine     = regexp.MustCompile(`^(\S.*) (S[A-Z]+) (?:[a-z ]*)size=(\d{1,7})\b`)
	bytesLine      = regexp.MustCompile(`^\t0x[0-9a-f]{4}((?: [0-9a-f]{2}){1,16})(?:  |$)`)
	relocationLine = regexp.MustCompile(`^\trel (\d{1,7})\+(\d) t=(\S+) (.*)\+(-?\d{1,9})$`)
)

// parseListing returns the symbols by name.
func parseListing(listing string) (map[string]*symbol, error) {
	symbols := map[string]*symbol{}
	current := &symbol{}
	var replaced *symbol
	for line := range strings.SplitSeq(listing, "\n") {
		if m := headerLine.FindStringSubmatch(line); m != nil {
			current = &symbol{name: m[1], kind: m[2], size: number(m[3])}
			replaced = symbols[current.name]
			symbols[current.name] = current
		} else if m := bytesLine.FindStringSubmatch(line); m != nil {
			data, _ := hex.DecodeString(strings.ReplaceAll(m[1], " ", ""))
			current.data = append(current.data, data...)
		} else if m := relocationLine.FindStringSubmatch(line); m != nil {
			current.relocations = append(current.relocations,
				relocation{offset: number(m[1]), size: number(m[2]), kind: m[3], target: m[4], addend: number(m[5])})
		} else if strings.HasPrefix(line, "\trel ") {
			return nil, fmt.Errorf("cannot read relocation %q", line)
		} else if strings.Contains(line, "\tTEXT\t") && strings.Contains(line, "ABIWRAPPER") {
			// A wrapper has the name of what it wraps. Callers on both sides
			// of our assembly already use the convention of the real thing.
			symbols[current.name] = replaced
		}
	}
	return symbols, nil
}

// number parses digits that a pattern has matched.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}
