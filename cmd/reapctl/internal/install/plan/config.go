package plan

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
)

// The table that holds "runtimes", in config version 2 and in later ones.
var (
	oldSection = tomltext.Key{"plugins", "io.containerd.grpc.v1.cri", "containerd"}
	newSection = tomltext.Key{"plugins", "io.containerd.cri.v1.runtime", "containerd"}
)

// config is what containerd makes of its files.
type config struct {
	version int64 // the root file's; 0 if it has none
	section tomltext.Key
	merged  tomltext.Table // the section, from all files together

	// home is the file in which a new handler takes effect.
	home string
	// stockFile has the last word on the runc handler; "" if no file has it.
	stockFile string
}

// readConfig follows containerd's loader through the files in node.Loaded.
func readConfig(node Node, files map[string]string) (config, error) {
	c := config{home: node.Config}
	trees := map[string]tomltext.Table{}
	for _, path := range node.Loaded {
		tree, err := tomltext.Decode(files[path])
		if err != nil {
			return c, fmt.Errorf("%s is not valid TOML, so containerd would not start again: %w", path, err)
		}
		trees[path] = tree
	}
	c.version, _ = trees[node.Config]["version"].(int64)
	c.section = sectionOf(node.Release, c.version, trees[node.Config])

	for _, path := range node.Loaded {
		tree, section := trees[path], c.section
		if path != node.Config && node.Release.mergesImports() && tomltext.At(tree, section...) == nil {
			version, _ := tree["version"].(int64)
			section = sectionOf(node.Release, version, tree)
		}
		if !node.Release.mergesImports() && tomltext.At(tree, section[:2]...) != nil {
			c.merged, c.home, c.stockFile = nil, path, ""
		}
		c.merged = tomltext.Merge(c.merged, tomltext.At(tree, section...))
		if tomltext.At(tree, section.With("runtimes", stockHandler)...) != nil {
			c.stockFile = path
		}
	}
	return c, nil
}

func sectionOf(release Release, version int64, tree tomltext.Table) tomltext.Key {
	switch {
	case release.v1():
		return oldSection
	case version >= 3 || tomltext.At(tree, newSection.With("runtimes")...) != nil:
		// Migration keeps the new table "runtimes" and drops the old one.
		return newSection
	case version == 2 || tomltext.At(tree, oldSection[:2]...) != nil:
		return oldSection
	default:
		return newSection
	}
}

func (c config) key(handler string) tomltext.Key { return c.section.With("runtimes", handler) }

func (c config) defaultName() string {
	name, _ := c.merged["default_runtime_name"].(string)
	return cmp.Or(name, stockHandler)
}

// builtIn is the part of containerd's own runc handler that has any effect.
// With no options at all, a kubelet would guess the cgroup driver.
func builtIn() tomltext.Table {
	return tomltext.Table{"runtime_type": runcType, "options": tomltext.Table{"SystemdCgroup": false}}
}

func (c config) stock() tomltext.Table {
	written := tomltext.At(c.merged, "runtimes", stockHandler)
	base := builtIn()
	for name := range tomltext.At(written, "options") {
		if fold(name) == "systemdcgroup" { // containerd takes other cases too
			delete(base, "options")
		}
	}
	return tomltext.Merge(base, written)
}

func (c config) handlers() Handlers {
	runtimes := tomltext.Merge(tomltext.At(c.merged, "runtimes"), tomltext.Table{stockHandler: c.stock()})
	return NewHandlers(c.defaultName(), runtimes)
}

// clone returns our handler: a new one inherits nothing, so it repeats runc's.
func (c config) clone(goal Goal) tomltext.Table {
	t := c.stock()
	t["pod_annotations"] = c.annotations()
	if goal.Handler == Active {
		t["runtime_path"] = goal.Shim
	}
	return t
}

// override returns the keys that give the runc handler our shim.
func (c config) override(goal Goal) tomltext.Table {
	return tomltext.Table{"runtime_path": goal.Shim, "pod_annotations": c.annotations()}
}

func (c config) annotations() []string {
	patterns := tomltext.Strings(c.stock()["pod_annotations"])
	if !slices.Contains(patterns, Annotations) {
		patterns = append(patterns, Annotations)
	}
	return patterns
}

// settings returns all that the goal adds, as a file of its own would say it.
func (c config) settings(goal Goal) string {
	text := tomltext.Format(c.key(HandlerName), c.clone(goal))
	if goal.Default {
		text += tomltext.Format(c.key(stockHandler), c.override(goal))
	}
	return text
}

// admits says why the goal cannot be had on this config, which holds nothing
// of ours.
func (c config) admits(goal Goal) *Refusal {
	handlers, stock := c.handlers(), c.stock()
	if handlers.Default == HandlerName && !goal.Default {
		if _, foreign := handlers.ByName[HandlerName]; !foreign {
			return refuse(`the config has default_runtime_name = "reap", which reapctl did not write: remove that line first`)
		}
	}
	if goal.Handler == Absent {
		return nil
	}
	_, taken := handlers.ByName[HandlerName]
	switch {
	case taken:
		return refuse("the config already has a handler named reap that reapctl cannot change: remove it first, or keep managing it by hand")
	case stock["runtime_type"] != runcType:
		return refuse("the runc handler has runtime_type = %s, and reapshim stands in for %s only", tomltext.Value(stock["runtime_type"]), runcType)
	case !isStockShim(handlers.ByName[stockHandler].Path):
		return refuse("the runc handler already runs another shim, %s", handlers.ByName[stockHandler].Path)
	case goal.Default && handlers.Default != stockHandler && handlers.Default != HandlerName:
		return refuse("the node's default handler is %s, not runc, so --default would not reach its pods: install without it", handlers.Default)
	case goal.Handler == Active && handlers.ByName[handlers.Default].SystemdCgroup() && !handlers.ByName[stockHandler].SystemdCgroup():
		return refuse("the default handler, %s, has SystemdCgroup = true and runc does not, so a copy of runc would have the wrong cgroup driver: set it in runc's options too, and restart containerd", handlers.Default)
	case goal.Default && newHandler(tomltext.At(c.merged, "default_runtime")).settings["runtimetype"] != "":
		return refuse("the config chooses its default handler with the table default_runtime: remove that, or install without --default")
	}
	return nil
}

// Imports returns the paths and patterns that a config file imports.
func Imports(release Release, path, text string) []string {
	tree, _ := tomltext.Decode(text) // Make reports a file that does not parse.
	list, ok := tree["imports"]
	if !ok && !release.v1() {
		list = tree["Imports"]
	}
	imports := tomltext.Strings(list)
	for i, name := range imports {
		if !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(path), name)
		}
		imports[i] = filepath.Clean(name)
	}
	return imports
}
