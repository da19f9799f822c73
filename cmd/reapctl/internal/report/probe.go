package report

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

// This file tells which probe or health check has left some orphans.

const (
	healthCheck = "healthcheck"
	// maxProbes is how many a container can have.
	maxProbes = 3
)

// probes returns the container's probes that fit the zombies best.
func (l leak) probes() (best []record.Probe) {
	p := l.pile()
	all := l.c.Probes[:min(len(l.c.Probes), maxProbes)]
	switch l.cause() {
	case model.Exec:
		fitting := map[string]bool{}
		for _, chain := range p.Chains[:min(len(p.Chains), maxChains)] {
			started := slices.DeleteFunc(slices.Clone(all), func(probe record.Probe) bool { return !mayStart(probe, chain) })
			for _, probe := range bestFit(started, chain.Names) {
				fitting[probe.Kind] = true
			}
		}
		best = slices.DeleteFunc(slices.Clone(all), func(probe record.Probe) bool { return !fitting[probe.Kind] })
	case model.LikelyExec:
		best = bestFit(all, []string{topChild(p)})
	}
	// A startup probe has long ended while a leak goes on.
	if len(best) > 1 && l.perMinute() > 0 {
		best = slices.DeleteFunc(best, func(probe record.Probe) bool { return probe.Kind == "startup" })
	}
	return best
}

// mayStart reports whether a probe's first program is the one that a chain began with.
func mayStart(probe record.Probe, chain model.Chain) bool {
	return len(probe.Command) > 0 && len(chain.Names) > 0 && processName(probe.Command[0]) == chain.Names[0]
}

// bestFit returns the probes whose commands have the most of some names.
func bestFit(probes []record.Probe, names []string) (best []record.Probe) {
	most := 0
	for _, probe := range probes {
		words := strings.FieldsFunc(strings.Join(probe.Command, " "), func(r rune) bool { return strings.ContainsRune(" \t\n;&|()`\"'", r) })
		fit := 0
		for _, name := range names {
			if slices.ContainsFunc(words, func(word string) bool { return processName(word) == name }) {
				fit++
			}
		}
		if fit > most {
			most = fit
			best = nil
		}
		if fit == most {
			best = append(best, probe)
		}
	}
	return best
}

// processName returns what the kernel calls a process that runs a file.
func processName(file string) string {
	const longest = 15
	name := path.Base(file)
	return name[:min(len(name), longest)]
}

func (l leak) probeOrigin() string {
	var named []string
	for _, probe := range l.probes() {
		kind := probe.Kind + " probe"
		if probe.Kind == healthCheck {
			kind = "health check"
		}
		named = append(named, fmt.Sprintf("the %s `%s`", kind, strings.Join(probe.SafeCommand(), " ")))
	}
	which := strings.Join(named, " or ")
	unnamed := "a health check"
	if l.c.Pod.Name != "" {
		unnamed = "an exec probe"
	}
	switch {
	case l.cause() == model.LikelyExec && which == "":
		return fmt.Sprintf("They look like the orphans that %s leaves behind.", unnamed)
	case l.cause() == model.LikelyExec:
		return fmt.Sprintf("They look like orphans that %s leaves behind.", which)
	case which != "":
		return fmt.Sprintf("They are orphans that %s leaves behind.", which)
	case len(l.c.Probes) > 0:
		return fmt.Sprintf("They are orphans of %s, which is run in the container from outside, but not as %s.", l.execCommands(), unnamed)
	}
	return fmt.Sprintf("They are orphans of %s, which is run in the container from outside, as %s is.", l.execCommands(), unnamed)
}

// execCommands names the commands from outside by their programs, which is all that
// the record of forks has.
func (l leak) execCommands() string {
	var commands []string
	all := l.pile().Chains
	for _, chain := range all[:min(len(all), maxChains)] {
		command := "`" + strings.Join(chain.Exec, " ... ") + "`"
		if len(chain.Names) > len(chain.Exec) || !slices.Equal(chain.Names, chain.Exec[:len(chain.Names)]) {
			command += " (" + strings.Join(chain.Names, " → ") + ")"
		}
		commands = append(commands, command)
	}
	return strings.Join(commands, " or ")
}

// probeFix says how to change the command.
func (l leak) probeFix() string {
	limit := "the health check's own timeout"
	if l.c.Pod.Name != "" {
		limit = "the probe's timeoutSeconds"
	}
	switch {
	case topChild(l.pile()) == "timeout":
		return fmt.Sprintf("Take `timeout` out of the command, and set %s instead: busybox's leaves a process behind on every call.", limit)
	case l.mostlyKilled():
		return fmt.Sprintf("The command is killed before its children end. Raise %s, and have a shell start its last program with exec.", limit)
	}
	return fmt.Sprintf("Have the command wait for all that it starts: no `&`, and exec for a shell's last program. If it runs out of time, raise %s.", limit)
}
