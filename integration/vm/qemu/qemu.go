// Package qemu runs commands as root in a throw-away virtual machine: Debian's
// kernel and cgroup v2 only, under software emulation.
// hack/vm-image.sh builds the guest.
package qemu

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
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
	// Node chooses the amd64 guest that boots systemd, and has containerd as a
	// unit. With SELinux it is enforcing.
	Node, SELinux bool
	// Reboots allows Guest.Reboot. Otherwise a restart ends the guest, so that a
	// kernel panic does.
	Reboots bool
	// Tap names the host's end of the guest's eth0. Without it there is no network.
	Tap string

	// Files maps absolute paths in the guest to files or trees of the host.
	Files map[string]string
	Dir   string
	Env   []string

	// Args is the command for Run. Output receives its stdout and stderr, a line
	// at a time.
	Args   []string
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
// of the job, our scripts among them, arrive as a tar on a second disk.
const cmdline = `root=/dev/nvme0n1 rw panic=-1 loglevel=4 mitigations=off nvme_core.io_timeout=600 ` +
	`init=/bin/bash -- -c "mount -t devtmpfs dev /dev; mount -t proc proc /proc; ` +
	`/sbin/modprobe -a virtio_pci virtio_blk virtio_console; ` +
	`{ [ -e ` + bootPath + ` ] || tar -xPf /dev/vda --keep-directory-symlink; } && exec bash ` + bootPath + `"`

// booted is the status with which the guest's shell greets us.
const booted = -1

// Guest is a running machine. It runs one command at a time.
type Guest struct {
	ctx      context.Context
	qemu     *exec.Cmd
	commands io.Writer
	output   *bufio.Reader
	scratch  string
	// The status follows the output on the same channel, so that none of the
	// output can be lost, behind a marker that no command prints by accident.
	marker string
}

// Run boots a guest, runs the job and returns the command's exit status. An
// error means that the command did not get to exit.
func Run(ctx context.Context, job Job) (int, error) {
	g, err := Boot(ctx, job)
	if err != nil {
		return 0, err
	}
	defer g.Close()
	return g.Exec(job.Output, job.Args...)
}

// Boot starts a guest, which runs until it is closed or ctx ends.
func Boot(ctx context.Context, job Job) (_ *Guest, err error) {
	program, args, err := job.commandLine()
	if err != nil {
		return nil, err
	}
	g := &Guest{ctx: ctx, qemu: exec.CommandContext(ctx, program, args...), marker: "exit-" + rand.Text() + " "}
	if g.scratch, err = os.MkdirTemp("", "reapshim-vm-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	if err := writePayload(filepath.Join(g.scratch, "payload"), job, g.marker); err != nil {
		return nil, fmt.Errorf("packing the guest's files: %w", err)
	}

	g.qemu.Dir = g.scratch
	g.qemu.Stderr = os.Stderr
	g.qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if g.commands, err = g.qemu.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := g.qemu.StdoutPipe()
	if err != nil {
		return nil, err
	}
	g.output = bufio.NewReader(output)
	if err := g.qemu.Start(); err != nil {
		return nil, err
	}
	if _, err := g.status(io.Discard); err != nil {
		return nil, err
	}
	return g, nil
}

func (job Job) commandLine() (program string, args []string, err error) {
	m, ok := machines[job.Arch]
	if !ok {
		return "", nil, fmt.Errorf("no guest for architecture %q: use amd64 or arm64", job.Arch)
	}
	if job.SVE && job.Arch == "arm64" {
		m.cpu = "max,pauth-impdef=on,sve256=on"
	}
	name, options, nic := job.Arch, "console="+m.console, "none"
	if job.Node {
		name = "node"
	}
	if !job.Reboots {
		args = append(args, "-no-reboot")
	}
	if job.SELinux {
		options += " security=selinux"
	}
	if job.Tap != "" {
		nic = "tap,model=virtio-net-pci,script=no,downscript=no,ifname=" + job.Tap
	}
	guest := filepath.Join(job.Tools, "vm", name)
	if _, err := os.Stat(filepath.Join(guest, "root.img")); err != nil {
		return "", nil, fmt.Errorf("no guest; build it with `make vm-image VM_ARCH=%s`: %w", name, err)
	}
	return m.program, append(args,
		"-M", m.board, "-cpu", m.cpu,
		"-accel", "tcg,thread=multi", "-smp", strconv.Itoa(job.CPUs), "-m", "4G",
		"-nodefaults", "-nic", nic, "-display", "none",
		"-kernel", filepath.Join(guest, "vmlinuz"), "-append", options+" "+cmdline,
		"-serial", "file:console",
		"-drive", "id=root,if=none,format=raw,snapshot=on,file="+strings.ReplaceAll(guest, ",", ",,")+"/root.img",
		"-device", "nvme,serial=root,drive=root",
		"-drive", "if=virtio,format=raw,readonly=on,file=payload",
		"-chardev", "stdio,id=output,signal=off",
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=output",
	), nil
}

// Exec runs a command with the job's directory and environment, copies its
// stdout and stderr to output, and returns its exit status.
func (g *Guest) Exec(output io.Writer, args ...string) (int, error) {
	// A guest that has stopped fails the read too, which says more.
	_, _ = io.WriteString(g.commands, "run "+quote(args...)+"\x00")
	status, err := g.status(output)
	if status == booted {
		err = g.failure(errors.New("it restarted"))
	}
	return status, err
}

// Reboot has systemd restart a Node guest, and waits until it is back.
func (g *Guest) Reboot() error {
	_, _ = io.WriteString(g.commands, "systemctl reboot </dev/null >/dev/null 2>&1\x00")
	_, err := g.status(io.Discard)
	return err
}

// Close ends the guest. Nothing in it is worth a clean shutdown.
func (g *Guest) Close() {
	if g.qemu.Process != nil {
		_ = g.qemu.Process.Kill()
		_ = g.qemu.Wait()
	}
	_ = os.RemoveAll(g.scratch)
}

func (g *Guest) status(output io.Writer) (int, error) {
	status, err := relay(output, g.output, g.marker)
	if err != nil {
		return 0, g.failure(cmp.Or(context.Cause(g.ctx), err))
	}
	return status, nil
}

func (g *Guest) failure(err error) error {
	return fmt.Errorf("the guest stopped before its command: %w\n%s", err, tail(filepath.Join(g.scratch, "console")))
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
