package kube

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

// answering returns a client whose server always gives one answer, and the last request.
func answering(t *testing.T, code int, contentType, body string) (*Client, *string) {
	request := new(string)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent, _ := io.ReadAll(r.Body)
		*request = fmt.Sprintf("%s %s %s", r.Method, r.URL.Path, sent)
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	client, err := newClient(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return client, request
}

func TestOnlyTheAPIServerCanSayThatANodeIsGone(t *testing.T) {
	server, _ := answering(t, http.StatusNotFound, "application/json", `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"NotFound","code":404}`)
	if _, exists, err := server.NodeReady(t.Context(), "a"); exists || err != nil {
		t.Errorf("from the API server: exists %v, error %v", exists, err)
	}
	proxy, _ := answering(t, http.StatusNotFound, "text/plain", "default backend")
	if _, _, err := proxy.NodeReady(t.Context(), "a"); err == nil {
		t.Error("a proxy's 404 was believed")
	}
}

func TestALeaseChangesOnlyItsHolderAndOnlyAsItWasSeen(t *testing.T) {
	client, request := answering(t, http.StatusOK, "application/json",
		`{"kind":"Lease","apiVersion":"coordination.k8s.io/v1","metadata":{"resourceVersion":"7"},"spec":{"holderIdentity":"a"}}`)
	lease, err := client.Lease(t.Context(), "system", "turn")
	if err != nil || lease.Holder != "a" {
		t.Fatalf("%+v, %v", lease, err)
	}
	err = client.SetHolder(t.Context(), lease, "")
	want := `PATCH /apis/coordination.k8s.io/v1/namespaces/system/leases/turn {"metadata":{"resourceVersion":"7"},"spec":{"holderIdentity":""}}`
	if err != nil || *request != want {
		t.Errorf("sent %s: %v", *request, err)
	}
}

func TestAnEventNamesItsPod(t *testing.T) {
	client, request := answering(t, http.StatusCreated, "application/json", "{}")
	if err := client.PostEvent(t.Context(), PodEvent{Namespace: "shop", Pod: "web", UID: "u", Reason: "ZombieLeak"}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"POST /api/v1/namespaces/shop/events ", `"name":"web","uid":"u"`, `"type":"Warning"`} {
		if !strings.Contains(*request, want) {
			t.Errorf("no %s in %s", want, *request)
		}
	}
}
