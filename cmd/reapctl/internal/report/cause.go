package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/internal/model"
)

// This file says where a leak's zombies come from, and how to stop that.

// maxChains bounds the chains that one finding tells of.
const maxChains = 3

// what says what was seen, and its cause.
func (l leak) what() string {
	p := l.pile()
	zombies := fmt.Sprintf("%s (%s)", Count(p.Zombies, "zombie"), children(p))
	var seen string
	switch {
	case l.parents > 1:
		seen = fmt.Sprintf("%d processes named %q hold %s.", l.parents, p.Name, zombies)
	case l.parents == 1:
		seen = fmt.Sprintf("%q (pid %d) holds %s.", p.Name, p.PID, zombies)
	case p.PID == 0: // only the totals are known
		seen = fmt.Sprintf("%q has left %s, most recently %q.", p.Name, Count(p.Zombies, "zombie"), topChild(p))
	default:
		seen = fmt.Sprintf("%q (pid %d) has left %s.", p.Name, p.PID, zombies)
	}
	return sentences(seen, l.origin())
}

func (l leak) origin() string {
	switch cause := l.cause(); {
	case cause == model.Exec, cause == model.LikelyExec:
		return l.probeOrigin()
	case cause == model.Helpers:
		return fmt.Sprintf("They are orphans of the workload's own helpers (%s): each outlived the process that started it.", chains(l.pile().Chains))
	case cause.Orphans():
		return "They are orphans: each outlived the process that started it, and was left to this one."
	case cause == model.Entrypoint:
		return "They were left by an entrypoint that runs `helper & exec program`: the program does not know of them."
	case l.likelyEntrypoint():
		return "They date from its first seconds, so they may have been left by an entrypoint that runs `helper & exec program`."
	case cause != model.OwnChildren:
		return "They are its own children, or orphans that it adopted as PID 1: none has been seen to start yet."
	case l.proven():
		return "They are its own children, and it does not wait for them."
	case l.outlastsBatch():
		return fmt.Sprintf("They are its own children, and it has been adding to them for %s.", roughly(l.held.SpanSeconds/60))
	case l.verdict() == record.Holding:
		return "They are its own children. It may yet wait for them, as a batch does at its end."
	}
	return "They are its own children, which it had not waited for by then."
}

func chains(all []model.Chain) string {
	var texts []string
	for _, chain := range all[:min(len(all), maxChains)] {
		texts = append(texts, strings.Join(chain.Names, " → "))
	}
	return strings.Join(slices.Compact(texts), "; ")
}

// likelyEntrypoint is the guess for a program whose exec has left no sign.
func (l leak) likelyEntrypoint() bool {
	return l.cause() == "" && l.held.FromStartup && l.largest <= fewHelpers
}

// mayBeOwn reports whether the parent's own code may be at fault.
func (l leak) mayBeOwn() bool { return !l.cause().Orphans() && l.cause() != model.Entrypoint }

func (l leak) fix() string {
	const entrypoint = "Have the script wait for its helper before the exec, or start it as `(helper &)` under an init."
	switch cause := l.cause(); {
	case cause == model.Exec, cause == model.LikelyExec:
		return sentences(l.probeFix(), "An init cures it too:", l.initAdvice())
	case cause.Orphans() && l.pile().PID > 1:
		return "It has made itself a subreaper, so it must wait for any child, with waitpid(-1). No init helps."
	case cause.Orphans():
		return "An init cures it: " + l.initAdvice()
	case cause == model.Entrypoint:
		return entrypoint + " An init alone does not help."
	case l.likelyEntrypoint():
		return sentences(entrypoint, "If the program started them itself:", l.waitAdvice())
	case cause != model.OwnChildren:
		return sentences("If they are orphans, an init cures it:", l.initAdvice(), "If it never waits for children of its own:", l.waitAdvice())
	case l.proven():
		return sentences(l.waitAdvice(), "No init helps.")
	case l.verdict() != record.Holding:
		return sentences("If it never waits for them:", l.waitAdvice(), "No init helps. If it does in the end, it needs a higher limit, or reapshim/collect set to off.")
	}
	return sentences("None, if it waits for them in the end. If it never does:", l.waitAdvice(), "No init helps.")
}

func (l leak) waitAdvice() string {
	advice := language.Advice(l.source().Language)
	if l.mostlyKilled() {
		advice += " These died of a signal: killing a child does not replace the wait."
	}
	return advice
}

func (l leak) mostlyKilled() bool {
	killed := 0
	for _, group := range l.pile().Children {
		killed += group.Killed
	}
	return killed > l.pile().Zombies/2
}

func (l leak) initAdvice() string { return initAdvice(l.c) }

// initAdvice says how a container gets an init, as the end of a sentence.
func initAdvice(c record.Target) string {
	const tini = "give the image one, such as tini, as its entrypoint"
	switch {
	case c.Kind == record.KindUnit, c.Kind == record.KindProcess && c.ID == "":
		return "run the program under one, such as tini."
	case !c.Ours() && c.Pod.Name == "":
		return tini + ", or use --init with Docker or Podman."
	case !c.Ours():
		return tini + ", or run the pod under reapshim with runtimeClassName: reap."
	case c.Init.Reason == "never":
		return "remove the setting init=never and recreate the pod, or " + tini + "."
	case c.Init.Reason == "not-asked":
		return "annotate the pod with reapshim/init: auto, and recreate it."
	case c.Init.Reason == "may-need-pid1":
		return "if the program need not be PID 1, annotate the pod with reapshim/init: always, and recreate it."
	case c.Init.Reason == "":
		return tini + "."
	}
	return fmt.Sprintf("reapshim's was left out (%s), so %s.", c.Init.Reason, tini)
}

// harmOfOne is for orphans that stay for a while, however few.
func (l leak) harmOfOne() string {
	if l.parents == 0 || l.held.PID != 1 || l.cause() != "" && !l.cause().Orphans() {
		return ""
	}
	return "Even one dead orphan hangs a script that polls it with kill -0, and only an init reaps it at once."
}

// callSites returns a heading and a line for each place in the source that may leak.
func callSites(s model.Source, most int) (heading string, lines []string) {
	for _, call := range s.Starts[:min(len(s.Starts), most)] {
		lines = append(lines, fmt.Sprintf("%s:%d, where %s calls %s", call.File, call.Line, call.Function, call.Callee))
	}
	if len(s.Starts) > 1 {
		heading = fmt.Sprintf("%d candidates, the likeliest first:", len(s.Starts))
	}
	return heading, lines
}
