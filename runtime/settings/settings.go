// Package settings turns the node's config file and a container's annotations
// into the settings of that one container.
//
// From weakest to strongest: the defaults, the top of the config file, its
// matching rules in order, the pod's annotations, the container's annotations.
// The switches disabled and report-only belong to the node alone. While one of
// them is on, annotations change only what a rehearsal forecasts.
package settings

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reapshim/reapshim/runtime/text"
)

// InitMode says whether our init becomes the container's PID 1.
type InitMode string

// The values of the key "init".
const (
	InitAuto   InitMode = "auto"
	InitAlways InitMode = "always"
	InitNever  InitMode = "never"
)

// SignalMode says which signals the init passes on to the workload.
type SignalMode string

// The values of the key "signals".
const (
	SignalsPID1 SignalMode = "pid1"
	SignalsAll  SignalMode = "all"
)

// CollectMode says when the neglected children of a live parent are collected.
type CollectMode string

// The values of the key "collect".
const (
	CollectAuto    CollectMode = "auto"
	CollectBounded CollectMode = "bounded"
	CollectEager   CollectMode = "eager"
	CollectOff     CollectMode = "off"
)

// Settings is what applies to one container.
type Settings struct {
	// Disabled asks for the stock shim's behaviour: no init and no census.
	Disabled bool
	// LeftAlone, when not empty, says why nothing may be changed about the
	// container. Init is then InitNever and Collect is CollectOff.
	LeftAlone string
	// Rehearsal is set under report-only: it is what Collect would be without that.
	Rehearsal CollectMode
	// BadAnnotation describes an annotation that cannot be used, if there is one.
	BadAnnotation string

	Init       InitMode
	Signals    SignalMode
	Collect    CollectMode
	Grace      time.Duration
	MaxZombies int
	// MaxZombiesSet says that somebody has chosen MaxZombies. Its default
	// applies only under CollectBounded.
	MaxZombiesSet bool
	// LendPids lets the collector raise a pids limit by what zombies take up.
	LendPids bool
}

// Default returns the settings of a container that nobody has configured.
func Default() Settings {
	return Settings{
		Init:       InitAuto,
		Signals:    SignalsPID1,
		Collect:    CollectAuto,
		Grace:      5 * time.Minute,
		MaxZombies: 256,
		LendPids:   true,
	}
}

// Rehearsed returns the settings that the policy would go by without report-only.
func (s Settings) Rehearsed() Settings {
	if s.Rehearsal != "" {
		s.Collect = s.Rehearsal
		s.LeftAlone = ""
		s.Rehearsal = ""
	}
	return s
}

// withReportOnly forbids any change, and keeps the mode for the rehearsal.
func (s Settings) withReportOnly() Settings {
	s.Rehearsal = s.Collect
	s.BadAnnotation = ""
	return s.leftAlone("the node config says report-only")
}

func (s Settings) leftAlone(why string) Settings {
	s.LeftAlone = why
	s.Init = InitNever
	s.Collect = CollectOff
	return s
}

const (
	minGrace = time.Second
	// A year outlasts any container, and adding it to a time cannot overflow.
	maxGrace = 365 * 24 * time.Hour
	// The kernel's PID_MAX_LIMIT: no parent can hold more.
	maxZombies = 1 << 22
)

// A key is one setting, spelled the same in the config file and in annotations.
type key struct {
	name    string
	allowed string
	// set reports whether the value is allowed, and changes s only if it is.
	set func(s *Settings, value string) bool
}

var keys = []key{
	{"init", "auto, always or never", func(s *Settings, v string) bool {
		return choose(&s.Init, v, InitAuto, InitAlways, InitNever)
	}},
	{"signals", "pid1 or all", func(s *Settings, v string) bool {
		return choose(&s.Signals, v, SignalsPID1, SignalsAll)
	}},
	{"collect", "auto, bounded, eager or off", func(s *Settings, v string) bool {
		return choose(&s.Collect, v, CollectAuto, CollectBounded, CollectEager, CollectOff)
	}},
	{"grace", `a duration from 1s to 8760h with its unit, such as "30s" or "5m"`, func(s *Settings, v string) bool {
		d, err := time.ParseDuration(v)
		if err != nil || d < minGrace || d > maxGrace {
			return false
		}
		s.Grace = d
		return true
	}},
	{"max-zombies", "a whole number from 0 to 4194304", func(s *Settings, v string) bool {
		n, err := strconv.Atoi(v)
		if err != nil || n < 0 || n > maxZombies {
			return false
		}
		s.MaxZombies = n
		s.MaxZombiesSet = true
		return true
	}},
}

func choose[T ~string](field *T, value string, allowed ...T) bool {
	if !slices.Contains(allowed, T(value)) {
		return false
	}
	*field = T(value)
	return true
}

func findKey(name string) (key, bool) {
	i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
	if i < 0 {
		return key{}, false
	}
	return keys[i], true
}

func keyNames() []string {
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = k.name
	}
	return names
}

// apply ignores the white space that YAML's block scalars leave around a value.
func (k key) apply(s *Settings, value string) error {
	if !k.set(s, strings.TrimSpace(value)) {
		return fmt.Errorf("%s is not allowed: use %s", quote(value), k.allowed)
	}
	return nil
}

// quote bounds text that ends up in logs and in a pod's status.
func quote(s string) string {
	return `"` + text.Clean(s, 100) + `"`
}
