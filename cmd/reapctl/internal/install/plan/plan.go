// Package plan decides how a node's config files must change. It is pure: it
// takes their text and returns their new text, or refuses with a reason.
//
// Every plan first takes out what an earlier one put in, and then adds what
// the goal needs. So install, upgrade and uninstall are one operation, and need
// no copy of an old file that would undo the user's later edits.
package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	// HandlerName is our CRI handler, which a RuntimeClass names.
	HandlerName = "reap"
	// Annotations is the pattern that lets pods' settings through to the shim.
	Annotations = "reapshim/*"

	stockHandler = "runc"
	runcType     = "io.containerd.runc.v2"
)

// State says what the handler "reap" is to be.
type State string

// The states of the handler.
const (
	Absent State = "absent"
	Active State = "active"
	// Retired keeps the name for pods that carry it, and gives it the stock
	// shim. Without the name their exec probes and stats would fail.
	Retired State = "retired"
)

// Goal is what containerd's config is to say.
type Goal struct {
	Handler State  `json:"handler"`
	Default bool   `json:"default"` // pods with no RuntimeClass get our shim too
	Shim    string `json:"shim"`    // its path, which also marks a setting as ours
	// OtherShim is the path that the shim has moved from, or that an unfinished
	// or undone move was to give it. No handler is to run it, but it is ours.
	OtherShim string `json:"otherShim,omitempty"`
}

// Paths lists every path at which the node may have a shim of this install.
func (g Goal) Paths() []string {
	if g.OtherShim == "" {
		return []string{g.Shim}
	}
	return []string{g.Shim, g.OtherShim}
}

// Owns reports whether the shim at path belongs to this install.
func (g Goal) Owns(path string) bool { return slices.Contains(g.Paths(), path) }

// Node is all that a plan depends on.
type Node struct {
	Release Release
	// Config is the path of containerd's root config file, which may not exist.
	Config string
	// Loaded lists the files that containerd reads, in its order.
	Loaded []string
	// Files holds the text of those, and of the ones that Related names and
	// that exist.
	Files map[string]string
}

// Change is one file's change. Nil stands for no file.
type Change struct {
	Path   string  `json:"path"`
	Before *string `json:"before"`
	After  *string `json:"after"`
}

// Refusal is the error for a config that cannot be edited safely.
type Refusal struct {
	Reason string
	// ByHand, if set, holds the settings to add to the config instead.
	ByHand string
}

func (r *Refusal) Error() string {
	if r.ByHand == "" {
		return r.Reason
	}
	return r.Reason + "\n\nTo install by hand, put the shim at the path below, add these settings to containerd's config, and restart it:\n\n" +
		strings.TrimSuffix(r.ByHand, "\n")
}

func refuse(format string, args ...any) *Refusal {
	return &Refusal{Reason: fmt.Sprintf(format, args...)}
}

// Make returns the changes that lead to the goal. They are in an order in which
// containerd can start after each one.
func Make(node Node, goal Goal) ([]Change, error) {
	if err := node.Release.CheckRuntimePath(); err != nil && goal.Handler == Active {
		return nil, err
	}
	now, err := readConfig(node, node.Files)
	if err != nil && !node.mayClash() {
		return nil, err
	}
	reached := err == nil && now.handlers().Check(goal) == nil
	// A setting that an import hides comes back when the import goes, and must
	// not name a shim that uninstall has removed by then.
	hidden := goal.Handler != Active && len(node.Naming(goal)) > 0
	// A rendered config says nothing about what will be rendered next.
	if reached && !hidden && !node.Rendered() {
		return nil, nil
	}

	d := &draft{node: node, goal: goal, files: map[string]string{}}
	for path, text := range node.Files {
		d.files[path] = text
	}
	if node.Rendered() {
		err = d.editRendered()
	} else {
		err = d.editPlain()
	}
	switch {
	case err == nil:
		return d.changes(), nil
	case reached && goal.Handler == Active:
		return nil, nil // by hand, after an earlier refusal
	default:
		return nil, err
	}
}

// Naming lists the files that name one of the goal's shims, but for a rendered
// config, which only repeats a template.
func (n Node) Naming(goal Goal) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.Files)), func(path string) bool {
		names := slices.ContainsFunc(goal.Paths(), func(shim string) bool { return strings.Contains(n.Files[path], shim) })
		return !names || n.Rendered() && path == n.Config
	})
}

// Handlers returns the CRI handlers that the node's files describe.
func (n Node) Handlers() (Handlers, error) {
	c, err := readConfig(n, n.Files)
	return c.handlers(), err
}
