package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/klog/v2"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

const (
	debugFlag   = "debug-pod"
	debugAdvice = "--" + debugFlag + " works without an agent, from a short-lived privileged pod"
	debugRights = "it takes the rights to create and delete jobs, and to create, list and exec into pods"

	defaultDebugImage = "docker.io/library/busybox:1.37"
	// Whoever may exec in the pod's namespace is root on the node while it runs. So
	// it is not the namespace of the pod that leaks.
	defaultDebugNamespace = "kube-system"

	debugProgram = debugDir + "/reapctl"
	// maxDebugPods bounds the privileged pods that exist at once.
	maxDebugPods = 4
	// maxStatus bounds reapctl's own status, which has the healthy containers too.
	maxStatus = 16 << 20
	// maxIndented bounds an explanation, which reapctl indents and an agent does not.
	maxIndented = 4 * maxAnswer

	heartbeatEvery = 5 * time.Second
	sendPatience   = 5 * time.Minute
	deletePatience = 10 * time.Second
)

// debugOptions say whether and how a node without an agent is reached.
type debugOptions struct {
	wanted           bool
	image, namespace string
	flags            *pflag.FlagSet
}

func (d *debugOptions) addFlags(flags *pflag.FlagSet) {
	d.flags = flags
	flags.BoolVar(&d.wanted, debugFlag, false, "on a node that has no agent, work from a short-lived privileged pod")
	flags.StringVar(&d.image, "debug-image", cmp.Or(os.Getenv("REAPCTL_DEBUG_IMAGE"), defaultDebugImage),
		"that pod's `image`: any with a shell [$REAPCTL_DEBUG_IMAGE]")
	flags.StringVar(&d.namespace, "debug-namespace", cmp.Or(os.Getenv("REAPCTL_DEBUG_NAMESPACE"), defaultDebugNamespace),
		"that pod's `namespace`, which must allow privileged pods [$REAPCTL_DEBUG_NAMESPACE]")
}

func (d *debugOptions) check() error {
	switch {
	case !d.wanted && (d.flags.Changed("debug-image") || d.flags.Changed("debug-namespace")):
		return fmt.Errorf("--debug-image and --debug-namespace go with --%s", debugFlag)
	case d.wanted && !isNamespace(d.namespace):
		return fmt.Errorf("--debug-namespace: %q cannot be the name of a namespace", d.namespace)
	case d.wanted && (d.image == "" || strings.ContainsAny(d.image, " \t\n")):
		return fmt.Errorf("--debug-image: %q cannot be the name of an image", d.image)
	}
	return nil
}

// spelled returns the flags that the operator gave, for the next command.
func (d *debugOptions) spelled() (text string) {
	if !d.wanted {
		return ""
	}
	for _, name := range []string{"debug-image", "debug-namespace"} {
		if d.flags.Changed(name) {
			text += " --" + name + "=" + d.flags.Lookup(name).Value.String()
		}
	}
	return " --" + debugFlag + text
}

// debugPod is a link to a node that has no agent: a privileged pod in the host's
// PID namespace, to which we have sent reapctl.
type debugPod struct {
	session *session
	job     *batchv1.Job
	name    string
	// stopHeartbeat is nil until the pod runs.
	stopHeartbeat context.CancelFunc
}

func (s *session) startDebugPod(ctx context.Context, node string) (link, error) {
	if err := s.debugTurns.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("not asked: %w", context.Cause(ctx))
	}
	// We choose the name, so that we can delete a Job whose creation was cut short.
	job := debugJob(pluginName+"-"+rand.String(8), node, s.debug, debugLifetime+s.nodeWait+s.timeout)
	_, err := within(ctx, node, lookupPatience, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.client.tryPod(ctx, job) })
	if err != nil {
		s.debugTurns.Release(1)
		return nil, whyRefused(err, job.Namespace)
	}
	p := &debugPod{session: s, job: job}
	if err := p.start(ctx, node); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *debugPod) start(ctx context.Context, node string) (err error) {
	client := p.session.client
	p.session.say("Starting a privileged pod on %s, as the Job %s/%s. It goes afterwards.", node, p.job.Namespace, p.job.Name)
	creation, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	p.job.UID, err = client.createJob(creation, p.job)
	if err != nil {
		return whyRefused(err, p.job.Namespace)
	}
	p.name, err = client.awaitPod(ctx, p.job)
	if err != nil {
		return err
	}
	klog.V(1).InfoS("The debug pod runs", "pod", p.name, "node", node)

	var beating context.Context
	beating, p.stopHeartbeat = context.WithCancel(ctx)
	go p.keepAlive(beating)
	_, err = within(ctx, node, sendPatience, func(ctx context.Context) (struct{}, error) { return struct{}{}, p.sendProgram(ctx) })
	if err != nil {
		return fmt.Errorf("send reapctl to the debug pod: %w", p.refusal(err, ""))
	}
	return nil
}

