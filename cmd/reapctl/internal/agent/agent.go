// Package agent is `reapctl agent`: it reads the node at intervals, serves
// the result to Prometheus, can post a Warning event on a pod that leaks, and
// can collect where no reapshim does.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

const minInterval = 100 * time.Millisecond

type agent struct {
	machine  node.Node
	listen   string
	readPort uint16
	interval time.Duration

	podEvents            bool
	kubeconfig, nodeName string
	leaks                leaks

	collect   bool
	collector *collector // nil unless collect is set
	reader    reader

	log     *slog.Logger
	metrics *metrics
}

// Command returns the command. The root must define the flags address and namespace.
func Command() *cobra.Command {
	a := agent{reader: reader{problems: map[string]string{}}}
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Serve Prometheus metrics, and warn of leaking pods",
		Long: "Serve Prometheus metrics on /metrics for every container of the node, under any runc shim.\n" +
			"With --pod-events, also post a Warning event that names the leaking program on its pod.\n" +
			"With --collect, also collect zombies as the shim would: in containers that no reapshim\n" +
			"watches, and in the systemd units that /etc/reapshim/units.toml names.",
		Example: "  reapctl agent\n  reapctl agent --listen :9847 --pod-events --kubeconfig /etc/reapshim/kubeconfig",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.check(); err != nil {
				return exitcode.With(exitcode.Usage, err)
			}
			a.machine.Address, _ = cmd.Flags().GetString("address")
			a.machine.Namespace, _ = cmd.Flags().GetString("namespace")
			if err := node.Enter(a.machine.Address, true); err != nil {
				return err
			}
			a.log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			a.metrics = newMetrics()
			a.leaks.started = time.Now()
			return a.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&a.listen, "listen", "127.0.0.1:9847", "where to serve /metrics and /healthz")
	flags.Uint16Var(&a.readPort, kube.ReadPortFlag, 0, "serve status and explain on this `port` of 127.0.0.1, for the cluster commands")
	flags.DurationVar(&a.interval, "interval", 15*time.Second, "time between two readings of the node")
	flags.DurationVar(&a.machine.Timeout, "timeout", 5*time.Second, "how long to wait for a shim")
	flags.BoolVar(&a.collect, "collect", false, "apply the policy to containers that no reapshim watches, and to the named units")
	flags.BoolVar(&a.podEvents, "pod-events", false, "post a Warning event on a pod that leaks")
	flags.StringVar(&a.kubeconfig, "kubeconfig", "", "credentials for --pod-events; without it, those of the agent's own pod")
	flags.StringVar(&a.nodeName, "node-name", "", "the node to name as the source of events")
	flags.IntVar(&a.leaks.zombies, "leak-zombies", 20, "a parent leaks if it holds this many zombies for --leak-after")
	flags.DurationVar(&a.leaks.after, "leak-after", 5*time.Minute, "how long a parent must hold --leak-zombies")
	flags.DurationVar(&a.leaks.every, "event-interval", 30*time.Minute, "least time between two warnings on one pod")
	return cmd
}

func (a *agent) check() error {
	switch {
	case a.interval < minInterval:
		return fmt.Errorf("--interval must be at least %v", minInterval)
	case a.machine.Timeout <= 0:
		return errors.New("--timeout must be above zero")
	case a.leaks.zombies < 1:
		return errors.New("--leak-zombies must be at least 1")
	case a.leaks.after < 0:
		return errors.New("--leak-after must not be negative")
	case a.leaks.every < time.Second:
		return errors.New("--event-interval must be at least 1s")
	case a.kubeconfig != "" && !a.podEvents:
		return errors.New("--kubeconfig is only used with --pod-events")
	}
	// An empty address would mean every interface.
	if _, _, err := net.SplitHostPort(a.listen); err != nil {
		return fmt.Errorf("--listen wants HOST:PORT or :PORT: %w", err)
	}
	return nil
}

func (a *agent) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// An API server that is slow must not make the metrics stale.
	readings := make(chan []record.Target, 1)
	if a.podEvents {
		client, err := kube.Connect(a.kubeconfig)
		if err != nil {
			return err
		}
		go a.warn(ctx, client, readings)
	}

	arrivals := make(chan struct{}, 1)
	if a.collect {
		a.collector = newCollector(ctx, a.machine, a.log)
		defer a.collector.stop()
		go a.collector.watchArrivals(ctx, arrivals)
		closeSocket, err := serveSocket(ctx, a.collector.fresh())
		if err != nil {
			a.log.Warn("reapctl on the node cannot ask this agent", "error", err)
		} else {
			defer closeSocket()
		}
	}
	if a.readPort != 0 {
		if err := a.serveReadPort(ctx); err != nil {
			return err
		}
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.listen)
	if err != nil {
		return err
	}
	a.reader.noteSight(node.CheckMonitors()) // the first reading may take longer than the first probe
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(a.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /healthz", a.reader.health)
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	defer server.Close()
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	a.log.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")

	ticker := time.NewTicker(a.interval)
	defer ticker.Stop()
	for {
		// containerd may come later than we do, so a failure is no reason to stop.
		containers, units, err := a.read(ctx)
		a.metrics.update(slices.Concat(containers, units), err, time.Now())
		if err == nil {
			select {
			case readings <- containers:
			default:
			}
		}

		select {
		case <-ticker.C:
		case <-arrivals:
		case err := <-stopped:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}
