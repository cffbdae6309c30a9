package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"
)

// gcs is a storage in a bucket of Google Cloud Storage. It speaks the JSON API
// itself, because Google's client brings gRPC and looks for a metadata server.
type gcs struct {
	place
	client *gcsClient
	// exists is set once the bucket itself has been seen.
	exists atomic.Bool
}

// gcsObject is the API's description of an object.
type gcsObject struct {
	Name       string            `json:"name"`
	Size       int64             `json:"size,string,omitempty"`
	Generation string            `json:"generation,omitempty"`
	Updated    time.Time         `json:"updated,omitzero"`
	Metadata   map[string]string `json:"metadata"`
}

func (o gcsObject) info(key string) Info {
	return Info{Key: key, Size: o.Size, Stamp: o.Generation, Modified: parseWritten(o.Metadata[writtenKey], o.Updated)}
}

func openGCS(p place) (*gcs, error) {
	client, err := newGCSClient(p.Credentials)
	return &gcs{place: p, client: client}, err
}

func (g *gcs) objectsPath() string { return "/storage/v1/b/" + url.PathEscape(g.Bucket) + "/o" }

func (g *gcs) objectURL(key string) string {
	return g.ServiceURL() + g.objectsPath() + "/" + url.PathEscape(g.full(key))
}

// fail is for a call on the bucket as a whole, and failOn for a call on one object.
func (g *gcs) fail(verb, key string, err error) error {
	switch replyStatus(err) {
	case http.StatusNotFound:
		return g.missing("bucket")
	case http.StatusUnauthorized, http.StatusForbidden:
		return g.refused(verb, key, err.Error(), "credentials")
	}
	return g.failed(verb, key, err)
}

func (g *gcs) failOn(ctx context.Context, verb, key string, err error) error {
	if replyStatus(err) != http.StatusNotFound {
		return g.fail(verb, key, err)
	}
	// Only its wording tells whether the reply means the object or the bucket.
	if !g.exists.Load() {
		if _, err := g.page(ctx, key, "", 1); err != nil && replyStatus(err) != http.StatusForbidden {
			return g.fail(verb, key, err)
		}
		g.exists.Store(true)
	}
	return fmt.Errorf("%w: %s", ErrNotFound, key)
}

func (g *gcs) Put(ctx context.Context, key string, body io.Reader, at time.Time) (Info, error) {
	if err := CheckKey(key); err != nil {
		return Info{}, err
	}
	object := gcsObject{Name: g.full(key), Metadata: map[string]string{writtenKey: formatWritten(at)}}
	written, err := g.client.upload(ctx, g.ServiceURL()+"/upload"+g.objectsPath(), object, body)
	if err != nil {
		return Info{}, g.fail("write", key, err)
	}
	return written.info(key), nil
}

func (g *gcs) Open(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if err := CheckKey(key); err != nil {
		return nil, err
	}
	// Without this, an object that is stored compressed would be sent unpacked, and whole.
	header := http.Header{"Accept-Encoding": {"gzip"}}
	switch {
	case length == 0:
		_, err := g.Stat(ctx, key)
		return http.NoBody, err
	case length > 0:
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	case offset > 0:
		header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := g.client.send(ctx, http.MethodGet, g.objectURL(key)+"?alt=media", header, nil)
	if err != nil {
		return nil, g.failOn(ctx, "read", key, err)
	}
	return response.Body, nil
}

func (g *gcs) Stat(ctx context.Context, key string) (Info, error) {
	if err := CheckKey(key); err != nil {
		return Info{}, err
	}
	var object gcsObject
	if _, err := g.client.call(ctx, http.MethodGet, g.objectURL(key), nil, nil, &object); err != nil {
		return Info{}, g.failOn(ctx, "find", key, err)
	}
	return object.info(key), nil
}

func (g *gcs) Delete(ctx context.Context, key string) error {
	if err := CheckKey(key); err != nil {
		return err
	}
	if _, err := g.client.call(ctx, http.MethodDelete, g.objectURL(key), nil, nil, nil); err != nil {
		if err = g.failOn(ctx, "delete", key, err); !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

type gcsPage struct {
	Items         []gcsObject `json:"items"`
	NextPageToken string      `json:"nextPageToken"`
}

func (g *gcs) page(ctx context.Context, prefix, token string, size int32) (page gcsPage, err error) {
	query := url.Values{"prefix": {g.full(prefix)}, "maxResults": {strconv.Itoa(int(size))}}
	if token != "" {
		query.Set("pageToken", token)
	}
	_, err = g.client.call(ctx, http.MethodGet, g.ServiceURL()+g.objectsPath()+"?"+query.Encode(), nil, nil, &page)
	return page, err
}

func (g *gcs) List(ctx context.Context, prefix string) ([]Info, error) {
	var found []Info
	for token := ""; ; {
		page, err := g.page(ctx, prefix, token, listPage)
		if err != nil {
			return nil, g.fail("list", prefix, err)
		}
		for _, object := range page.Items {
			if key, ok := g.keyOf(object.Name); ok {
				found = append(found, object.info(key))
			}
		}
		if token = page.NextPageToken; token == "" {
			return found, nil
		}
	}
}
