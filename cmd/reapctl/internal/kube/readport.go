package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// The read port is how the cluster commands read a node. The agent serves records
// on its pod's loopback address, where no other pod can reach them: the only way
// in is a port-forward, which the API server authorises. Nothing that is served
// there changes anything.

// ReadPortFlag is the agent's flag. The cluster commands look for it in the agent's pod.
const ReadPortFlag = "read-port"

const (
	statusPath  = "/v1/status"
	explainPath = "/v2/explain"

	// maxAnswer bounds what a node may send for one request, in bytes.
	maxAnswer = 512 << 10
	// maxRows bounds the containers and host processes in a status.
	maxRows = 500
	// MaxReadTimeout keeps one reader from holding up the others for long.
	MaxReadTimeout = time.Minute
	maxReaders     = 2
)

// explanations is the answer on explainPath.
type explanations = record.Document[record.Explanation, record.ProcessExplanation]

// query is a request to the read port.
type query struct {
	// namespace, if set, leaves out the pods of the others.
	namespace string
	// targets are NAMESPACE/POD or NAMESPACE/POD/CONTAINER. Without any, a status
	// has the containers that leak.
	targets []string
	// timeout, if set, is how long to wait for a shim.
	timeout time.Duration
}

func (q query) url(path string) string {
	values := url.Values{"target": q.targets}
	if q.namespace != "" {
		values.Set("namespace", q.namespace)
	}
	if q.timeout > 0 {
		values.Set("timeout", q.timeout.String())
	}
	return path + "?" + values.Encode()
}

// wants reports whether a container belongs in the answer. One that could not be
// read may leak too.
func (q query) wants(c record.Target) bool {
	if len(q.targets) > 0 {
		return slices.ContainsFunc(q.targets, func(target string) bool { return names(target, c.Identity) })
	}
	return (q.namespace == "" || q.namespace == c.Pod.Namespace) && (c.Leaks() || c.Error != "")
}

// wantsHost reports whether processes outside any container belong in the answer.
func (q query) wantsHost() bool { return q.namespace == "" && len(q.targets) == 0 }

// names reports whether a target is the container or its pod.
func names(target string, c record.Identity) bool {
	rest, ok := strings.CutPrefix(target, c.Pod.Namespace+"/"+c.Pod.Name)
	return ok && (rest == "" || rest == "/"+c.Name)
}

// Reader reads the node that an agent runs on. A timeout of 0 is its usual one.
type Reader interface {
	Status(ctx context.Context, timeout time.Duration) (record.Status, error)
	Explain(ctx context.Context, timeout time.Duration, targets []string) ([]record.Explanation, error)
}

// ReadPortHandler serves a node's records.
func ReadPortHandler(node Reader) http.Handler {
	turns := semaphore.NewWeighted(maxReaders)
	mux := http.NewServeMux()
	mux.Handle("GET "+statusPath, endpoint(turns, func(ctx context.Context, q query) (record.Status, error) {
		all, err := node.Status(ctx, q.timeout)
		if exitcode.Of(err) == exitcode.Incomplete { // the containers were read
			err = nil
		}
		return q.choose(all), err
	}))
	mux.Handle("GET "+explainPath, endpoint(turns, func(ctx context.Context, q query) (explanations, error) {
		if len(q.targets) == 0 {
			return explanations{}, errors.New("name a pod")
		}
		found, err := node.Explain(ctx, q.timeout, q.targets)
		for i := range found {
			found[i].Target = withoutArguments(found[i].Target)
		}
		return record.NewDocument(found, []record.ProcessExplanation{}), err
	}))
	return mux
}

// statusNoMatch answers a target that names no container. 404 means an agent that
// lacks the path.
const statusNoMatch = http.StatusUnprocessableEntity

func endpoint[Answer any](turns *semaphore.Weighted, read func(context.Context, query) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if turns.Acquire(r.Context(), 1) != nil {
			return
		}
		defer turns.Release(1)
		values := r.URL.Query()
		timeout, _ := time.ParseDuration(values.Get("timeout"))
		answer, err := read(r.Context(), query{values.Get("namespace"), values["target"], min(max(timeout, 0), MaxReadTimeout)})
		switch {
		case exitcode.Of(err) == exitcode.NoMatch:
			http.Error(w, err.Error(), statusNoMatch)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(answer) // the reader notices an answer that is cut short
		}
	}
}

// choose returns what the query wants of a status, as far as it fits in an answer.
func (q query) choose(all record.Status) record.Status {
	answer := record.NewDocument[record.Target, record.HostProcess](nil, nil)
	room := maxAnswer - 4<<10 // the rest is for the headers
	fits := func(encoded []byte, _ error) bool {
		room -= len(encoded) + 1
		if room < 0 || len(answer.Host)+len(answer.Containers) == maxRows {
			answer.Omitted++
			return false
		}
		return true
	}
	// The host's few parents go first, so that a crowd of pods cannot hide them.
	for _, p := range all.Host {
		if q.wantsHost() && fits(json.Marshal(p)) {
			answer.Host = append(answer.Host, p)
		}
	}
	for _, c := range all.Containers {
		c = withoutArguments(c)
		if q.wants(c) && fits(json.Marshal(c)) {
			answer.Containers = append(answer.Containers, c)
		}
	}
	return answer
}

// decodeAnswer reads what a node has sent, which nothing vouches for.
func decodeAnswer[Container, Process any](body []byte) (record.Document[Container, Process], error) {
	var answer record.Document[Container, Process]
	switch err := json.Unmarshal(body, &answer); {
	case err != nil:
		return answer, fmt.Errorf("decode the answer: %w", err)
	case answer.Version != record.Version:
		return answer, fmt.Errorf("the answer is of version %d, and this release reads version %d", answer.Version, record.Version)
	case len(answer.Containers)+len(answer.Host) > maxRows:
		return answer, errors.New("the answer has more containers than an agent sends")
	}
	return answer, nil
}
