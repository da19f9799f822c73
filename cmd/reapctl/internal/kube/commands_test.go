package kube

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/report"
)

// The nodes that hang do so until the test ends.
func TestThousandNodes(t *testing.T) {
	m := &mock{nodes: make([]mockNode, 1000)}
	want := map[string]string{}
	for i := range m.nodes {
		n, name := &m.nodes[i], "node-"+strconv.Itoa(i)
		switch n.containers = leaking(i, 0); i % 100 {
		case 1:
			n.hangs, want[name] = "handshake", "no answer within 8s"
		case 2:
			n.hangs, want[name] = "answer", "no answer within 8s"
		case 3:
			n.noAgent, want[name] = true, "no agent runs on this node"
		case 4:
			n.old, want[name] = true, "upgrade the chart"
		case 5:
			n.raw, want[name] = strings.Repeat(" ", maxAnswer), "larger than the limit"
		case 6:
			n.raw, want[name] = "<html>", "decode the answer"
		case 7, 8:
			n.containers = leaking(i, i)
		}
	}
	m.start(t)

	d := decode(t, expect(t, exitcode.Incomplete, "reapctl status --cluster -o json --node-timeout=8s --wait=5m", "60 nodes did not answer"))
	if len(d.Nodes) != 1000 || len(d.Containers) != 20 {
		t.Fatalf("%d nodes and %d containers", len(d.Nodes), len(d.Containers))
	}
	for _, n := range d.Nodes {
		if !strings.Contains(n.Error, want[n.Name]) || want[n.Name] == "" && n.Error != "" {
			t.Errorf("%s has the error %q, want %q", n.Name, n.Error, want[n.Name])
		}
	}
	if c := d.Containers[0]; c.Node != "node-908" || c.Zombies != 908 || c.Owner.String() != "Deployment/web" {
		t.Errorf("the first container is %+v", c)
	}
	logins, _ := os.ReadFile(filepath.Join(filepath.Dir(m.kubeconfig), "login.runs"))
	if len(logins) != 1 || m.asked("replicasets") != 1 {
		t.Errorf("%d logins, and %d requests for one ReplicaSet", len(logins), m.asked("replicasets"))
	}
}

// No node gives up its turn, so the streams that are opened are those that are
// open at once.
func TestThousandSilentNodesCostOneWait(t *testing.T) {
	m := &mock{nodes: slices.Repeat([]mockNode{{hangs: "handshake", notReady: true}}, 1000)}
	m.nodes[999] = mockNode{containers: leaking(999, 5)}
	m.start(t)
	out := expect(t, exitcode.Incomplete, "kubectl-reap status -A --parallel=16 --node-timeout=1h --wait=8s",
		"shop web-999 app Deployment/web node-999 5 server[7] - 300/300(pod)", "1 of 1000 nodes answered", "--wait (8s) has run out", "and 989 more")
	if rows, streams := strings.Count(out, "no-answer"), m.asked("portforward"); rows != 999 || streams != 2+16 {
		t.Errorf("%d rows of silent nodes, and %d streams", rows, streams)
	}
}

func TestLargePodsAndASlowLogin(t *testing.T) {
	(&mock{nodes: slices.Repeat([]mockNode{{podBytes: 43 << 10}}, 200)}).start(t)
	t.Setenv("LOGIN_SECONDS", "17")
	expect(t, exitcode.OK, "kubectl-reap status", "200 of 200 nodes answered")
}

