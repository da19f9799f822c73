package kube

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// programOf returns the headers of a program.
func programOf(t *testing.T, machine elf.Machine, segment elf.ProgType) []byte {
	header := elf.Header64{Machine: uint16(machine), Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	program, err := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{header, elf.Prog64{Type: uint32(segment)}})
	if err != nil {
		t.Fatal(err)
	}
	return program
}

func TestANodeGetsAStaticProgramOfItsArchitecture(t *testing.T) {
	amd64 := programOf(t, elf.EM_X86_64, elf.PT_LOAD)
	arm64 := programOf(t, elf.EM_AARCH64, elf.PT_LOAD)
	dynamic := programOf(t, elf.EM_AARCH64, elf.PT_INTERP)
	macOS := []byte("\xcf\xfa\xed\xfe")
	for name, c := range map[string]struct {
		self, beside []byte
		err          string
	}{
		"itself":           {self: arm64},
		"on macOS":         {self: macOS, beside: arm64},
		"on amd64":         {self: amd64, beside: arm64},
		"linked with cgo":  {self: dynamic, beside: arm64},
		"alone":            {self: macOS, err: "reapctl-linux-arm64, from the plugin's archive"},
		"beside the wrong": {self: macOS, beside: amd64, err: "is not a static program for linux/arm64"},
	} {
		store := t.TempDir()
		for file, content := range map[string][]byte{"kubectl-reap": c.self, "reapctl-linux-arm64": c.beside} {
			if content == nil {
				continue
			}
			if err := os.WriteFile(filepath.Join(store, file), content, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		link := filepath.Join(t.TempDir(), "kubectl-reap")
		if err := os.Symlink(filepath.Join(store, "kubectl-reap"), link); err != nil {
			t.Fatal(err)
		}
		program, err := programFor(platforms["aarch64"], link)
		if c.err == "" && !bytes.Equal(program, arm64) || !strings.Contains(fmt.Sprint(err), c.err) {
			t.Errorf("%s: %q, %v", name, program, err)
		}
	}
}

func TestADebugPodThatCannotRunSaysWhy(t *testing.T) {
	const container = `{"containerStatuses":[{"name":"debug","image":"x:1","state":%s}]}`
	for status, want := range map[string]string{
		`{"phase":"Pending"}`: "false <nil>",
		fmt.Sprintf(container, `{"waiting":{"reason":"ContainerCreating"}}`):                      "false <nil>",
		fmt.Sprintf(container, `{"running":{}}`):                                                  "true <nil>",
		fmt.Sprintf(container, `{"waiting":{"reason":"ImagePullBackOff"}}`):                       "cannot get the image x:1: give --debug-image",
		fmt.Sprintf(container, `{"waiting":{"reason":"CreateContainerError","message":"no sh"}}`): "(CreateContainerError: no sh)",
		`{"phase":"Failed","reason":"OutOfpods","message":"it is full"}`:                          "the node refuses the debug pod (OutOfpods: it is full)",
	} {
		var pod corev1.Pod
		if err := json.Unmarshal([]byte(status), &pod.Status); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(progressOf(&pod)); !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", status, got, want)
		}
	}
}
