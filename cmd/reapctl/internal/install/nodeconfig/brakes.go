package nodeconfig

import (
	"fmt"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
	"github.com/reapshim/reapshim/runtime/settings"
)

// chartLine is what reportOnly stands for. It differs from the installer's line,
// which the pod's `reapctl install` takes out at each start.
const chartLine = "report-only = true # added by the reapshim chart's value reportOnly\n"

// brakes says which report-only lines a node config has. They are no part of the
// file's own text, so that adding one is not taken for an edit by hand.
type brakes struct{ chart, installer bool }

// withoutBrakes returns a file's own text, which is nil if it has only those lines.
func withoutBrakes(file *string) (own *string, found brakes) {
	if file == nil {
		return nil, found
	}
	rest, had := tomltext.Remove(*file, chartLine)
	found.chart = had
	if had && rest == "" {
		return nil, found
	}
	found.installer = plan.HasReportOnly(&rest)
	own, _ = plan.ReportOnly(&rest, false) // only adding the line can fail
	return own, found
}

// addTo returns the file with one of the lines, if any is wanted. The chart's takes
// the place of the installer's, which is how earlier charts set reportOnly. It
// comes even with an error, in a file that is broken, so that nothing is collected.
func (b brakes) addTo(own *string) (*string, error) {
	if !b.chart && !b.installer {
		return own, nil
	}
	if !b.chart {
		return plan.ReportOnly(own, true)
	}
	text := ""
	if own != nil {
		text = *own
	}
	config, err := settings.Parse([]byte(text))
	if err == nil && config.ReportOnly() {
		return own, nil
	}
	// A broken file gets the line too, for the moment when someone mends it.
	text = tomltext.Prepend(text, chartLine)
	if _, after := settings.Parse([]byte(text)); err == nil && after != nil {
		return &text, fmt.Errorf("the node's %s cannot take the value reportOnly: remove its own line report-only = false: %w", settings.DefaultPath, after)
	}
	return &text, nil
}
