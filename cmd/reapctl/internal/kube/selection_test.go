package kube

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
)

func collected(n int) output {
	return output{stdout: fmt.Appendf(nil, `{"version":1,"containers":[{"id":"c%d","zombies":4,"collected":4}]}`, n)}
}

// shop has three nodes, each with one pod of the Deployment web.
func shop() *mock {
	m := &mock{}
	for i := range 3 {
		m.nodes = append(m.nodes, mockNode{containers: leaking(i, 10+i), explained: leaking(i, 10+i), output: collected(i)})
	}
	return m
}

// targets returns what the nodes were told to collect from, and forgets it.
func (m *mock) targets() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var targets []string
	for _, command := range m.commands {
		target := command[len(command)-1]
		if slices.Contains(command, "--all") {
			target += "(all)"
		}
		targets = append(targets, target)
	}
	m.commands = nil
	slices.Sort(targets)
	return strings.Join(targets, " ")
}

func TestCollectTakesExactlyThePodsThatAreMeant(t *testing.T) {
	m := shop()
	m.inDeploy = []string{"api"}
	m.start(t)
	const web = "shop/web-0 shop/web-1 shop/web-2"
	for args, want := range map[string]string{
		"deploy/web":                        web,
		"-n shop deployments.v1.apps/web":   web,
		"Deployment/web":                    web,
		"-A deploy/web":                     web,
		"rs/web-abc":                        web,
		"deploy/web web-1 pod/web-1":        web,
		"shop/web-1/app deploy/web":         web,
		"deploy/web --node node-2 -c app":   "shop/web-2/app",
		"web-0 web-2":                       "shop/web-0 shop/web-2",
		"-n shop shop/web-0":                "shop/web-0",
		"-l half=0":                         "shop/web-0(all) shop/web-2(all)",
		"-l half=0 --node node-2":           "shop/web-2(all)",
		"-A --node node-1":                  "shop/web-1(all)",
		"deploy/api":                        "deploy/api",
		"-n deploy deploy/api":              "deploy/api",
		"deploy/api/app":                    "deploy/api/app",
		"deploy/api shop/web-0 --debug-pod": "deploy/api shop/web-0",
	} {
		expect(t, exitcode.OK, "kubectl-reap collect "+args)
		if got := m.targets(); got != want {
			t.Errorf("collect %s took %q, want %q", args, got, want)
		}
	}
	for _, c := range []struct {
		args string
		code exitcode.Code
		want string
	}{
		{"", exitcode.Usage, "name a pod"},
		{"-A", exitcode.Usage, "name a pod"},
		{"shop/", exitcode.Usage, "whole namespace"},
		{"-n mail shop/web-0", exitcode.Usage, `"shop/web-0" is in the namespace shop, but -n says mail`},
		{"-n mail shop/web-0/app", exitcode.Usage, "but -n says mail"},
		{"-n mail -A web-0", exitcode.Usage, "-A would override -n mail"},
		{"-n shop deploy/api", exitcode.NoMatch, `no pod of Deployment/api runs in the namespace "shop"`},
		{"-n shop deploy/api/app", exitcode.Usage, "but -n says shop"},
		{"sts/web", exitcode.NoMatch, "no pod of StatefulSet/web"},
		{"Other/x", exitcode.NoMatch, "no pod of Other/x"},
		{"web-0 web-9", exitcode.NoMatch, `no pod "web-9"`},
		{"web-0 --node node-1", exitcode.NoMatch, "runs on node-0, not on node-1"},
		{"deploy/web -c db", exitcode.NoMatch, "with a container db"},
		{"-l half=2", exitcode.NoMatch, "no pod with the labels half=2"},
		{"-l half=0 web-0", exitcode.Usage, "not both"},
		{"-l ==", exitcode.Usage, "--selector"},
		{"--selector= --node node-0", exitcode.Usage, "--selector is empty"},
		{"-l half=0 --node=", exitcode.Usage, "--node is empty"},
		{"--node a,b", exitcode.Usage, "cannot be the name of a node"},
		{"web-0 --debug-image x", exitcode.Usage, "go with --debug-pod"},
		{"web-0 --debug-pod --debug-namespace ../x", exitcode.Usage, "cannot be the name of a namespace"},
	} {
		expect(t, c.code, "kubectl-reap collect "+c.args, c.want)
		if got := m.targets(); got != "" {
			t.Errorf("collect %s failed, and took %q", c.args, got)
		}
	}
}

