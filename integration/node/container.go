package node

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	ctrmount "github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// Shim is a runtime name as `ctr --runtime` takes it, or a shim's path.
type Shim string

// The shims that every daemon has.
const (
	Stock Shim = "io.containerd.runc.v2"
	Ours  Shim = "io.containerd.reap.v2"
	// Default is our shim as `reapctl install --default` sets it up: a container
	// gets the init only if an annotation or the node config asks for it.
	Default Shim = "io.containerd.reap-default.v2"
)

// Handler returns the shim's CRI handler, which also makes a good test name.
func (s Shim) Handler() string {
	switch s {
	case Stock:
		return "runc"
	case Default:
		return "reap-default"
	}
	return "reap"
}

const snapshotter = "overlayfs"

// Spec describes a container.
type Spec struct {
	Shim        Shim // Ours if empty
	Args        []string
	Annotations map[string]string
	Pids        int64 // the limit, if not zero

	Image Image
	// HostRoot runs on a private overlay of the machine's root file system,
	// for Python, Node and Java. Only Image.Files are added to it.
	HostRoot bool

	Stdin    bool
	Terminal bool // implies Stdin; all output arrives on Stdout

	ID        string         // unique if empty
	Namespace string         // "default" if empty
	Opts      []oci.SpecOpts // applied last; see also Edit
	Runc      *options.Options
	TaskOpts  []client.NewTaskOpts
}

// Sh returns the arguments that run a shell script.
func Sh(script string) []string { return []string{"sh", "-c", script} }

// Edit turns a plain change of the OCI spec into an option.
func Edit(change func(*specs.Spec)) oci.SpecOpts {
	return func(_ context.Context, _ oci.Client, _ *containers.Container, s *specs.Spec) error {
		change(s)
		return nil
	}
}

// Bind mounts a file or folder of the node into the container.
func Bind(source, target string) oci.SpecOpts {
	return oci.WithMounts([]specs.Mount{{Type: "bind", Source: source, Destination: target, Options: []string{"rbind"}}})
}

// Container is a container with its task. It is deleted when its test ends.
type Container struct {
	*Process // the first one
	ID       string
	Daemon   *Daemon
	Record   client.Container
	Task     client.Task
}

// Run creates and starts a container.
func (d *Daemon) Run(t T, spec Spec) *Container {
	t.Helper()
	c, err := d.Create(t, spec)
	Must(t, err)
	Must(t, c.Start(t))
	return c
}

// Create creates a container and its task, and returns the shim's refusal if
// there is one. The container then has no Task.
func (d *Daemon) Create(t T, spec Spec) (*Container, error) {
	t.Helper()
	spec.Shim = cmp.Or(spec.Shim, Ours)
	spec.Namespace = cmp.Or(spec.Namespace, "default")
	d.mustHave(t, spec.Shim)
	c := &Container{ID: cmp.Or(spec.ID, unique(spec.Shim.Handler())), Daemon: d}

	specOpts := []oci.SpecOpts{oci.WithAnnotations(spec.Annotations)}
	opts := []client.NewContainerOpts{client.WithRuntime(string(spec.Shim), cmp.Or(spec.Runc, &options.Options{}))}
	taskOpts := spec.TaskOpts
	if spec.HostRoot {
		specOpts = append(specOpts, oci.WithDefaultPathEnv)
		taskOpts = append(taskOpts, client.WithRootFS(hostRoot(t, spec.Image.Files)))
	} else {
		name := d.Import(t, spec.Namespace, spec.Image)
		image, err := d.Client.GetImage(Context(t, spec.Namespace), name)
		Must(t, err)
		specOpts = append(specOpts, oci.WithImageConfig(image))
		opts = append(opts, client.WithImage(image), client.WithSnapshotter(snapshotter), client.WithNewSnapshot(c.ID, image))
	}
	if spec.Args != nil {
		specOpts = append(specOpts, oci.WithProcessArgs(spec.Args...))
	}
	if spec.Pids != 0 {
		specOpts = append(specOpts, oci.WithPidsLimit(spec.Pids))
	}
	if spec.Terminal {
		specOpts = append(specOpts, oci.WithTTY)
	}

	ctx := Context(t, spec.Namespace)
	var err error
	c.Record, err = d.Client.NewContainer(ctx, c.ID, append(opts, client.WithNewSpec(append(specOpts, spec.Opts...)...))...)
	Must(t, err)
	c.Process = newProcess(t, spec.Namespace, spec.Stdin, spec.Terminal)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s: stdout %q, stderr %q, log:\n%s", c.ID, tail(c.Stdout.String(), 20), tail(c.Stderr.String(), 20), tail(d.LogOf(c.ID), 10))
		}
		c.Delete(t)
	})
	if c.Task, err = c.Record.NewTask(ctx, c.creator, taskOpts...); err != nil {
		return c, err
	}
	c.Handle = c.Task
	return c, nil
}

