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

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
)

// maxTimeout keeps one reader from holding a turn for long.
const maxTimeout = time.Minute

// Attach gives the agent's command the flag, and has it serve the port while it runs.
func Attach(agent *cobra.Command) *cobra.Command {
	port := agent.Flags().Uint16(Flag, 0, "serve status and explain on this `port` of 127.0.0.1, for the cluster commands")
	run := agent.RunE
	agent.RunE = func(cmd *cobra.Command, args []string) error {
		if *port == 0 {
			return run(cmd, args)
		}
		listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", "127.0.0.1:"+strconv.Itoa(int(*port)))
		if err != nil {
			return fmt.Errorf("open --%s: %w", Flag, err)
		}
		address, _ := cmd.Flags().GetString("address")
		namespace, _ := cmd.Flags().GetString("namespace")
		server := &http.Server{
			Handler:     Handler(self("--address="+address, "--namespace="+namespace)),
			ReadTimeout: 10 * time.Second, WriteTimeout: 3 * maxTimeout, MaxHeaderBytes: 64 << 10,
		}
		defer server.Close()
		go func() { _ = server.Serve(listener) }()
		return run(cmd, args)
	}
	return agent
}

// Reapctl runs a command of reapctl.
type Reapctl func(ctx context.Context, args ...string) (cluster.Output, error)

// self runs each reading in a process of its own, so that it gives exactly what
// an operator on the node would get, and leaves no memory behind in the agent.
func self(flags ...string) Reapctl {
	turns := make(chan struct{}, 2)
	return func(ctx context.Context, args ...string) (cluster.Output, error) {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-ctx.Done():
			return cluster.Output{}, ctx.Err()
		}
		var stdout, stderr strings.Builder
		cmd := exec.Command("/proc/self/exe", slices.Concat(flags, args)...)
		cmd.Args[0], cmd.Stdout, cmd.Stderr = "reapctl", &stdout, &stderr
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

func (reapctl Reapctl) status(ctx context.Context, q Query) (Survey, error) {
	q.JSON = true
	output, err := reapctl(ctx, q.command("status")...)
	if err != nil {
		return Survey{}, err
	}
	var all Survey
	if json.Unmarshal([]byte(output.Stdout), &all) != nil {
		return Survey{}, errors.New(strings.TrimSpace(output.Stderr))
	}

	survey := Survey{Version: all.Version}
	room := MaxAnswer - 4<<10 // the rest is for the headers
	for _, raw := range all.Containers {
		var c Container
		var compact bytes.Buffer
		if err := errors.Join(json.Unmarshal(raw, &c), json.Compact(&compact, raw)); err != nil {
			return Survey{}, fmt.Errorf("decode the output of reapctl status: %w", err)
		}
		if !q.Wants(c) {
			continue
		}
		if room -= compact.Len() + 1; room < 0 || len(survey.Containers) == MaxRows {
			survey.Omitted++
			continue
		}
		survey.Containers = append(survey.Containers, compact.Bytes())
	}
	return survey, nil
}