func TestAPodInANamespaceCalledDeployComesFirst(t *testing.T) {
	m := shop()
	m.inDeploy = []string{"web"}
	m.start(t)
	for _, line := range []string{"kubectl-reap collect deploy/web", "reapctl collect --cluster deploy/web"} {
		expect(t, exitcode.OK, line, "For the Deployment, write Deployment/web.")
		if got := m.targets(); got != "deploy/web" {
			t.Errorf("%s took %q", line, got)
		}
	}
	expect(t, exitcode.OK, "kubectl-reap collect -n shop deploy/web")
	if got := m.targets(); got != "shop/web-0 shop/web-1 shop/web-2" {
		t.Errorf("with -n it took %q", got)
	}
}

func TestOwnersNeedOnlyTheReadersRights(t *testing.T) {
	m := shop()
	m.refuse = map[string]int{"/deploy/": http.StatusForbidden, "/deployments": http.StatusForbidden}
	m.start(t)
	expect(t, exitcode.OK, "kubectl-reap status deploy/web", "3 of 3 nodes answered")

	m = shop()
	m.refuse = map[string]int{"/replicasets": http.StatusForbidden}
	m.start(t)
	expect(t, exitcode.Failed, "kubectl-reap status deploy/web", "needs the chart's role reapshim-read")
}

func TestStatusAndExplainOfSeveralPods(t *testing.T) {
	shop().start(t)
	for line, want := range map[string]string{
		"status deploy/web":          "node-2 node-1 node-0",
		"status -l half=0":           "node-2 node-0",
		"status --node node-1":       "node-1",
		"status -A --node node-1":    "node-1",
		"status shop/ --node node-1": "node-1",
		"explain deploy/web":         "node-0 node-1 node-2",
		"explain web-2 web-0":        "node-2 node-0",
	} {
		var nodes []string
		for _, c := range decode(t, expect(t, exitcode.OK, "kubectl-reap "+line+" -o json")).Containers {
			nodes = append(nodes, c.Node)
		}
		if got := strings.Join(nodes, " "); got != want {
			t.Errorf("%s has containers on %q, want %q", line, got, want)
		}
	}
	expect(t, exitcode.NoMatch, "kubectl-reap status -A --node node-7", `there is no node "node-7"`)
	expect(t, exitcode.NoMatch, "kubectl-reap status --node node-7", "on the node node-7")
	expect(t, exitcode.Usage, "kubectl-reap status -n mail shop/", "but -n says mail")
	expect(t, exitcode.Usage, "kubectl-reap explain -n mail shop/web-0", "but -n says mail")
	expect(t, exitcode.OK, "kubectl-reap explain -n mail -A web-0", "-A overrides -n mail")
}

func TestOnePodsFailureLeavesTheOthersAnswers(t *testing.T) {
	m := shop()
	m.nodes[1].noAgent = true
	m.nodes[2].output = output{stderr: []byte("reapctl: name one container"), code: int(exitcode.Usage)}
	m.start(t)
	expect(t, exitcode.Incomplete, "kubectl-reap collect web-0 web-1", "collected 4 of 4",
		"(!) shop/web-1: node node-1: no agent runs on this node; --debug-pod", "1 of 2 pods")
	expect(t, exitcode.Incomplete, "kubectl-reap explain deploy/web -o json", `"failed_pods": [ { "namespace": "shop", "name": "web-1", "node": "node-1"`)
	expect(t, exitcode.Incomplete, "kubectl-reap status", "node-1: no agent runs on this node; --debug-pod")
	expect(t, exitcode.Failed, "kubectl-reap explain web-1", "--debug-pod")
	expect(t, exitcode.Failed, "kubectl-reap collect --node node-2", "the agent is too old")
	if m.asked("jobs") != 0 {
		t.Error("a Job was asked for without --debug-pod")
	}
}

func TestACollectThatIsKilledMayHaveCollected(t *testing.T) {
	(&mock{nodes: []mockNode{{output: output{code: 137}}}}).start(t)
	expect(t, exitcode.Failed, "kubectl-reap collect web-0", "reapctl exited with 137; zombies may have been collected")
}

