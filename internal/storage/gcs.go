package storage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	gcsapi "google.golang.org/api/storage/v1"
)

// gcsStore is a storage in a bucket of Google Cloud Storage. It uses Google's client for the JSON API
// directly: cloud.google.com/go/storage, which wraps that client, would link three times as many packages.
type gcsStore struct {
	remote
	objects *gcsapi.ObjectsService
	// exists is set once the bucket itself has been seen.
	exists atomic.Bool
}

func openGCS(ctx context.Context, p remote) (*gcsStore, error) {
	transport, err := newGCSTransport(p)
	if err != nil {
		return nil, err
	}
	service, err := gcsapi.NewService(ctx, option.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: refuseRedirect}))
	if err != nil {
		return nil, err
	}
	// The transport adds the endpoint's own path, which the client would leave out of an upload.
	service.BasePath = googleapi.ResolveRelative(p.ServiceURL(), "/storage/v1/")
	return &gcsStore{remote: p, objects: service.Objects}, nil
}

func gcsInfo(key string, o *gcsapi.Object) Info {
	updated, _ := time.Parse(time.RFC3339, o.Updated)
	return Info{Key: key, Size: int64(o.Size), Stamp: strconv.FormatInt(o.Generation, 10), Modified: parseModified(o.Metadata[modifiedKey], updated)}
}

// gcsError shortens the client's error, whose text is the whole reply.
func gcsError(err error) error {
	if reply, ok := errors.AsType[*googleapi.Error](err); ok {
		return &replyError{reply.Code, fmt.Sprintf("%s (HTTP %d)", cmp.Or(reply.Message, http.StatusText(reply.Code)), reply.Code)}
	}
	if reply, ok := errors.AsType[*replyError](err); ok {
		return reply
	}
	return err
}

// fail is for a call on the bucket as a whole, and failOn for a call on one object.
func (g *gcsStore) fail(verb, key string, err error) error {
	switch err = gcsError(err); replyStatus(err) {
	case http.StatusNotFound:
		return g.missingError("bucket")
	case http.StatusUnauthorized, http.StatusForbidden:
		return g.deniedError(verb, key, err.Error(), "credentials")
	}
	return g.wrapError(verb, key, err)
}

func (g *gcsStore) failOn(ctx context.Context, verb, key string, err error) error {
	if replyStatus(gcsError(err)) != http.StatusNotFound {
		return g.fail(verb, key, err)
	}
	// Only its wording tells whether the reply means the object or the bucket.
	if !g.exists.Load() {
		_, err := g.objects.List(g.Bucket).Prefix(g.objectName(key)).MaxResults(1).Context(ctx).Do()
		if err != nil && replyStatus(gcsError(err)) != http.StatusForbidden {
			return g.fail(verb, key, err)
		}
		g.exists.Store(true)
	}
	return fmt.Errorf("%w: %s", ErrNotFound, key)
}

func (g *gcsStore) Put(ctx context.Context, key string, body io.Reader, at time.Time) (Info, error) {
	if err := CheckKey(key); err != nil {
		return Info{}, err
	}
	// The client allocates a whole chunk, so a small object is given the smallest.
	chunkSize := googleapi.MinUploadChunkSize
	head, err := io.ReadAll(io.LimitReader(body, int64(chunkSize)))
	if err != nil {
		return Info{}, g.wrapError("write", key, err)
	} else if len(head) == chunkSize {
		chunkSize = blockSize
	}
	written, err := g.objects.Insert(g.Bucket, &gcsapi.Object{Name: g.objectName(key), Metadata: map[string]string{modifiedKey: formatModified(at)}}).
		Media(io.MultiReader(bytes.NewReader(head), body), googleapi.ChunkSize(chunkSize), googleapi.ContentType("application/octet-stream"), googleapi.EnableAutoChecksum()).
		Context(ctx).Do()
	if err != nil {
		return Info{}, g.fail("write", key, err)
	}
	return gcsInfo(key, written), nil
}

func (g *gcsStore) Open(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if err := CheckKey(key); err != nil {
		return nil, err
	}
	if length == 0 {
		_, err := g.Stat(ctx, key)
		return http.NoBody, err
	}
	call := g.objects.Get(g.Bucket, g.objectName(key)).Context(ctx)
	if span := rangeHeader(offset, length); span != nil {
		call.Header().Set("Range", *span)
	}
	response, err := call.Download()
	if err != nil {
		return nil, g.failOn(ctx, "read", key, err)
	}
	return response.Body, nil
}

