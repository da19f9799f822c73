package readport

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
)

// maxTimeout keeps one reader from holding a turn for long.
const maxTimeout = time.Minute

// ReadingEnv, if set, tells status and explain that the agent's last reading
// comes on their standard input.
const ReadingEnv = "REAPCTL_AGENT_READING"

// Serve serves the port until ctx ends. flags say where containerd is.
func Serve(ctx context.Context, port uint16, reading func() ([]byte, error), flags ...string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(int(port)))
	if err != nil {
		return fmt.Errorf("open --%s: %w", Flag, err)
	}
	server := &http.Server{
		Handler:     Handler(self(reading, flags)),
		ReadTimeout: 10 * time.Second, WriteTimeout: 3 * maxTimeout, MaxHeaderBytes: 64 << 10,
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return nil
}

// Reapctl runs a command of reapctl.
type Reapctl func(ctx context.Context, args ...string) (cluster.Output, error)

// self runs each reading in a process of its own, so that it is as fresh as
// an operator's on the node, and leaves no memory behind in the agent.
func self(reading func() ([]byte, error), flags []string) Reapctl {
	turns := make(chan struct{}, 2)
	return func(ctx context.Context, args ...string) (cluster.Output, error) {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-ctx.Done():
			return cluster.Output{}, ctx.Err()
		}
		last, err := reading()
		if err != nil {
			return cluster.Output{}, err
		}
		var stdout, stderr strings.Builder
		cmd := exec.Command("/proc/self/exe", slices.Concat(flags, args)...)
		cmd.Args[0], cmd.Stdout, cmd.Stderr = "reapctl", &stdout, &stderr
		cmd.Env, cmd.Stdin = append(cmd.Environ(), ReadingEnv+"=1"), bytes.NewReader(last)
		if err := cmd.Run(); cmd.ProcessState == nil || !cmd.ProcessState.Exited() {
			return cluster.Output{}, fmt.Errorf("run reapctl %s: %w", args[0], err)
		}
		return cluster.Output{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}, nil
	}
}

// Handler serves the two paths.
func Handler(reapctl Reapctl) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET "+StatusPath, endpoint(reapctl.status))
	mux.Handle("GET "+ExplainPath, endpoint(reapctl.explain))
	return mux
}

func endpoint[Answer any](read func(context.Context, Query) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		values := r.URL.Query()
		q := Query{Namespace: values.Get("namespace"), Targets: values["target"], JSON: values.Get("output") == "json"}
		q.Timeout, _ = time.ParseDuration(values.Get("timeout"))
		answer, err := read(r.Context(), q)
		var body bytes.Buffer
		if err == nil {
			encoder := json.NewEncoder(&body)
			encoder.SetEscapeHTML(false) // which would outgrow the size that status has counted
			err = encoder.Encode(answer)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
		_, _ = body.WriteTo(w)
	}
}

func (q Query) command(name string) []string {
	args := []string{name}
	if q.JSON {
		args = append(args, "--output=json")
	}
	if q.Timeout > 0 {
		args = append(args, "--timeout="+min(q.Timeout, maxTimeout).String())
	}
	return args
}

func (reapctl Reapctl) explain(ctx context.Context, q Query) (cluster.Output, error) {
	// After "--" no target can be taken for a flag.
	return reapctl(ctx, slices.Concat(q.command("explain"), []string{"--"}, q.Targets)...)
}

func (reapctl Reapctl) status(ctx context.Context, q Query) (Status, error) {
	q.JSON = true
	output, err := reapctl(ctx, q.command("status")...)
	if err != nil {
		return Status{}, err
	}
	var all Status
	// With no containerd the host's processes are still printed, and are not the whole truth.
	if json.Unmarshal([]byte(output.Stdout), &all) != nil || exitcode.Code(output.Code) == exitcode.Failed {
		return Status{}, errors.New(strings.TrimSpace(output.Stderr))
	}

	answer := Status{Version: all.Version}
	room := MaxAnswer - 4<<10 // the rest is for the headers
	if !q.WantsHost() {
		all.Host = nil
	}
	// The host's few parents go first, so that a crowd of pods cannot hide them.
	for i, raw := range slices.Concat(all.Host, all.Containers) {
		var c Container
		var compact bytes.Buffer
		if err := errors.Join(json.Unmarshal(raw, &c), json.Compact(&compact, raw)); err != nil {
			return Status{}, fmt.Errorf("decode the output of reapctl status: %w", err)
		}
		if !q.Wants(c) {
			continue
		}
		switch room -= compact.Len() + 1; {
		case room < 0 || len(answer.Host)+len(answer.Containers) == MaxRows:
			answer.Omitted++
		case i < len(all.Host):
			answer.Host = append(answer.Host, compact.Bytes())
		default:
			answer.Containers = append(answer.Containers, compact.Bytes())
		}
	}
	return answer, nil
}
