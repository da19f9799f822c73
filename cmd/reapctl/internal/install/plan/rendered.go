package plan

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
)

// RenderedConfig is where k3s and rke2 write containerd's config at every
// start, below their data directory.
const RenderedConfig = "agent/etc/containerd/config.toml"

const (
	oldTemplate = "config.toml.tmpl"
	newTemplate = "config-v3.toml.tmpl" // hides the old one, from containerd 2.0 on
	oldDropIns  = "config.toml.d"
	newDropIns  = "config-v3.toml.d"
	// Drop-ins are read in order of name, and the last one wins.
	dropInName = "zz-reapshim.toml"
	dropInNote = "# Written by reapctl install, which replaces this file. reapctl uninstall removes it.\n"
)

// Rendered reports whether k3s or rke2 writes the node's config.
func (n Node) Rendered() bool { return DataDir(n.Config) != "" }

// DataDir returns the data directory of the k3s or rke2 that renders this config
// file, or "" if none does.
func DataDir(config string) string {
	if dir, ok := strings.CutSuffix(config, "/"+RenderedConfig); ok {
		return filepath.Clean(dir + "/")
	}
	return ""
}

// Related names the files that a plan needs besides those that containerd loads.
func (n Node) Related() []string {
	if !n.Rendered() {
		return nil
	}
	return []string{n.beside(oldTemplate), n.beside(newTemplate), n.beside(oldDropIns, dropInName), n.beside(newDropIns, dropInName)}
}

func (n Node) beside(names ...string) string {
	return filepath.Join(filepath.Dir(n.Config), filepath.Join(names...))
}

// template returns the template that k3s renders, or the one to create.
func (n Node) template() string {
	_, hasOld := n.Files[n.beside(oldTemplate)]
	_, hasNew := n.Files[n.beside(newTemplate)]
	if n.Release.v1() || hasOld && !hasNew {
		return n.beside(oldTemplate)
	}
	return n.beside(newTemplate)
}

// changesVersion reports whether the next start uses the other base template
// than the one that gave this version.
func (n Node) changesVersion(rendered int64) bool {
	text, exists := n.Files[n.template()]
	return (!exists || usesBase(text)) && (n.template() == n.beside(newTemplate)) != (rendered >= 3)
}

// mayClash reports whether the rendered config is broken and holds lines of ours,
// which may repeat a later table of the user's. editRendered reads it without them.
func (n Node) mayClash() bool {
	_, err := tomltext.Decode(n.Files[n.Config])
	return err != nil && n.Rendered() && hasOurs(n.Files[n.Config])
}

// editRendered never copies the rendered config into a template, where it would
// go stale at the next upgrade. It uses a drop-in where one works, and otherwise
// adds tables after the base template.
func (d *draft) editRendered() error {
	c, err := d.cleanRendered()
	if err != nil {
		return err
	}
	if d.goal.Handler == Absent {
		if err := c.handlers().Check(d.goal); err != nil {
			return d.cannotEdit(c, d.node.template(), err.Error())
		}
		return nil
	}

	if d.node.changesVersion(c.version) {
		return refuse("a template has come or gone since %s was rendered, and the next start changes its version: restart k3s or rke2 first", d.node.Config)
	}

	dir := d.node.beside(newDropIns)
	if c.version < 3 {
		dir = d.node.beside(oldDropIns)
	}
	pattern := filepath.Join(dir, "*.toml")
	if c.version < 2 || strings.ContainsAny(dir, `*?[\{"`) {
		return d.cannotEdit(c, d.node.template(), "it renders config version 1, or lies in a directory whose name a pattern cannot hold")
	}
	// Once the template is in use it stays in use, so that an upgrade of k3s
	// gives the next run nothing to change and no reason to restart.
	inUse := hasOurs(d.node.Files[d.node.template()])
	imported := slices.Contains(Imports(d.node.Release, d.node.Config, d.files[d.node.Config]), pattern)
	merges := !d.node.Release.v1()

	switch {
	case merges && imported && !inUse:
	case merges && c.version >= 3:
		err = d.editTemplate(c, func(text string) (string, error) { return addImport(text, pattern, d.files[d.node.Config]) })
	default:
		return d.addTables(c)
	}
	d.files[filepath.Join(dir, dropInName)] = fmt.Sprintf("%sversion = %d\n\n%s", dropInNote, c.version, c.settings(d.goal))
	return err
}

