package fleet

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/readport"
)

// mockNode is node-N. It runs the pod shop/web-N, of the Deployment web.
type mockNode struct {
	noAgent, notReady, old bool
	// hangs is "handshake" or "answer".
	hangs string
	// containers and host are what reapctl status prints there.
	containers, host string
	// raw, if set, is sent in place of the agent's answer.
	raw string
	// output is that of explain and collect.
	output cluster.Output
}

func leaking(n, zombies int) string {
	return fmt.Sprintf(`{"id":"c%[1]d","pod":{"namespace":"shop","name":"web-%[1]d"},"name":"app","state":"running","zombies":%[2]d,`+
		`"parents":[{"name":"server","pid":7}],"pids":{"used":9},"pod_pids":{"used":300,"limit":300},"newer":9007199254740993}`, n, zombies)
}

// mock is an API server with the chart in the namespace reapshim.
type mock struct {
	nodes []mockNode
	// refuse answers requests whose path holds a key with that code; 429 only once.
	refuse map[string]int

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
	mux.HandleFunc("GET /apis/apps/v1/namespaces/shop/replicasets/web-abc", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"metadata":{"ownerReferences":[{"kind":"Other","name":"x"},{"kind":"Deployment","name":"web","controller":true}]}}`)
	})
	mux.HandleFunc("GET /api/v1/namespaces/reapshim/pods/{name}/{verb}", func(w http.ResponseWriter, r *http.Request) { m.stream(t.Context(), w, r) })

	server := httptest.NewUnstartedServer(m.guard(mux))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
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
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","code":%d,"message":"not for you"}`, code)
	}
}

func webPod(i int, _ mockNode) string {
	return fmt.Sprintf(`{"metadata":{"name":"web-%[1]d","namespace":"shop","ownerReferences":[{"kind":"ReplicaSet","name":"web-abc","controller":true}]},`+
		`"spec":{"nodeName":"node-%[1]d"}}`, i)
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
	return fmt.Sprintf(`{"metadata":{"name":"agent-%[1]d","namespace":"reapshim"},"spec":{"nodeName":"node-%[1]d","containers":[{"name":"agent","args":[%s]}]},`+
		`"status":{"conditions":[{"type":"Ready","status":%q}],"containerStatuses":[{"name":"agent","state":{"running":{}}}]}}`, i, args, ready)
}

func (m *mock) list(item func(int, mockNode) string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		field, value, _ := strings.Cut(r.FormValue("fieldSelector"), "=")
		var items []string
		for i, n := range m.nodes {
			if text := item(i, n); text != "" && (field != "spec.nodeName" && field != "metadata.name" || strings.Contains(text, `"`+value+`"`)) {
				items = append(items, text)
			}
		}
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		to, next := len(items), ""
		if from+limit < to {
			to, next = from+limit, strconv.Itoa(from+limit)
		}
		fmt.Fprintf(w, `{"metadata":{"continue":%q},"items":[%s]}`, next, strings.Join(items[from:to], ","))
	}
}

// stream plays the kubelet. Behind its port is the agent's real handler.
func (m *mock) stream(test context.Context, w http.ResponseWriter, r *http.Request) {
	i, _ := strconv.Atoi(strings.TrimPrefix(r.PathValue("name"), "agent-"))
	n := m.nodes[i]
	if n.hangs == "handshake" {
		<-test.Done()
		return
	}
	conn, err := (&websocket.Upgrader{Subprotocols: []string{"v4.channel.k8s.io"}}).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	send := func(channel byte, data string) {
		for piece := range slices.Chunk([]byte(data), 1000) {
			_ = conn.WriteMessage(websocket.BinaryMessage, append([]byte{channel}, piece...))
		}
	}
	if n.hangs == "answer" {
		<-test.Done()
		return
	}
	if r.PathValue("verb") == "exec" {
		m.ran(r.URL.Query()["command"])
		send(1, n.output.Stdout)
		send(2, n.output.Stderr)
		send(3, fmt.Sprintf(`{"status":"Failure","details":{"causes":[{"reason":"ExitCode","message":"%d"}]}}`, n.output.Code))
		return
	}

	send(0, "\x78\x26")
	send(1, "\x78\x26")
	_, request, err := conn.ReadMessage()
	if err != nil {
		return
	}
	answer := httptest.NewRecorder()
	readport.Handler(func(_ context.Context, args ...string) (cluster.Output, error) {
		if m.ran(args); args[0] == "status" {
			return cluster.Output{Stdout: `{"version":1,"containers":[` + n.containers + `],"host_processes":[` + n.host + `]}`}, nil
		}
		return n.output, nil
	}).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, strings.Fields(string(request))[1], nil))
	if n.raw == "" {
		n.raw = answer.Body.String()
	}
	send(0, fmt.Sprintf("HTTP/1.0 %d X\r\nContent-Length: %d\r\n\r\n%s", answer.Code, len(n.raw), n.raw))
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
	root.SetArgs(argv[1:])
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
		Newer   json.Number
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
