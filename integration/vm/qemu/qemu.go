// Package qemu runs one command as root in a throw-away virtual machine:
// Debian's kernel, cgroup v2 only, no network, under software emulation.
// hack/vm-image.sh builds the guest.
package qemu

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Job is a command and all that it needs in the guest.
type Job struct {
	Arch  string // amd64 or arm64
	Tools string // the directory that hack/vm-image.sh was given
	CPUs  int
	// SVE gives an arm64 guest the scalable vector registers and the other
	// features of a recent processor, which are slower to emulate.
	SVE bool

	// Files maps absolute paths in the guest to files or trees of the host.
	Files map[string]string
	Dir   string
	Env   []string
	Args  []string
	// Output receives the command's stdout and stderr, a line at a time.
	Output io.Writer
}

type machine struct {
	program, console, board, cpu string
}

var machines = map[string]machine{
	// The default model has no XSAVE, which every real server has and which
	// decides the layout of a signal frame. Five-level paging only costs time.
	"amd64": {"qemu-system-x86_64", "ttyS0", "q35", "max,la57=off"},
	"arm64": {"qemu-system-aarch64", "ttyAMA0", "virt", "cortex-a72"},
}

// The kernel has NVMe and ext4 built in, so it needs no initramfs. The files
// of the job, our init script among them, arrive as a tar on a second disk.
const cmdline = `root=/dev/nvme0n1 rw panic=-1 loglevel=4 mitigations=off nvme_core.io_timeout=600 ` +
	`init=/bin/bash -- -c "mount -t devtmpfs dev /dev; mount -t proc proc /proc; ` +
	`/sbin/modprobe -a virtio_pci virtio_blk virtio_console; ` +
	`tar -xPf /dev/vda --keep-directory-symlink && exec tini-static -- bash ` + initPath + `"`

// Run boots a guest, runs the job and returns the command's exit status. An
// error means that the command did not get to exit.
func Run(ctx context.Context, job Job) (int, error) {
	m, ok := machines[job.Arch]
	if !ok {
		return 0, fmt.Errorf("no guest for architecture %q: use amd64 or arm64", job.Arch)
	}
	if job.SVE && job.Arch == "arm64" {
		m.cpu = "max,pauth-impdef=on,sve256=on"
	}
	guest := filepath.Join(job.Tools, "vm", job.Arch)
	if _, err := os.Stat(filepath.Join(guest, "root.img")); err != nil {
		return 0, fmt.Errorf("no guest; build it with `make vm-image VM_ARCH=%s`: %w", job.Arch, err)
	}
	scratch, err := os.MkdirTemp("", "reapshim-vm-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)

	// The status follows the output on the same channel, so that none of the
	// output can be lost, behind a marker that no command prints by accident.
	marker := "exit-" + rand.Text() + " "
	if err := writePayload(filepath.Join(scratch, "payload"), job, marker); err != nil {
		return 0, fmt.Errorf("packing the guest's files: %w", err)
	}

	cmd := exec.CommandContext(ctx, m.program,
		"-M", m.board, "-cpu", m.cpu,
		"-accel", "tcg,thread=multi", "-smp", strconv.Itoa(job.CPUs), "-m", "4G",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-kernel", filepath.Join(guest, "vmlinuz"), "-append", "console="+m.console+" "+cmdline,
		"-serial", "file:console",
		"-drive", "id=root,if=none,format=raw,snapshot=on,file="+strings.ReplaceAll(guest, ",", ",,")+"/root.img",
		"-device", "nvme,serial=root,drive=root",
		"-drive", "if=virtio,format=raw,readonly=on,file=payload",
		"-chardev", "stdio,id=output,signal=off",
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=output",
	)
	cmd.Dir = scratch
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// qemu disconnects the guest's port when its stdin ends.
	if _, err := cmd.StdinPipe(); err != nil {
		return 0, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	status, err := relay(job.Output, output, marker)
	_ = cmd.Process.Kill() // nothing in the guest is worth a clean shutdown
	_ = cmd.Wait()
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return 0, fmt.Errorf("the guest stopped before its command: %w\n%s", err, tail(filepath.Join(scratch, "console")))
	}
	return status, nil
}

// relay copies the guest's output up to the marker, and returns the status
// that follows it.
func relay(to io.Writer, from io.Reader, marker string) (int, error) {
	lines := bufio.NewReader(from)
	for {
		line, readErr := lines.ReadString('\n')
		text, status, last := strings.Cut(line, marker)
		if _, err := io.WriteString(to, text); err != nil {
			return 0, err
		}
		if readErr != nil {
			return 0, readErr
		}
		if last {
			return strconv.Atoi(strings.TrimSpace(status))
		}
	}
}

// tail returns the end of the guest's console, where a panic would be.
func tail(path string) string {
	console, err := os.ReadFile(path)
	if err != nil {
		return "no console: " + err.Error()
	}
	return "its console ends:\n" + string(console[max(0, len(console)-4096):])
}
