package kube

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// mockNode is node-N. It runs the pod shop/web-N, of the Deployment web.
type mockNode struct {
	noAgent, notReady, old bool
	// podBytes pads its pod.
	podBytes int
	// hangs is "handshake" or "answer".
	hangs string
	// containers and host are what reapctl status prints there.
	containers, host string
	// raw, if set, is sent in place of the agent's answer.
	raw string
	// explained is what explain finds there, and output what collect prints.
	explained string
	output    output
}

func leaking(n, zombies int) string {
	return fmt.Sprintf(`{"id":"c%[1]d","pod":{"namespace":"shop","name":"web-%[1]d"},"name":"app","state":"running","zombies":%[2]d,`+
		`"parents":[{"name":"server","pid":7}],"pids":{"used":9},"pod_pids":{"used":300,"limit":300},"newer":1}`, n, zombies)
}

// mock is an API server with the chart in the namespace reapshim.
type mock struct {
	nodes []mockNode
	// refuse answers requests whose path holds a key with that code; 429 only once.
	refuse map[string]int

	// inDeploy are pods on node-0, in a namespace called deploy.
	inDeploy []string

	kubeconfig string

	mu       sync.Mutex
	requests []string
	commands [][]string
}

const token = "secret"

func (m *mock) start(t *testing.T) *mock {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/nodes", m.list(func(i int, _ mockNode) string { return fmt.Sprintf(`{"metadata":{"name":"node-%d"}}`, i) }))
	mux.HandleFunc("GET /api/v1/namespaces/{other}/pods", m.list(func(int, mockNode) string { return "" }))
	mux.HandleFunc("GET /api/v1/namespaces/reapshim/pods", m.list(agentPod))
	mux.HandleFunc("GET /api/v1/namespaces/shop/pods", m.list(webPod))
	mux.HandleFunc("GET /api/v1/pods", m.list(webPod))
	mux.HandleFunc("GET /api/v1/namespaces/shop/pods/{name}", func(w http.ResponseWriter, r *http.Request) {
		if i, err := strconv.Atoi(strings.TrimPrefix(r.PathValue("name"), "web-")); err == nil && i < len(m.nodes) {
			fmt.Fprint(w, webPod(i, mockNode{}))
		} else {
			http.NotFound(w, r)
		}
	})
	mux.HandleFunc("GET /api/v1/namespaces/deploy/pods/{name}", func(w http.ResponseWriter, r *http.Request) {
		if name := r.PathValue("name"); slices.Contains(m.inDeploy, name) {
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Pod","metadata":{"name":%q,"namespace":"deploy"},"spec":{"nodeName":"node-0"}}`, name)
		} else {
			http.NotFound(w, r)
		}
	})
	mux.HandleFunc("GET /apis/apps/v1/namespaces/shop/replicasets/web-abc", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"apiVersion":"apps/v1","kind":"ReplicaSet","metadata":{"name":"web-abc","ownerReferences":[{"kind":"Other","name":"x"},{"kind":"Deployment","name":"web","controller":true}]}}`)
	})
	mux.HandleFunc("/api/v1/namespaces/reapshim/pods/{name}/{verb}", func(w http.ResponseWriter, r *http.Request) { m.stream(t.Context(), w, r) })

	server := httptest.NewUnstartedServer(m.guard(mux))
	server.EnableHTTP2, server.Config.ErrorLog = true, slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	t.Cleanup(server.Close)

	dir := t.TempDir()
	write := func(name, content string) string {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	write("login", `#!/bin/sh
echo >>"$0.runs"
sleep "${LOGIN_SECONDS:-0}"
echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"`+token+`"}}'`)
	// As operators have it: two files, relative paths, and a program that logs in.
	m.kubeconfig = write("contexts", `
current-context: main
contexts:
- {name: main, context: {cluster: mock, user: plugin, namespace: shop}}
- {name: stranger, context: {cluster: mock, user: stranger}}`)
	t.Setenv("KUBECONFIG", m.kubeconfig+string(filepath.ListSeparator)+write("clusters", `
clusters: [{name: mock, cluster: {server: "`+server.URL+`", certificate-authority: ca.crt}}]
users:
- {name: stranger, user: {token: wrong}}
- {name: plugin, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: ./login, interactiveMode: Never}}}`))
	t.Setenv("REAPCTL_AGENT_NAMESPACE", "")
	return m
}

func (m *mock) guard(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		code := 0
		m.mu.Lock()
		m.requests = append(m.requests, r.URL.Path)
		for part, refusal := range m.refuse {
			if strings.Contains(r.URL.Path, part) {
				if code = refusal; code == http.StatusTooManyRequests {
					delete(m.refuse, part)
				}
			}
		}
		m.mu.Unlock()
		if r.Header.Get("Authorization") != "Bearer "+token {
			code = http.StatusUnauthorized
		}
		if code == 0 {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"message":"%[1]d, not for you"}`, code)
	}
}

func webPod(i int, n mockNode) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web-%[1]d","namespace":"shop","labels":{"half":"%[3]d"},`+
		`"ownerReferences":[{"kind":"ReplicaSet","name":"web-abc","controller":true}]},"spec":{"nodeName":"node-%[1]d","hostname":%[2]q,`+
		`"containers":[{"name":"app","readinessProbe":{"exec":{"command":["timeout","1","true"]}}}]}}`, i, strings.Repeat("x", n.podBytes), i%2)
}

