package tomltext

import (
	"slices"
	"strings"
)

// Lines gives lines, which end in "\n", the line ends that text has.
func Lines(text, lines string) string {
	if i := strings.IndexByte(text, '\n'); i > 0 && text[i-1] == '\r' {
		return strings.ReplaceAll(lines, "\n", "\r\n")
	}
	return lines
}

// Prepend puts lines at the top, below a byte order mark.
func Prepend(text, lines string) string {
	rest := strings.TrimPrefix(text, bom)
	return text[:len(text)-len(rest)] + Lines(text, lines) + rest
}

// Append puts lines at the end, after one more line end: that makes a blank
// line, or ends a last line that had no end.
func Append(text, lines string) string {
	return text + Lines(text, "\n"+lines)
}

// Cut removes text[start:end], which are whole lines, and the line end that
// Append put before them unless the lines around them now need it.
func Cut(text string, start, end int) string {
	before := text[:start]
	after := text[end:]
	shorter := strings.TrimSuffix(strings.TrimSuffix(before, "\n"), "\r")
	if after == "" || strings.HasSuffix(shorter, "\n") {
		return shorter + after
	}
	return before + after
}

// Remove removes lines that Prepend or Append added, whichever line ends they
// have by now, and reports whether they were there.
func Remove(text, lines string) (string, bool) {
	for _, form := range []string{lines, strings.ReplaceAll(lines, "\n", "\r\n")} {
		if rest := strings.TrimPrefix(text, bom); strings.HasPrefix(rest, form) {
			return text[:len(text)-len(rest)] + rest[len(form):], true
		}
		if i := strings.Index(text, "\n"+form); i >= 0 {
			return Cut(text, i+1, i+1+len(form)), true
		}
	}
	return text, false
}

// Delete removes the statements at key and below it. Comments on lines of
// their own stay.
func Delete(text string, key Key) string {
	for _, s := range slices.Backward(Within(text, key)) {
		text = text[:s.Start] + text[s.End:]
	}
	return text
}

// Insert adds "name = value" to a table, beside one of its keys or below its
// header. It reports false if the table has neither, as when it is inline.
func Insert(text string, table Key, name, value string) (string, bool) {
	statements := Within(text, table)
	// A sibling shows the indentation, and how much of the key to repeat.
	for _, s := range statements {
		if !s.Header && len(s.Key) > len(table) && len(s.table) <= len(table) {
			line := indent(text, s) + table[len(s.table):].With(name).String() + " = " + value + "\n"
			return text[:s.Start] + Lines(text, line) + text[s.Start:], true
		}
	}
	for _, s := range statements {
		if s.Header && len(s.Key) == len(table) {
			line := indent(text, s) + "  " + name + " = " + value + "\n"
			if text[s.End-1] != '\n' {
				line = "\n" + line
			}
			return text[:s.End] + Lines(text, line) + text[s.End:], true
		}
	}
	return text, false
}

func indent(text string, s Statement) string {
	line := text[s.Start:s.End]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// AddElement puts a string first in the array at key, which is the one place
// that needs no look at commas or comments. It reports false without an array.
func AddElement(text string, key Key, item string) (string, bool) {
	s, ok := Find(text, key)
	if !ok || s.Header || text[s.value.start] != '[' {
		return text, false
	}
	added := Value(item)
	if len(s.elements) > 0 {
		added += ", "
	}
	return text[:s.value.start+1] + added + text[s.value.start+1:], true
}

// RemoveElement removes the first string in the array at key that equals item.
func RemoveElement(text string, key Key, item string) string {
	s, _ := Find(text, key)
	i := slices.IndexFunc(s.elements, func(e element) bool { return e.text == item })
	if i < 0 {
		return text
	}
	e := s.elements[i]
	after := text[e.end:]
	// With no comma after it, it is the last, and TOML allows the one before.
	if rest, ok := strings.CutPrefix(strings.TrimLeft(after, " \t\r\n"), ","); ok {
		after = strings.TrimPrefix(rest, " ")
	}
	return text[:e.start] + after
}
