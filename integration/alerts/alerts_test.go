//go:build long

// Package alerts_test checks the alerts and the dashboard against a real Prometheus
// that scrapes the agent.
package alerts_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/node"
)

func TestMain(m *testing.M) { node.Main(m) }

// The private node has a network of its own, so these are free.
const (
	agentAddress      = "127.0.0.1:9847"
	prometheusAddress = "127.0.0.1:9090"
)

const prometheusConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [rules.yaml]
scrape_configs:
  - {job_name: agents, honor_labels: true, static_configs: [{targets: ["` + agentAddress + `"]}]}
  - {job_name: other, static_configs: [{targets: ["127.0.0.1:1"]}]}
`

func chartFile(t *testing.T, name string) string {
	return node.ReadFile(t, filepath.Join(node.Root(), "contrib/chart/files", name))
}

func start(t *testing.T, cmd *exec.Cmd) (stop func()) {
	stderr, err := cmd.StderrPipe()
	node.Must(t, err)
	node.Must(t, cmd.Start())
	log := node.Collect(stderr)
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(func() {
		stop()
		if t.Failed() {
			t.Logf("%s logged:\n%s", cmd.Path, log)
		}
	})
	return stop
}

// startPrometheus runs the rules as they are shipped, except that none waits for minutes.
func startPrometheus(t *testing.T) {
	dir := t.TempDir()
	node.WriteFile(t, dir+"/prometheus.yaml", prometheusConfig)
	node.WriteFile(t, dir+"/rules.yaml", regexp.MustCompile(`for: \d+m`).ReplaceAllString(chartFile(t, "reapshim.rules.yaml"), "for: 3s"))
	start(t, exec.Command(filepath.Join(node.Tools(), "bin/prometheus"),
		"--config.file="+dir+"/prometheus.yaml", "--storage.tsdb.path="+dir+"/data", "--web.listen-address="+prometheusAddress))
}

// query returns the labels of each series of the result.
func query(expression string) (series []map[string]string, err error) {
	response, err := http.Get("http://" + prometheusAddress + "/api/v1/query?query=" + url.QueryEscape(expression))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return nil, fmt.Errorf("%s: %s %w", expression, answer.Error, err)
	}
	for _, r := range answer.Data.Result {
		series = append(series, r.Metric)
	}
	return series, nil
}

// awaitAlerts waits until exactly these alerts fire, each given as "NAME POD".
func awaitAlerts(t *testing.T, want ...string) {
	t.Helper()
	slices.Sort(want)
	var last []string
	node.Eventually(t, fmt.Sprintf("the alerts %q", want), func() bool {
		time.Sleep(300 * time.Millisecond)
		series, _ := query(`ALERTS{alertstate="firing"}`)
		var firing []string
		for _, labels := range series {
			firing = append(firing, strings.TrimSpace(labels["alertname"]+" "+labels["pod"]))
		}
		slices.Sort(firing)
		if !slices.Equal(firing, last) {
			t.Logf("firing: %q", firing)
			last = firing
		}
		return slices.Equal(firing, want)
	})
}

func TestAlertsAndDashboardOnARealPrometheus(t *testing.T) {
	node.SetConfig(t, "report-only = true\n[[rule]]\nnamespace = 'cured'\nreport-only = false")
	d := node.StartDaemon(t, node.Config{})
	stopAgent := start(t, d.Reapctl(t, "agent", "--collect", "--listen="+agentAddress, "--interval=500ms"))
	startPrometheus(t)
	node.Eventually(t, "the first scrape", func() bool {
		series, _ := query("reapshim_agent_build_info")
		return len(series) == 1
	})
	run := func(namespace, name, limit, script string) {
		pod := d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: namespace, Name: name})
		node.Must(t, os.WriteFile(filepath.Join(node.PidsDir(pod.Config.Linux.CgroupParent), "pids.max"), []byte(limit), 0))
		pod.Run(t, node.PodContainerSpec{Args: node.Sh(script)})
	}
	const orphans = "(while :; do (true &); usleep 200000; done) & exec sleep infinity"
	run("shop", "healthy", "max", "exec sleep infinity")
	run("shop", "rehearsed", "max", orphans)
	run("shop", "full", "60", orphans)
	run("cured", "contained", "max", orphans)

	// The pod "full" has one limit, and the kernel counts its failed forks twice.
	usual := []string{"ZombiesPilingUp rehearsed", "ZombiesPilingUp full", "ZombiesBlockForks full", "ZombiesNearPidsLimit full"}
	awaitAlerts(t, append(usual, "ZombiesBeingCollected contained")...)
	checkDashboard(t)

	node.SetConfig(t, "collect = 'sometimes'")
	awaitAlerts(t, append(usual, "ZombiesBeingCollected contained", "ZombiesPilingUp contained", "ReapshimConfigBroken")...)

	stopAgent()
	awaitAlerts(t, "ReapshimAgentDown", "ReapshimNoAgent", "ZombiesBlockForks full", "ZombiesBeingCollected contained")
}

func checkDashboard(t *testing.T) {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	node.Must(t, json.Unmarshal([]byte(chartFile(t, "dashboard.json")), &dashboard))
	// Nothing of these kinds happens on this node.
	empty := []string{"Failed children collected per second", "Zombies that cannot be collected", "Pids on loan", "Rehearsal: waited for after all"}
	variables := strings.NewReplacer("$namespace", ".*", "$node", ".*", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		series, err := query(variables.Replace(panel.Targets[0].Expr))
		if err != nil || len(series) == 0 && !slices.Contains(empty, panel.Title) {
			t.Errorf("the panel %q shows %v, %v", panel.Title, series, err)
		}
	}
}
