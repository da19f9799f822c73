package plan

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
)

// The comments that we leave in the user's files. Our settings are recognised
// without them, because some tools rewrite a config and drop its comments.
const (
	addedNote   = " # added by reapctl install"
	createdNote = "# Created by reapctl install. containerd had no config file.\n"
	handlerNote = "# reapctl install keeps this handler a copy of runc, so make changes there.\n"
	builtInNote = "# Added by reapctl install: containerd's built-in handler, which naming others can hide.\n"
	headerNote  = "# Added by reapctl install, to hold its settings.\n"
	// wasPrefix turns a line of the user's into a comment while ours replaces it.
	wasPrefix = "#reapctl uninstall restores# "
)

// editPlain edits containerd's own files in place. A drop-in would erase the
// CRI settings on 1.x, and would be left behind by `containerd config migrate`.
func (d *draft) editPlain() error {
	c, err := d.clean()
	if err != nil {
		return err
	}
	if d.goal.Handler != Absent {
		if c, err = d.addVersion(c); err != nil {
			return err
		}
		if err := d.addHandlers(c); err != nil {
			return err
		}
	}
	// A text edit can miss its table, so parse the result and check it against the goal.
	result, err := readConfig(d.node, d.files)
	if err == nil {
		err = result.handlers().Check(d.goal)
	} else {
		err = errors.New("its handlers are written in a form that cannot be added to, such as an inline table")
	}
	if err != nil {
		return d.cannotEdit(c, c.home, err.Error())
	}
	return nil
}

// addVersion gives a file without a version one, where that changes the meaning
// of nothing else. containerd 1.x reads such a file as version 1, whose plugin
// names are different.
func (d *draft) addVersion(c config) (config, error) {
	if c.version >= 2 {
		return c, nil
	}
	text, exists := d.files[d.node.Config]
	tree, _ := tomltext.Decode(text)
	if dependsOnVersion(tree) {
		if !d.node.Release.v1() && !slices.Equal(c.section, firstSection) {
			return c, nil // 2.x takes the long plugin names in any version
		}
		return c, d.cannotEdit(c, d.node.Config, "it is in config version 1; move it to version 2 first")
	}
	version := 3
	if d.node.Release.v1() {
		version = 2
	}
	if !exists {
		text = createdNote
	}
	d.files[d.node.Config] = tomltext.Prepend(text, versionLine(version))
	return readConfig(d.node, d.files)
}

func versionLine(version int) string { return fmt.Sprintf("version = %d%s\n", version, addedNote) }

func dependsOnVersion(tree tomltext.Table) bool {
	return tree["version"] != nil || tree["plugins"] != nil || slices.ContainsFunc(
		[]string{"imports", "disabled_plugins", "required_plugins"},
		func(name string) bool { return len(tomltext.Strings(tree[name])) > 0 })
}

func (d *draft) addHandlers(c config) error {
	// On 1.x a table "runtimes" replaces the built-in one, runc included.
	if c.stockFile == "" && (d.goal.Default || d.node.Release.v1()) {
		c.stockFile = c.home
		c.stockKey = c.key(stockHandler)
		d.files[c.home] = tomltext.Append(d.files[c.home], builtInLines(c.key(stockHandler)))
	}
	if d.goal.Default {
		text, ok := takeOver(d.files[c.stockFile], c.stockKey, d.goal.DefaultShim())
		if !ok {
			return d.cannotEdit(c, c.stockFile, "its runc handler is written in a form that cannot be added to, such as an inline table")
		}
		d.files[c.stockFile] = text
	}
	d.files[c.home] = tomltext.Append(d.files[c.home], handlerNote+tomltext.Format(c.key(HandlerName), c.clone(d.goal)))
	return nil
}

func builtInLines(stock tomltext.Key) string {
	return builtInNote + tomltext.Format(stock, builtIn())
}

func headerLines(stock tomltext.Key) string {
	return headerNote + "[" + stock.String() + "]\n"
}

// takeOver gives the runc handler our shim. Unlike default_runtime_name, that
// keeps whatever the user later changes in runc's table in force for every pod.
func takeOver(text string, stock tomltext.Key, shim string) (string, bool) {
	if _, ok := tomltext.Insert(text, stock, "runtime_path", `""`); !ok {
		text = tomltext.Append(text, headerLines(stock)) // only its options have a header
	}
	if s, ok := tomltext.Find(text, stock.With("runtime_path")); ok {
		text = text[:s.Start] + wasPrefix + text[s.Start:]
	}
	text, ok := tomltext.AddElement(text, stock.With("pod_annotations"), Annotations)
	if !ok {
		text, _ = tomltext.Insert(text, stock, "pod_annotations", tomltext.Value([]string{Annotations})+addedNote)
	}
	text, _ = tomltext.Insert(text, stock, "runtime_path", tomltext.Value(shim)+addedNote)
	_, err := tomltext.Decode(text)
	return text, err == nil
}

// removeOurs undoes editPlain in one file. It reports whether the file is one
// that we created, and now holds nothing.
func removeOurs(text string, goal Goal, release Release) (string, bool) {
	for _, section := range []tomltext.Key{firstSection, oldSection, newSection} {
		runtimes := section.With("runtimes")
		tree, _ := tomltext.Decode(text)
		handlers := NewHandlers("", tomltext.At(tree, runtimes...)).ByName
		if h, ok := handlers[HandlerName]; ok && h.Ours(goal) {
			text, _ = tomltext.Remove(tomltext.Delete(text, runtimes.With(HandlerName)), handlerNote)
		}
		if goal.Owns(handlers[stockHandler].Path) {
			text = giveBack(text, runtimes.With(stockHandler))
		}
		text = removeScaffolding(text, runtimes, release)
	}
	for _, version := range []int{2, 3} {
		if rest, ok := tomltext.Remove(text, versionLine(version)); ok {
			if tree, _ := tomltext.Decode(rest); !dependsOnVersion(tree) {
				text = rest
			}
		}
	}
	return text, text == createdNote
}

// giveBack undoes takeOver. Patterns that the user added beside ours stay.
func giveBack(text string, stock tomltext.Key) string {
	text = tomltext.Delete(text, stock.With("runtime_path"))
	text = strings.Replace(text, "\n"+wasPrefix, "\n", 1)

	key := stock.With("pod_annotations")
	text = tomltext.RemoveElement(text, key, Annotations)
	s, _ := tomltext.Find(text, key)
	line := text[s.Start:s.End]
	if strings.Contains(line, "[]"+addedNote) {
		return tomltext.Delete(text, key)
	}
	return text[:s.Start] + strings.Replace(line, addedNote, "", 1) + text[s.End:]
}

// removeScaffolding removes the tables that we added only to make room, unless
// the user has built on them since.
func removeScaffolding(text string, runtimes tomltext.Key, release Release) string {
	stock := runtimes.With(stockHandler)
	// Any other handler needs runc's table on 1.x, and a key added below ours
	// would move to another table.
	tree, _ := tomltext.Decode(text)
	needed := release.v1() && len(tomltext.At(tree, runtimes...)) > 1
	if !needed && reflect.DeepEqual(tomltext.At(tree, stock...), builtIn()) {
		text, _ = tomltext.Remove(text, builtInLines(stock))
	}
	if rest, ok := tomltext.Remove(text, headerLines(stock)); ok {
		before, _ := tomltext.Decode(text)
		if after, _ := tomltext.Decode(rest); len(tomltext.At(before, stock...)) == 0 || reflect.DeepEqual(before, after) {
			text = rest
		}
	}
	return text
}
