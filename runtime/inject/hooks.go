package inject

import (
	"encoding/json"
	"fmt"
)

// HasHooks reports whether the spec names any OCI hook.
func (b *Bundle) HasHooks() bool {
	var spec struct{ Hooks map[string][]json.RawMessage }
	_ = json.Unmarshal(b.raw, &spec) // the runtime will refuse hooks of another shape
	for _, hooks := range spec.Hooks {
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
