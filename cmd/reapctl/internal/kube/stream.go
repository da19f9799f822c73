package kube

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
)

func tooLarge(limit int) error {
	return fmt.Errorf("the answer is larger than the limit of %d KiB", limit>>10)
}

// needsSPDY reports whether a WebSocket could not be opened. As for kubectl, older
// API servers and some proxies then take SPDY.
func needsSPDY(err error) bool {
	return !apierrors.IsForbidden(cause(err)) && (httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err))
}

// cause returns the API server's own refusal, if that is why an upgrade failed.
func cause(err error) error {
	if failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		return failure.Cause
	}
	return err
}

// output is what a command in a pod has left.
type output struct {
	stdout, stderr []byte
	code           int
}

// split returns what reapctl has written before its error, and that error.
func (o output) split() (warnings, failure string) {
	warnings, failure, _ = strings.Cut("\n"+string(o.stderr), "\nreapctl: ")
	return strings.TrimSpace(warnings), strings.TrimSpace(failure)
}

// failure returns the error of a reapctl that has given no answer, with its exit code.
func (o output) failure() error {
	code := exitcode.Code(o.code)
	if code <= exitcode.OK || code > exitcode.NoMatch {
		code = exitcode.Failed
	}
	_, failure := o.split()
	return exitcode.With(code, errors.New(cmp.Or(failure, fmt.Sprint("reapctl exited with ", o.code))))
}

// execution is a command to run in a container.
type execution struct {
	namespace, pod, container string
	command                   []string
	stdin                     io.Reader
	// limit bounds its output. It is maxAnswer if not set.
	limit int
}

// exec runs a command as kubectl exec does.
func (c *Client) exec(ctx context.Context, e execution) (output, error) {
	request := c.core.Post().Namespace(e.namespace).Resource("pods").Name(e.pod).SubResource("exec").
		Param("container", e.container).Param("stdout", "true").Param("stderr", "true")
	if e.stdin != nil {
		request.Param("stdin", "true")
	}
	for _, arg := range e.command {
		request.Param("command", arg)
	}
	websocket, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, request.URL().String())
	if err != nil {
		return output{}, err
	}
	older, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, request.URL())
	if err != nil {
		return output{}, err
	}
	executor, err := remotecommand.NewFallbackExecutor(websocket, older, needsSPDY)
	if err != nil {
		return output{}, err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stdout := &cappedBuffer{limit: cmp.Or(e.limit, maxAnswer), full: cancel}
	stderr := &cappedBuffer{limit: maxAnswer, full: cancel}
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: e.stdin, Stdout: stdout, Stderr: stderr})
	if ctx.Err() != nil {
		return output{}, context.Cause(ctx)
	}
	result := output{stdout: stdout.data, stderr: stderr.data}
	if exit, ok := errors.AsType[exec.CodeExitError](err); ok {
		result.code = exit.Code
		return result, nil
	}
	return result, cause(err)
}

// cappedBuffer calls full in place of growing beyond its limit.
type cappedBuffer struct {
	data  []byte
	limit int
	full  context.CancelCauseFunc
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > b.limit {
		b.full(tooLarge(b.limit))
	} else {
		b.data = append(b.data, p...)
	}
	return len(p), nil
}

// dialPod opens a port-forward. client-go's forwarder would also listen on a port
// of the operator's machine, where any user could read the node.
func (c *Client) dialPod(a agent) (httpstream.Connection, error) {
	address := c.core.Post().Namespace(a.namespace).Resource("pods").Name(a.name).SubResource("portforward").URL()
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, c.config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	older := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	conn, _, err := portforward.NewFallbackDialerForStreaming(websocket, older, needsSPDY).Dial(portforward.PortForwardProtocolV1Name)
	return conn, cause(err)
}

// fetch makes a GET request to an agent's read port.
func (c *Client) fetch(ctx context.Context, a agent, path string) ([]byte, error) {
	conn, err := c.dialPod(a)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()

	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(a.port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return conn.CreateStream(headers)
	}
	problems, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	// The kubelet says on the other stream if the port is closed.
	problem := make(chan []byte, 1)
	go func() {
		message, _ := io.ReadAll(io.LimitReader(problems, maxAnswer))
		problem <- message
	}()
	if _, err := fmt.Fprintf(data, "GET %s HTTP/1.0\r\n\r\n", path); err != nil {
		return nil, fmt.Errorf("send the request: %w", err)
	}
	answer, err := io.ReadAll(io.LimitReader(data, maxAnswer+1))
	switch {
	case len(answer) > maxAnswer:
		return nil, tooLarge(maxAnswer)
	case len(answer) == 0:
		return nil, fmt.Errorf("the connection ended before the answer: %s", <-problem)
	case err != nil:
		return nil, fmt.Errorf("read the answer: %w", err)
	}
	return bodyOf(answer)
}

func bodyOf(answer []byte) ([]byte, error) {
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(answer)), nil)
	if err != nil {
		return nil, fmt.Errorf("read the answer: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil, response.StatusCode == http.StatusOK:
		return body, err
	case response.StatusCode == http.StatusNotFound:
		return nil, errors.New("the agent is of another release: use the plugin that goes with the chart")
	case response.StatusCode == statusNoMatch:
		return nil, exitcode.With(exitcode.NoMatch, errors.New(string(bytes.TrimSpace(body))))
	}
	return nil, fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(body))
}
