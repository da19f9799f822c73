package shim

import (
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// nodeConfig is shared by a pod's containers.
var nodeConfig = settings.Follow(settings.DefaultPath)

func describeConfigError(err error) string {
	const maxMessage = 512
	return text.Clean(err.Error(), maxMessage)
}

// settingsNow returns c's settings under the node config as it is now, and what is
// wrong with that. The init cannot come or go, so its two keys stay as they were.
func (c *container) settingsNow() (s settings.Settings, configError string) {
	if !c.specRead {
		return c.settings, ""
	}
	config, err := nodeConfig.Load()
	if err != nil {
		// The file may have been meant to keep us away.
		s = c.settings
		s.Disabled = true
		s.Rehearsal = ""
		return s, describeConfigError(err)
	}
	s = config.Resolve(c.annotations)
	s.Init = c.settings.Init
	s.Signals = c.settings.Signals
	return s, ""
}
