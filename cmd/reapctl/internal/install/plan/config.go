package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
)

// The table that holds "runtimes", in config version 1, 2 and later ones.
var (
	firstSection = tomltext.Key{"plugins", "cri", "containerd"}
	oldSection   = tomltext.Key{"plugins", "io.containerd.grpc.v1.cri", "containerd"}
	newSection   = tomltext.Key{"plugins", "io.containerd.cri.v1.runtime", "containerd"}
)

// config is what containerd makes of its files.
type config struct {
	release Release
	version int64          // the root file's; 0 if it has none
	merged  tomltext.Table // the section, from all files together

	// home is the file in which a new handler takes effect, below section.
	home    string
	section tomltext.Key
	// stockFile has the last word on the runc handler, at stockKey. It is "" if
	// no file has that handler.
	stockFile string
	stockKey  tomltext.Key
}

// A source is one of the files that containerd loads.
type source struct {
	path    string
	tree    tomltext.Table
	version int64
}

func (s source) hasRuntimes(section tomltext.Key) bool {
	return tomltext.At(s.tree, section.With("runtimes")...) != nil
}

// readConfig follows containerd's loader through the files in node.Loaded.
func readConfig(node Node, files map[string]string) (config, error) {
	c := config{release: node.Release, home: node.Config}
	var sources []source
	for _, path := range node.Loaded {
		tree, err := tomltext.Decode(files[path])
		if err != nil {
			return c, fmt.Errorf("%s is not valid TOML, so containerd would not start again: %w", path, err)
		}
		version, _ := tree["version"].(int64)
		sources = append(sources, source{path, tree, version})
	}
	c.version = sources[0].version
	c.home, c.section = homeOf(node.Release, sources)

	for _, s := range sources {
		section := c.section
		if node.Release.v1() {
			// A file that has any CRI setting replaces all those before it.
			if tomltext.At(s.tree, section[:2]...) != nil {
				c.merged = nil
				c.home = s.path
				c.stockFile = ""
			}
		} else if tomltext.At(s.tree, section...) == nil {
			section = s.section()
		}
		table := maps.Clone(tomltext.At(s.tree, section...))
		if !node.Release.migratesEachFile() && !slices.Equal(section, c.section) {
			delete(table, "runtimes")
		}
		c.merged = tomltext.Merge(c.merged, table)
		if tomltext.At(table, "runtimes", stockHandler) != nil {
			c.stockFile = s.path
			c.stockKey = section.With("runtimes", stockHandler)
		}
	}
	return c, nil
}

// homeOf returns the file and the section in which a new handler takes effect,
// and hides no other.
func homeOf(release Release, sources []source) (string, tomltext.Key) {
	root := sources[0]
	var version int64 // the last one that a file names counts for all
	for _, s := range sources {
		version = cmp.Or(s.version, version)
	}
	switch {
	case release.v1() && version < 2 && dependsOnVersion(root.tree):
		return root.path, firstSection
	case release.v1():
		return root.path, oldSection
	case release.migratesEachFile():
		return root.path, root.section()
	}
	// Migration keeps the new table "runtimes" and drops the old one, whichever
	// files they came from.
	sections := []tomltext.Key{newSection}
	if version == 2 {
		sections = append(sections, oldSection)
	}
	for _, section := range sections {
		for _, s := range slices.Backward(sources) {
			if s.hasRuntimes(section) && slices.Equal(section, root.section()) {
				return root.path, section
			} else if s.hasRuntimes(section) {
				return s.path, section
			}
		}
	}
	return root.path, root.section()
}

// section returns where containerd 2.x finds the handlers of this one file.
func (s source) section() tomltext.Key {
	switch {
	case s.version >= 3 || s.hasRuntimes(newSection):
		return newSection
	case s.version == 2 || tomltext.At(s.tree, oldSection[:2]...) != nil:
		return oldSection
	case tomltext.At(s.tree, firstSection[:2]...) != nil:
		return firstSection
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

// lacksType reports whether the runc handler has no runtime_type, or is missing.
// On 1.x a table "runtimes" replaces the built-in one, and all that is in it.
func (c config) lacksType() bool {
	runtimes := tomltext.At(c.merged, "runtimes")
	return c.release.v1() && len(runtimes) > 0 && newHandler(tomltext.At(runtimes, stockHandler)).settings["runtimetype"] == ""
}

func (c config) handlers() Handlers {
	stock := c.stock()
	if c.lacksType() {
		delete(stock, "runtime_type")
	}
	runtimes := tomltext.Merge(tomltext.At(c.merged, "runtimes"), tomltext.Table{stockHandler: stock})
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
	return tomltext.Table{"runtime_path": goal.DefaultShim(), "pod_annotations": c.annotations()}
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
	stock := tomltext.Table{}
	if goal.Default {
		stock = c.override(goal)
	}
	if c.release.v1() && c.stockFile == "" {
		stock = tomltext.Merge(stock, builtIn())
	} else if c.lacksType() {
		stock["runtime_type"] = runcType
	}
	text := tomltext.Format(c.key(HandlerName), c.clone(goal))
	if len(stock) > 0 {
		text += tomltext.Format(c.key(stockHandler), stock)
	}
	return text
}

// admits returns nil if the goal can be reached from this config, and else the
// reason. The caller has already taken our own settings out of the config.
func (c config) admits(goal Goal) *Refusal {
	handlers := c.handlers()
	stock := c.stock()
	if handlers.Default == HandlerName && !goal.Default {
		if _, foreign := handlers.ByName[HandlerName]; !foreign {
			return refuse(`the config has default_runtime_name = "reap", which reapctl did not write: remove that line first`)
		}
	}
	if goal.Handler == Absent {
		return nil
	}
	_, taken := handlers.ByName[HandlerName]
	giveType := fmt.Sprintf("give [%s] the line runtime_type = %q", c.key(stockHandler), runcType)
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
		return refuse("the default handler, %s, has SystemdCgroup = true and runc does not, so a copy of runc would have the wrong cgroup driver: %s, set SystemdCgroup = true in its options, and restart containerd", handlers.Default, giveType)
	case goal.Handler == Active && c.lacksType() && !slices.Equal(c.section, firstSection):
		// Do not refuse config version 1 here: the lines that install prints for it
		// include runtime_type.
		return refuse("the config has no runc handler with a runtime_type to copy, and containerd %s does not fill one in: %s, and restart containerd", c.release, giveType)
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
