package node

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/internal/shimname"
	"github.com/reapshim/reapshim/internal/testwait"
)

// Versions lists the containerd releases to test, of which the first is the usual one.
var Versions = strings.Fields(cmp.Or(os.Getenv("REAPSHIM_TEST_CONTAINERD"), "2.4 2.2 1.7 1.6"))

// Config describes a containerd. The zero value gives the usual release, with
// paths of its own and the CRI handlers "runc", "reap" and "reap-default".
type Config struct {
	Version string // one of Versions

	// Dir stands for /run/containerd: it holds the socket and the state.
	Dir string
	// File is a config file to use as it is. Without one the harness writes
	// its own, ending in Extra.
	File  string
	Extra string
	// NRI is a socket for NRI plugins, which containerd 2 then accepts.
	NRI string

	Shim string   // the program behind Ours, if not ShimPath
	Path []string // folders to put first on the daemon's PATH
	Env  []string // more environment, which shims inherit
	// Launch starts the daemon's process, if cmd.Start will not do.
	Launch func(cmd *exec.Cmd) error
}

// Daemon is a containerd inside the node.
type Daemon struct {
	Config
	Address string // the socket
	Root    string // stands for /var/lib/containerd
	Bin     string // the folder with containerd, ctr and the stock shim

	Client *client.Client
	CRI    cri.RuntimeServiceClient

	conn    *grpc.ClientConn
	home    string // config, log and root
	shimErr error  // why our shim is missing; tests of the stock shim go on
	images  sync.Map

	cmd    *exec.Cmd
	exited chan struct{}
}

var shared struct {
	sync.Mutex
	daemon *Daemon
}

// Shared returns the node's common containerd, at containerd's default
// address. A test that stops or reconfigures a daemon starts its own.
func Shared(t T) *Daemon {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.daemon == nil {
		d := newDaemon(t, Config{Dir: "/run/containerd"})
		d.Start(t)
		shared.daemon = d
	}
	return shared.daemon
}

// StartDaemon starts a containerd that runs until t ends.
func StartDaemon(t T, config Config) *Daemon {
	t.Helper()
	d := newDaemon(t, config)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("containerd %s logged:\n%s", d.Version, tail(d.Log(), 10))
		}
		d.Kill(t)
		d.conn.Close()
	})
	d.Start(t)
	return d
}

var serial atomic.Int64

// unique returns a name of fixed width, so that none is part of another.
func unique(prefix string) string {
	return fmt.Sprintf("%s-%05d", prefix, serial.Add(1))
}

func newDaemon(t T, config Config) *Daemon {
	t.Helper()
	mustBeInside(t)
	Program(t, "runc")
	d := &Daemon{Config: config, home: filepath.Join(scratch, unique("containerd"))}
	d.Version = cmp.Or(d.Version, Versions[0])
	d.Dir = cmp.Or(d.Dir, filepath.Join(d.home, "state"))
	d.Address = filepath.Join(d.Dir, "containerd.sock")
	d.Root = filepath.Join(d.home, "root")
	d.Bin = filepath.Join(Tools(), "containerd", d.Version)
	if _, err := os.Stat(d.Bin); err != nil {
		t.Fatalf("containerd %s is missing: run hack/tools.sh containerd-%[1]s", d.Version)
	}
	if d.Shim == "" {
		d.Shim, d.shimErr = buildShim(nil)
	}
	Must(t, os.MkdirAll(filepath.Join(d.home, "bin"), 0o755))
	link, defaultLink := filepath.Join(d.home, "bin", shimName), filepath.Join(d.home, "bin", shimname.Default)
	if d.shimErr == nil {
		Must(t, os.Symlink(d.Shim, link))
		Must(t, os.Symlink(d.Shim, defaultLink))
	}
	if d.File == "" {
		d.File = filepath.Join(d.home, "config.toml")
		WriteFile(t, d.File, daemonConfig(t, d.Version, d.NRI, map[Shim]string{Ours: link, Default: defaultLink})+d.Extra)
		WriteFile(t, cniConfigPath, cniConfig)
	}

	d.connect(t)
	return d
}