func TestCommandLines(t *testing.T) {
	(&mock{nodes: []mockNode{{containers: leaking(0, 30)}, {containers: leaking(1, 0)}}}).start(t)
	for _, c := range []struct {
		line string
		code exitcode.Code
		want string
	}{
		{"kubectl-reap status", exitcode.OK, "2 of 2 nodes answered for the namespace shop: 0 leaking, 1 holding, 0 contained. For the cause and the fix: kubectl reap explain -n shop web-0"},
		{"kubectl-reap status -n other", exitcode.NoMatch, `no pod runs in the namespace "other"`},
		{"kubectl-reap status -n other -A", exitcode.OK, "answered: 0 leaking, 1 holding, 0 contained."},
		{"kubectl-reap status pod/web-1", exitcode.OK, "shop web-1 app Deployment/web node-1 0"},
		{"kubectl-reap status --cluster mock --fail-at 30", exitcode.Found, "shop/web-0/app holds 30 zombies"},
		{"kubectl-reap status --context stranger", exitcode.Failed, "401"},
		{"kubectl-reap status --context none", exitcode.Failed, `"none"`},
		{"kubectl-reap status --kubeconfig /nonexistent", exitcode.Failed, "/nonexistent"},
		{"kubectl-reap status --agent-namespace other", exitcode.Failed, "found no agent in the namespace other"},
		{"kubectl-reap explain -n other web-0", exitcode.NoMatch, `no pod "web-0" in the namespace "other"`},
		{"kubectl-reap collect ../nodes", exitcode.Usage, "is not POD"},
		{"reapctl --cluster status shop/", exitcode.OK, "reapctl explain --cluster shop/web-0"},
		{"reapctl status --cluster=true -n k8s.io web-1", exitcode.OK, "1 of 1 node answered: 0 leaking, 0 holding, 0 contained."},
		{"reapctl status --cluster shop/web-1/db", exitcode.NoMatch, "shop/web-1/db has no container on its node"},
		{"reapctl status --cluster web-7", exitcode.NoMatch, "in any namespace"},
		{"reapctl status --cluster -n shop", exitcode.Usage, "write shop/"},
		{"reapctl status --cluster -o yaml", exitcode.Usage, "text or json"},
	} {
		expect(t, c.code, c.line, c.want)
	}
	for _, line := range []string{"reapctl status", "reapctl status --cluster=false", "reapctl explain -- --cluster"} {
		if Wanted(strings.Fields(line)) {
			t.Errorf("%s is taken for a cluster command", line)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		path   string
		status int
		line   string
		code   exitcode.Code
		want   string
	}{
		{"/nodes", http.StatusForbidden, "status -A", exitcode.OK, "Nodes that have no agent are not shown"},
		{"/nodes", http.StatusTooManyRequests, "status -A", exitcode.OK, "1 of 1 node answered"},
		{"/replicasets", http.StatusForbidden, "status", exitcode.OK, "ReplicaSet/web-abc"},
		{"/shop/pods", http.StatusForbidden, "status", exitcode.OK, "Some owners are not shown"},
		{"/kube-system/", http.StatusForbidden, "status", exitcode.OK, "web-0"},
		{"/reapshim/", http.StatusForbidden, "status", exitcode.Failed, "needs the chart's role reapshim-read"},
		{"/portforward", http.StatusForbidden, "status", exitcode.Failed, "needs the chart's role reapshim-read"},
		{"/exec", http.StatusForbidden, "explain web-0", exitcode.OK, ""},
		{"/exec", http.StatusForbidden, "collect web-0", exitcode.Failed, "needs the chart's role reapshim-collect"},
	} {
		(&mock{nodes: []mockNode{{containers: leaking(0, 1)}}, refuse: map[string]int{c.path: c.status}}).start(t)
		expect(t, c.code, "kubectl-reap "+c.line, c.want)
	}
}

func TestExplainAndCollectRunOnThePodsNode(t *testing.T) {
	m := (&mock{nodes: []mockNode{
		{explained: leaking(0, 4)},
		{output: output{
			stdout: []byte(`{"version":1,"containers":[{"id":"c\u001b[2J","zombies":4,"collected":3,"parents":[{"due":4,"collected":3,"skip":{}}]}]}`),
			stderr: []byte("mind this\nreapctl: 1 zombie cannot be collected\n"), code: 3,
		}},
		{hangs: "answer"},
		{noAgent: true},
		{output: output{stdout: make([]byte, maxAnswer+1), code: 1}},
	}}).start(t)
	if c := decode(t, expect(t, exitcode.OK, "kubectl-reap explain web-0 -o json")).Containers[0]; c.Node != "node-0" || c.Owner.Name != "web" || c.Zombies != 4 {
		t.Errorf("explain gave %+v", c)
	}
	expect(t, exitcode.OK, "kubectl-reap explain web-0", `"server" (pid 7) holds`, "Next: kubectl reap collect shop/web-0/app")
	expect(t, exitcode.Found, "kubectl-reap collect web-1 -c app --dry-run --timeout=3s",
		`shop/web-1 runs on node-1, and belongs to Deployment/web. c\x1b[2J: collected 3 of 4 zombies`, "mind this node node-1: 1 zombie cannot be collected")
	expect(t, exitcode.Failed, "kubectl-reap collect web-4", "larger than the limit")
	expect(t, exitcode.Failed, "kubectl-reap collect web-2 --node-timeout=1s", "no answer within 1s; zombies may have been collected")
	expect(t, exitcode.Failed, "kubectl-reap collect web-3", "found no agent on the node node-3")
	want := [][]string{
		{"reapctl", "collect", "--output=json", "--dry-run", "--timeout=3s", "--address=/run/c.sock", "--", "shop/web-1/app"},
		{"reapctl", "collect", "--output=json", "--address=/run/c.sock", "--", "shop/web-4"},
	}
	if !slices.EqualFunc(m.commands, want, slices.Equal) {
		t.Errorf("the nodes ran %q", m.commands)
	}
}

func TestHostProcessesAreShownOnlyForTheWholeCluster(t *testing.T) {
	(&mock{nodes: []mockNode{{host: `{"host_pid":812,"name":"api","unit":"api.service","zombies":70,"parents":[{"name":"api","pid":812}]}`}}}).start(t)
	expect(t, exitcode.OK, "kubectl-reap status -A", "- - (host) api.service node-0 70 api[812]", "On node-0: reapctl explain --pid 812")
	expect(t, exitcode.OK, "kubectl-reap status -A -o json", `"containers": [], "host_processes": [ {`)
	if out := expect(t, exitcode.OK, "kubectl-reap status"); strings.Contains(out, "api") {
		t.Errorf("a namespace has:\n%s", out)
	}
}

func TestACrowdedNodeSaysWhatItLeftOut(t *testing.T) {
	(&mock{nodes: []mockNode{{containers: strings.Repeat(leaking(0, 2)+",", maxRows+6) + leaking(0, 1)}}}).start(t)
	expect(t, exitcode.Incomplete, "kubectl-reap status", "7 containers with smaller piles did not fit")
}

// printsSafely takes in an answer, and requires that it is shown as text.
func printsSafely(t *testing.T, answer []byte) {
	s := clusterStatus{session: &session{options: &options{}}, nodes: []*node{{name: "n"}}}
	s.nodes[0].err = s.nodes[0].take(answer)
	writers := []func(io.Writer, []row) error{s.writeText, s.writeJSON}
	if r, err := explanationIn(answer, &corev1.Pod{}, placement{}, report.OnNode); err == nil {
		writers = append(writers, func(out io.Writer, _ []row) error {
			fmt.Fprint(out, r.text)
			return report.JSON(out, r.records)
		})
	}
	for _, write := range writers {
		var out strings.Builder
		if err := write(&out, s.rows()); err != nil {
			t.Fatalf("%q: %v", answer, err)
		}
		if !utf8.ValidString(out.String()) || strings.ContainsFunc(out.String(), func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
			t.Fatalf("%q is shown as %q", answer, &out)
		}
		if _, hint, _ := strings.Cut(out.String(), "\nFor the cause and the fix: "); strings.ContainsAny(hint, ";$`") {
			t.Fatalf("%q gives the hint %q", answer, hint)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte(`{"version":1,"omitted":-1,"containers":[null,` + leaking(0, 1) + `],"host_processes":[{"name":"a"}]}`))
	for _, text := range []string{"\x1b[2J", "\n", "\r", "\t", "\u202e", "\u009b", "\x00", "$(x);", "../", strings.Repeat("é", 2000)} {
		quoted, _ := json.Marshal(text)
		answer := `{"version":1,"containers":[{"id":@,"name":@,"state":@,"error":@,@:[@],"pod":{"namespace":@,"name":@},"zombies":1,` +
			`"parents":[{"name":@}],"processes":[{"name":@,"zombies":[{"name":@}]}],"setting_origins":[{"key":@}]}]}`
		f.Add([]byte(strings.ReplaceAll(answer, "@", string(quoted))))
	}
	f.Fuzz(printsSafely)
}

func FuzzTarget(f *testing.F) {
	for _, arg := range []string{"web", "pod/web", "shop/", "shop/web/app", "a/../b", "/", "-x", "deploy/web", "Rollout/web", "jobs.v1.batch/a", "Job/../a"} {
		f.Add(arg)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		if o, ok := parseOwner(arg); ok && (!isName(o.Name) || strings.ContainsAny(arg, "?%# ")) {
			t.Fatalf("%q gives the owner %+v", arg, o)
		}
		first, err := parseTarget(arg, "shop", true)
		if err != nil || first.pod == "" {
			return
		}
		if again, err := parseTarget(first.String(), "", false); again != first || strings.ContainsAny(arg, "?%# ") {
			t.Fatalf("%q gives %+v, and that gives %+v (%v)", arg, first, again, err)
		}
	})
}