func (g *gcsStore) Stat(ctx context.Context, key string) (Info, error) {
	if err := CheckKey(key); err != nil {
		return Info{}, err
	}
	object, err := g.objects.Get(g.Bucket, g.objectName(key)).Context(ctx).Do()
	if err != nil {
		return Info{}, g.failOn(ctx, "find", key, err)
	}
	return gcsInfo(key, object), nil
}

func (g *gcsStore) Delete(ctx context.Context, key string) error {
	if err := CheckKey(key); err != nil {
		return err
	}
	if err := g.objects.Delete(g.Bucket, g.objectName(key)).Context(ctx).Do(); err != nil {
		if err = g.failOn(ctx, "delete", key, err); !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

func (g *gcsStore) List(ctx context.Context, prefix string) ([]Info, error) {
	var found []Info
	err := g.objects.List(g.Bucket).Prefix(g.objectName(prefix)).MaxResults(int64(listPage)).Pages(ctx, func(page *gcsapi.Objects) error {
		for _, object := range page.Items {
			if key, ok := g.keyOf(object.Name); ok {
				found = append(found, gcsInfo(key, object))
			}
		}
		return nil
	})
	if err != nil {
		return nil, g.fail("list", prefix, err)
	}
	return found, nil
}

// noRetries is the key of a context in which a request is sent once.
type noRetries struct{}

// newRetryingTransport sends a request again after a transient fault.
func newRetryingTransport() http.RoundTripper {
	return &retryablehttp.RoundTripper{Client: &retryablehttp.Client{
		HTTPClient: newHTTPClient(), RetryMax: retries, RetryWaitMin: minBackoff, RetryWaitMax: maxBackoff,
		Backoff: retryablehttp.DefaultBackoff, ErrorHandler: retryablehttp.PassthroughErrorHandler,
		CheckRetry: func(ctx context.Context, response *http.Response, err error) (bool, error) {
			if ctx.Value(noRetries{}) != nil {
				return false, nil
			}
			if err == nil && response.StatusCode == http.StatusRequestTimeout {
				return true, nil
			}
			return retryablehttp.DefaultRetryPolicy(ctx, response, err)
		},
	}}
}

// gcsTransport adds to Google's client the endpoint, the access token and retries.
type gcsTransport struct {
	endpoint string
	// identity is nil for an emulator.
	identity *googleIdentity
	next     http.RoundTripper
}

func newGCSTransport(p remote) (t gcsTransport, err error) {
	t = gcsTransport{endpoint: p.ServiceURL(), next: newRetryingTransport()}
	if p.Credentials != "" {
		t.identity, err = newGoogleIdentity(p)
	}
	return t, err
}

func (t gcsTransport) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	r = r.Clone(r.Context())
	// The server names the host of a resumable upload, but an emulator seldom knows its own, and the token must go to no other.
	if r.URL, err = url.Parse(t.endpoint + r.URL.RequestURI()); err != nil {
		return nil, err
	}
	r.Host = ""
	if r.URL.Query().Get("alt") == "media" {
		// Without this, an object that is stored compressed would be sent unpacked, and whole. The client refuses to set it.
		r.Header.Set("Accept-Encoding", "gzip")
	}
	if t.identity != nil {
		if err := t.identity.authorize(r); err != nil {
			return nil, err
		}
	}
	for chunkSize := r.ContentLength; ; {
		response, err := t.next.RoundTrip(r)
		if err != nil || response.Header.Get("X-Http-Status-Code-Override") != "308" {
			return response, err
		}
		// The API may keep only the start of an upload's chunk, which the client ignores. The rest is sent here.
		var first, last, lastKept int64
		var total string
		_, _ = fmt.Sscanf(r.Header.Get("Content-Range"), "bytes %d-%d/%s", &first, &last, &total)
		_, _ = fmt.Sscanf(response.Header.Get("Range"), "bytes=0-%d", &lastKept)
		if last > 0 && lastKept == last {
			return response, nil
		}
		_ = response.Body.Close()
		if lastKept <= first || lastKept > last {
			return nil, fmt.Errorf("the server has the range %q of an upload, after a chunk at %d", response.Header.Get("Range"), first)
		}
		r = r.Clone(r.Context())
		r.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", lastKept+1, last, total))
		if r.Body, err = r.GetBody(); err == nil {
			_, err = io.CopyN(io.Discard, r.Body, chunkSize-(last-lastKept))
		}
		if r.ContentLength = last - lastKept; err != nil {
			return nil, err
		}
	}
}
