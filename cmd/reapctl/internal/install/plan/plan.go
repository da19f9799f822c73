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
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/internal/shimname"
)

const (
	// HandlerName is our CRI handler, which a RuntimeClass names.
	HandlerName = "reap"
	// DefaultHandlerName is our handler for pods with no RuntimeClass, where the
	// runc handler cannot be changed.
	DefaultHandlerName = "reap-default"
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

// Init says which pods of the node's default handler get our init.
type Init string

// The values of Init.
const (
	InitOnRequest Init = "on-request" // those whose settings ask for it
	InitAll       Init = "all"
	// InitInherited is InitAll on a node that was set up before there was a choice.
	InitInherited Init = ""
)

// Goal is what containerd's config is to say.
type Goal struct {
	Handler State  `json:"handler"`
	Default bool   `json:"default"`        // pods with no RuntimeClass get our shim too
	Shim    string `json:"shim"`           // its path, which also marks a setting as ours
	Init    Init   `json:"init,omitempty"` // counts only with Default
	// OtherShim is the path that the shim has moved from, or that an unfinished
	// or undone move was to give it. No handler is to run it, but it is ours.
	OtherShim string `json:"otherShim,omitempty"`
}

// LinkTo returns the path of the link by which a default handler starts shim.
func LinkTo(shim string) string { return filepath.Join(filepath.Dir(shim), shimname.Default) }

// UsesLink reports whether the default handler is to start the shim by its link.
func (g Goal) UsesLink() bool { return g.Default && g.Init == InitOnRequest }

// DefaultShim returns the path that the default handler is to run.
func (g Goal) DefaultShim() string {
	if g.UsesLink() {
		return LinkTo(g.Shim)
	}
	return g.Shim
}

// Paths lists every path at which the node may have a shim of this install. A
// link comes before its binary, which is the order in which to remove them.
func (g Goal) Paths() (paths []string) {
	for _, binary := range g.Binaries() {
		paths = append(paths, LinkTo(binary), binary)
	}
	return paths
}

// Binaries is Paths without the links.
func (g Goal) Binaries() []string {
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
	hidden := goal.Handler != Active && len(node.Naming(goal.Paths()...)) > 0
	// On k3s and rke2, check the templates even if the config is right: they may
	// have changed since it was rendered.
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
		return nil, nil // we cannot edit this config, but the user has added the handler by hand
	default:
		return nil, err
	}
}

// Naming lists the files that name one of these shims, but for a rendered
// config, which only repeats a template.
func (n Node) Naming(shims ...string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.Files)), func(path string) bool {
		names := slices.ContainsFunc(shims, func(shim string) bool { return strings.Contains(n.Files[path], shim) })
		return !names || n.Rendered() && path == n.Config
	})
}

// Handlers returns the CRI handlers that the node's files describe.
func (n Node) Handlers() (Handlers, error) {
	c, err := readConfig(n, n.Files)
	return c.handlers(), err
}
