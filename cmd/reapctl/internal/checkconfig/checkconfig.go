// Package checkconfig is `reapctl check-config`, which checks a node config before
// it is put in place.
package checkconfig

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// Command returns the command.
func Command() *cobra.Command {
	var target string
	var annotations map[string]string
	cmd := &cobra.Command{
		Use:   "check-config [FILE]",
		Short: "Check a node config, and show what it means for a pod",
		Long: "Check a node config, and show what it means for a pod's container. FILE is\n" + settings.DefaultPath +
			" if not given, and - is standard input. It changes nothing,\nand exits with 3 if the file or an annotation is bad.",
		Example: "  reapctl check-config new.toml\n  reapctl check-config new.toml --for shop/app --annotation reapshim/grace=1m",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, container, ok := strings.Cut(target, "/")
			if target != "" && (!ok || namespace == "" || container == "" || strings.Contains(container, "/")) {
				return exitcode.With(exitcode.Usage, errors.New("--for wants NAMESPACE/CONTAINER: rules do not look at a pod's name"))
			}
			path := append(args, settings.DefaultPath)[0]
			data, err := read(path, cmd.InOrStdin())
			if err != nil {
				return fmt.Errorf("read the node config: %w", err)
			}
			if err := check(cmd.OutOrStdout(), data, namespace, container, annotations); err != nil {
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
func read(path string, input io.Reader) ([]byte, error) {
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

func check(out io.Writer, data []byte, namespace, container string, annotations map[string]string) error {
	config, err := settings.Parse(data)
	if err != nil {
		return fmt.Errorf("with this file reapshim would act as the stock shim: %w", err)
	}
	fmt.Fprintln(out, "The file is valid.")
	for _, warning := range append(settings.Warnings(data), node.FindTypos(annotations, []string{container})...) {
		fmt.Fprintln(out, "Warning:", warning)
	}
	annotations[settings.NamespaceAnnotation], annotations[settings.ContainerAnnotation] = namespace, container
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
