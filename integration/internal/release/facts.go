package release

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
)

var (
	// For these fields only the type is promised. Their values differ from run
	// to run or from machine to machine, or are sentences for people.
	varying = regexp.MustCompile(`(\.(` + strings.Join([]string{
		`pid|host_pid|used|count|dead_for|dead_for_seconds|from_startup|uid|shim_version|executable|cni`,
		`detail|error|config_error|configError|left_alone|what|action|fix|advice|message|diff|before|after`,
	}, "|") + `)|\.processes\b.*\.(state|status)|\.findings\[(ptrace|cgroups)\]\.status|\.(remaining|release)\[\])$`)

	containerID  = regexp.MustCompile(`^[0-9a-f]{64}$`)
	versionLabel = regexp.MustCompile(`version="[^"]*"`)
)

// facts takes a file apart into the statements that a reader may lean on, such
// as `.containers[app].zombies = 3`. The name's extension gives the format.
func facts(name, content string) (all []string, err error) {
	switch path.Ext(name) {
	case ".prom":
		all = metricFacts(content)
	case ".toml":
		var table map[string]any
		err = toml.Unmarshal([]byte(content), &table)
		all = valueFacts("", table)
	default:
		for documents := json.NewDecoder(strings.NewReader(content)); err == nil && documents.More(); {
			var document any
			err = documents.Decode(&document)
			all = append(all, valueFacts("", document)...)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("parsing %s: %w", name, err)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s is empty", name)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// metricFacts returns each metric's type, and each series without its value.
func metricFacts(exposition string) (all []string) {
	for line := range strings.Lines(exposition) {
		if strings.HasPrefix(line, "# TYPE reapshim_") {
			all = append(all, strings.TrimSpace(line))
		} else if strings.HasPrefix(line, "reapshim_") {
			all = append(all, versionLabel.ReplaceAllString(line[:strings.LastIndexByte(line, ' ')], "version"))
		}
	}
	return all
}

func valueFacts(at string, value any) (all []string) {
	switch value := value.(type) {
	case map[string]any:
		all = append(all, at+" is an object")
		for key, member := range value {
			all = append(all, valueFacts(at+"."+key, member)...)
		}
		return all
	case []any:
		all = append(all, at+" is an array")
		for _, element := range value {
			all = append(all, valueFacts(at+"["+label(element)+"]", element)...)
		}
		return all
	case string:
		if _, err := time.Parse(time.RFC3339, value); err == nil {
			return []string{at + " is a time"}
		}
		if containerID.MatchString(value) {
			return []string{at + " is an id"}
		}
	}
	if varying.MatchString(at) {
		return []string{fmt.Sprintf("%s is a %T", at, value)}
	}
	return []string{fmt.Sprintf("%s = %#v", at, value)}
}

// label tells an element of an array from its neighbours, whatever their order.
func label(element any) string {
	object, _ := element.(map[string]any)
	text := func(key string) string {
		s, _ := object[key].(string)
		return containerID.ReplaceAllString(s, "")
	}
	return cmp.Or(text("name"), text("check"), text("path"), text("id"))
}