// keepAlive sends each heartbeat by itself, so that one that hangs holds up no other.
func (p *debugPod) keepAlive(ctx context.Context) {
	for tick := time.Tick(heartbeatEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		go func() {
			if _, err := p.shell(ctx, `echo >"$1"`, nil, heartbeatFile); err != nil && ctx.Err() == nil {
				klog.V(1).InfoS("A heartbeat was lost", "pod", p.name, "error", err)
			}
		}()
	}
}

func (p *debugPod) close() {
	defer p.session.debugTurns.Release(1)
	if p.stopHeartbeat != nil {
		p.stopHeartbeat()
	}
	// This also runs after Ctrl-C.
	ctx, cancel := context.WithTimeout(context.Background(), deletePatience)
	defer cancel()
	err := p.session.client.deleteJob(ctx, p.job)
	if err != nil && (p.job.UID != "" || !apierrors.IsForbidden(err)) {
		p.session.say("The Job %s/%s could not be deleted, and will go by itself: %v", p.job.Namespace, p.job.Name, err)
	}
}

func (p *debugPod) exec(ctx context.Context, e execution) (output, error) {
	e.namespace = p.job.Namespace
	e.pod = p.name
	e.container = debugContainer
	return p.session.client.exec(ctx, e)
}

// shell runs a script that must succeed, and returns its output.
func (p *debugPod) shell(ctx context.Context, script string, stdin io.Reader, args ...string) (string, error) {
	ran, err := p.exec(ctx, execution{command: append([]string{"sh", "-ec", script, "sh"}, args...), stdin: stdin})
	if err == nil && ran.code != 0 {
		err = fmt.Errorf("its shell exited with %d: %s", ran.code, strings.TrimSpace(string(ran.stderr)))
	}
	return string(ran.stdout), err
}

// reapctl runs one of the node's commands.
func (p *debugPod) reapctl(ctx context.Context, command string, flags, targets []string, limit int) (output, error) {
	line := slices.Concat([]string{debugProgram, command, "--output=json"}, flags, []string{"--"}, targets)
	return p.exec(ctx, execution{command: line, limit: limit})
}

// read runs a command that changes nothing, and returns its document.
func (p *debugPod) read(ctx context.Context, command string, timeout time.Duration, targets []string, limit int) ([]byte, error) {
	var flags []string
	if timeout > 0 {
		flags = append(flags, "--timeout="+timeout.String())
	}
	ran, err := p.reapctl(ctx, command, flags, targets, limit)
	if err != nil {
		return nil, err
	}
	// The records say which containers could not be read.
	if code := exitcode.Code(ran.code); len(ran.stdout) == 0 || code != exitcode.OK && code != exitcode.Incomplete {
		return nil, ran.failure()
	}
	return ran.stdout, nil
}

func (p *debugPod) status(ctx context.Context, q query) ([]byte, error) {
	body, err := p.read(ctx, "status", q.timeout, nil, maxStatus)
	if err != nil {
		return nil, err
	}
	var all record.Status
	if err := json.Unmarshal(body, &all); err != nil {
		return nil, fmt.Errorf("decode the answer: %w", err)
	}
	answer := q.choose(all)
	answer.Version = all.Version
	return json.Marshal(answer)
}

func (p *debugPod) explain(ctx context.Context, q query) ([]byte, error) {
	return p.read(ctx, "explain", q.timeout, q.targets, maxIndented)
}

func (p *debugPod) collect(ctx context.Context, flags []string, t target) (output, error) {
	return p.reapctl(ctx, "collect", flags, []string{t.String()}, maxAnswer)
}

func (p *debugPod) refusal(err error, _ string) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%s in the namespace %s: %w", debugRights, p.job.Namespace, err)
	}
	return err
}
