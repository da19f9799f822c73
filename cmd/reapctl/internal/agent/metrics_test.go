package agent

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// served returns the labels of each metric, for a node that brings out them all.
func served(t *testing.T) map[string]map[string]bool {
	t.Helper()
	c := podContainer("web", "app", 30, 1)
	c.Pids, c.Parents[0].Skip = model.Pids{Used: 40, Limit: 100}, &model.Skip{Reason: "traced"}
	c.Totals.Add(model.Exit{By: model.ByCollector, Evidence: model.Adopted})
	c.Refusal = &model.Skip{Reason: "bad-annotation"}
	c.Totals.Add(model.Exit{By: model.ByCollector})
	c.Settings = &settings.Settings{Rehearsal: settings.CollectAuto}
	c.Parents[0].Forecast = &model.Forecast{WouldCollect: 3, Reason: "evidence"}
	m := newMetrics()
	m.update([]record.Target{c, {Identity: record.Identity{ID: "1", Namespace: "moby", Name: "billing"}}}, nil, time.Now())
	if problems, err := testutil.GatherAndLint(m.registry); err != nil || len(problems) > 0 {
		t.Fatalf("%v %v", err, problems)
	}
	families, err := m.registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	labels := map[string]map[string]bool{}
	for _, family := range families {
		labels[family.GetName()] = map[string]bool{"instance": true} // Prometheus adds it
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				labels[family.GetName()][label.GetName()] = true
				labels[family.GetName()][label.GetName()+`="`+label.GetValue()+`"`] = true
			}
		}
	}
	return labels
}

func readProjectFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile("../../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

var metricName = regexp.MustCompile(`reapshim_\w+`)

// targetLabel is the label that the chart gives the agent's targets. It is no metric.
const targetLabel = `reapshim_agent="true"`

func TestAlertsUseWhatIsServed(t *testing.T) {
	metrics := served(t)
	alerts := strings.Split(readProjectFile(t, "contrib/alerts/reapshim.rules.yaml"), "- alert: ")[1:]
	if len(alerts) == 0 {
		t.Fatal("no alerts")
	}
	label := regexp.MustCompile(`\$labels\.(\w+)|(\w+)\{(\w+="\w+")\}`)
	for _, alert := range alerts {
		title, _, _ := strings.Cut(alert, "\n")
		alert = strings.ReplaceAll(alert, targetLabel, "")
		names := metricName.FindAllString(alert, -1)
		if len(names) == 0 {
			t.Fatalf("%s uses no metric", title)
		}
		for _, name := range names {
			if metrics[name] == nil {
				t.Errorf("%s uses %s, which is not served", title, name)
			}
		}
		// The result of a rule has the labels of its first metric.
		for _, match := range label.FindAllStringSubmatch(alert, -1) {
			if name, used := cmp.Or(match[2], names[0]), match[1]+match[3]; !metrics[name][used] {
				t.Errorf("%s uses the label %s, which %s does not have", title, used, name)
			}
		}
	}
}

func TestEachAlertLinksToItsSectionOfTheManual(t *testing.T) {
	sections := map[string]string{} // by anchor
	for section := range strings.SplitSeq(readProjectFile(t, "docs/troubleshooting.md"), "\n## ") {
		title, body, _ := strings.Cut(section, "\n")
		sections[strings.ToLower(strings.NewReplacer(" ", "-", "'", "", ",", "").Replace(title))] = body
	}
	link := regexp.MustCompile(`runbook_url: "https://\S+/docs/troubleshooting\.md#([\w-]+)"`)
	for _, alert := range strings.Split(readProjectFile(t, "contrib/alerts/reapshim.rules.yaml"), "- alert: ")[1:] {
		name, _, _ := strings.Cut(alert, "\n")
		if anchor := link.FindStringSubmatch(alert); anchor == nil || !strings.Contains(sections[anchor[1]], "`"+name+"`") {
			t.Errorf("%s links to %q, where no section names it", name, anchor)
		}
		if !strings.Contains(readProjectFile(t, "docs/metrics.md"), "| `"+name+"` |") {
			t.Errorf("the table of alerts lacks %s", name)
		}
	}
}

func TestManualListsWhatIsServed(t *testing.T) {
	metrics, manual := served(t), strings.ReplaceAll(readProjectFile(t, "docs/metrics.md"), targetLabel, "")
	for _, name := range metricName.FindAllString(manual, -1) {
		if metrics[name] == nil {
			t.Errorf("%s is documented, but not served", name)
		}
	}
	for name := range metrics {
		if metricName.MatchString(name) && !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("%s is served, but not documented", name)
		}
	}
}

func TestRestartingContainerHasOneSeries(t *testing.T) {
	old, current := podContainer("web", "app", 0, 500), podContainer("web", "app", 0, 2)
	old.State, old.Census = record.Stopped, nil
	for _, containers := range [][]record.Target{{old, current}, {current, old}} {
		m := newMetrics()
		m.update(containers, nil, time.Now())
		if got := m.containers[labelsOf(current)].Totals.Collected; got != 2 || testutil.CollectAndCount(m, "reapshim_container_info") != 1 {
			t.Errorf("the series counts %d, want the running container's 2", got)
		}

		m.update(nil, errors.New("no containerd"), time.Now())
		if n := testutil.CollectAndCount(m); n != 0 || testutil.ToFloat64(m.readErrors) != 1 {
			t.Errorf("%d series after a failed survey", n)
		}
	}
}