// Attach returns the containerd that systemd runs at the default address, in a
// machine that is [Disposable]. Only systemd starts and stops it.
func Attach(t T) *Daemon {
	t.Helper()
	mustBeInside(t)
	d := &Daemon{Config: Config{Dir: "/run/containerd"}, Address: "/run/containerd/containerd.sock"}
	d.connect(t)
	return d
}

func (d *Daemon) connect(t T) {
	t.Helper()
	var err error
	d.conn, err = grpc.NewClient("unix://"+d.Address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second},
			MinConnectTimeout: Scale(patience),
		}))
	Must(t, err)
	d.Client, err = client.NewWithConn(d.conn)
	Must(t, err)
	d.CRI = cri.NewRuntimeServiceClient(d.conn)
}

// Start starts a stopped daemon and waits until CRI answers.
func (d *Daemon) Start(t T) {
	t.Helper()
	log, err := os.OpenFile(filepath.Join(d.home, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	Must(t, err)
	defer log.Close()
	cmd := d.command("containerd", "--config", d.File, "--address", d.Address,
		"--state", d.Dir, "--root", d.Root)
	cmd.Stdout, cmd.Stderr = log, log
	if d.Launch != nil {
		Must(t, d.Launch(cmd))
	} else {
		Must(t, cmd.Start())
	}
	exited := make(chan struct{})
	d.cmd, d.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()

	ready := testwait.Until(patience, func() bool {
		select {
		case <-exited:
			t.Fatalf("containerd %s exited:\n%s", d.Version, tail(d.Log(), 10))
		default:
		}
		ctx, cancel := context.WithTimeout(context.Background(), Scale(patience))
		defer cancel()
		_, err = d.CRI.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
		return err == nil
	})
	if !ready {
		t.Fatalf("containerd %s does not answer: %v\n%s", d.Version, err, tail(d.Log(), 30))
	}
}

// Stop ends the daemon with SIGTERM. Shims and containers live on.
func (d *Daemon) Stop(t T) {
	t.Helper()
	d.end(t, syscall.SIGTERM)
}

// Kill ends the daemon with SIGKILL.
func (d *Daemon) Kill(t T) {
	t.Helper()
	d.end(t, syscall.SIGKILL)
}

// Restart is Stop and then Start.
func (d *Daemon) Restart(t T) {
	t.Helper()
	d.Stop(t)
	d.Start(t)
}

func (d *Daemon) end(t T, signal syscall.Signal) {
	t.Helper()
	if d.cmd == nil {
		return
	}
	_ = d.cmd.Process.Signal(signal)
	select {
	case <-d.exited:
	case <-time.After(Scale(patience)):
		t.Fatalf("containerd did not exit on %v", signal)
	}
}

// PID returns the daemon's process id.
func (d *Daemon) PID() int { return d.cmd.Process.Pid }

// Log returns all that the daemon and its shims have logged.
func (d *Daemon) Log() string {
	data, _ := os.ReadFile(filepath.Join(d.home, "log"))
	return string(data)
}

// LogOf returns the lines of the log that mention a container.
func (d *Daemon) LogOf(id string) string {
	var lines strings.Builder
	for line := range strings.Lines(d.Log()) {
		if strings.Contains(line, id) {
			lines.WriteString(line)
		}
	}
	return lines.String()
}

// Ctr prepares a call of this release's ctr against the daemon.
func (d *Daemon) Ctr(args ...string) *exec.Cmd {
	return d.command("ctr", append([]string{"--address", d.Address}, args...)...)
}

// Bundle returns the folder in which a shim keeps a container.
func (d *Daemon) Bundle(namespace, id string) string {
	return filepath.Join(d.Dir, "io.containerd.runtime.v2.task", namespace, id)
}

func (d *Daemon) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(d.Bin, name), args...)
	path := append(append([]string{}, d.Path...), filepath.Join(d.home, "bin"), d.Bin, os.Getenv("PATH"))
	cmd.Env = append(append(cmd.Environ(), "PATH="+strings.Join(path, ":")), d.Env...)
	return cmd
}

func (d *Daemon) mustHave(t T, shim Shim) {
	t.Helper()
	if shim == Ours || shim == Default {
		Must(t, d.shimErr)
	}
}

func tail(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
