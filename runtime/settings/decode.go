package settings

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/reapshim/reapshim/runtime/text"
)

// formatVersion is the only value that the optional key "version" may have.
const formatVersion = "1"

// A format is what the errors say about one of our two files. Each file has keys
// at its top, and then a list of tables.
type format struct {
	table              string // as in [[table]]
	topKeys, tableKeys string // suggested in place of an unknown key
}

// A document is a file's text and the position of each key. The TOML library
// does not say which line a decoded value came from.
type document struct {
	format
	data   []byte
	keys   []keyPosition // in the order of the file
	inline bool          // the tables are written as [{...}, {...}]
}

type keyPosition struct {
	table  int    // 0 at the top of the file, 1 in its first table, and so on
	name   string // "" for the table's header
	offset int
}

// decode fills the struct that file points to, and refuses any key that it lacks.
// version points to the struct's field for that key.
func (f format) decode(data []byte, file any, version *anyValue) (*document, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("larger than the limit of %d KiB", MaxSize>>10)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("holds NUL bytes: save it as UTF-8, not UTF-16")
	}
	d := &document{format: f, data: withoutBOM(data)}
	if err := d.findKeys(); err != nil {
		return nil, err
	}
	err := toml.NewDecoder(bytes.NewReader(d.data)).DisallowUnknownFields().Decode(file)
	unknown, hasUnknown := errors.AsType[*toml.StrictMissingError](err)
	if err != nil && !hasUnknown {
		return nil, explainSyntax(d.data, err)
	}
	// Check the version first, so that a newer format is not reported as a typo.
	if *version != nil && scalar(*version) != formatVersion {
		return nil, d.errorAt(0, "version", fmt.Errorf("%s is not allowed: this release reads version %s", quote(scalar(*version)), formatVersion))
	}
	for _, k := range d.keys {
		// The library ignores case, and would let [[Rule]] replace every [[rule]].
		if k.name != strings.ToLower(k.name) || hasUnknown && d.isAt(k, &unknown.Errors[0]) {
			return nil, d.unknownKey(k)
		}
	}
	return d, err
}

func withoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

// findKeys fills in d.keys, up to the first syntax error. It refuses tables that
// are not written as a list: the library would take [rule] for [[rule]], but the
// shims of running pods may be from a release that does not.
func (d *document) findKeys() error {
	var parser unstable.Parser
	parser.Reset(d.data)
	table := 0
	for parser.NextExpression() {
		node := parser.Expression()
		k, dotted := keyOf(node, table)
		if node.Kind != unstable.KeyValue {
			k.table = 0 // a header names a key of the top level
		}
		d.keys = append(d.keys, k)
		if k.table != 0 || !strings.EqualFold(k.name, d.table) {
			continue
		}
		isList := false
		switch node.Kind {
		case unstable.ArrayTable:
			table++
			d.keys = append(d.keys, keyPosition{table: table, offset: k.offset})
			isList = true
		case unstable.KeyValue:
			isList = d.findInlineKeys(node.Value())
		}
		if dotted || !isList {
			return d.errorAtKey(k, fmt.Errorf("begin each %s with [[%[1]s]], in double brackets", d.table))
		}
	}
	return nil
}

// findInlineKeys reads a value such as [{namespace = "a"}], and reports whether
// it has that form.
func (d *document) findInlineKeys(list *unstable.Node) bool {
	if list.Kind != unstable.Array {
		return false
	}
	d.inline = true
	items := list.Children()
	for table := 1; items.Next(); table++ {
		item := items.Node()
		if item.Kind != unstable.InlineTable {
			return false
		}
		d.keys = append(d.keys, keyPosition{table: table, offset: int(item.Raw.Offset)})
		for pairs := item.Children(); pairs.Next(); {
			k, _ := keyOf(pairs.Node(), table)
			d.keys = append(d.keys, k)
		}
	}
	return true
}

// keyOf returns the first part of a node's key, and whether more parts follow.
func keyOf(node *unstable.Node, table int) (k keyPosition, dotted bool) {
	parts := node.Key()
	parts.Next()
	first := parts.Node()
	return keyPosition{table, string(first.Data), int(first.Raw.Offset)}, !parts.IsLast()
}

// find returns the position of a key, if that table has it.
func (d *document) find(table int, name string) (k keyPosition, found bool) {
	i := slices.IndexFunc(d.keys, func(k keyPosition) bool { return k.table == table && k.name == name })
	if i < 0 {
		return keyPosition{table: table, name: name}, false
	}
	return d.keys[i], true
}

func (d *document) line(k keyPosition) int {
	return 1 + bytes.Count(d.data[:k.offset], []byte("\n"))
}

// isAt reports whether the library's error points at k.
func (d *document) isAt(k keyPosition, err *toml.DecodeError) bool {
	line, column := err.Position()
	return column == k.offset-bytes.LastIndexByte(d.data[:k.offset], '\n') && line == d.line(k)
}

func (d *document) unknownKey(k keyPosition) error {
	known := d.topKeys
	if k.table > 0 {
		known = d.tableKeys
	}
	return d.errorAtKey(k, errors.New("unknown: use "+known))
}

// errorAt returns an error such as `line 6: rule 2: key "init": ...`. Without a
// name it is about the table as a whole.
func (d *document) errorAt(table int, name string, err error) error {
	k, _ := d.find(table, name)
	return d.errorAtKey(k, err)
}

func (d *document) errorAtKey(k keyPosition, err error) error {
	if k.name != "" {
		err = fmt.Errorf("key %s: %w", quote(k.name), err)
	}
	if k.table > 0 {
		err = fmt.Errorf("%s %d: %w", d.table, k.table, err)
	}
	return fmt.Errorf("line %d: %w", d.line(k), err)
}

var (
	bareValue = regexp.MustCompile(`^\s*([\w-]+)\s*=\s*([\w*?][^"'#=\[\]]*?)\s*(#.*)?$`)
	likeYAML  = regexp.MustCompile(`^\s*([\w-]+)\s*:\s`)
)

// explainSyntax names the cause of the common syntax errors. The library's own
// message can mislead: it takes the never of `init = never` for a misspelt nan.
func explainSyntax(data []byte, err error) error {
	syntax, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	number, _ := syntax.Position()
	lines := strings.Split(string(data), "\n")
	line := strings.TrimSpace(lines[min(max(number, 1), len(lines))-1])
	bare := bareValue.FindStringSubmatch(line)
	cause := text.Clean(err.Error(), 200)
	switch {
	case strings.ContainsAny(line, "“”„‘’«»"):
		cause = `it has a curly quote: use straight ones, as in "never"`
	case strings.Contains(line, "\u00a0"):
		cause = "it has a no-break space, as text from a web page often does: type a plain one"
	case likeYAML.MatchString(line):
		cause = `this file is TOML, not YAML: write key = "value"`
	case bare != nil && toml.Unmarshal([]byte(line), new(map[string]any)) != nil:
		if lower := strings.ToLower(bare[2]); lower == "true" || lower == "false" {
			cause = fmt.Sprintf("write it in small letters: %s = %s", bare[1], lower)
		} else {
			cause = fmt.Sprintf("put the value in quotes: %s = %s", bare[1], quote(bare[2]))
		}
	}
	return fmt.Errorf("line %d: %s", number, cause)
}
