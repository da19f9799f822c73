package settings

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Namespaces and containers are named with small letters, digits and hyphens.
var (
	possiblePattern = regexp.MustCompile(`^(\[[^\]]*\]|[a-z0-9*?\\-])+$`)
	alternatives    = regexp.MustCompile(`[|;]`)
)

// Warnings returns what is allowed in the text of a config file, but is unlikely
// to do what its author meant. It returns none for a file that Parse refuses.
func Warnings(data []byte) (warnings []string) {
	c, d, err := parseConfig(data)
	if err != nil {
		return nil
	}
	for i, r := range c.rules {
		warnings = append(warnings, d.impossiblePatterns(i+1, "namespace", r.namespaces)...)
		warnings = append(warnings, d.impossiblePatterns(i+1, "container", r.containers)...)
	}
	if k, ok := d.misplacedKey(c); ok {
		warnings = append(warnings, fmt.Sprintf("line %d: %s is part of rule %d, not a setting of the whole node. "+
			"For the node, move it above the first [[rule]]; for the rule, move it up to just below its [[rule]]", d.line(k), k.name, k.table))
	}
	return warnings
}

// impossiblePatterns warns of each pattern of a rule's key that no name can match.
func (d *document) impossiblePatterns(table int, name string, patterns []string) (warnings []string) {
	for _, pattern := range patterns {
		if !possiblePattern.MatchString(pattern) {
			k, _ := d.find(table, name)
			warnings = append(warnings, fmt.Sprintf("line %d: %s = %s matches no %s, so the rule does nothing there%s",
				d.line(k), name, quote(pattern), name, suggestPattern(pattern)))
		}
	}
	return warnings
}

// misplacedKey returns the file's last key if it seems to be meant for the whole
// node. A line that is appended to a file with rules lands in the last rule. The
// signs are an empty line above it, or that it says disabled = true.
func (d *document) misplacedKey(c *Config) (last keyPosition, misplaced bool) {
	if len(c.rules) == 0 || d.inline {
		return last, false
	}
	last = d.keys[len(d.keys)-1]
	if last.name == "namespace" || last.name == "container" {
		return last, false
	}
	lineAbove := strings.Split(string(d.data), "\n")[d.line(last)-2]
	disables := last.name == "disabled" && isOn(c.rules[last.table-1].disabled)
	return last, disables || strings.TrimSpace(lineAbove) == ""
}

func suggestPattern(pattern string) string {
	parts := alternatives.Split(strings.NewReplacer(".*", "*", "_", "-").Replace(strings.ToLower(strings.Trim(pattern, "^$(){}"))), -1)
	if slices.ContainsFunc(parts, func(part string) bool { return !possiblePattern.MatchString(part) }) {
		return ": names have only small letters, digits and hyphens"
	}
	if len(parts) == 1 {
		return ": write " + quote(parts[0])
	}
	for i := range parts {
		parts[i] = quote(parts[i])
	}
	return ": write [" + strings.Join(parts, ", ") + "]"
}
