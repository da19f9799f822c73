// Package api is the ttrpc service on the socket of every reapshim shim, with a
// client for it. The example directory holds a small program that uses it.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/ttrpc"
)

// Client is a connection to one shim. Its methods may be called at once, but
// give Exits a Client of its own: a stream that is not read holds up the other
// calls on its connection.
type Client struct {
	ReaperClient
	conn *ttrpc.Client
}

// Dial connects to the shim at address, as Address returns it. Shims accept
// only their own user, which is root unless containerd is rootless.
func Dial(ctx context.Context, address string) (*Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(address, "unix://"))
	if err != nil {
		return nil, err
	}
	client := ttrpc.NewClient(conn)
	return &Client{ReaperClient: NewReaperClient(client), conn: client}, nil
}

// Close ends the connection and its streams.
func (c *Client) Close() error { return c.conn.Close() }

// Address returns the address of the shim that runs the container of a bundle,
// such as /run/containerd/io.containerd.runtime.v2.task/NAMESPACE/ID.
func Address(bundle string) (string, error) {
	path := filepath.Join(bundle, "bootstrap.json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) { // containerd 1.x
		data, err = os.ReadFile(filepath.Join(bundle, "address"))
		return strings.TrimSpace(string(data)), err
	}
	if err != nil {
		return "", err
	}
	var bootstrap struct{ Address string }
	if err := json.Unmarshal(data, &bootstrap); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return bootstrap.Address, nil
}
