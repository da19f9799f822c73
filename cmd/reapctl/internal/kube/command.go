package kube

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/semaphore"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // kubectl has it too
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
	"github.com/reapshim/reapshim/internal/version"
)

const (
	pluginName = "kubectl-reap"
	// completerName is the program that kubectl runs to complete the plugin's arguments.
	completerName = "kubectl_complete-reap"
	clusterFlag   = "cluster"
)

// IsPlugin reports whether a command line started the program as kubectl's plugin.
func IsPlugin(argv []string) bool {
	return strings.HasPrefix(filepath.Base(argv[0]), pluginName) || isCompleter(argv)
}

func isCompleter(argv []string) bool { return filepath.Base(argv[0]) == completerName }

// Args returns the arguments of a command line, as the commands are to read them.
func Args(argv []string) []string {
	if isCompleter(argv) {
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}

// Wanted reports whether a command line is for these commands. It is decided
// before the flags are parsed, because the node's commands have other flags.
func Wanted(argv []string) bool {
	wanted := false
	for _, arg := range argv[1:] {
		if arg == "--" {
			break
		}
		if name, value, _ := strings.Cut(arg, "="); name == "--"+clusterFlag {
			wanted, _ = strconv.ParseBool(cmp.Or(value, "true"))
		}
	}
	return wanted || IsPlugin(argv)
}

// Advertise shows --cluster in the help of those of the node's commands that have it.
func Advertise(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if slices.Contains([]string{"status", "explain", "collect"}, cmd.Name()) {
			cmd.Flags().Bool(clusterFlag, false, "work on the kubeconfig's cluster, not on this node; see --cluster --help")
		}
	}
}

// options are the flags that the commands share.
type options struct {
	plugin    bool
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides

	agentNamespace      string
	allNamespaces       bool
	containerdNamespace string
	debug               debugOptions

	output            string
	timeout, nodeWait time.Duration
}

