package reapctl

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/ttrpc"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/shim/api"
)

// Scripts, dashboards and alerts outlive an upgrade, so today's programs must say
// all that each release said.
func TestSaysAllThatEachReleaseSaid(t *testing.T) {
	release.Each(t, func(t *testing.T, r release.Release) {
		m := comparison{t, r, node.StartDaemon(t, node.Config{})}
		bus := listen(t, m.d)
		app, broken := m.runContainers()
		r.Check(t, "reapshim.json", node.ReadFile(t, m.bundle(app)+"/reapshim.json")+"\n"+node.ReadFile(t, broken.Bundle()+"/reapshim.json")+"\n")
		checkAgent := m.startAgent()
		m.checkCollect(app)
		m.checkExits(app, bus)
		m.checkStatus(app, broken)
		checkAgent()
		m.checkStoredBundles(app, broken)
		m.checkTroubledShim(broken)
	})
}

// A comparison holds one containerd's output against a release's golden files.
type comparison struct {
	t       *testing.T
	release release.Release
	d       *node.Daemon
}

func (m comparison) command(args ...string) *exec.Cmd {
	return exec.Command(node.Build(m.t, "./cmd/reapctl"), append(args, "--address", m.d.Address, patient)...)
}

// check compares the JSON and the exit code of a command with the release's.
func (m comparison) check(golden string, code int, args ...string) {
	m.t.Helper()
	result := finish(m.t, m.command(append(args, "-o", "json")...))
	if result.Code != code {
		m.t.Errorf("reapctl %q exited with %d, want %d: %s", args, result.Code, code, result.Stderr)
	}
	m.release.Check(m.t, golden, result.Stdout)
}

func (m comparison) await(id string, wanted func(container) bool) {
	m.t.Helper()
	node.Eventually(m.t, "the wanted status of "+id, func() bool {
		return wanted(decode(m.t, finish(m.t, m.command("status", id, "-o", "json")))[0])
	})
}

// runContainers starts a container for each field that only some have. It
// returns a leaker, and a container that has a broken node config. Those that
// hold zombies have collect=off, since each release's auto may act differently.
func (m comparison) runContainers() (app *node.PodContainer, broken *node.Container) {
	t := m.t
	d := m.d
	node.SetConfig(t, node.ReadFile(t, "testdata/every-key.toml"))
	// A shim follows the node config, so this one gets a file of its own.
	shim := t.TempDir() + "/containerd-shim-reap-v2"
	var script strings.Builder
	for _, arg := range withOwnConfig(t, exec.Command(d.Shim), `collect = "sometimes"`).Args {
		script.WriteString("'" + arg + "' ")
	}
	node.WriteFile(t, shim, "#!/bin/sh\nexec "+script.String()+`"$@"`)
	broken = d.Run(t, node.Spec{ID: "broken", Shim: node.Shim(shim), Args: idle})

	// More children than the bus takes in a burst, so that it sums some.
	app = d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "cart"}).Run(t, node.PodContainerSpec{Name: "app", Args: []string{"env", "DROP=1", "/fixture", "forget", "90", "wc"}})
	for name, namespace := range map[string]string{"etcd": "kube-system", "audited": "audit", "disabled": "shop"} {
		d.Run(t, node.Spec{ID: name, Args: idle, Annotations: map[string]string{
			"io.kubernetes.cri.sandbox-namespace": namespace, "io.kubernetes.cri.sandbox-name": name, "io.kubernetes.cri.container-name": name,
		}})
	}
	d.Run(t, node.Spec{ID: "ended", Args: []string{"true"}}).Wait(t)
	d.Run(t, node.Spec{ID: "stock", Shim: node.Stock, Pids: 500, Args: []string{"env", "DROP=1", "/fixture", "forget", "12", "sh", "-c", "exit $$"}})
	host := d.Run(t, node.Spec{ID: "host", Args: idle, Opts: []oci.SpecOpts{oci.WithHostNamespace(specs.PIDNamespace)}})
	host.Exec(t, node.Sh(orphanThat("exit 2"))...)
	traced := d.Run(t, node.Spec{
		ID: "traced", Annotations: map[string]string{"reapshim/collect": "off"},
		Args: node.Sh("(" + untilExec + "; exec sh -c 'kill -9 $$') & exec sleep 1000"),
	})

	m.await(app.ID, holds(90))
	m.await("stock", holds(12))
	m.await("host", func(c container) bool { return c.Totals.Shim == 1 })
	m.await("traced", holds(1))
	trace(t, traced.Zombies(t)[0].PPID)
	return app, broken
}

