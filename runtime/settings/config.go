package settings

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// formatVersion is the only value that the optional key "version" may have.
const formatVersion = 1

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

// table is a TOML table as the library decodes it. Decoding into a struct
// would ignore case, and its errors would name Go types instead of our values.
type table = map[string]any

// Parse reads the text of a config file.
func Parse(data []byte) (*Config, error) {
	top, err := decode(data)
	if err != nil {
		return nil, err
	}
	c := &Config{}
	if err := eachKey(top, c.set); err != nil {
		return nil, withLine(data, err)
	}
	return c, nil
}

// decode returns a file's keys, but for its version.
func decode(data []byte) (table, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("larger than the limit of %d KiB", MaxSize>>10)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("holds NUL bytes: save it as UTF-8, not UTF-16")
	}
	var top table
	if err := toml.Unmarshal(withoutBOM(data), &top); err != nil {
		return nil, explainSyntax(data, err)
	}
	// First, so that a newer format is not reported as a list of typos.
	if v, ok := top["version"]; ok && scalar(v) != strconv.Itoa(formatVersion) {
		return nil, fmt.Errorf("version: %s is not allowed: this release reads version %d", quote(scalar(v)), formatVersion)
	}
	delete(top, "version")
	return top, nil
}

// eachKey goes in sorted order, so that a file always gives the same error.
func eachKey(t table, set func(name string, value any) error) error {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if err := set(name, t[name]); err != nil {
			at := place{key: name}
			if inner, ok := errors.AsType[placedError](err); ok {
				at = inner.place
			}
			return placedError{at, fmt.Errorf("key %s: %w", quote(name), err)}
		}
	}
	return nil
}

func (c *Config) set(name string, value any) error {
	switch name {
	case "rule":
		return c.setRules(value)
	case "pod-overrides":
		return c.setOverrides(value)
	case "protect-control-plane":
		protect, err := boolean(value)
		c.touchControlPlane = err == nil && !*protect
		return err
	case "lend-pids":
		lend, err := boolean(value)
		c.noLoans = err == nil && !*lend
		return err
	}
	return c.node.set(name, value, "lend-pids, pod-overrides, protect-control-plane, version, [[rule]]")
}

func (c *Config) setOverrides(value any) error {
	open, err := stringList(value)
	if err != nil {
		return err
	}
	for _, name := range open {
		if _, ok := findKey(name); !ok {
			return fmt.Errorf("%s is not allowed: use any of %s", quote(name), strings.Join(keyNames(), ", "))
		}
	}
	c.locked = slices.DeleteFunc(keyNames(), func(name string) bool { return slices.Contains(open, name) })
	return nil
}

func (c *Config) setRules(value any) error {
	return eachTable("rule", value, func(t table) error {
		var r rule
		if err := eachKey(t, r.set); err != nil {
			return err
		}
		if r.namespaces == nil && r.containers == nil {
			return errors.New("needs a namespace, a container or both")
		}
		c.rules = append(c.rules, r)
		return nil
	})
}

// eachTable goes through the value of a key that was written as [[name]].
func eachTable(name string, value any, add func(table) error) error {
	errShape := fmt.Errorf("begin each %s with [[%[1]s]], in double brackets", name)
	list, ok := value.([]any)
	if !ok {
		return errShape
	}
	for i, item := range list {
		t, ok := item.(table)
		if !ok {
			return errShape
		}
		if err := add(t); err != nil {
			inner, _ := errors.AsType[placedError](err) // none for the table as a whole
			return placedError{place{i + 1, inner.key}, fmt.Errorf("number %d: %w", i+1, err)}
		}
	}
	return nil
}

func (r *rule) set(name string, value any) (err error) {
	switch name {
	case "namespace":
		r.namespaces, err = patterns(value)
	case "container":
		r.containers, err = patterns(value)
	default:
		err = r.layer.set(name, value, "namespace, container (the node's own keys go above the first rule)")
	}
	return err
}

// set takes, as others, the further keys to name when this one is unknown.
func (l *layer) set(name string, value any, others string) (err error) {
	switch name {
	case "disabled":
		l.disabled, err = boolean(value)
		return err
	case "report-only":
		l.reportOnly, err = boolean(value)
		return err
	}
	k, ok := findKey(name)
	if !ok {
		return fmt.Errorf("unknown: use %s, disabled, report-only, %s", strings.Join(keyNames(), ", "), others)
	}
	if l.values == nil {
		l.values = map[string]string{}
	}
	l.values[name] = scalar(value)
	return k.apply(&Settings{}, l.values[name])
}

// scalar spells a value as an annotation would, so that 256 and "256" agree.
func scalar(value any) string {
	return fmt.Sprint(value)
}

func boolean(value any) (*bool, error) {
	switch s := scalar(value); s {
	case "true", "false":
		return new(s == "true"), nil
	default:
		return nil, fmt.Errorf("%s is not allowed: use true or false", quote(s))
	}
}

// stringList takes one string as a list of one.
func stringList(value any) ([]string, error) {
	items, ok := value.([]any)
	if !ok {
		items = []any{value}
	}
	list := make([]string, len(items))
	for i, item := range items {
		if list[i], ok = item.(string); !ok {
			return nil, fmt.Errorf("%s is not allowed: use a string in quotes, or a list of them", quote(scalar(item)))
		}
	}
	return list, nil
}

func patterns(value any) ([]string, error) {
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
