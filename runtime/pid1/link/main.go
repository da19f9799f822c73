// Command link builds the init's executables from the package program.
//
// Go's own linker always adds the runtime, a megabyte that the init never runs.
// This one reads the compiler's listing (-S), which holds each symbol's bytes
// and relocations, and lays out only what the entry point reaches.
package main

import (
	"fmt"
	"os"
	"os/exec"
)

const program = "github.com/reapshim/reapshim/runtime/pid1/program"

// toolchain is pinned so that everyone gets the same bytes. The go command
// fetches it where another release is installed.
const toolchain = "go1.26.8"

func main() {
	for _, arch := range architectures {
		image, err := build(arch)
		if err == nil {
			err = os.WriteFile("init_"+arch.name+".elf", image, 0o644)
		}
		if err != nil {
			fmt.Fprintf(os.Stderr, "link: %s: %v\n", arch.name, err)
			os.Exit(1)
		}
	}
}

func build(arch architecture) ([]byte, error) {
	// Without inlining (-l) the code is a page smaller.
	compile := exec.Command("go", "build", "-gcflags=-S -l", "-asmflags=-S", program)
	// Whatever the caller's environment, the code must run on every CPU and be
	// free of instrumentation.
	compile.Env = append(os.Environ(), "GOTOOLCHAIN="+toolchain, "GOOS=linux", "GOARCH="+arch.name,
		"GOAMD64=v1", "GOARM64=v8.0", "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false", "GOEXPERIMENT=")
	listing, err := compile.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, listing)
	}
	symbols, err := parseListing(string(listing))
	if err != nil {
		return nil, err
	}
	return link(arch, symbols, program+".entry")
}