// Root returns the commands, with kubectl's flags if it is to be the plugin.
func Root(plugin bool) *cobra.Command {
	o := &options{plugin: plugin, rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	o.rules.MigrationRules = nil // moving the operator's files is kubectl's business
	root := &cobra.Command{
		Use:           "reapctl",
		Short:         "Find the pods of a cluster that leak zombies, and clear them",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&o.rules.ExplicitPath, "kubeconfig", "", "the kubeconfig `file`; $KUBECONFIG or ~/.kube/config if not given")
	flags.StringVar(&o.agentNamespace, "agent-namespace", os.Getenv("REAPCTL_AGENT_NAMESPACE"),
		"where the chart is installed, if not in "+strings.Join(usualNamespaces, " or ")+" [$REAPCTL_AGENT_NAMESPACE]")
	flags.StringVarP(&o.output, "output", "o", "text", "text or json")
	flags.DurationVar(&o.timeout, "timeout", 0, "how long a node waits for a shim, if not as long as reapctl does there")
	flags.DurationVar(&o.nodeWait, "node-timeout", 0, "how long to wait for a node (default 10s, for collect 1m, and --timeout more)")
	o.debug.addFlags(flags)
	addVerbosity(flags)

	kubectl := clientcmd.RecommendedConfigOverrideFlags("")
	if plugin {
		root.Use = pluginName
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl reap"}
		flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	} else {
		// reapctl has its own meanings for these two.
		kubectl.ContextOverrideFlags.ClusterName.LongName = ""
		kubectl.ContextOverrideFlags.Namespace.LongName = ""
		flags.Bool(clusterFlag, false, "work on the kubeconfig's cluster, not on this node")
		flags.StringVarP(&o.containerdNamespace, "namespace", "n", "", "containerd's namespace, which for pods is "+criNamespace)
	}
	clientcmd.BindOverrideFlags(&o.overrides, flags, kubectl)

	o.completeGlobalFlags(root)

	root.AddCommand(statusCommand(o), explainCommand(o), collectCommand(o))
	return root
}

// addVerbosity adds kubectl's -v, and none of the logger's other flags.
func addVerbosity(flags *pflag.FlagSet) {
	logging := flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(logging)
	verbosity := pflag.PFlagFromGoFlag(logging.Lookup("v"))
	verbosity.Usage = "the `level` of the log: 1 shows the steps, 6 each request, 8 what is in them"
	flags.AddFlag(verbosity)
}

// silenceLibraries drops client-go's own log. It has several lines for each stream
// that is cut short, and our errors give the cause.
var silenceLibraries = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

const criNamespace = "k8s.io"

func (o *options) check() error {
	switch {
	case o.output != "text" && o.output != "json":
		return fmt.Errorf("--output wants text or json, not %q", o.output)
	case o.timeout < 0 || o.nodeWait < 0:
		return errors.New("--timeout and --node-timeout want a duration above zero, such as 5s")
	case o.containerdNamespace != "" && o.containerdNamespace != criNamespace:
		return fmt.Errorf("in reapctl -n names containerd's namespace: write %[1]s/ or %[1]s/POD, or use kubectl reap", o.containerdNamespace)
	}
	return o.debug.check()
}

func (o *options) json() bool { return o.output == "json" }

// patience returns how long to wait for a node.
func (o *options) patience(usual time.Duration) time.Duration {
	return cmp.Or(o.nodeWait, usual+o.timeout)
}

// hint spells a command as its reader would type it.
func (o *options) hint(command, namespace, pod string) string {
	command += o.debug.spelled()
	if o.plugin {
		return fmt.Sprintf("kubectl reap %s -n %s %s", command, namespace, pod)
	}
	return fmt.Sprintf("reapctl %s --cluster %s/%s", command, namespace, pod)
}

// collectCommand spells collect as its reader would type it.
func (o *options) collectCommand() report.Command {
	if o.plugin {
		return report.Command("kubectl reap collect" + o.debug.spelled())
	}
	return report.Command("reapctl collect --cluster" + o.debug.spelled())
}

// session is one command's connection to the cluster.
type session struct {
	*options
	client *Client
	owners *owners
	// namespace is the one that a pod's bare name is in. It is empty for all.
	namespace string
	// debugTurns has one for each debug pod that may exist.
	debugTurns *semaphore.Weighted
	// remarks go to standard error, from any goroutine.
	remarks *log.Logger
}

// say tells the operator something that is no part of the answer.
func (s *session) say(format string, args ...any) {
	s.remarks.Print(report.Clean(fmt.Sprintf(format, args...)))
}

// HandleWarningHeader shows a warning of the API server.
func (s *session) HandleWarningHeader(_ int, _, text string) { s.say("Warning: %s", text) }

func (o *options) connect(cmd *cobra.Command) (*session, error) {
	if err := o.check(); err != nil {
		return nil, exitcode.With(exitcode.Usage, err)
	}
	if !klog.V(1).Enabled() {
		silenceLibraries()
	}
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(o.rules, &o.overrides)
	config, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("found no cluster to work on: set $KUBECONFIG, or give --kubeconfig or --context")
	}
	s := &session{options: o, debugTurns: semaphore.NewWeighted(maxDebugPods), remarks: log.New(cmd.ErrOrStderr(), "", 0)}
	if err == nil && o.plugin && !o.allNamespaces {
		s.namespace, _, err = kubeconfig.Namespace()
	}
	if err == nil {
		config.WarningHandler = s
		s.client, err = newClient(config)
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	s.owners = newOwners(s.client)
	if given := o.overrides.Context.Namespace; o.allNamespaces && given != "" {
		s.say("Warning: -A overrides -n %s.", given)
	}
	klog.V(1).InfoS("Using the cluster", "server", config.Host, "namespace", s.namespace)
	return s, nil
}

// example fills in the program's name, and how it names the pod web-0 in shop and its owner.
func (o *options) example(text string) string {
	if o.plugin {
		return strings.NewReplacer("PROGRAM", "kubectl reap", "EVERY", "-A", "SHOP", "-n shop", "WEB", "-n shop web-0", "OWNER", "-n shop deploy/web").Replace(text)
	}
	return strings.NewReplacer("PROGRAM", "reapctl", "EVERY", "--cluster", "SHOP", "--cluster shop/", "WEB", "--cluster shop/web-0", "OWNER", "--cluster deploy/web").Replace(text)
}
