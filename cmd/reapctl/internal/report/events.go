package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

// Events writes a line for each event.
func Events(out io.Writer, events []record.Event, asJSON bool) error {
	buffer := bufio.NewWriter(out)
	for _, e := range events {
		if !asJSON {
			fmt.Fprintln(buffer, Clean(eventText(e)))
			continue
		}
		line := struct {
			Version int `json:"version"`
			record.Event
		}{record.Version, e}
		if err := writeJSON(buffer, line, ""); err != nil {
			return err
		}
	}
	return buffer.Flush()
}

func eventText(e record.Event) string {
	const clock = "15:04:05.000"
	c := e.Container
	c.ID = ShortID(c.ID)
	who := cmp.Or(c.Label(), "(several)")
	verb := func(by model.By) string {
		if by == model.ByCollector {
			return "collector took"
		}
		return string(by) + " reaped"
	}
	if s := e.Summary; s != nil {
		return fmt.Sprintf("%s  %s  %s %d more", s.Time.Local().Format(clock), who, verb(s.By), s.Count)
	}
	x := e.Exit
	process := fmt.Sprintf("%s[%d]", x.Name, x.InnerPID)
	if x.Name == "" {
		process = fmt.Sprintf("pid %d", x.InnerPID)
	}
	if x.ParentName != "" {
		process += " from " + x.ParentName
	}
	line := fmt.Sprintf("%s  %s  %s %s: %s", x.Time.Local().Format(clock), who, verb(x.By), process, model.Describe(x.Status, x.Signal))
	if x.Evidence != "" {
		line += fmt.Sprintf(" (%s)", x.Evidence)
	}
	return line
}
