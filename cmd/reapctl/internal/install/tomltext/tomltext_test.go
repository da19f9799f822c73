package tomltext

import (
	"reflect"
	"strings"
	"testing"
)

func TestInsert(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"beside a key":       {"[a.b]\n\tx = 1\n", "[a.b]\n\tnew = 2\n\tx = 1\n"},
		"below a header":     {"[a.b] # why\n[c]\n", "[a.b] # why\n  new = 2\n[c]\n"},
		"no last line end":   {"[a.b]", "[a.b]\n  new = 2\n"},
		"other quoting":      {"[ 'a' . \"b\" ]\r\nx = 1\r\n", "[ 'a' . \"b\" ]\r\nnew = 2\r\nx = 1\r\n"},
		"dotted keys":        {"[a]\nb.x = 1\n", "[a]\nb.new = 2\nb.x = 1\n"},
		"after a BOM":        {bom + "a.b.x = 1\n", bom + "a.b.new = 2\na.b.x = 1\n"},
		"header in a string": {"s = '''\n[a.b]\n'''\n", ""},
		"header in comment":  {"# [a.b]\n", ""},
		"inline":             {"[a]\nb = { x = 1 }\n", ""},
		"only a sub-table":   {"[a.b.c]\nx = 1\n", ""},
	} {
		got, ok := Insert(c.text, Key{"a", "b"}, "new", "2")
		if ok != (c.want != "") || ok && got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, ok, c.want)
		}
	}
}

func TestRemoveElement(t *testing.T) {
	for text, want := range map[string]string{
		`a = ["x"]`:                      `a = []`,
		`a = ['x', "y"] # "x"`:           `a = ["y"] # "x"`,
		`a = ["y", "x"]`:                 `a = ["y", ]`,
		`a = ["x", "x"]`:                 `a = ["x"]`,
		`a = ["xx"]`:                     `a = ["xx"]`,
		"a = [\n  \"x\",\n  \"y\",\n]\n": "a = [\n  \n  \"y\",\n]\n",
	} {
		if got := RemoveElement(text, Key{"a"}, "x"); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestFormatReadsBack(t *testing.T) {
	table := Table{
		"a b": "quote \" backslash \\ <é>", "n": int64(-3), "list": []any{"x", "y"},
		"sub": Table{"on": true, "empty": Table{}},
	}
	key := Key{"plugins", "io.example"}
	got, err := Decode(Format(key, table))
	if err != nil || !reflect.DeepEqual(At(got, key...), table) {
		t.Errorf("got %v, %v", got, err)
	}
}

// On any document that parses, statements lie in order on whole lines, and
// each addition can be taken back to the byte.
func FuzzEdits(f *testing.F) {
	for _, seed := range []string{
		"", "a = []", "a = [ # none\n]\n", bom + "a=['x',\r\n'y']\r\n[t]\r\n", "[[r]]\na = ['''\n]''']\n",
		"\"a\" = [ \"x\" , ] # [\n\n\n", "t = { a = [] }\nu.v = \"\"\"\n[t]\n\"\"\"",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		statements := Scan(text)
		if _, err := Decode(text); err != nil {
			return
		}
		end := 0
		for _, s := range statements {
			if s.Start < end || s.End <= s.Start || s.End < len(text) && text[s.End-1] != '\n' {
				t.Fatalf("statement %v lies at %d to %d, after one that ends at %d", s.Key, s.Start, s.End, end)
			}
			end = s.End
		}
		if added, ok := AddElement(text, Key{"a"}, "ours"); ok {
			if _, err := Decode(added); err != nil {
				return // an array of other things than strings; callers read back
			}
			if got := RemoveElement(added, Key{"a"}, "ours"); got != text {
				t.Errorf("adding and removing an element gives %q", got)
			}
		}
		const lines = "# ours\n"
		for _, added := range []string{Append(text, lines), Prepend(text, lines)} {
			if got, ok := Remove(added, lines); !strings.Contains(text, "# ours") && (!ok || got != text) {
				t.Errorf("removing lines from %q gives %q", added, got)
			}
		}
	})
}
