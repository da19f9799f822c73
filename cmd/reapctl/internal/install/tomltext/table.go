package tomltext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Table is a decoded TOML table. Its shape is the user's, so no struct fits.
type Table = map[string]any

// Decode parses a document.
func Decode(text string) (Table, error) {
	t := Table{}
	err := toml.Unmarshal([]byte(strings.TrimPrefix(text, bom)), &t)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	return t, err
}

// At returns the table at key below t, or nil.
func At(t Table, key ...string) Table {
	for _, name := range key {
		t, _ = t[name].(Table)
	}
	return t
}

// Strings returns the strings in an array, and nil for any other value.
func Strings(value any) []string {
	items, _ := value.([]any)
	var list []string
	for _, item := range items {
		if s, ok := item.(string); ok {
			list = append(list, s)
		}
	}
	return list
}

// Merge returns a new table with the keys of both, at every depth. Where they
// differ, over wins.
func Merge(base, over Table) Table {
	merged := Table{}
	for _, t := range []Table{base, over} {
		for name, value := range t {
			if sub, ok := value.(Table); ok {
				value = Merge(At(merged, name), sub)
			}
			merged[name] = value
		}
	}
	return merged
}

// Format writes t under a header, followed by its sub-tables.
func Format(key Key, t Table) string {
	var own, below strings.Builder
	fmt.Fprintf(&own, "[%s]\n", key)
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if sub, ok := t[name].(Table); ok {
			below.WriteString(Format(key.With(name), sub))
		} else {
			fmt.Fprintf(&own, "  %s = %s\n", Key{name}, Value(t[name]))
		}
	}
	return own.String() + below.String()
}

// Value spells a string, number, boolean or array of them, for which JSON's
// syntax is also TOML's. Callers decode what they wrote, and so notice others.
func Value(value any) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSpace(out.String())
}

// Key is the path to a table or a value.
type Key []string

// With returns a longer key, and leaves k as it is.
func (k Key) With(names ...string) Key { return slices.Concat(k, names) }

// Within reports whether k is parent or lies below it.
func (k Key) Within(parent Key) bool {
	return len(k) >= len(parent) && slices.Equal(k[:len(parent)], parent)
}

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func (k Key) String() string {
	parts := slices.Clone(k)
	for i, name := range parts {
		if !bareKey.MatchString(name) {
			parts[i] = Value(name)
		}
	}
	return strings.Join(parts, ".")
}
