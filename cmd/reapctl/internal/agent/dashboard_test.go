package agent

import (
	"encoding/json"
	"regexp"
	"testing"
)

func TestDashboardUsesWhatIsServed(t *testing.T) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal([]byte(readProjectFile(t, "contrib/chart/files/dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("no panels: %v", err)
	}
	var queries []string
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, variable.Query)
		}
	}
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets[0].Expr+" "+panel.Targets[0].LegendFormat)
	}

	metrics := served(t)
	label := regexp.MustCompile(`(\w+)=~|\{\{(\w+)\}\}|by \((\w+)|, (\w+)\)`)
	for _, query := range queries {
		names := metricName.FindAllString(query, -1)
		if len(names) == 0 {
			t.Errorf("%s uses no metric", query)
		}
		for _, name := range names {
			if metrics[name] == nil {
				t.Errorf("%s uses %s, which is not served", query, name)
			}
			for _, match := range label.FindAllStringSubmatch(query, -1) {
				if used := match[1] + match[2] + match[3] + match[4]; !metrics[name][used] {
					t.Errorf("%s uses the label %s, which %s does not have", query, used, name)
				}
			}
		}
	}
}
