package plan

import (
	"maps"
	"slices"
	"strings"
)

// A draft is the node's files on their way to the goal.
type draft struct {
	node  Node
	goal  Goal
	files map[string]string
}

// changes puts templates last, so that one never imports a drop-in of ours
// that is out of date. The rendered config is k3s's to write.
func (d *draft) changes() []Change {
	all := maps.Clone(d.files)
	maps.Copy(all, d.node.Files)
	var files, templates []Change
	for _, path := range slices.Sorted(maps.Keys(all)) {
		c := Change{Path: path, Before: lookup(d.node.Files, path), After: lookup(d.files, path)}
		switch {
		case Same(c.Before, c.After) || d.node.Rendered() && path == d.node.Config:
		case strings.HasSuffix(path, ".tmpl"):
			templates = append(templates, c)
		default:
			files = append(files, c)
		}
	}
	return append(files, templates...)
}

func lookup(files map[string]string, path string) *string {
	if text, ok := files[path]; ok {
		return &text
	}
	return nil
}

// Same reports whether two files have the same text, or are both missing.
func Same(a, b *string) bool {
	return a == b || a != nil && b != nil && *a == *b
}

// clean takes what is ours out of every file that containerd loads, and
// returns the config that is left. Other tools copy handlers into files of
// their own, so any file may hold some.
func (d *draft) clean() (config, error) {
	for _, path := range d.node.Loaded {
		text, ok := d.files[path]
		// What is left in a rendered config comes from lines of the user's.
		if !ok || d.node.Rendered() && path == d.node.Config {
			continue
		}
		if text, gone := removeOurs(text, d.goal, d.node.Release); gone {
			delete(d.files, path)
		} else {
			d.files[path] = text
		}
	}
	c, err := readConfig(d.node, d.files)
	if err != nil {
		return c, refuse("reapshim's settings must be taken out by hand; without them %v", err)
	}
	if refusal := c.admits(d.goal); refusal != nil {
		return c, refusal
	}
	return c, nil
}

// cannotEdit is the refusal that tells the user what to add instead.
func (d *draft) cannotEdit(c config, path, why string) error {
	if d.goal.Handler != Active {
		return refuse("cannot edit %s safely: %s. Remove the handler reap and every mention of %s by hand, then run this again", path, why, d.goal.Shim)
	}
	r := refuse("cannot edit %s safely: %s", path, why)
	r.ByHand = c.settings(d.goal)
	return r
}
