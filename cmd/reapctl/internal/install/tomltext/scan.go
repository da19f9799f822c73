// Package tomltext edits a TOML document as text, so that all that an edit
// does not name stays byte for byte: comments, order, quoting and line ends.
// The positions come from a real parser, never from searching for a substring.
package tomltext

import (
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

const bom = "\ufeff"

// Statement is a table's header, or a key with its value. What is inside an
// inline table is part of a value.
type Statement struct {
	Key    Key // in full, from the top of the document
	Header bool
	// Start and End enclose whole lines, with a trailing comment if there is one.
	Start, End int

	table    Key // the header that a key stands under
	value    span
	elements []element // the strings of an array
}

type span struct{ start, end int }

type element struct {
	span
	text string
}

// Scan lists a document's statements. Those of a document that does not parse
// are the ones before the fault.
func Scan(text string) []Statement {
	top := len(text) - len(strings.TrimPrefix(text, bom))
	at := func(r unstable.Range) span {
		return span{top + int(r.Offset), top + int(r.Offset+r.Length)}
	}
	var (
		parser     unstable.Parser
		table      Key
		statements []Statement
	)
	parser.Reset([]byte(text[top:]))
	for parser.NextExpression() {
		node := parser.Expression()
		var (
			key  Key
			last span
		)
		for parts := node.Key(); parts.Next(); {
			key = append(key, string(parts.Node().Data))
			last = at(parts.Node().Raw)
		}
		s := Statement{Key: key, Header: true}
		end := last.end
		if node.Kind == unstable.KeyValue {
			end = at(node.Raw).end
			value := strings.TrimLeft(text[last.end:end], " \t=")
			s = Statement{Key: table.With(key...), table: table, value: span{end - len(value), end}}
			for items := node.Value().Children(); items.Next(); {
				if item := items.Node(); item.Kind == unstable.String {
					s.elements = append(s.elements, element{at(item.Raw), string(item.Data)})
				}
			}
		} else {
			table = key
		}
		s.Start = max(top, strings.LastIndexByte(text[:last.start], '\n')+1)
		s.End = len(text)
		if i := strings.IndexByte(text[end:], '\n'); i >= 0 {
			s.End = end + i + 1
		}
		statements = append(statements, s)
	}
	return statements
}

// Find returns the statement that has exactly this key.
func Find(text string, key Key) (Statement, bool) {
	for _, s := range Scan(text) {
		if slices.Equal(s.Key, key) {
			return s, true
		}
	}
	return Statement{}, false
}

// Within returns the statements at key and below it.
func Within(text string, key Key) []Statement {
	return slices.DeleteFunc(Scan(text), func(s Statement) bool { return !s.Key.Within(key) })
}
