package agent

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/internal/version"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// A label's value is a container's name or one of our own codes, never the name
// of a process: a workload must not be able to mint series.
var (
	infoDesc = describe("container_info",
		"Always 1. Says which shim runs the container, and whether reapshim's init is its PID 1 or why not.", "shim", "init")
	nameDesc = describe("container_name",
		"Always 1. Gives the engine and the name of a container outside any pod.", "engine", "name")
	readableDesc = describe("container_readable",
		"1 if the container could be read in full, 0 if for instance its shim did not answer.")
	configErrorDesc = describe("container_config_error",
		"1 if nothing is collected from the container because the node's config is broken.")
	refusedDesc = describe("container_refused",
		"1 if the agent, which was told to collect, collects nothing from the container.", "reason")
	collectingDesc = describe("container_collecting",
		"1 if a shim or an agent may collect from the container by itself, 0 if nobody watches it or a setting holds it back.")
	forkRecordDesc = describe("container_fork_record_error",
		"1 if the kernel's record of forks was wanted for the container, and could not be opened.")
	zombiesDesc = describe("zombies",
		"Dead processes in the container that their parents have not waited for.")
	skippedDesc = describe("zombies_uncollectable",
		"Zombies whose parent the collector had to skip.", "reason")
	forecastDesc = describe("zombies_would_collect",
		"Under report-only, zombies that would have been collected, by the policy's reason.", "reason")
	waitedDesc = describe("waited_after_all_total",
		"Under report-only, zombies that would have been collected, and that their parent has waited for since.")
	reapedDesc = describe("reaped_total",
		"Dead processes that reapshim has put to rest, by its init, the shim or the collector.", "by")
	collectedDesc = describe("collected_total",
		"Zombies that the collector has taken, by the evidence that their parent would never wait, or none.", "evidence")
	failuresDesc = describe("collected_failures_total",
		"Children that had not exited with 0, and whose status the collector has taken.")
	failedForksDesc = describe("failed_forks_total",
		"Forks that a pids limit has refused in the container or in its pod.", "scope")
	pidsUsedDesc = describe("pids_used",
		"Threads and zombies counted against the pids limit of the container or of its pod.", "scope")
	pidsLimitDesc = describe("pids_limit",
		"The pids limit of the container or of its pod, without any loan. Absent if there is none.", "scope")
	pidsLentDesc = describe("pids_lent",
		"Pids that the collector has added to that limit for now, for zombies. Absent if there is no limit.", "scope")
	panicsDesc = describe("shim_panics_total",
		"Internal errors that the container's shim has contained. The containers of a pod share the count.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("reapshim_"+name, help, append([]string{"namespace", "pod", "container"}, labels...), nil)
}

// metrics serves the last reading, so that a scrape costs the node nothing and
// cannot hang on a shim.
type metrics struct {
	registry    *prometheus.Registry
	lastReading prometheus.Gauge
	readErrors  prometheus.Counter
	unitsError  prometheus.Gauge
	podEvents   *prometheus.CounterVec

	mu         sync.Mutex
	containers map[labels]record.Target
}

func newMetrics() *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		lastReading: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "reapshim_agent_last_survey_timestamp_seconds", Help: "When the agent last listed the node's containers.",
		}),
		readErrors: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "reapshim_agent_survey_errors_total", Help: "Times that the agent could not list the node's containers.",
		}),
		unitsError: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "reapshim_agent_units_config_error", Help: "1 if the file that names the host's units is broken.",
		}),
		podEvents: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "reapshim_agent_pod_events_total", Help: "Warning events that the agent has tried to post.",
		}, []string{"result"}),
	}
	m.podEvents.WithLabelValues("posted")
	m.podEvents.WithLabelValues("failed")
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "reapshim_agent_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String()},
	})
	build.Set(1)
	m.registry.MustRegister(m, m.lastReading, m.readErrors, m.unitsError, m.podEvents, build,
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) set(containers []record.Target) {
	byLabels := map[labels]record.Target{}
	for _, c := range containers {
		// During a restart two containers have the same names. A sum of their
		// counters would fall when the old one goes, and read as a reset.
		if other, ok := byLabels[labelsOf(c)]; !ok || other.State != record.Running {
			byLabels[labelsOf(c)] = c
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.containers = byLabels
}

// update takes in a reading of the node. After one that failed, no series is better than a
// stale one.
func (m *metrics) update(containers []record.Target, err error, now time.Time) {
	m.set(containers)
	if err != nil {
		m.readErrors.Inc()
		return
	}
	m.lastReading.Set(float64(now.UnixMilli()) / 1000)
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		infoDesc, nameDesc, readableDesc, configErrorDesc, zombiesDesc, skippedDesc, reapedDesc, pidsUsedDesc, pidsLimitDesc, pidsLentDesc, panicsDesc,
		collectedDesc, failuresDesc, failedForksDesc, refusedDesc, forecastDesc, waitedDesc, collectingDesc, forkRecordDesc,
	} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	containers := m.containers // never changed, only replaced
	m.mu.Unlock()
	for l, c := range containers {
		series{out, l}.container(c)
	}
}

// series writes the metrics of one container.
type series struct {
	out chan<- prometheus.Metric
	labels
}

func (s series) write(desc *prometheus.Desc, kind prometheus.ValueType, value uint64, more ...string) {
	s.out <- prometheus.MustNewConstMetric(desc, kind, float64(value), append([]string{s.namespace, s.pod, s.labels.container}, more...)...)
}

func (s series) container(c record.Target) {
	const gauge = prometheus.GaugeValue
	const counter = prometheus.CounterValue
	const maxCode = 64
	const maxName = 253
	totals := c.Totals
	// A sandbox is left out unless the pod's orphans are counted on it.
	if c.Sandbox && (totals == nil || totals.ReapedByShim == 0) && (c.Census == nil || c.Zombies == 0) {
		return
	}

	pid1 := string(c.Init.Reason)
	if c.Init.Injected {
		pid1 = "injected"
	}
	s.write(infoDesc, gauge, 1, text.Clean(c.Shim, maxCode), text.Clean(pid1, maxCode))
	if c.Pod.Name == "" && c.Name != "" {
		s.write(nameDesc, gauge, 1, text.Clean(c.Engine, maxCode), text.Clean(c.Label(), maxName))
	}
	s.write(readableDesc, gauge, oneIf(c.Error == ""))
	s.write(collectingDesc, gauge, oneIf(c.Watched() && c.Settings != nil && c.Settings.Collect != settings.CollectOff))
	if c.Refusal != nil {
		s.write(refusedDesc, gauge, 1, string(c.Refusal.Reason))
	}
	if totals != nil {
		s.write(configErrorDesc, gauge, oneIf(c.ConfigError != ""))
		s.write(panicsDesc, counter, c.ShimPanics)
		s.write(reapedDesc, counter, totals.ReapedByInit, "init")
		s.write(reapedDesc, counter, totals.ReapedByShim, "shim")
		s.write(reapedDesc, counter, totals.Collected, "collector")
		s.write(failuresDesc, counter, totals.CollectedFailures)
		for evidence, n := range totals.CollectedOn {
			s.write(collectedDesc, counter, n, text.Clean(string(evidence), maxCode))
		}
	}
	if c.Census == nil {
		return
	}

	s.write(zombiesDesc, gauge, uint64(c.Zombies))
	s.write(forkRecordDesc, gauge, oneIf(c.ForkRecordError != ""))
	skipped := map[string]uint64{}
	for _, p := range c.Parents {
		if p.Skip != nil {
			skipped[string(p.Skip.Reason)] += uint64(p.Zombies)
		}
	}
	for reason, n := range skipped {
		s.write(skippedDesc, gauge, n, reason)
	}
	if c.Settings != nil && c.Settings.Rehearsal != "" {
		s.write(waitedDesc, counter, c.WaitedAfterAll)
	}
	forecasts := map[string]uint64{}
	for _, p := range c.Parents {
		if p.Forecast != nil {
			forecasts[text.Clean(p.Forecast.Reason, maxCode)] += uint64(p.Forecast.WouldCollect)
		}
	}
	for reason, n := range forecasts {
		s.write(forecastDesc, gauge, n, reason)
	}
	for scope, pids := range map[string]model.Pids{"container": c.Pids, "pod": c.PodPids} {
		if pids.Used > 0 {
			s.write(pidsUsedDesc, gauge, pids.Used, scope)
			s.write(failedForksDesc, counter, pids.FailedForks, scope)
		}
		if pids.Limit > 0 {
			s.write(pidsLimitDesc, gauge, pids.Limit, scope)
			s.write(pidsLentDesc, gauge, pids.Lent, scope)
		}
	}
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
