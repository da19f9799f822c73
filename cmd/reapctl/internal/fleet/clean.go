package fleet

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/text"
)

// An agent cleans what containers write, but whoever has taken a node can send
// anything. So all that comes from a node passes through this file again.

// jsonVersion is that of reapctl's output on a node.
const jsonVersion = 1

// cell bounds a table's cell at the longest name of a pod.
func cell(s string) string { return cmp.Or(text.Clean(s, 253), "-") }

func sentence(s string) string { return text.Clean(s, 2*model.MaxSentence) }

// page keeps the ends of lines, and no other control character.
func page(s string) string {
	var out strings.Builder
	for line := range strings.Lines(s) {
		out.WriteString(sentence(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return out.String()
}

// fields is a JSON object. It is not a struct, so that what a newer agent adds
// reaches the operator.
type fields map[string]any

func cleanObject(raw []byte) (fields, error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	var object map[string]any
	if err := decoder.Decode(&object); err != nil {
		return nil, fmt.Errorf("decode the answer: %w", err)
	}
	if object == nil {
		return nil, errors.New("decode the answer: it is null")
	}
	return cleanValue(object, 0).(map[string]any), nil
}

// maxDepth is far more than a tree of processes needs. Without a bound,
// indenting a small answer could take gigabytes.
const maxDepth = 100

func cleanValue(value any, depth int) any {
	if depth > maxDepth {
		return nil
	}
	switch v := value.(type) {
	case string:
		return sentence(v)
	case []any:
		for i := range v {
			v[i] = cleanValue(v[i], depth+1)
		}
	case map[string]any:
		cleaned := make(map[string]any, len(v))
		for name, field := range v {
			cleaned[sentence(name)] = cleanValue(field, depth+1)
		}
		return cleaned
	}
	return value
}

// placed adds what only the API server can say of a container.
func (f fields) placed(node string, o owner) fields {
	f["node"] = node
	delete(f, "owner")
	if o.Kind != "" {
		f["owner"] = owner{cell(o.Kind), cell(o.Name)}
	}
	return f
}

func writeJSON[Document any](out io.Writer, document Document) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
