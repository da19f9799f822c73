package settings

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Config is a node's config file, checked in full: nothing in it can make
// Resolve fail. The zero Config is that of a node without a file.
type Config struct {
	node  layer
	rules []rule
	// locked holds the keys that pods may not override.
	locked            []string
	noLoans           bool
	touchControlPlane bool
}

// A layer is what the top of the file, or one rule, sets.
type layer struct {
	values               map[string]string
	disabled, reportOnly *bool
}

// A rule applies where both lists have a matching pattern. An empty list
// matches everything.
type rule struct {
	namespaces, containers []string
	layer
}

// anyValue is a key's value, or nil if the file lacks the key. Its type is open
// because a file may write 256 or "256", true or "true", and "ci" or ["ci"].
type anyValue = any

// configFile is the node config as it is written.
type configFile struct {
	Version             anyValue    `toml:"version"`
	PodOverrides        anyValue    `toml:"pod-overrides"`
	ProtectControlPlane anyValue    `toml:"protect-control-plane"`
	LendPids            anyValue    `toml:"lend-pids"`
	Rules               []ruleTable `toml:"rule"`
	layerKeys
}

type ruleTable struct {
	Namespace anyValue `toml:"namespace"`
	Container anyValue `toml:"container"`
	layerKeys
}

// layerKeys may stand at the top of the node config and in a rule.
type layerKeys struct {
	Init       anyValue `toml:"init"`
	Signals    anyValue `toml:"signals"`
	Disabled   anyValue `toml:"disabled"`
	ReportOnly anyValue `toml:"report-only"`
	collectKeys
}

// collectKeys may also stand in a [[unit]].
type collectKeys struct {
	Collect    anyValue `toml:"collect"`
	Grace      anyValue `toml:"grace"`
	MaxZombies anyValue `toml:"max-zombies"`
}

const layerKeyNames = "init, signals, collect, grace, max-zombies, disabled, report-only"

var configFormat = format{
	table:     "rule",
	topKeys:   layerKeyNames + ", lend-pids, pod-overrides, protect-control-plane, version, [[rule]]",
	tableKeys: layerKeyNames + ", namespace, container (the node's own keys go above the first rule)",
}

// Parse reads the text of a config file.
func Parse(data []byte) (*Config, error) {
	c, _, err := parseConfig(data)
	return c, err
}

func parseConfig(data []byte) (*Config, *document, error) {
	var file configFile
	d, err := configFormat.decode(data, &file, &file.Version)
	if err != nil {
		return nil, nil, err
	}
	top := &checker{document: d}
	c := &Config{
		node:              top.layer(file.layerKeys),
		locked:            check(top, "pod-overrides", file.PodOverrides, lockedKeys),
		noLoans:           isOff(check(top, "lend-pids", file.LendPids, boolean)),
		touchControlPlane: isOff(check(top, "protect-control-plane", file.ProtectControlPlane, boolean)),
	}
	if top.err != nil {
		return nil, nil, top.err
	}
	for i, t := range file.Rules {
		table := &checker{document: d, number: i + 1}
		c.rules = append(c.rules, rule{
			namespaces: check(table, "namespace", t.Namespace, patterns),
			containers: check(table, "container", t.Container, patterns),
			layer:      table.layer(t.layerKeys),
		})
		if t.Namespace == nil && t.Container == nil {
			table.fail("", errors.New("needs a namespace, a container or both"))
		}
		if table.err != nil {
			return nil, nil, table.err
		}
	}
	return c, d, nil
}

// A checker checks the values of one table, and keeps the first error.
type checker struct {
	document *document
	number   int // of the table, or 0 for the top of the file
	err      error
}

func (c *checker) fail(name string, err error) {
	c.err = cmp.Or(c.err, c.document.errorAt(c.number, name, err))
}

// check returns a key's parsed value, or the zero value if the key is not set.
func check[T any](c *checker, name string, value anyValue, parse func(anyValue) (T, error)) (parsed T) {
	if value == nil {
		return parsed
	}
	parsed, err := parse(value)
	if err != nil {
		c.fail(name, err)
	}
	return parsed
}

func (c *checker) layer(t layerKeys) layer {
	l := layer{
		values:     map[string]string{},
		disabled:   check(c, "disabled", t.Disabled, boolean),
		reportOnly: check(c, "report-only", t.ReportOnly, boolean),
	}
	values := map[string]anyValue{"init": t.Init, "signals": t.Signals, "collect": t.Collect, "grace": t.Grace, "max-zombies": t.MaxZombies}
	for _, k := range keys {
		if values[k.name] == nil {
			continue
		}
		l.values[k.name] = scalar(values[k.name])
		if err := k.apply(&Settings{}, l.values[k.name]); err != nil {
			c.fail(k.name, err)
		}
	}
	return l
}

// lockedKeys returns the keys that the value of pod-overrides leaves out.
func lockedKeys(value anyValue) ([]string, error) {
	open, err := stringList(value)
	if err != nil {
		return nil, err
	}
	for _, name := range open {
		if _, ok := findKey(name); !ok {
			return nil, fmt.Errorf("%s is not allowed: use any of %s", quote(name), strings.Join(keyNames(), ", "))
		}
	}
	return slices.DeleteFunc(keyNames(), func(name string) bool { return slices.Contains(open, name) }), nil
}

// scalar spells a value as an annotation would, so that 256 and "256" agree.
func scalar(value anyValue) string {
	return fmt.Sprint(value)
}

func boolean(value anyValue) (*bool, error) {
	switch s := scalar(value); s {
	case "true", "false":
		return new(s == "true"), nil
	default:
		return nil, fmt.Errorf("%s is not allowed: use true or false", quote(s))
	}
}

// stringList takes one string as a list of one.
func stringList(value anyValue) ([]string, error) {
	items, ok := value.([]any)
	if !ok {
		items = []any{value}
	}
	list := make([]string, len(items))
	for i, item := range items {
		list[i], ok = item.(string)
		if !ok {
			return nil, fmt.Errorf("%s is not allowed: use a string in quotes, or a list of them", quote(scalar(item)))
		}
	}
	return list, nil
}

func patterns(value anyValue) ([]string, error) {
	list, err := stringList(value)
	if err != nil {
		return nil, err
	}
	if len(list) == 0 {
		return nil, errors.New("the list is empty: leave the key out to match everything")
	}
	for _, p := range list {
		// No name holds a comma or a space: "a, b" was meant as a list.
		if _, err := path.Match(p, ""); err != nil || p == "" || strings.ContainsAny(p, ", ") {
			return nil, fmt.Errorf(`%s is not allowed: use a name, a pattern such as "team-*", or a list such as ["a", "b"]`, quote(p))
		}
	}
	return list, nil
}
