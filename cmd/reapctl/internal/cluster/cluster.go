// Package cluster makes JSON requests to a Kubernetes API server. client-go
// supplies the credentials and the transport; its typed clients would double
// reapctl's size for the sake of a few calls.
package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/reapshim/reapshim/internal/version"
)

const (
	requestTimeout = 15 * time.Second
	maxResponse    = 8 << 20
)

// Client talks to one API server.
type Client struct {
	config *rest.Config
	http   *http.Client
	base   string
}

// New uses the named kubeconfig file, or with an empty name the service account
// of the pod that we run in. It never looks for other credentials.
func New(kubeconfig string) (*Client, error) {
	config, err := load(kubeconfig)
	if err != nil {
		return nil, err
	}
	return For(config)
}

// For uses credentials that the caller has loaded.
func For(config *rest.Config) (*Client, error) {
	config.UserAgent = "reapctl/" + version.String()
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{config: config, http: client, base: strings.TrimSuffix(base.String(), "/")}, nil
}

func load(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("no cluster credentials: give --kubeconfig, or run in a pod with a service account (%w)", err)
		}
		return config, nil
	}
	// Not the deferred loader: given an empty file, that one falls back on the
	// service account.
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, fmt.Errorf("read kubeconfig: %w", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// StatusError is the API server's refusal.
type StatusError struct {
	Code    int    `json:"-"`
	Reason  string `json:"reason"`
	Message string `json:"message"`

	retryAfter string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the API server answered %d %s: %s", e.Code, http.StatusText(e.Code), e.Message)
}

// Do sends in and decodes the answer into out; either may be nil. An empty
// contentType means plain JSON.
func (c *Client) Do(ctx context.Context, method, path, contentType string, in, out any) error {
	return c.do(ctx, method, path, contentType, Whole, in, out)
}

func (c *Client) do(ctx context.Context, method, path, contentType string, view View, in, out any) error {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if contentType == "" {
		contentType = "application/json"
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("Accept", string(view))

	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	if err != nil {
		return fmt.Errorf("%s %s: %w", method, path, err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		refusal := &StatusError{Code: response.StatusCode, retryAfter: response.Header.Get("Retry-After")}
		if json.Unmarshal(answer, refusal) != nil {
			refusal.Message = fmt.Sprintf("%.200q", answer)
		}
		return refusal
	}
	if out == nil {
		return nil
	}
	return json.Unmarshal(answer, out)
}
