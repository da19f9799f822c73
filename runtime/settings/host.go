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

// ParseUnits reads the text of a file of units.
func ParseUnits(data []byte) (units Units, err error) {
	top, err := decode(data)
	if err != nil {
		return nil, err
	}
	err = eachKey(top, func(name string, value any) error {
		if name != "unit" {
			return errors.New("unknown: use version and [[unit]]")
		}
		return eachTable("unit", value, func(t table) error {
			var u unit
			if err := eachKey(t, u.set); err != nil {
				return err
			}
			if u.names == nil {
				return errors.New("needs a name")
			}
			units = append(units, u)
			return nil
		})
	})
	if err != nil {
		return nil, withLine(data, err)
	}
	return units, nil
}

func (u *unit) set(key string, value any) (err error) {
	switch key {
	case "collect", "grace", "max-zombies":
		return u.layer.set(key, value, "")
	case "name":
		u.names, err = patterns(value)
	default:
		return errors.New("unknown: use name, collect, grace, max-zombies")
	}
	for i, name := range u.names {
		switch kind := path.Ext(name); {
		case strings.Contains(name, "/"), slices.Contains([]string{".slice", ".target", ".socket", ".timer", ".mount", ".path"}, kind):
			return fmt.Errorf(`%s is not allowed: name a service or a scope, such as "api.service"`, quote(name))
		case kind != ".service" && kind != ".scope":
			u.names[i] += ".service" // as systemctl does
		}
	}
	return err
}

// ForUnit returns the settings of a systemd unit, and whether units names it.
func (c *Config) ForUnit(units Units, name string) (s Settings, named bool) {
	s = c.ForProcess("")
	for _, u := range units {
		if matchesAny(u.names, name) {
			if named = true; s.LeftAlone == "" {
				u.apply(&s)
			}
		}
	}
	return s, named
}
