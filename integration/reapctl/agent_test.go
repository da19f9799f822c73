package reapctl

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

type agent struct {
	background
	url string
}

func startAgent(t node.T, d *node.Daemon, args ...string) agent {
	t.Helper()
	return serve(t, start(t, command(t, d, append([]string{"agent", "--listen=127.0.0.1:0", "--interval=300ms", patient}, args...)...)))
}

func serve(t node.T, b background) agent {
	t.Helper()
	return agent{b, regexp.MustCompile(`http://[^/]+`).FindString(b.stderr.Await(t, "/metrics"))}
}

func (a agent) get(t node.T, path string) string {
	t.Helper()
	response, err := http.Get(a.url + path)
	node.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	node.Must(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s\n%s", path, response.Status, body)
	}
	return string(body)
}

func (a agent) await(t node.T, line string) (metrics string) {
	t.Helper()
	node.Eventually(t, "the metric "+line, func() bool {
		metrics = a.get(t, "/metrics")
		return strings.Contains(metrics, line+"\n")
	})
	return metrics
}

func TestAgentServesMetrics(t *testing.T) {
	t.Parallel()
	d := node.StartDaemon(t, node.Config{})
	a := serve(t, start(t, command(t, d, "agent", "--interval=300ms", patient)))
	if a.url != "http://127.0.0.1:9847" {
		t.Errorf("by default the agent serves on %s", a.url)
	}
	contains(t, a.get(t, "/healthz"), "ok")

	stock := d.RunPod(t, node.PodSpec{Shim: node.Stock, Namespace: "shop", Name: "old"})
	stock.Run(t, node.PodContainerSpec{Name: "app", Args: forget("7")})
	app := d.RunPod(t, node.PodSpec{Namespace: "shop", Name: "new"}).Run(t, node.PodContainerSpec{Name: "app", Args: idle})
	app.Exec(t, "timeout", "1", "true")
	d.Run(t, node.Spec{ID: "bare", Args: idle, Pids: 64})
	for _, line := range []string{
		`reapshim_zombies{container="app",namespace="shop",pod="old"} 7`,
		`reapshim_zombies{container="app",namespace="shop",pod="new"} 0`,
		`reapshim_reaped_total{by="init",container="app",namespace="shop",pod="new"} 1`,
		`reapshim_container_info{container="app",init="injected",namespace="shop",pod="new",shim="reap"} 1`,
		`reapshim_container_info{container="app",init="other-shim",namespace="shop",pod="old",shim="runc"} 1`,
		`reapshim_pids_limit{container="default/bare",namespace="",pod="",scope="container"} 64`,
	} {
		a.await(t, line)
	}

	stock.Remove(t)
	node.Eventually(t, "the deleted pod's series to go", func() bool { return !strings.Contains(a.get(t, "/metrics"), `pod="old"`) })
}

func TestAgentOutlastsAMissingContainerd(t *testing.T) {
	t.Parallel()
	a := startAgent(t, nil, "--address=/run/later/containerd.sock")
	a.stderr.Await(t, "no containerd at /run/later/containerd.sock")
	node.StartDaemon(t, node.Config{Dir: "/run/later"}).Run(t, node.Spec{ID: "late", Args: forget("2")})
	a.await(t, `reapshim_zombies{container="default/late",namespace="",pod=""} 2`)
}

func TestAgentTakesOnlyTheCredentialsItIsGiven(t *testing.T) {
	t.Parallel()
	kubeconfig, _ := mockAPIServer(t)
	cmd := command(t, nil, "agent", "--pod-events", "--listen=127.0.0.1:0")
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig}
	contains(t, start(t, cmd).stderr.AwaitEOF(t), "no cluster credentials")

	contains(t, expect(t, 1, nil, "agent", "--pod-events", "--kubeconfig", kubeconfig+".absent"), "no such file")
	contains(t, expect(t, 2, nil, "agent", "--kubeconfig", kubeconfig), "only used with --pod-events")
	contains(t, expect(t, 2, nil, "agent", "--listen="), "HOST:PORT")
}

// mockAPIServer starts a server that accepts everything. It returns a kubeconfig
// for that, and the requests, each as a line of JSON.
func mockAPIServer(t *testing.T) (kubeconfig string, requests *node.Output) {
	reader, writer := io.Pipe()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(writer, "{%q: %s}\n", r.Method+" "+r.URL.Path, body)
	}))
	t.Cleanup(func() { server.Close(); writer.Close() })
	kubeconfig = t.TempDir() + "/config"
	node.WriteFile(t, kubeconfig, `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": "`+server.URL+`"}}]}`)
	return kubeconfig, node.Collect(reader)
}
