package node

import (
	"context"
	"io"
	"strings"
	"sync"
	"syscall"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"

	"github.com/reapshim/reapshim/internal/testwait"
)

// Process is a container's first process or an exec.
type Process struct {
	Handle         client.Process
	Stdout, Stderr *Output

	namespace string
	fifos     *cio.DirectIO
}

// Result is how a process ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

func newProcess(t T, namespace string, stdin, terminal bool) *Process {
	t.Helper()
	paths, err := cio.NewFIFOSetInDir(scratch+"/fifo", "process", terminal)
	Must(t, err)
	if !stdin && !terminal {
		paths.Stdin = ""
	}
	if terminal {
		paths.Stderr = ""
	}
	ctx, cancel := context.WithCancel(context.Background())
	fifos, err := cio.NewDirectIO(ctx, paths)
	t.Cleanup(cancel)
	Must(t, err)
	t.Cleanup(func() { fifos.Close() })
	return &Process{namespace: namespace, fifos: fifos, Stdout: Collect(fifos.Stdout), Stderr: Collect(fifos.Stderr)}
}

func (p *Process) creator(string) (cio.IO, error) { return p.fifos, nil }

// PID returns the process's pid on the node.
func (p *Process) PID() int { return int(p.Handle.Pid()) }

// Start starts a created process.
func (p *Process) Start(t T) error { return p.Handle.Start(Context(t, p.namespace)) }

// Wait returns the exit code, which is 128 plus the signal for a killed process.
func (p *Process) Wait(t T) int {
	t.Helper()
	exited, err := p.Handle.Wait(Context(t, p.namespace))
	Must(t, err)
	code, _, err := (<-exited).Result()
	if err != nil {
		t.Fatalf("waiting for %s: %v", p.Handle.ID(), err)
	}
	return int(code)
}

// Result waits for the exit and for the end of the output.
func (p *Process) Result(t T) Result {
	t.Helper()
	return Result{Code: p.Wait(t), Stdout: p.Stdout.AwaitEOF(t), Stderr: p.Stderr.AwaitEOF(t)}
}

// Signal sends a signal through the shim.
func (p *Process) Signal(t T, signal syscall.Signal, opts ...client.KillOpts) {
	t.Helper()
	Must(t, p.Handle.Kill(Context(t, p.namespace), signal, opts...))
}

// Type writes to the process's standard input or terminal.
func (p *Process) Type(t T, text string) {
	t.Helper()
	_, err := io.WriteString(p.fifos.Stdin, text)
	Must(t, err)
}

// CloseStdin gives the process EOF.
func (p *Process) CloseStdin(t T) {
	t.Helper()
	Must(t, p.fifos.Stdin.Close())
	Must(t, p.Handle.CloseIO(Context(t, p.namespace), client.WithStdinCloser))
}

// Output is what has arrived on a stream so far.
type Output struct {
	mu   sync.Mutex
	text strings.Builder
	eof  bool
}

// Collect reads a stream in the background. A nil stream is empty.
func Collect(stream io.Reader) *Output {
	o := &Output{eof: stream == nil}
	if stream == nil {
		return o
	}
	go func() {
		chunk := make([]byte, 4096)
		for eof := false; !eof; {
			n, err := stream.Read(chunk)
			eof = err != nil
			o.mu.Lock()
			o.text.Write(chunk[:n])
			o.eof = eof
			o.mu.Unlock()
		}
	}()
	return o
}

func (o *Output) snapshot() (text string, eof bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String(), o.eof
}

func (o *Output) String() string {
	text, _ := o.snapshot()
	return text
}

// Await waits until the output contains want, and returns all of it.
func (o *Output) Await(t T, want string) string {
	t.Helper()
	var text string
	testwait.Until(patience, func() (eof bool) {
		text, eof = o.snapshot()
		return eof || strings.Contains(text, want)
	})
	if !strings.Contains(text, want) {
		t.Fatalf("%q never appeared in the output %q", want, tail(text, 30))
	}
	return text
}

// AwaitEOF waits until every writer has closed the stream, and returns all of it.
func (o *Output) AwaitEOF(t T) string {
	t.Helper()
	var text string
	if !testwait.Until(patience, func() (eof bool) { text, eof = o.snapshot(); return eof }) {
		t.Fatalf("the stream stayed open after %q", tail(text, 30))
	}
	return text
}
