// Command vmrun runs a command in the test VM and exits with its status.
//
//	vmrun -arch arm64 uname -a
//	GOARCH=arm64 go test -exec "$PWD/.tools/bin/vmrun" -v ./runtime/collect
//
// The checkout's sources are in the guest at their usual paths. A command
// with a slash in it is a file of the host, and is copied in as well.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/reapshim/reapshim/integration/vm/qemu"
)

func main() {
	status, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "vmrun:", err)
		os.Exit(125)
	}
	os.Exit(status)
}

func run() (int, error) {
	root, err := qemu.ModuleRoot()
	if err != nil {
		return 0, err
	}
	job := qemu.Job{Output: os.Stdout}
	if job.Files, err = qemu.Checkout(root); err != nil {
		return 0, err
	}
	if job.Dir, err = os.Getwd(); err != nil {
		return 0, err
	}
	add := func(arg string) error {
		host, guest, moved := strings.Cut(arg, ":")
		host, err := filepath.Abs(host)
		if !moved {
			guest = host
		}
		if !filepath.IsAbs(guest) {
			return fmt.Errorf("%q is not an absolute path", guest)
		}
		job.Files[guest] = host
		return err
	}

	flag.StringVar(&job.Arch, "arch", cmp.Or(os.Getenv("GOARCH"), runtime.GOARCH), "amd64 or arm64")
	flag.StringVar(&job.Tools, "tools", filepath.Join(root, ".tools"), "the `directory` of fetched programs")
	flag.IntVar(&job.CPUs, "cpus", 2, "the guest's processors")
	flag.BoolVar(&job.SVE, "sve", false, "give an arm64 guest a processor with SVE")
	flag.BoolVar(&job.Node, "node", false, "use the amd64 guest that boots systemd")
	flag.BoolVar(&job.SELinux, "selinux", false, "with -node, enforce SELinux")
	timeout := flag.Duration("timeout", 30*time.Minute, "end the guest after this long")
	flag.Func("file", "copy a file or tree into the guest, as `HOST[:GUEST]`; may be repeated", add)
	flag.Func("env", "set `NAME=VALUE` for the command; may be repeated", func(pair string) error {
		if !strings.Contains(pair, "=") {
			return errors.New("want NAME=VALUE")
		}
		job.Env = append(job.Env, pair)
		return nil
	})
	flag.Parse()
	if job.Args = flag.Args(); len(job.Args) == 0 {
		return 0, errors.New("no command; usage: vmrun [flags] COMMAND [ARG...]")
	}
	if strings.Contains(job.Args[0], "/") {
		if err := add(job.Args[0]); err != nil {
			return 0, err
		}
	}
	if job.Tools, err = filepath.Abs(job.Tools); err != nil {
		return 0, err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, *timeout, fmt.Errorf("-timeout of %v reached", *timeout))
	defer cancel()
	return qemu.Run(ctx, job)
}
