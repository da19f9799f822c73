package registry

import (
	"net/http"
	"net/http/httptest"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestServesWhatContainerdAsksFor(t *testing.T) {
	r := New()
	layer := r.AddLayer(File{Name: "a", Data: []byte("text")})
	r.AddImage([]string{"one.test/app:1"}, oci.ImageConfig{}, layer)
	for _, path := range []string{"manifests/1", "blobs/" + must(layer.layer.Digest()).String()} {
		request, response := httptest.NewRequest(http.MethodGet, "https://one.test/v2/app/"+path, nil), httptest.NewRecorder()
		request.Header.Set("Range", "bytes=0-")
		if r.ServeHTTP(response, request); response.Code != http.StatusOK {
			t.Errorf("%s: %d %s", path, response.Code, response.Body)
		}
	}
}