// orphanThat returns a script whose child runs a command once it is an orphan.
func orphanThat(command string) string {
	return `sh -c "while [ -e /proc/$$ ]; do sleep 0.05; done; ` + command + `" >/dev/null 2>&1 &`
}

// trace is a debugger to a process, and kills the process when t ends.
func trace(t *testing.T, pid int) {
	t.Helper()
	runtime.LockOSThread()
	node.Must(t, unix.PtraceSeize(pid))
	t.Cleanup(func() { // a tracee's death reaches its tracer first
		node.Must(t, unix.Kill(pid, unix.SIGKILL))
		_, err := unix.Wait4(pid, nil, unix.WALL, nil)
		node.Must(t, err)
	})
}

func (m comparison) bundle(c *node.PodContainer) string { return m.d.Bundle(node.CRINamespace, c.ID) }

// asJSON shows a reply of the ttrpc API. `make check-api` pins the numbers and
// encodings of its fields.
func asJSON(t *testing.T, reply proto.Message, err error) string {
	t.Helper()
	node.Must(t, err)
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(reply)
	node.Must(t, err)
	// protojson varies its spaces on purpose.
	data, err = json.MarshalIndent(json.RawMessage(data), "", "  ")
	node.Must(t, err)
	return string(data) + "\n"
}

func (m comparison) checkCollect(app *node.PodContainer) {
	t := m.t
	reply, err := loadgen.API(t, m.bundle(app)).Collect(t.Context(), &api.CollectRequest{ContainerId: app.ID, DryRun: true})
	m.release.Check(t, "ttrpc-collect.json", asJSON(t, reply, err))
	m.check("explain-neglected.json", 0, "explain", "shop/cart")
	m.check("collect-dry-run.json", 0, "collect", "--dry-run", "shop/cart")
	m.check("collect.json", 0, "collect", "shop/cart")
	m.check("collect-skipped.json", 3, "collect", "traced")
}

func (m comparison) checkExits(app *node.PodContainer, bus background) {
	t := m.t
	awaitBus(t, bus, 91)
	// A tenth of a second after a burst, the bus has room for a single record again.
	app.Exec(t, node.Sh(orphanThat(`sleep 0.2; kill -9 \$\$`))...)
	awaitBus(t, bus, 92)
	var events strings.Builder
	for line := range strings.Lines(bus.stdout.String()) {
		if _, rest, ours := strings.Cut(line, " /reap/"); ours {
			topic, payload, _ := strings.Cut(strings.TrimSpace(rest), " ")
			fmt.Fprintf(&events, "{%q: %s}\n", "/reap/"+topic, payload)
		}
	}
	m.release.Check(t, "bus.json", events.String())

	follower := start(t, m.command("events", "--replay", "-o", "json"))
	awaitStream(t, follower.stdout, 92)
	m.release.Check(t, "events.json", follower.stdout.String())

	stream, err := loadgen.API(t, m.bundle(app)).Exits(t.Context(), &api.ExitsRequest{Replay: true})
	node.Must(t, err)
	var replies strings.Builder
	for total := 0; total < 91; {
		reply, err := stream.Recv()
		replies.WriteString(asJSON(t, reply, err))
		total += len(reply.GetExits())
		for _, summary := range reply.GetSummaries() {
			total += int(summary.GetCount())
		}
	}
	m.release.Check(t, "ttrpc-exits.json", replies.String())
}

func (m comparison) checkStatus(app *node.PodContainer, broken *node.Container) {
	t := m.t
	m.await(app.ID, holds(0))
	m.check("status.json", 0, "status", "--all")
	for _, target := range []string{"cart", "stock", "host", "traced"} {
		m.check("explain-"+target+".json", 0, "explain", target)
	}
	var replies strings.Builder
	for _, bundle := range []string{m.bundle(app), broken.Bundle(), m.d.Bundle("default", "traced"), m.d.Bundle("default", "audited")} {
		reply, err := loadgen.API(t, bundle).Status(t.Context(), &api.StatusRequest{})
		replies.WriteString(asJSON(t, reply, err))
	}
	m.release.Check(t, "ttrpc-status.json", replies.String())
}

// startAgent comes before the collection, because an agent does not warn of what
// happened before its start. The agent stands still until it is checked.
func (m comparison) startAgent() (check func()) {
	t := m.t
	kubeconfig, posted := mockAPIServer(t)
	a := serve(t, start(t, m.command("agent", "--listen=127.0.0.1:0", "--interval=1s", "--pod-events", "--kubeconfig", kubeconfig, "--node-name=node")))
	a.await(t, `reapshim_zombies{container="app",namespace="shop",pod="cart"} 90`)
	thaw := freeze(t, a.Process.Pid)
	return func() {
		thaw()
		m.release.Check(t, "pod-event.json", posted.Await(t, "\n"))
		m.release.Check(t, "metrics.prom", a.await(t, `reapshim_agent_pod_events_total{result="posted"} 1`))
	}
}

