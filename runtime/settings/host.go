package settings

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// UnitsPath is the file that names the host's systemd units for `reapctl agent
// --collect`. It is a file of its own because shims that are already running
// take a key that they do not know in the node config for a mistake.
const UnitsPath = "/etc/reapshim/units.toml"

// hostControlPlane names the host processes that are, or hold, etcd or the API
// server: k3s and MicroK8s run them inside one program.
var hostControlPlane = []string{"etcd", "kube-apiserver", "k3s", "k3s-server", "kubelite"}

// ForProcess returns the settings of a process that is in no known container.
// Only the top of the file applies, because rules name pods.
func (c *Config) ForProcess(name string) Settings {
	top := Config{node: c.node, touchControlPlane: c.touchControlPlane}
	if slices.Contains(hostControlPlane, name) {
		return top.forContainer(controlPlane.namespaces[0], controlPlane.containers[0])
	}
	return top.forContainer("", "")
}

// RulesLeaveAlone reports whether a rule says report-only or disabled.
func (c *Config) RulesLeaveAlone() bool {
	return slices.ContainsFunc(c.rules, func(r rule) bool { return isOn(r.disabled) || isOn(r.reportOnly) })
}

// Units is the content of the file at UnitsPath. A missing file names no unit.
type Units []unit

type unit struct {
	names []string
	layer
}

// LoadUnits reads the file at path, as Load reads the node config.
func LoadUnits(path string) (Units, error) { return load(path, ParseUnits) }

// unitsFile is the file at UnitsPath as it is written.
type unitsFile struct {
	Version anyValue    `toml:"version"`
	Units   []unitTable `toml:"unit"`
}

type unitTable struct {
	Name anyValue `toml:"name"`
	collectKeys
}

var unitsFormat = format{
	table:     "unit",
	topKeys:   "version and [[unit]]",
	tableKeys: "name, collect, grace, max-zombies",
}

// ParseUnits reads the text of a file of units.
func ParseUnits(data []byte) (units Units, err error) {
	var file unitsFile
	d, err := unitsFormat.decode(data, &file, &file.Version)
	if err != nil {
		return nil, err
	}
	for i, t := range file.Units {
		table := &checker{document: d, number: i + 1}
		units = append(units, unit{
			names: check(table, "name", t.Name, unitNames),
			layer: table.layer(layerKeys{collectKeys: t.collectKeys}),
		})
		if t.Name == nil {
			table.fail("", errors.New("needs a name"))
		}
		if table.err != nil {
			return nil, table.err
		}
	}
	return units, nil
}

// HasUnits reports whether a text has a [[unit]], ahead of any syntax error.
func HasUnits(data []byte) bool {
	d := &document{format: unitsFormat, data: withoutBOM(data)}
	_ = d.findKeys() // a malformed [unit] counts too, and ParseUnits explains it
	_, found := d.find(0, unitsFormat.table)
	return found
}

// Names returns each name or pattern once, with any ".service" that was left out.
func (units Units) Names() []string {
	var names []string
	for _, u := range units {
		names = append(names, u.names...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func unitNames(value anyValue) ([]string, error) {
	names, err := patterns(value)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		switch kind := path.Ext(name); {
		case strings.Contains(name, "/"), slices.Contains([]string{".slice", ".target", ".socket", ".timer", ".mount", ".path"}, kind):
			return nil, fmt.Errorf(`%s is not allowed: name a service or a scope, such as "api.service"`, quote(name))
		case kind != ".service" && kind != ".scope":
			names[i] += ".service" // as systemctl does
		}
	}
	return names, nil
}

// ForUnit returns the settings of a systemd unit, and whether units names it.
func (c *Config) ForUnit(units Units, name string) (s Settings, named bool) {
	s = c.ForProcess("")
	for _, u := range units {
		if matchesAny(u.names, name) {
			named = true
			switch {
			case s.Rehearsal != "":
				s = s.Rehearsed()
				u.apply(&s)
				s = s.withReportOnly()
			case s.LeftAlone == "":
				u.apply(&s)
			}
		}
	}
	return s, named
}
