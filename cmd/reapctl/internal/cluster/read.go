package cluster

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/reapshim/reapshim/internal/clock"
)

// View says how much of an object the API server is to send.
type View string

// The views. A server that does not know one sends the whole object.
const (
	Whole        View = "application/json"
	Metadata     View = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	MetadataList View = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// pageSize keeps a page of large pods under maxResponse.
const pageSize = 200

// Get reads one object. While the server says that it is too busy, Get tries
// again for as long as ctx allows.
func Get[Object any](ctx context.Context, c *Client, path string, view View) (Object, error) {
	for {
		var object Object
		err := c.do(ctx, http.MethodGet, path, "", view, nil, &object)
		refusal, ok := errors.AsType[*StatusError](err)
		if !ok || refusal.Code != http.StatusTooManyRequests {
			return object, err
		}
		seconds, _ := strconv.Atoi(refusal.retryAfter)
		if !clock.Sleep(ctx, time.Duration(min(max(seconds, 1), 10))*time.Second) {
			return object, err
		}
	}
}

// List reads a collection, page by page.
func List[Object any](ctx context.Context, c *Client, path string, query url.Values, view View) ([]Object, error) {
	type page struct {
		Metadata struct{ Continue string }
		Items    []Object
	}
	var objects []Object
	query.Set("limit", strconv.Itoa(pageSize))
	for {
		p, err := Get[page](ctx, c, path+"?"+query.Encode(), view)
		if err != nil {
			return nil, err
		}
		objects = append(objects, p.Items...)
		if p.Metadata.Continue == "" {
			return objects, nil
		}
		query.Set("continue", p.Metadata.Continue)
	}
}

// Refused reports whether err is the API server's refusal with that HTTP code.
func Refused(err error, code int) bool {
	refusal, ok := errors.AsType[*StatusError](err)
	return ok && refusal.Code == code
}
