package settings

import (
	"encoding/json"
	"time"
)

// jsonSettings is how Settings stand in reapctl's JSON output.
type jsonSettings struct {
	Disabled     bool        `json:"disabled"`
	LeftAlone    string      `json:"left_alone,omitempty"`
	Init         InitMode    `json:"init"`
	Signals      SignalMode  `json:"signals"`
	Collect      CollectMode `json:"collect"`
	GraceSeconds float64     `json:"grace_seconds"`
	MaxZombies   int         `json:"max_zombies"`
	Rehearsal    CollectMode `json:"rehearsal,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (s Settings) MarshalJSON() ([]byte, error) {
	return json.Marshal(jsonSettings{s.Disabled, s.LeftAlone, s.Init, s.Signals, s.Collect, s.Grace.Seconds(), s.MaxZombies, s.Rehearsal})
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Settings) UnmarshalJSON(data []byte) error {
	var j jsonSettings
	err := json.Unmarshal(data, &j)
	*s = Settings{
		Disabled: j.Disabled, LeftAlone: j.LeftAlone, Init: j.Init, Signals: j.Signals, Collect: j.Collect,
		Grace: time.Duration(j.GraceSeconds * float64(time.Second)), MaxZombies: j.MaxZombies, Rehearsal: j.Rehearsal,
	}
	return err
}
