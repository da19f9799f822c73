// Package cri asks the running containerd what it has really loaded. Nothing
// else can tell: `containerd config dump` shows neither migrations nor defaults.
package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
	"github.com/reapshim/reapshim/internal/clock"
)

const (
	askTimeout   = 30 * time.Second
	pollInterval = 100 * time.Millisecond
	maxMessage   = 16 << 20 // as the kubelet allows
)

// ErrNoCRI means that containerd runs, but its CRI plugin does not.
var ErrNoCRI = errors.New("containerd runs without its CRI plugin: it is in disabled_plugins, or failed to load (see `ctr plugins ls`)")

// Daemon is what a running containerd says of itself.
type Daemon struct {
	PID      int // 0 if it is in a PID namespace that we cannot see
	Version  string
	Release  plan.Release
	Root     string
	State    string
	Handlers plan.Handlers
	// CNI is the network settings as text. They stand in for all the settings
	// that an edit of ours must leave as they are.
	CNI  string
	Pods []Pod
}

// Pod is a sandbox, running or not.
type Pod struct {
	ID, Namespace, Name string
	Handler             string // "" for the default one
	Ready, Static       bool
}

// Ask queries the containerd at address.
func Ask(ctx context.Context, address string) (*Daemon, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	conn, pid, err := dial(address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	d, err := ask(ctx, api.NewRuntimeServiceClient(conn))
	if status.Code(err) == codes.Unimplemented {
		return nil, ErrNoCRI
	}
	if err != nil {
		return nil, fmt.Errorf("containerd does not answer at %s: %s", address, status.Convert(err).Message())
	}
	d.PID = int(pid.Load())
	d.Release, err = plan.ParseRelease(d.Version)
	return d, err
}

// dial prepares a connection. Once it is in use, pid holds containerd's.
func dial(address string) (conn *grpc.ClientConn, pid *atomic.Int32, err error) {
	pid = new(atomic.Int32)
	conn, err = grpc.NewClient("passthrough:///containerd",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			c, err := (&net.Dialer{}).DialContext(ctx, "unix", address)
			if socket, ok := c.(*net.UnixConn); ok {
				pid.Store(peer(socket))
			}
			return c, err
		}))
	if err != nil {
		return nil, nil, fmt.Errorf("connecting to containerd at %s: %w", address, err)
	}
	return conn, pid, nil
}

// Await is Ask for a containerd that is starting. It tries until ctx ends.
func Await(ctx context.Context, address string) (d *Daemon, err error) {
	clock.Until(ctx, pollInterval, func() bool {
		// Let the last try outlast ctx, so that the caller gets containerd's error and
		// not "context deadline exceeded".
		d, err = Ask(context.WithoutCancel(ctx), address)
		return err == nil || errors.Is(err, ErrNoCRI)
	})
	return d, err
}

func peer(socket *net.UnixConn) (pid int32) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = cred.Pid
			}
		})
	}
	return pid
}

func ask(ctx context.Context, client api.RuntimeServiceClient) (*Daemon, error) {
	// List the pods first: that call fails until containerd has recovered them.
	sandboxes, err := client.ListPodSandbox(ctx, &api.ListPodSandboxRequest{})
	if err != nil {
		return nil, err
	}
	version, err := client.Version(ctx, &api.VersionRequest{})
	if err != nil {
		return nil, err
	}
	state, err := client.Status(ctx, &api.StatusRequest{Verbose: true})
	if err != nil {
		return nil, err
	}

	var config struct {
		Containerd struct {
			DefaultRuntimeName string
			Runtimes           tomltext.Table
		}
		CNI               json.RawMessage
		ContainerdRootDir string
		StateDir          string // the CRI plugin's, one below containerd's
	}
	decoder := json.NewDecoder(strings.NewReader(state.GetInfo()["config"]))
	decoder.UseNumber()
	if err := decoder.Decode(&config); err != nil {
		return nil, fmt.Errorf("the status of %s has no config that we can read: %w", version.GetRuntimeName(), err)
	}
	d := &Daemon{
		Version:  version.GetRuntimeVersion(),
		Root:     config.ContainerdRootDir,
		State:    filepath.Dir(config.StateDir),
		Handlers: plan.NewHandlers(config.Containerd.DefaultRuntimeName, config.Containerd.Runtimes),
		CNI:      string(config.CNI),
	}
	for _, s := range sandboxes.GetItems() {
		source := s.GetAnnotations()["kubernetes.io/config.source"]
		d.Pods = append(d.Pods, Pod{
			ID:        s.GetId(),
			Namespace: s.GetMetadata().GetNamespace(),
			Name:      s.GetMetadata().GetName(),
			Handler:   s.GetRuntimeHandler(),
			Ready:     s.GetState() == api.PodSandboxState_SANDBOX_READY,
			Static:    source == "file" || source == "http",
		})
	}
	return d, nil
}
