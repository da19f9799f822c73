package inspect

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/runtime/settings"
)

// origins returns the settings that a container runs with, and who set each. The
// shim read the node config when it created the container, and we read it now.
func origins(c inventory.Container) []settings.Origin {
	s := c.Settings
	if s == nil || s.Disabled {
		return nil
	}
	inForce := []settings.Origin{
		{Key: "init", Value: s.Init}, {Key: "signals", Value: s.Signals}, {Key: "collect", Value: s.Collect},
		{Key: "grace", Value: time.Duration(s.GraceSeconds * float64(time.Second)).String()}, {Key: "max-zombies", Value: strconv.Itoa(s.MaxZombies)},
	}
	var now []settings.Origin
	if config, err := settings.Load(settings.DefaultPath); err == nil {
		now = config.Origins(c.Bundle.Annotations)
	}
	for i := range inForce {
		switch o := &inForce[i]; {
		case now == nil:
			o.From = "an earlier node config"
		case now[i].Value != o.Value:
			o.From = "an earlier node config; a restart makes it " + now[i].Value
		default:
			o.From = now[i].From
		}
	}
	return inForce
}

func (e explanation) writeSettings(out io.Writer) {
	label := "Settings:"
	for _, o := range e.Origins {
		fmt.Fprintf(out, "  %-9s %s\n", label, clean(fmt.Sprintf("%s=%s (%s)", o.Key, o.Value, o.From)))
		label = ""
	}
	note := "A changed annotation or node config waits for the container's restart."
	if e.Agent {
		note = "The agent sees a changed annotation only in a new pod."
	}
	if e.Origins != nil {
		fmt.Fprintf(out, "  %-9s %s\n", "", note)
	}
	for _, sentence := range e.Mistyped {
		field(out, "Typo", sentence)
	}
}
