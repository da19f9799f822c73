// Package registry fills go-containerregistry's in-memory registry and serves it
// for several hosts at once, so that tests which name public images can run in a
// node that has no network.
package registry

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Registry is filled first and served afterwards.
type Registry struct {
	handler http.Handler
	hosts   map[string]bool
}

// New returns an empty registry.
func New() *Registry {
	silent := slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)
	return &Registry{registry.New(registry.Logger(silent)), map[string]bool{}}
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	// The library refuses containerd's ranges, which have no end. A server may
	// ignore a range.
	request.Header.Del("Range")
	r.handler.ServeHTTP(w, request)
}

func (r *Registry) push(reference string, images ...mutate.IndexAddendum) {
	tag := must(name.NewTag(reference))
	r.hosts[tag.RegistryStr()] = true
	check(remote.WriteIndex(tag, mutate.AppendManifests(empty.Index, images...), remote.WithTransport(inMemory{r})))
}

// inMemory hands requests to a handler, whatever host they name.
type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body == nil { // A handler counts on one.
		request = request.Clone(request.Context())
		request.Body = http.NoBody
	}
	recorder := httptest.NewRecorder()
	m.ServeHTTP(recorder, request)
	response := recorder.Result()
	response.Request = request
	return response, nil
}

// Hosts returns the host names of all images.
func (r *Registry) Hosts() []string { return slices.Sorted(maps.Keys(r.hosts)) }

// Certificate makes a self-signed certificate for Hosts, and returns it also
// in PEM for the clients to trust. Its key never leaves memory.
func (r *Registry) Certificate() (tls.Certificate, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "reapshim conformance registry"},
		DNSNames:  r.Hosts(),
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key},
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
