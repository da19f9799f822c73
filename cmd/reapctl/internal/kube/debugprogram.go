package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"k8s.io/klog/v2"
)

// survey prints the pod's architecture, and "gzip" if it can unpack.
const survey = `for tool in uname cat chmod sleep; do
	command -v "$tool" >/dev/null || { echo "the image has no $tool: give another --debug-image" >&2; exit 1; }
done
uname -m
if command -v gzip >/dev/null; then echo gzip; fi`

// receive stores its input as $1, through the command in the other arguments.
const receive = `program=$1
shift
"$@" >"$program"
chmod 700 "$program"
"$program" --version`

// platform is a kind of Linux node.
type platform struct {
	arch    string // as Go spells it
	machine elf.Machine
}

// platforms are by the output of uname -m.
var platforms = map[string]platform{
	"x86_64":  {"amd64", elf.EM_X86_64},
	"aarch64": {"arm64", elf.EM_AARCH64},
}

// sendProgram puts the reapctl for the node's architecture into the pod.
func (p *debugPod) sendProgram(ctx context.Context) error {
	found, err := p.shell(ctx, survey, nil)
	if err != nil {
		return err
	}
	machine, unpacker, _ := strings.Cut(strings.TrimSpace(found), "\n")
	kind, ok := platforms[machine]
	if !ok {
		return fmt.Errorf("reapctl runs on amd64 and arm64, and the node is %q", machine)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := programFor(kind, self)
	if err != nil {
		return err
	}
	unpack := []string{"cat"}
	// The operator's uplink is the slowest step, and this leaves a third.
	if unpacker == "gzip" {
		unpack = []string{"gzip", "-dc"}
		program, err = gzipped(program)
		if err != nil {
			return err
		}
	}
	klog.V(1).InfoS("Sending reapctl", "pod", p.name, "arch", kind.arch, "bytes", len(program))
	version, err := p.shell(ctx, receive, bytes.NewReader(program), append([]string{debugProgram}, unpack...)...)
	if err == nil && !strings.HasPrefix(version, "reapctl ") {
		err = errors.New("the connection ended before it had arrived")
	}
	return err
}

// programFor returns the reapctl for a kind of node. That is the plugin itself, at
// the path self, or else the file that its archive has put beside it.
func programFor(kind platform, self string) ([]byte, error) {
	// krew and Homebrew start us through a link.
	self, err := filepath.EvalSymlinks(self)
	if err != nil {
		return nil, err
	}
	if program, err := readProgram(self, kind); err == nil {
		return program, nil
	}
	beside := filepath.Join(filepath.Dir(self), "reapctl-linux-"+kind.arch)
	program, err := readProgram(beside, kind)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the node needs reapctl for linux/%s, and this is a build for %s/%s that cannot stand in: put it at %s, from the plugin's archive",
			kind.arch, runtime.GOOS, runtime.GOARCH, beside)
	}
	return program, err
}

// readProgram reads a file, if it would run in any image on such a node.
func readProgram(path string, kind platform) ([]byte, error) {
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || file.Machine != kind.machine || slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%s is not a static program for linux/%s", path, kind.arch)
	}
	return program, nil
}

func gzipped(data []byte) ([]byte, error) {
	var packed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	_, err = writer.Write(data)
	err = errors.Join(err, writer.Close())
	return packed.Bytes(), err
}
