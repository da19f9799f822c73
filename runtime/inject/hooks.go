package inject

import (
	"encoding/json"
	"fmt"
)

// HasHooks reports whether the spec names any OCI hook.
func (b *Bundle) HasHooks() bool {
	var byStage map[string][]json.RawMessage
	_ = json.Unmarshal(b.hooks, &byStage) // there may be none, and the runtime refuses another shape
	for _, hooks := range byStage {
		if len(hooks) > 0 {
			return true
		}
	}
	return false
}

// RemoveHooks replaces the spec on disk by one without hooks, until Revert. A
// container that is created from that spec must never be started.
func (b *Bundle) RemoveHooks() error {
	var spec object
	if err := json.Unmarshal(b.raw, &spec); err != nil {
		return fmt.Errorf("remove the hooks from %s: %w", configName, err)
	}
	delete(spec, "hooks")
	edited, err := json.Marshal(spec)
	if err != nil {
		return fmt.Errorf("remove the hooks from %s: %w", configName, err)
	}
	return b.replace(edited)
}