// hideSocket takes away the socket of a bundle's shim, and returns its path.
func hideSocket(t *testing.T, bundle string) (socket string, restore func()) {
	t.Helper()
	address, err := api.Address(bundle)
	node.Must(t, err)
	socket = strings.TrimPrefix(address, "unix://")
	node.Must(t, os.Rename(socket, socket+".hidden"))
	return socket, func() { node.Must(t, os.Rename(socket+".hidden", socket)) }
}

// checkStoredBundles gives two containers the reapshim.json that the release
// wrote. It hides their shims, so that reapctl has only that file to go by.
func (m comparison) checkStoredBundles(app *node.PodContainer, broken *node.Container) {
	t := m.t
	stored := strings.Split(m.release.Read(t, "reapshim.json"), "\n")
	for i, bundle := range []string{m.bundle(app), broken.Bundle()} {
		node.WriteFile(t, bundle+"/reapshim.json", stored[i])
		_, restore := hideSocket(t, bundle)
		defer restore()
	}
	m.check("status-cart-no-shim.json", 4, "status", app.ID)
	m.check("status-no-shim.json", 4, "status", broken.ID)
	m.check("collect-no-shim.json", 1, "collect", broken.ID)
}

// checkTroubledShim takes a shim's place, and says what no healthy shim says.
func (m comparison) checkTroubledShim(c *node.Container) {
	t := m.t
	shim := loadgen.API(t, c.Bundle())
	socket, restore := hideSocket(t, c.Bundle())
	defer restore()

	listener, err := net.Listen("unix", socket)
	node.Must(t, err)
	defer listener.Close()
	server, err := ttrpc.NewServer()
	node.Must(t, err)
	defer server.Close()
	api.RegisterReaperService(server, troubledShim{shim: shim})
	go func() { _ = server.Serve(t.Context(), listener) }()
	m.check("status-troubled.json", 0, "status", c.ID)
}

type troubledShim struct {
	api.ReaperService
	shim *api.Client
}

func (s troubledShim) Status(ctx context.Context, r *api.StatusRequest) (*api.StatusResponse, error) {
	reply, err := s.shim.Status(ctx, r)
	if err == nil {
		reply.ShimPanics = 1
		reply.Containers[0].Census = &api.Census{Truncated: true}
	}
	return reply, err
}

// CRIU needs a kernel that it knows, so here runc only claims to have dumped the
// container. The shim adds its file all the same, and reads it before runc runs.
func TestOpensTheCheckpointOfEachRelease(t *testing.T) {
	t.Parallel()
	release.Each(t, func(t *testing.T, r release.Release) {
		const name = "reapshim-init.json"
		d := node.StartDaemon(t, node.Config{})
		dir := t.TempDir()
		runc := t.TempDir() + "/runc"
		node.WriteFile(t, runc, "#!/bin/sh\ncase \" $* \" in *' checkpoint '*) exit; esac\nexec runc \"$@\"\n")
		c := d.Run(t, node.Spec{Args: idle, Runc: &options.Options{BinaryName: runc}})
		into, err := typeurl.MarshalAnyToProto(&options.CheckpointOptions{ImagePath: dir})
		node.Must(t, err)
		_, err = d.Client.TaskService().Checkpoint(c.Context(t), &tasks.CheckpointTaskRequest{ContainerID: c.ID, Options: into})
		node.Must(t, err)
		r.Check(t, name, node.ReadFile(t, dir+"/"+name))

		var saved struct {
			Path       string
			Executable []byte
		}
		node.Must(t, json.Unmarshal([]byte(r.Read(t, name)), &saved))
		node.WriteFile(t, dir+"/"+name, r.Read(t, name))
		restored, err := d.Create(t, node.Spec{Args: idle, TaskOpts: []client.NewTaskOpts{client.WithRestoreImagePath(dir)}})
		node.Must(t, err)
		if decision := restored.Decision(t); !decision.Injected || decision.Reason != "restored" {
			t.Errorf("the decision is %+v", decision)
		}
		contains(t, node.ReadFile(t, restored.Bundle()+"/config.json"), `"destination":"`+saved.Path+`"`)
		if node.ReadFile(t, restored.Bundle()+"/work/reapshim-init") != string(saved.Executable) {
			t.Error("the container does not get the init that it was dumped with")
		}
	})
}