func TestExplainKnowsThePodsProbes(t *testing.T) {
	const pile = `{"name":"server","pid":1,"zombies":9,"cause":"likely-exec","children":[{"name":"timeout","count":9}]}`
	(&mock{nodes: []mockNode{{explained: `{"id":"c","name":"app","state":"running","zombies":9,"parents":[` + pile + `]}`}}}).start(t)
	expect(t, exitcode.OK, "kubectl-reap explain web-0", "the readiness probe `timeout 1 true`")
	expect(t, exitcode.OK, "kubectl-reap explain web-0 -o json", `"probes": [ { "kind": "readiness", "command": [ "timeout", "1", "true" ]`)
}

func TestADryRunKeepsTheForecast(t *testing.T) {
	const pile = `{"name":"server","zombies":9,"forecast":{"would_collect":7,"reason":"evidence","detail":"it dropped them"}}`
	(&mock{nodes: []mockNode{{output: output{stdout: []byte(`{"version":1,"containers":[{"id":"c","dry_run":true,"zombies":9,"parents":[` + pile + `]}]}`)}}}}).start(t)
	expect(t, exitcode.OK, "kubectl-reap collect --dry-run web-0", "would have collected 7 of 9")
	expect(t, exitcode.OK, "kubectl-reap collect --dry-run web-0 -o json", `"forecast": { "would_collect": 7, "reason": "evidence", "detail": "it dropped them" }`)
}

func TestStatusListsContainersThatAreInNoPod(t *testing.T) {
	const docker = `{"id":"0123abc","namespace":"moby","name":"billing","state":"running","zombies":40,"parents":[{"name":"node","pid":1}]}`
	m := (&mock{nodes: []mockNode{{containers: docker + "," + leaking(0, 3)}}}).start(t)
	expect(t, exitcode.OK, "kubectl-reap status -A", "billing", "2 holding")
	var d struct{ Containers []struct{ Name, Node string } }
	if err := json.Unmarshal([]byte(expect(t, exitcode.OK, "kubectl-reap status -A --node node-0 -o json")), &d); err != nil || d.Containers[0].Name != "billing" {
		t.Errorf("%+v: %v", d, err)
	}
	if out := expect(t, exitcode.OK, "kubectl-reap status"); strings.Contains(out, "billing") || m.asked("//") > 0 {
		t.Errorf("a namespace has:\n%s", out)
	}
}

func TestCompletion(t *testing.T) {
	m := shop()
	m.start(t)
	for line, want := range map[string]string{
		"ex":                      "explain",
		"explain w":               "web-0 web-1 web-2",
		"explain web-1 w":         "web-0 web-2",
		"explain -A s":            "shop/web-0 shop/web-1 shop/web-2 statefulset/",
		"collect dep":             "deployment/",
		"collect deploy/":         "deploy/web",
		"collect pod/web-1":       "pod/web-1",
		"status shop/web-1/":      "shop/web-1/app",
		"status -n mail shop/":    "",
		"collect web-0 -c a":      "app",
		"status --node n":         "node-0 node-1 node-2",
		"status -l h":             "half=0 half=1",
		"status -n s":             "shop",
		"status --context s":      "stranger",
		"status --context none w": "",
	} {
		var words []string
		for text := range strings.Lines(expect(t, exitcode.OK, "kubectl_complete-reap "+line)) {
			if strings.HasPrefix(text, ":") {
				break
			}
			words = append(words, strings.Fields(text)[0])
		}
		if got := strings.Join(words, " "); got != want {
			t.Errorf("%s is completed with %q, want %q", line, got, want)
		}
	}
}

// Whatever could be NAMESPACE/POD is an owner only under one of kubectl's names.
func TestOnlyAKindIsTakenForAnOwner(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"deploy", "Deploy", "shop", "Rollout", "pod", "Pod", "cj", "web", ".apps", "/", "/", ".", "-", "?"}
	for range 5000 {
		var arg string
		for range 1 + random.IntN(4) {
			arg += parts[random.IntN(len(parts))]
		}
		wanted, isOwner := parseOwner(arg)
		_, err := parseTarget(arg, "shop", true)
		_, builtIn := ownerKinds[wanted.Kind]
		if isOwner && (strings.Count(arg, "/") != 1 || err == nil && !builtIn) {
			t.Fatalf("%q is taken for %v", arg, wanted)
		}
	}
}