// cleanRendered cleans the rendered config too, in memory, to see it as k3s
// would render it without us.
func (d *draft) cleanRendered() (config, error) {
	for _, path := range append(d.node.Related(), d.node.Config) {
		text, ok := d.files[path]
		if !ok {
			continue
		}
		if filepath.Base(path) == dropInName {
			delete(d.files, path)
			continue
		}
		text, err := removeBlocks(text)
		if err != nil {
			return config{}, refuse("cannot edit %s safely: %v", path, err)
		}
		d.files[path] = removeImport(text)
		if text == createdTemplate {
			delete(d.files, path)
		}
	}
	path := d.node.template()
	if err := checkTemplate(d.files[path]); err != nil {
		return config{}, refuse("%s is not a valid template, so the node would not start again: %v", path, err)
	}
	c, err := d.clean()
	if err == nil && d.goal.Handler != Absent && namesHandler.MatchString(d.files[path]) {
		return c, refuse("%s has a handler named reap that reapctl did not write: remove it first, or keep managing it by hand", path)
	}
	return c, err
}

func (d *draft) editTemplate(c config, edit func(string) (string, error)) error {
	path := d.node.template()
	text, exists := d.files[path]
	if !exists {
		// The base template came to k3s between its containerd 1.7.1 and 1.7.3.
		if d.node.Release.before(1, 7, 3) {
			return d.cannotEdit(c, path, "this release of k3s or rke2 may have no base template to extend")
		}
		text = createdTemplate
	}
	text, err := edit(text)
	if err == nil {
		err = checkTemplate(text)
	}
	if err != nil {
		return d.cannotEdit(c, path, err.Error())
	}
	d.files[path] = keepIfSame(d.node.Files[path], text)
	return nil
}

// addTables can add only tables that no base template has, in this release or a
// later one: a repeated table stops containerd.
func (d *draft) addTables(c config) error {
	if d.goal.Default && !slices.Equal(c.section, oldSection) {
		return refuse("%s renders config version 2, but the handlers are in the tables of version 3: use one version for both, or install without --default", d.node.template())
	}
	if c.home != d.node.Config {
		return d.cannotEdit(c, d.node.template(), c.home+" replaces all of its CRI settings")
	}
	clone := c.clone(d.goal)
	tables := tomltext.Format(c.key(HandlerName), clone)
	if d.goal.Default {
		name := HandlerName
		if d.goal.UsesLink() {
			name = DefaultHandlerName
			clone["runtime_path"] = d.goal.DefaultShim()
			tables += tomltext.Format(c.key(name), clone)
		}
		// 1.x obeys the first and ignores the second, and 2.x does the reverse.
		tables += tomltext.Format(oldSection.With("default_runtime"), clone) +
			tomltext.Format(newSection, tomltext.Table{"default_runtime_name": name})
	}
	if _, err := tomltext.Decode(tomltext.Append(d.files[d.node.Config], tables)); err != nil || strings.Contains(tables, "{{") {
		return d.cannotEdit(c, d.node.template(), "the tables to add would clash with those that it has")
	}
	return d.editTemplate(c, func(text string) (string, error) {
		if usesBase(text) && c.stockFile == d.node.Config {
			// k3s chooses this value at every start, so the template must not fix it.
			tables = systemdCgroup.ReplaceAllString(tables, "SystemdCgroup = {{ .SystemdCgroup }}")
		}
		return tomltext.Append(text, block(tables)), nil
	})
}
