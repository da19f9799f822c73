package inspect

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/diagnose"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/follow"
	"github.com/reapshim/reapshim/internal/model"
)

func eventsCommand() *cobra.Command {
	var o options
	var replay bool
	cmd := &cobra.Command{
		Use:   "events [CONTAINER|POD...]",
		Short: "Follow the processes that reapshim reaps or collects",
		Long: "Follow the processes that reapshim reaps or collects, in containers that run now or start\n" +
			"later. Exits that come too fast are summed, and none goes uncounted.",
		Example: "  reapctl events\n  reapctl events --replay -o json default/operator-0",
		RunE: func(cmd *cobra.Command, args []string) error {
			d, namespace, err := locate(cmd)
			if err != nil {
				return err
			}
			warnOfSilence(cmd, args)
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			queue, done := follow.NewQueue(), make(chan error, 1)
			go func() {
				done <- follow.Run(ctx, follow.Config{
					Daemon: d, Namespace: namespace, Timeout: o.timeout, Replay: replay, Queue: queue,
					Wanted: func(b bundle.Bundle) bool { return len(args) == 0 || slices.ContainsFunc(args, b.Matches) },
					Ready: func(shims int) {
						cmd.PrintErrf("Following %s of reapshim, and any that start later.\n", diagnose.Count(shims, "shim"))
					},
					Trouble: func(b bundle.Bundle, err error) {
						cmd.PrintErrln(clean(fmt.Sprintf("Cannot follow %s: %v. Still trying.", b.Label(), err)))
					},
				})
			}()
			for {
				select {
				case <-queue.Wake():
					if err := writeEvents(cmd.OutOrStdout(), queue.Take(), o.json); err != nil {
						return err
					}
				case err := <-done:
					return cmp.Or(err, writeEvents(cmd.OutOrStdout(), queue.Take(), o.json))
				}
			}
		},
	}
	cmd.Flags().BoolVar(&replay, "replay", false, "start with each container's last exits, and a sum of the earlier ones")
	return o.attach(cmd, defaultTimeout)
}

// warnOfSilence says which of the containers asked for will never have an event.
func warnOfSilence(cmd *cobra.Command, args []string) {
	bundles, err := selected(cmd, nil)
	if exitcode.Of(err) == exitcode.NoMatch {
		cmd.PrintErrln(err)
	}
	for _, arg := range args {
		if !slices.ContainsFunc(bundles, func(b bundle.Bundle) bool { return b.Matches(arg) }) && err == nil {
			cmd.PrintErrln(clean(fmt.Sprintf("Nothing matches %q yet.", arg)))
		}
	}
	silent := slices.DeleteFunc(bundles, func(b bundle.Bundle) bool {
		return b.Ours || b.Sandbox || len(args) > 0 && !slices.ContainsFunc(args, b.Matches)
	})
	if len(silent) == 0 {
		return
	}
	which := silent[0].Label()
	if len(silent) > 1 {
		which += " and " + diagnose.Count(len(silent)-1, "other container")
	}
	cmd.PrintErrln(clean("No events will come from " + which + ": only reapshim sends them, and another shim runs there. reapctl status shows the zombies."))
}

func writeEvents(out io.Writer, events []follow.Event, asJSON bool) error {
	buffer := bufio.NewWriter(out)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	for _, e := range events {
		if !asJSON {
			fmt.Fprintln(buffer, clean(eventText(e)))
			continue
		}
		line := struct {
			Version int `json:"version"`
			follow.Event
		}{jsonVersion, e}
		if err := encoder.Encode(line); err != nil {
			return err
		}
	}
	return buffer.Flush()
}

func eventText(e follow.Event) string {
	const clock = "15:04:05.000"
	c := e.Container
	who := cmp.Or(bundle.Bundle{ID: shortID(c.ID), Pod: c.Pod, Name: c.Name, Sandbox: c.Sandbox}.Label(), "(several)")
	verb := func(by string) string {
		if by == "collector" {
			return "collector took"
		}
		return by + " reaped"
	}
	if s := e.Summary; s != nil {
		return fmt.Sprintf("%s  %s  %s %d more", s.Time.Local().Format(clock), who, verb(s.By), s.Count)
	}
	x := e.Exit
	process := fmt.Sprintf("%s[%d]", x.Name, x.PID)
	if x.Name == "" {
		process = fmt.Sprintf("pid %d", x.PID)
	}
	if x.Parent != "" {
		process += " from " + x.Parent
	}
	line := fmt.Sprintf("%s  %s  %s %s: %s", x.Time.Local().Format(clock), who, verb(x.By), process, model.Describe(x.Status, x.Signal))
	if x.Evidence != "" {
		line += fmt.Sprintf(" (%s)", x.Evidence)
	}
	return line
}