func hostRoot(t T, files []File) []ctrmount.Mount {
	t.Helper()
	dir := filepath.Join(scratch, unique("root"))
	overlay, err := overlayOptions("/", dir)
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	packed, err := layer(t, files).Uncompressed()
	Must(t, err)
	_, err = archive.Apply(context.Background(), filepath.Join(dir, "upper"), packed)
	Must(t, err)
	return []ctrmount.Mount{{Type: "overlay", Source: "overlay", Options: overlay}}
}

// Context returns a context for requests about this container.
func (c *Container) Context(t T) context.Context { return Context(t, c.namespace) }

// Delete kills and removes the container, if it is still there.
func (c *Container) Delete(t T) {
	t.Helper()
	ctx := c.Context(t)
	if c.Task != nil {
		// A frozen process would not die. Most are not frozen, hence no check.
		_ = c.Task.Resume(ctx)
		if c.Task.Kill(ctx, syscall.SIGKILL, client.WithKillAll) == nil {
			c.Wait(t)
		}
		if _, err := c.Task.Delete(ctx, client.WithProcessKill); err != nil && !errdefs.IsNotFound(err) {
			t.Errorf("deleting the task of %s: %v", c.ID, err)
		}
	}
	if err := c.Record.Delete(ctx, client.WithSnapshotCleanup); err != nil && !errdefs.IsNotFound(err) {
		t.Errorf("deleting %s: %v", c.ID, err)
	}
}

// Spawn starts another process in the container, as the container's user unless
// edit, which may be nil, says otherwise.
func (c *Container) Spawn(t T, args []string, edit func(*specs.Process)) *Process {
	t.Helper()
	ctx := c.Context(t)
	spec, err := c.Record.Spec(ctx)
	Must(t, err)
	spec.Process.Args, spec.Process.Terminal = args, false
	if edit != nil {
		edit(spec.Process)
	}
	p := newProcess(t, c.namespace, false, spec.Process.Terminal)
	p.Handle, err = c.Task.Exec(ctx, unique("exec"), spec.Process, p.creator)
	Must(t, err)
	Must(t, p.Start(t))
	return p
}

// Exec runs a command in the container to its end, as a probe does.
func (c *Container) Exec(t T, args ...string) Result {
	t.Helper()
	p := c.Spawn(t, args, nil)
	result := p.Result(t)
	_, err := p.Handle.Delete(c.Context(t))
	Must(t, err)
	return result
}

// LimitPids changes the pids limit of a container that exists.
func (c *Container) LimitPids(t T, limit int64) {
	t.Helper()
	Must(t, c.Task.Update(c.Context(t), client.WithResources(&specs.LinuxResources{Pids: &specs.LinuxPids{Limit: &limit}})))
}

// Bundle returns the folder in which the shim keeps the container.
func (c *Container) Bundle() string { return c.Daemon.Bundle(c.namespace, c.ID) }

// ShimPID returns the pid of a running container's shim.
func (c *Container) ShimPID(t T) int {
	t.Helper()
	return Stat(t, c.PID()).PPID
}

// Zombies lists the zombies of a running container.
func (c *Container) Zombies(t T) []procfs.Stat {
	t.Helper()
	return zombiesOf(t, c.ID, c.PID())
}

// Decision returns what our shim decided about the container's init.
func (c *Container) Decision(t T) Decision {
	t.Helper()
	return readDecision(t, c.Bundle())
}

// Decision is our shim's record of whether it put the init into a container.
type Decision struct {
	Injected bool   `json:"injected"`
	Reason   string `json:"reason"`
	Detail   string `json:"detail"`
}

func readDecision(t T, bundle string) Decision {
	t.Helper()
	return parseDecision(t, []byte(ReadFile(t, bundle+"/reapshim.json")))
}

func parseDecision(t T, data []byte) Decision {
	t.Helper()
	var record struct {
		Init Decision `json:"init"`
	}
	Must(t, json.Unmarshal(data, &record))
	return record.Init
}
