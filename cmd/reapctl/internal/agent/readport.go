package agent

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
)

// watched returns the containers of the last reading that the agent collects
// from, for inventory.AddAgentReading.
func (m *metrics) watched() ([]byte, error) {
	m.mu.Lock()
	containers := slices.Collect(maps.Values(m.containers))
	m.mu.Unlock()
	return json.Marshal(slices.DeleteFunc(containers, func(c inventory.Container) bool { return !c.Agent }))
}
