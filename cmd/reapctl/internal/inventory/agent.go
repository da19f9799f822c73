package inventory

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/settings"
)

// AddAgentReading adds to a fresh reading what only the agent knows: that it
// watches a container, what it has collected, and what it last decided. reading
// holds the agent's own containers as JSON.
func AddAgentReading(containers []Container, reading io.Reader) error {
	var watched []Container
	if err := json.NewDecoder(reading).Decode(&watched); err != nil {
		return fmt.Errorf("decode the agent's reading: %w", err)
	}
	for i := range containers {
		c := &containers[i]
		at := slices.IndexFunc(watched, func(w Container) bool { return w.Agent && w.ID == c.ID && w.Namespace == c.Namespace })
		if at < 0 {
			continue
		}
		w := watched[at]
		c.Agent, c.Refusal, c.Settings, c.Totals, c.LastCollected = true, w.Refusal, w.Settings, w.Totals, w.LastCollected
		if c.Census == nil {
			continue
		}
		var decided []model.Pile
		if w.Census != nil {
			decided, c.ForkRecordError, c.LoanError = w.Parents, w.ForkRecordError, w.LoanError
		}
		for j := range c.Parents {
			p := &c.Parents[j]
			p.Reason, p.Detail = string(policy.Young), "they were not there at the agent's last reading"
			if c.Settings != nil && c.Settings.Collect == string(settings.CollectOff) {
				p.Reason, p.Detail = string(policy.Off), "collect is off"
			}
			if at := slices.IndexFunc(decided, func(d model.Pile) bool { return d.HostPID == p.HostPID }); at >= 0 {
				d := decided[at]
				p.Due, p.Reason, p.Detail, p.Skip, p.Shape, p.Evidence = min(d.Due, p.Zombies), d.Reason, d.Detail, d.Skip, d.Shape, d.Evidence
			}
		}
	}
	return nil
}
