package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

func explainCommand() *cobra.Command {
	var o options
	var pid int
	cmd := &cobra.Command{
		Use:     "explain CONTAINER|POD | --pid N",
		Short:   "Show a container's processes, why it leaks, and how to fix it",
		Example: "  reapctl explain kube-system/kube-proxy-node1\n  reapctl explain 3f2a9c\n  reapctl explain --pid 812",
		Args:    oneTarget("pid"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return o.explainProcess(cmd, pid)
			}
			explanations, err := o.node(cmd).Explain(cmd.Context(), args)
			if err != nil {
				return err
			}
			incomplete := report.AddFindings(explanations, report.OnNode)
			document := record.NewDocument(explanations, []record.ProcessExplanation{})
			return cmp.Or(report.Write(cmd.OutOrStdout(), o.json, document, report.Explanations(explanations)), incomplete)
		},
	}
	cmd.Flags().IntVar(&pid, "pid", 0, "explain the one process with the pid `N` on the host")
	return o.attach(cmd, node.DefaultTimeout)
}

func (o *options) explainProcess(cmd *cobra.Command, pid int) error {
	p, e, err := o.node(cmd).ExplainProcess(cmd.Context(), pid)
	if err != nil {
		return err
	}
	e.Findings = report.Findings(e.Target, report.OnNode)
	document := record.NewDocument([]record.Explanation{}, []record.ProcessExplanation{{
		HostProcess: record.HostProcess{ProcessIdentity: p, Census: e.Census}, Refusal: e.Refusal, Processes: e.Processes, Findings: e.Findings,
	}})
	return report.Write(cmd.OutOrStdout(), o.json, document, report.ProcessExplanation(p, e))
}
