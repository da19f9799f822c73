package record

import (
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Probe is a command that is run in a container again and again.
type Probe struct {
	// Kind is "liveness", "readiness", "startup" or "healthcheck".
	Kind string `json:"kind"`
	// Command is raw, and may hold passwords. Show only SafeCommand.
	Command []string `json:"command"`
}

// MarshalJSON writes the SafeCommand, so that no record carries a probe's secrets.
func (p Probe) MarshalJSON() ([]byte, error) {
	type plain Probe
	return json.Marshal(plain{p.Kind, p.SafeCommand()})
}

const (
	omitted  = "..."
	maxWords = 12
)

var (
	programName = regexp.MustCompile(`^[A-Za-z_./][A-Za-z0-9_./+-]{0,127}$`)
	shellFlags  = regexp.MustCompile(`^-[ceilux]{1,4}$`)
	timeoutArgs = regexp.MustCompile(`^(-[kstv]|--foreground|--preserve-status|[0-9.]{1,6}[smhd]?|(SIG)?(KILL|TERM|INT|QUIT|HUP))$`)
)

// wrappers run another program. Each has the arguments that may stand before it.
var wrappers = map[string]*regexp.Regexp{
	"sh": shellFlags, "ash": shellFlags, "bash": shellFlags, "dash": shellFlags,
	"timeout": timeoutArgs, "busybox": nil, "env": nil, "exec": nil,
}

// SafeCommand returns the command up to the first program that is no wrapper, such
// as `timeout 1 redis-cli ...`. Any other word may be a password, and ends it.
func (p Probe) SafeCommand() []string {
	safe := []string{}
	var allowed *regexp.Regexp
	wantsProgram := true
	shown := 0
	for i, argument := range p.Command {
		words := []string{argument}
		isScript := i > 0 && shellFlags.MatchString(p.Command[i-1]) && !shellFlags.MatchString(argument)
		if isScript {
			words = strings.Fields(argument)
		}
		for j, word := range words {
			shown++
			switch {
			case shown <= maxWords && allowed != nil && allowed.MatchString(word):
			case shown <= maxWords && wantsProgram && programName.MatchString(word):
				allowed, wantsProgram = wrappers[path.Base(word)]
			default:
				return append(safe, strings.Join(append(slices.Clone(words[:j]), omitted), " "))
			}
		}
		safe = append(safe, strings.Join(words, " "))
		if isScript { // what follows are the script's arguments
			allowed = nil
			wantsProgram = false
		}
	}
	return safe
}
