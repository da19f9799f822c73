package cluster

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upgrade "k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
)

// channelProtocol starts each message with the number of its channel. Every
// Kubernetes release that the chart supports speaks it, for exec and for
// port-forward alike. client-go's own clients for those would link all of
// core/v1, and would let a node send without bound.
const channelProtocol = "v4.channel.k8s.io"

// Output is what a command in a pod has left.
type Output struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	Code   int    `json:"code"`
}

// Exec runs a command in a container, as kubectl exec does. It fails if the
// command writes more than limit bytes.
func (c *Client) Exec(ctx context.Context, podPath, container string, command []string, limit int) (Output, error) {
	const stdout, stderr, result = 1, 2, 3
	query := url.Values{"container": {container}, "command": command, "stdout": {"true"}, "stderr": {"true"}}
	s, err := c.open(ctx, podPath+"/exec?"+query.Encode(), limit)
	if err != nil {
		return Output{}, err
	}
	defer s.close()
	var status metav1.Status
	for json.Unmarshal(s.channels[result].Bytes(), &status) != nil {
		if err := s.receive(); err != nil {
			return Output{}, err
		}
	}
	output := Output{Stdout: s.channels[stdout].String(), Stderr: s.channels[stderr].String()}
	if status.Status == metav1.StatusSuccess {
		return output, nil
	}
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if output.Code, err = strconv.Atoi(cause.Message); cause.Type == "ExitCode" && err == nil {
				return output, nil
			}
		}
	}
	return Output{}, errors.New(status.Message)
}

// Fetch makes a GET request to a port on a pod's loopback address, through what
// kubectl port-forward uses. It fails if the answer is over limit bytes.
func (c *Client) Fetch(ctx context.Context, podPath string, port int, path string, limit int) ([]byte, error) {
	s, err := c.open(ctx, podPath+"/portforward?ports="+strconv.Itoa(port), limit)
	if err != nil {
		return nil, err
	}
	defer s.close()
	request := fmt.Appendf([]byte{portData}, "GET %s HTTP/1.0\r\n\r\n", path)
	if err := s.conn.WriteMessage(websocket.BinaryMessage, request); err != nil {
		return nil, fmt.Errorf("send the request: %w", err)
	}
	answer := bufio.NewReader(forwarded{s})
	if _, err := answer.Discard(portPrefix); err != nil {
		return nil, err
	}
	// The HTTP parser would turn a closed port into "unexpected EOF".
	if _, err := answer.Peek(1); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(answer, nil)
	if err != nil {
		return nil, fmt.Errorf("read the answer: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(body))
	}
	return body, err
}

// A forwarded port has two channels, and each begins with the port's number.
const portData, portError, portPrefix = 0, 1, 2

type forwarded struct{ *stream }

func (f forwarded) Read(p []byte) (int, error) {
	for f.channels[portData].Len() == 0 {
		if problem := f.channels[portError].Bytes(); len(problem) > portPrefix {
			return 0, errors.New(string(problem[portPrefix:]))
		}
		if err := f.receive(); err != nil {
			return 0, err
		}
	}
	return f.channels[portData].Read(p)
}

type stream struct {
	conn     *websocket.Conn
	close    func()
	channels [4]bytes.Buffer

	received, limit int
}

func (c *Client) open(ctx context.Context, path string, limit int) (*stream, error) {
	transport, holder, err := upgrade.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+path, nil)
	if err != nil {
		return nil, err
	}
	conn, err := upgrade.Negotiate(transport, holder, request, channelProtocol)
	if failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		err = failure.Cause
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status := refusal.Status()
		return nil, &StatusError{Code: int(status.Code), Reason: string(status.Reason), Message: status.Message}
	}
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(int64(limit))
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &stream{conn: conn, limit: limit, close: func() {
		stop()
		_ = conn.Close()
	}}, nil
}

// receive adds one message to its channel.
func (s *stream) receive() error {
	_, message, err := s.conn.ReadMessage()
	s.received += len(message)
	switch {
	case errors.Is(err, websocket.ErrReadLimit), s.received > s.limit:
		return fmt.Errorf("the answer is larger than the limit of %d KiB", s.limit>>10)
	case err != nil:
		return fmt.Errorf("the connection ended before the answer did: %w", err)
	case len(message) > 0 && int(message[0]) < len(s.channels):
		s.channels[message[0]].Write(message[1:])
	}
	return nil
}
