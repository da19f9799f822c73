package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestCommittedExecutablesMatchTheSource(t *testing.T) {
	for _, arch := range architectures {
		fresh, err := build(arch)
		if err != nil {
			t.Fatal(err)
		}
		committed, err := os.ReadFile("../init_" + arch.name + ".elf")
		if err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(fresh, committed) {
			t.Errorf("init_%s.elf differs from what its source gives: run make generate", arch.name)
		}
	}
}

func TestRefusesWhatNeedsTheRuntime(t *testing.T) {
	const entry = "p.entry STEXT size=5\n\t0x0000 e8 00 00 00 00   .....\n"
	for listing, want := range map[string]string{
		entry + "\trel 1+4 t=R_CALL runtime.newobject+0\n":                "needs runtime.newobject",
		entry + "\trel 1+4 t=R_PCREL p.count+0\np.count SNOPTRBSS size=8": "global variable p.count",
		entry + "\trel 1+4 t=R_ADDR p.entry+0\n":                          "unsupported relocation",
		entry + "\trel 1+4 t=R_TLS_LE TLS+0\n":                            "thread-local",
	} {
		symbols, err := parseListing(listing)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := link(architectures[0], symbols, "p.entry"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}

// checkBytes lists data as the compiler does, with a text column that may
// itself look like hexadecimal.
func checkBytes(t *testing.T, data []byte) {
	t.Helper()
	listing := fmt.Sprintf("go:string.\"a b\" SRODATA dupok size=%d\n", len(data))
	for at := 0; at < len(data); at += 16 {
		listing += fmt.Sprintf("\t0x%04x %-47s  ab cd\n", at&0xffff, fmt.Sprintf("% x", data[at:min(at+16, len(data))]))
	}
	symbols, err := parseListing(listing)
	if err != nil || !bytes.Equal(symbols[`go:string."a b"`].data, data) {
		t.Fatalf("%v: did not read back\n%s", err, listing)
	}
}

func FuzzListing(f *testing.F) {
	f.Add([]byte("p.f STEXT size=1\n\t0x0000 c3  .\n\trel 0+0 t=R_USEIFACE x+0\n"))
	for _, size := range []int{0, 1, 15, 16, 17, 200} { // a line holds 16 bytes
		f.Add(bytes.Repeat([]byte{0xab}, size))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = parseListing(string(data))
		checkBytes(t, data)
	})
}
