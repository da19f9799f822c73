package install

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/internal/version"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
	"github.com/reapshim/reapshim/shim/api"
)

// askPatience is long because a busy node is slow, and a hung watcher is rare.
const askPatience = 15 * time.Second

// askWatcher asks a shim of ours, or an agent, about its containers.
func askWatcher(ctx context.Context, address string) (*api.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	client, err := api.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Status(ctx, &api.StatusRequest{})
}

func checkAgents(ctx context.Context, agents []host.Agent) (findings []finding) {
	for _, a := range agents {
		findings = append(findings, checkAgent(ctx, a))
	}
	return findings
}

func checkAgent(ctx context.Context, a host.Agent) finding {
	who := fmt.Sprint("pid ", a.PID)
	switch {
	case !a.Collects:
		return ok("agent", who+" serves metrics, and does not collect")
	case a.Socket == "":
		return warning("agent", who+" has no socket in "+node.AgentSockets+", so reapctl cannot ask it",
			"Read its log. In a pod it needs that folder of the node, writable.")
	}
	answer, err := askWatcher(ctx, a.Socket)
	if err != nil {
		return failed("agent", fmt.Sprintf("%s does not answer: %v", who, err), "Restart it.")
	}
	// The chart's agent has a config of its own, which holds the chart's values.
	config, err := settings.Load(procfs.Path(a.PID, "root") + settings.DefaultPath)
	if err != nil {
		return failed("agent", who+" collects nothing: "+text.Clean(err.Error(), model.MaxSentence),
			"Fix "+settings.DefaultPath+". Under the chart, the log of the container `settings` says what is wrong.")
	}
	return judgeAgent(who, answer, config, lackedRight(os.DirFS("/"), a.PID))
}

// judgeAgent names the worst that is wrong with an agent that collects.
func judgeAgent(who string, answer *api.StatusResponse, config *settings.Config, lacks string) finding {
	var trouble string
	for _, c := range answer.GetContainers() {
		trouble = cmp.Or(trouble, c.GetCensusError(), c.GetCensus().GetLoanError(), c.GetCensus().GetForkRecordError())
		if refusal := c.GetRefusal(); refusal.GetReason() == string(node.AnnotationsUnknown) {
			trouble = cmp.Or(trouble, refusal.GetDetail())
		}
	}
	watched := count(len(answer.GetContainers()), "container")
	switch {
	case lacks != "":
		return failed("agent", who+" lacks "+lacks, "Run it as root, with the capabilities that docs/reference/chart.md lists.")
	case config.Disabled():
		return warning("agent", who+" collects nothing: its settings say disabled", "Remove that key from "+settings.DefaultPath+", or from the chart's nodeConfig.")
	case config.ReportOnly():
		return warning("agent", who+" rehearses on "+watched+": its settings say report-only", whenReady)
	case trouble != "":
		return warning("agent", who+" has trouble with a container: "+text.Clean(trouble, model.MaxSentence), "Its log names the container.")
	case answer.GetShimVersion() != version.String():
		return warning("agent", fmt.Sprintf("%s is version %s, and reapctl is %s", who, text.Clean(answer.GetShimVersion(), 64), version.String()),
			"If reapctl is the newer, restart the agent or upgrade the chart.")
	}
	return ok("agent", who+" watches "+watched+", and collects")
}

// lackedRight names a capability that a process needs to collect, and has not.
func lackedRight(root fs.FS, pid int) string {
	status, _ := readText(root, fmt.Sprintf("proc/%d/status", pid))
	match := effectiveSet.FindStringSubmatch(status)
	if match == nil {
		return ""
	}
	switch set, _ := strconv.ParseUint(match[1], 16, 64); {
	case set&(1<<unix.CAP_SYS_PTRACE) == 0:
		return "CAP_SYS_PTRACE, and so collects nothing"
	case set&(1<<unix.CAP_SYS_ADMIN) == 0:
		return "CAP_SYS_ADMIN, and so skips every parent that has a seccomp filter"
	case set&(1<<unix.CAP_DAC_READ_SEARCH|1<<unix.CAP_DAC_OVERRIDE) == 0:
		return "CAP_DAC_READ_SEARCH, and so skips every parent that is not root"
	}
	return ""
}
