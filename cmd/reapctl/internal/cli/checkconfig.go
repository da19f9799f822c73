package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// checkConfigCommand checks a node config or a file of units before it is put in place.
func checkConfigCommand() *cobra.Command {
	var target string
	var annotations map[string]string
	cmd := &cobra.Command{
		Use:   "check-config [FILE]",
		Short: "Check a node config or units.toml, and show what it means",
		Long: "Check a node config, and show what it means for a pod's container. FILE is\n" + settings.DefaultPath +
			" if not given, and - is standard input. It changes nothing,\nand exits with 3 if the file or an annotation is bad.\n\n" +
			"FILE is checked as " + settings.UnitsPath + " if it is named units.toml, or if it\nhas a [[unit]] and is not named config.toml.",
		Example: "  reapctl check-config new.toml\n  reapctl check-config new.toml --for shop/app --annotation reapshim/grace=1m\n  reapctl check-config units.toml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, container, ok := strings.Cut(target, "/")
			if target != "" && (!ok || namespace == "" || container == "" || strings.Contains(container, "/")) {
				return exitcode.With(exitcode.Usage, errors.New("--for wants NAMESPACE/CONTAINER: rules do not look at a pod's name"))
			}
			path := settings.DefaultPath
			if len(args) > 0 {
				path = args[0]
			}
			data, err := readConfigFile(path, cmd.InOrStdin())
			if err != nil {
				return fmt.Errorf("read the file to check: %w", err)
			}
			switch {
			case !isUnitsFile(path, data):
				err = checkNodeConfig(cmd.OutOrStdout(), data, namespace, container, annotations)
			case target != "" || len(annotations) > 0:
				return exitcode.With(exitcode.Usage, errors.New("--for and --annotation are about pods, and this is a file of units"))
			default:
				err = checkUnits(cmd.OutOrStdout(), data)
			}
			if err != nil {
				return exitcode.With(exitcode.Found, errors.New(text.Clean(err.Error(), model.MaxSentence)))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&target, "for", "", "the `NAMESPACE/CONTAINER` to show the settings of; without it, one that no rule names")
	cmd.Flags().StringToStringVar(&annotations, "annotation", map[string]string{}, "an annotation of the pod, as NAME=VALUE")
	return cmd
}

// read stops one byte past the limit, which Parse then reports.
func readConfigFile(path string, input io.Reader) ([]byte, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	return io.ReadAll(io.LimitReader(input, settings.MaxSize+1))
}

// isUnitsFile goes by the name where it can: a [[unit]] in config.toml is a
// mistake that turns reapshim off, and must not pass as a valid file of units.
func isUnitsFile(path string, data []byte) bool {
	switch filepath.Base(path) {
	case filepath.Base(settings.UnitsPath):
		return true
	case filepath.Base(settings.DefaultPath):
		return false
	}
	return settings.HasUnits(data)
}

func checkUnits(out io.Writer, data []byte) error {
	units, err := settings.ParseUnits(data)
	if err != nil {
		return fmt.Errorf("with this file the agent would collect from no unit: %w", err)
	}
	fmt.Fprintf(out, "The file is valid as %s.\n\n", settings.UnitsPath)
	if len(units) == 0 {
		fmt.Fprintln(out, "It names no unit.")
		return nil
	}
	fmt.Fprintln(out, "It names these units:")
	for _, name := range units.Names() {
		fmt.Fprintln(out, " ", text.Clean(name, model.MaxSentence))
	}
	return nil
}

func checkNodeConfig(out io.Writer, data []byte, namespace, container string, annotations map[string]string) error {
	config, err := settings.Parse(data)
	if err != nil {
		return fmt.Errorf("with this file reapshim would act as the stock shim: %w", err)
	}
	fmt.Fprintln(out, "The file is valid.")
	for _, warning := range append(settings.Warnings(data), node.FindTypos(annotations, []string{container})...) {
		fmt.Fprintln(out, "Warning:", warning)
	}
	annotations[settings.NamespaceAnnotation] = namespace
	annotations[settings.ContainerAnnotation] = container
	if s := config.Resolve(annotations); s.BadAnnotation != "" {
		return errors.New(node.BadAnnotationEffect(s))
	}
	fmt.Fprintln(out)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tVALUE\tFROM")
	for _, o := range config.Origins(annotations) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", o.Key, o.Value, text.Clean(o.From, model.MaxSentence))
	}
	return table.Flush()
}
