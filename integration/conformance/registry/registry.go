// Package registry is a pull-only image registry in memory. It answers for
// several hosts at once, so that tests which name public images can run in a
// node that has no network.
package registry

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	_ "crypto/sha256" // the algorithm of go-digest
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// Registry is filled first and served afterwards; it has no lock.
type Registry struct {
	blobs map[digest.Digest]blob
	tags  map[string]digest.Digest
}

type blob struct {
	mediaType string
	data      []byte
}

// New returns an empty registry.
func New() *Registry {
	return &Registry{blobs: map[digest.Digest]blob{}, tags: map[string]digest.Digest{}}
}

func (r *Registry) store(mediaType string, data []byte) oci.Descriptor {
	sum := digest.FromBytes(data)
	r.blobs[sum] = blob{mediaType, data}
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(data))}
}

var route = regexp.MustCompile(`^/v2/(.+)/(?:manifests|blobs)/([^/]+)$`)

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	match := route.FindStringSubmatch(request.URL.Path)
	if match == nil {
		http.NotFound(w, request)
		return
	}
	sum, tagged := r.tags[request.Host+"/"+match[1]+":"+match[2]]
	if !tagged {
		sum = digest.Digest(match[2])
	}
	found, ok := r.blobs[sum]
	if !ok {
		http.NotFound(w, request)
		return
	}
	w.Header().Set("Content-Type", found.mediaType)
	w.Header().Set("Docker-Content-Digest", sum.String())
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(found.data))
}

// Hosts returns the host names of all images.
func (r *Registry) Hosts() []string {
	var hosts []string
	for name := range r.tags {
		host, _, _ := strings.Cut(name, "/")
		hosts = append(hosts, host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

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