func agentPod(i int, n mockNode) string {
	if n.noAgent {
		return ""
	}
	args, ready := `"agent","--pod-events","--read-port=9848","-a","/run/c.sock"`, "True"
	if n.old {
		args = `"agent"`
	}
	if n.notReady {
		ready = "False"
	}
	return fmt.Sprintf(`{"metadata":{"name":"agent-%[1]d","namespace":"reapshim","labels":{"app.kubernetes.io/name":"reapshim"}},"spec":{"nodeName":"node-%[1]d","containers":[{"name":"agent","args":[%s]}]},`+
		`"status":{"conditions":[{"type":"Ready","status":%q}],"containerStatuses":[{"name":"agent","state":{"running":{}}}]}}`, i, args, ready)
}

func (m *mock) list(item func(int, mockNode) string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var wanted []string
		first, _, _ := strings.Cut(r.FormValue("fieldSelector"), ",")
		if field, value, _ := strings.Cut(first, "="); field == "spec.nodeName" || field == "metadata.name" {
			wanted = append(wanted, `"`+value+`"`)
		}
		if key, value, ok := strings.Cut(r.FormValue("labelSelector"), "="); ok {
			wanted = append(wanted, fmt.Sprintf("%q:%q", key, value))
		}
		var items []string
		for i, n := range m.nodes {
			text := item(i, n)
			if text != "" && !slices.ContainsFunc(wanted, func(part string) bool { return !strings.Contains(text, part) }) {
				items = append(items, text)
			}
		}
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		to, next := len(items), ""
		if from+limit < to {
			to, next = from+limit, strconv.Itoa(from+limit)
		}
		kind := map[bool]string{true: "NodeList", false: "PodList"}[strings.HasSuffix(r.URL.Path, "/nodes")]
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":%q,"metadata":{"continue":%q},"items":[%s]}`, kind, next, strings.Join(items[from:to], ","))
	}
}

// stream plays a kubelet that takes only SPDY, as older ones do. Behind its port is
// the agent's real handler.
func (m *mock) stream(test context.Context, w http.ResponseWriter, r *http.Request) {
	i, _ := strconv.Atoi(strings.TrimPrefix(r.PathValue("name"), "agent-"))
	n := m.nodes[i]
	if n.hangs == "handshake" {
		<-test.Done()
		return
	}
	if r.Method != http.MethodPost {
		http.Error(w, "no WebSockets here", http.StatusBadRequest)
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{"v4.channel.k8s.io", "portforward.k8s.io"}); err != nil {
		return
	}
	type opened struct {
		httpstream.Stream
		replied <-chan struct{}
	}
	incoming := make(chan opened, 3)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replied <-chan struct{}) error {
		incoming <- opened{s, replied}
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close()
	streams := map[string]httpstream.Stream{}
	for range map[string]int{"exec": 3, "portforward": 2}[r.PathValue("verb")] {
		select {
		case s := <-incoming:
			<-s.replied
			streams[s.Headers().Get("streamType")] = s
		case <-conn.CloseChan():
			return
		}
	}
	send := func(stream, data string) {
		_, _ = io.WriteString(streams[stream], data)
		_ = streams[stream].Close()
	}
	switch {
	case n.hangs == "answer":
	case r.PathValue("verb") == "exec":
		m.ran(r.URL.Query()["command"])
		send("stdout", string(n.output.stdout))
		send("stderr", string(n.output.stderr))
		send("error", fmt.Sprintf(`{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"%d"}]}}`, n.output.code))
	default:
		request, err := http.ReadRequest(bufio.NewReader(streams["data"]))
		if err != nil {
			return
		}
		answer := httptest.NewRecorder()
		ReadPortHandler(n).ServeHTTP(answer, request)
		send("data", fmt.Sprintf("HTTP/1.0 %d X\r\n\r\n%s", answer.Code, cmp.Or(n.raw, answer.Body.String())))
	}
	select {
	case <-conn.CloseChan():
	case <-test.Done():
	}
}

func (n mockNode) Status(context.Context, time.Duration) (status record.Status, err error) {
	err = json.Unmarshal([]byte(`{"containers":[`+n.containers+`],"host_processes":[`+n.host+`]}`), &status)
	return status, err
}

func (n mockNode) Explain(context.Context, time.Duration, []string) (found []record.Explanation, err error) {
	err = json.Unmarshal([]byte("["+n.explained+"]"), &found)
	return found, err
}

func (m *mock) ran(command []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.commands = append(m.commands, command)
}

func (m *mock) asked(part string) (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, path := range m.requests {
		if strings.Contains(path, part) {
			n++
		}
	}
	return n
}

// expect runs a command line, and returns its output and its error as one text.
func expect(t *testing.T, code exitcode.Code, line string, want ...string) string {
	t.Helper()
	argv := strings.Fields(line)
	if !Wanted(argv) {
		t.Fatalf("%s is not taken for a cluster command", line)
	}
	var out strings.Builder
	root := Root(IsPlugin(argv))
	root.SetArgs(Args(argv))
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(t.Context())
	if err != nil {
		fmt.Fprintln(&out, err)
	}
	if exitcode.Of(err) != code {
		t.Fatalf("%s exited with %d, want %d:\n%.3000s", line, exitcode.Of(err), code, &out)
	}
	for _, w := range want {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), w) {
			t.Errorf("%s: want %q in:\n%.3000s", line, w, &out)
		}
	}
	return out.String()
}

type document struct {
	Containers []struct {
		Node    string
		Owner   owner
		Zombies int
	}
	Nodes []struct{ Name, Error string }
}

func decode(t *testing.T, out string) (d document) {
	t.Helper()
	if err := json.NewDecoder(strings.NewReader(out)).Decode(&d); err != nil {
		t.Fatalf("%v in:\n%.3000s", err, out)
	}
	return d
}
