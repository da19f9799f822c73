package conformance

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

type outcome string

const (
	passed  outcome = "passed"
	failed  outcome = "failed"
	skipped outcome = "skipped"
)

// results holds the outcome of each test of one run, by name.
type results map[string]outcome

func (r results) with(want outcome) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r)), func(name string) bool { return r[name] != want })
}

func (r results) String() string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped", len(r.with(passed)), len(r.with(failed)), len(r.with(skipped)))
}

// record keeps the worse outcome when two tests share a name.
func (r results) record(name string, o outcome) {
	if r[name] != failed && (r[name] != passed || o == failed) {
		r[name] = o
	}
}

var goVerdict = regexp.MustCompile(`(?m)^ *--- (PASS|FAIL|SKIP): (\S+) \(`)

// parseGoTest reads the output of `go test -v`, subtests included.
func parseGoTest(output []byte) results {
	outcomes := map[string]outcome{"PASS": passed, "FAIL": failed, "SKIP": skipped}
	r := results{}
	for _, match := range goVerdict.FindAllSubmatch(output, -1) {
		r.record(string(match[2]), outcomes[string(match[1])])
	}
	return r
}

// parseGinkgo reads what --ginkgo.json-report writes.
func parseGinkgo(report []byte) (results, error) {
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeType, LeafNodeText, State string
		}
	}
	if err := json.Unmarshal(report, &suites); err != nil {
		return nil, err
	}
	r := results{}
	for _, suite := range suites {
		for _, spec := range suite.SpecReports {
			if spec.LeafNodeType != "It" {
				continue
			}
			name := strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")
			switch spec.State {
			case "passed":
				r.record(name, passed)
			case "skipped", "pending":
				r.record(name, skipped)
			default: // also panicked, timedout, interrupted and aborted
				r.record(name, failed)
			}
		}
	}
	return r, nil
}

// compare returns what is wrong with a run of ours. Whatever passed under the
// stock shim must pass, but for the named tests. Those must fail: if one does
// not, either the list is stale or the run did not have the init.
func compare(stock, ours results, differences map[string]string) (problems []string) {
	for _, name := range stock.with(passed) {
		got, ran := ours[name]
		if !ran {
			got = "did not finish"
		}
		why, differs := differences[name]
		switch {
		case differs && got != failed:
			problems = append(problems, fmt.Sprintf("%s: %s, though it should fail as it %s", name, got, why))
		case !differs && got != passed:
			problems = append(problems, fmt.Sprintf("%s: %s, but passed under the stock shim", name, got))
		}
	}
	return problems
}

func TestCompare(t *testing.T) {
	allowed := map[string]string{"A": "counts processes"}
	for _, test := range []struct {
		name        string
		stock, ours outcome
		differences map[string]string
		want        string
	}{
		{"same", passed, passed, nil, ""},
		{"fails under both", failed, failed, nil, ""},
		{"passes under ours alone", failed, passed, nil, ""},
		{"fails under ours", passed, failed, nil, "A: failed, but passed under the stock shim"},
		{"skips under ours", passed, skipped, nil, "A: skipped, but passed under the stock shim"},
		{"never reached under ours", passed, "", nil, "A: did not finish, but passed under the stock shim"},
		{"known difference", passed, failed, allowed, ""},
		{"stale difference", passed, passed, allowed, "A: passed, though it should fail as it counts processes"},
	} {
		ours := results{}
		if test.ours != "" {
			ours["A"] = test.ours
		}
		if got := strings.Join(compare(results{"A": test.stock}, ours, test.differences), "\n"); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestParseGoTest(t *testing.T) {
	got := parseGoTest([]byte(`=== RUN   TestA
    a_test.go:1: says --- PASS: TestQuoted (0.00s)
--- FAIL: TestA (0.10s)
    --- PASS: TestA/one (0.00s)
    --- FAIL: TestA/two (0.10s)
--- SKIP: TestB (0.00s)
=== RUN   TestPanics
`))
	want := results{"TestA": failed, "TestA/one": passed, "TestA/two": failed, "TestB": skipped}
	if !maps.Equal(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestParseGinkgo(t *testing.T) {
	got, err := parseGinkgo([]byte(`[{"SpecReports": [
		{"LeafNodeType": "BeforeSuite", "State": "passed"},
		{"ContainerHierarchyTexts": ["Pod", "when"], "LeafNodeType": "It", "LeafNodeText": "runs", "State": "passed"},
		{"LeafNodeType": "It", "LeafNodeText": "twice", "State": "timedout"},
		{"LeafNodeType": "It", "LeafNodeText": "twice", "State": "passed"},
		{"LeafNodeType": "It", "LeafNodeText": "later", "State": "pending"}]}]`))
	want := results{"Pod when runs": passed, "twice": failed, "later": skipped}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %#v, %v, want %#v", got, err, want)
	}
}
