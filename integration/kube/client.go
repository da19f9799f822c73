package kube

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/testwait"
)

// Patience bounds every wait. A kubelet that fails at something backs off for
// tens of seconds, and a loaded machine makes it fail.
const Patience = 4 * time.Minute

// Await polls until check returns nil, and fails t with its last error if it never does.
func Await(t node.T, what string, check func() error) {
	t.Helper()
	var err error
	if !testwait.Until(Patience, func() bool { err = check(); return err == nil }) {
		t.Fatalf("timed out waiting for %s: %v", what, err)
	}
}

// Command prepares a call of kubectl or helm as the administrator.
func (c *Cluster) Command(t node.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Program(t, program), args...)
	cmd.Env = []string{"KUBECONFIG=" + c.Kubeconfig, "HOME=" + home, "PATH=" + os.Getenv("PATH"), "TMPDIR=" + os.TempDir()}
	return cmd
}

// Kubectl runs kubectl, which must succeed, and returns its output.
func (c *Cluster) Kubectl(t node.T, args ...string) string {
	t.Helper()
	return Output(t, c.Command(t, "kubectl", args...))
}

// Apply creates or changes the objects of a YAML or JSON manifest.
func (c *Cluster) Apply(t node.T, manifest string, flags ...string) {
	t.Helper()
	cmd := c.Command(t, "kubectl", append([]string{"apply", "--server-side", "--filename=-"}, flags...)...)
	cmd.Stdin = strings.NewReader(manifest)
	Output(t, cmd)
}

// AddNamespace makes a namespace, and waits until pods can be created in it.
func (c *Cluster) AddNamespace(t node.T, name string) {
	t.Helper()
	c.Kubectl(t, "create", "namespace", name)
	c.awaitNamespace(t, name)
}

func (c *Cluster) awaitNamespace(t node.T, name string) {
	t.Helper()
	for _, object := range []string{"serviceaccounts/default", "configmaps/kube-root-ca.crt"} {
		Await(t, "the controller manager", func() error {
			if _, err := c.Read("/api/v1/namespaces/" + name + "/" + object); err != nil {
				return fmt.Errorf("%w\n%s", err, tailOf(home+"/kube-controller-manager.log", 10))
			}
			return nil
		})
	}
}

// Read returns what the API server has at a path. It is for polling, for which
// kubectl is too heavy.
func (c *Cluster) Read(path string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, "https://"+apiIP+path, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := c.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %w", body, statusError(response.StatusCode))
	}
	return string(body), err
}

type statusError int

func (e statusError) Error() string { return http.StatusText(int(e)) }

// ErrNotFound is in the chain of the error for an object that does not exist.
const ErrNotFound = statusError(http.StatusNotFound)

// Get reads an object into a struct that has the fields of interest.
func Get[Object any](c *Cluster, path string) (Object, error) {
	var object Object
	body, err := c.Read(path)
	if err == nil {
		err = json.Unmarshal([]byte(body), &object)
	}
	return object, err
}

func (c *Cluster) awaitAPIServer(t node.T) {
	t.Helper()
	Await(t, "the API server", func() error {
		// The server writes its certificate as it starts.
		pem, err := os.ReadFile(serverCert)
		if err == nil {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(pem)
			if c.client != nil {
				c.client.CloseIdleConnections()
			}
			c.client = &http.Client{Timeout: node.Scale(time.Minute), Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
			_, err = c.Read("/readyz")
		}
		if err != nil {
			return fmt.Errorf("%w\n%s\n%s", err, tailOf(home+"/etcd.log", 5), tailOf(home+"/kube-apiserver.log", 10))
		}
		return nil
	})
}
