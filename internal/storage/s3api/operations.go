package s3api

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
)

func writeXML(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(value)
}

const copySource = "X-Amz-Copy-Source"

// otherOperations look like a read or a write of the object, and must not be taken for one.
var otherOperations = []string{"acl", "tagging", "attributes", "retention", "legal-hold", "versions", "versioning", "policy"}

// objectAt reads /<bucket>/<key>.
func (e *Endpoint) objectAt(path string) assets.Asset {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return assets.NewObject(e.Objects.StorageOf(bucket), key)
}

func (e *Endpoint) copy(w http.ResponseWriter, r *http.Request, object assets.Asset) error {
	source, err := url.PathUnescape(r.Header.Get(copySource))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBadRequest, err)
	}
	body, err := e.Objects.Read(r.Context(), e.objectAt(source), 0, -1)
	if err != nil {
		return err
	}
	defer body.Close()
	info, err := e.Objects.Write(r.Context(), object, body)
	if err == nil {
		writeXML(w, http.StatusOK, struct {
			XMLName xml.Name `xml:"CopyObjectResult"`
			ETag    string
		}{ETag: etag(info)})
	}
	return err
}

// Serve answers a request, unless it returns an error, which is for WriteError.
func (e *Endpoint) Serve(w http.ResponseWriter, r *http.Request) error {
	object := e.objectAt(r.URL.Path)
	bucket, key := object.Object()
	query := r.URL.Query()
	// Some clients cut a body into signed chunks, which must not end up in the object.
	if strings.HasPrefix(r.Header.Get("X-Amz-Content-Sha256"), "STREAMING-") {
		r.Body = io.NopCloser(httputil.NewChunkedReader(r.Body))
	}
	switch {
	case slices.ContainsFunc(otherOperations, query.Has), query.Has("uploadId") && r.Header.Get(copySource) != "":
		return fmt.Errorf("%w: Millrace's S3 endpoint only reads, writes, copies, lists and deletes objects", ErrBadRequest)
	case key == "" && r.Method == http.MethodHead:
		_, err := e.Objects.List(r.Context(), bucket, storage.SystemPrefix+"none/")
		return err
	case key == "" && r.Method == http.MethodGet:
		return e.list(w, r, object)
	case query.Has("uploads"), query.Has("uploadId"):
		return e.multipart(w, r, object)
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		return e.Get(w, r, object)
	case r.Method == http.MethodPut && r.Header.Get(copySource) != "":
		return e.copy(w, r, object)
	case r.Method == http.MethodPut:
		info, err := e.Objects.Write(r.Context(), object, r.Body)
		w.Header().Set("ETag", etag(info))
		return err
	case r.Method == http.MethodDelete:
		return e.Objects.Delete(r.Context(), object)
	case r.Method == http.MethodPost && query.Has("delete"):
		return e.deleteMany(w, r, bucket)
	}
	return fmt.Errorf("%w: Millrace's S3 endpoint has no %s for this path", ErrBadRequest, r.Method)
}

func etag(info storage.Info) string { return strconv.Quote(info.Stamp) }

// Get answers a GET or a HEAD of an object, or of a range of it.
func (e *Endpoint) Get(w http.ResponseWriter, r *http.Request, object assets.Asset) error {
	info, err := e.Objects.Stat(r.Context(), object)
	if err != nil {
		return err
	}
	status := http.StatusOK
	offset, length, ranged := parseRange(r.Header.Get("Range"), info.Size)
	if ranged {
		if length <= 0 {
			w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
			return nil
		}
		status = http.StatusPartialContent
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, offset+length-1, info.Size))
	}
	if r.Method == http.MethodHead {
		writeHeaders(w, info, status, length)
		return nil
	}
	body, err := e.Objects.Read(r.Context(), object, offset, length)
	if err != nil {
		return err
	}
	writeHeaders(w, info, status, length)
	Send(w, body)
	return nil
}

func writeHeaders(w http.ResponseWriter, info storage.Info, status int, length int64) {
	w.Header().Set("Accept-Ranges", "bytes")
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	w.Header().Set("ETag", etag(info))
	w.Header().Set("Last-Modified", info.Modified.UTC().Format(http.TimeFormat))
	w.WriteHeader(status)
}

// parseRange reads one byte range. Without one it gives the whole object.
func parseRange(header string, size int64) (offset, length int64, ranged bool) {
	from, to, _ := strings.Cut(strings.TrimPrefix(header, "bytes="), "-")
	first, firstErr := strconv.ParseInt(from, 10, 64)
	last, lastErr := strconv.ParseInt(to, 10, 64)
	switch {
	case firstErr == nil && lastErr == nil:
		return first, min(last, size-1) - first + 1, true
	case firstErr == nil && to == "":
		return first, size - first, true
	case from == "" && lastErr == nil:
		return size - min(last, size), min(last, size), true
	}
	return 0, size, false
}

type listedObject struct {
	Key, LastModified string
	Size              int64
}

type listedPrefix struct{ Prefix string }

// list answers ListObjectsV2 in one page.
func (e *Endpoint) list(w http.ResponseWriter, r *http.Request, bucket assets.Asset) error {
	query := r.URL.Query()
	prefix, delimiter := query.Get("prefix"), query.Get("delimiter")
	name, _ := bucket.Object()
	found, err := e.Objects.List(r.Context(), name, prefix)
	if err != nil {
		return err
	}
	encode := func(key string) string { return key }
	if query.Get("encoding-type") == "url" {
		encode = func(key string) string { return strings.ReplaceAll(url.QueryEscape(key), "%2F", "/") }
	}
	result := struct {
		XMLName        xml.Name `xml:"ListBucketResult"`
		EncodingType   string   `xml:",omitempty"`
		IsTruncated    bool
		KeyCount       int
		Contents       []listedObject
		CommonPrefixes []listedPrefix
	}{EncodingType: query.Get("encoding-type")}
	for _, info := range found {
		if info.Key <= query.Get("start-after") {
			continue
		}
		if folder, _, nested := strings.Cut(info.Key[len(prefix):], delimiter); nested && delimiter != "" {
			common := listedPrefix{encode(prefix + folder + delimiter)}
			if n := len(result.CommonPrefixes); n == 0 || result.CommonPrefixes[n-1] != common {
				result.CommonPrefixes = append(result.CommonPrefixes, common)
			}
			continue
		}
		// No ETag: DuckDB would hold a listing's against the object's own, and they may differ.
		result.Contents = append(result.Contents, listedObject{
			Key: encode(info.Key), LastModified: info.Modified.UTC().Format("2006-01-02T15:04:05.000Z"), Size: info.Size,
		})
	}
	result.KeyCount = len(result.Contents) + len(result.CommonPrefixes)
	writeXML(w, http.StatusOK, result)
	return nil
}

func (e *Endpoint) deleteMany(w http.ResponseWriter, r *http.Request, bucket string) error {
	var request struct{ Object []struct{ Key string } }
	err := xml.NewDecoder(r.Body).Decode(&request)
	for _, object := range request.Object {
		err = errors.Join(err, e.Objects.Delete(r.Context(), assets.NewObject(bucket, object.Key)))
	}
	if err == nil {
		writeXML(w, http.StatusOK, struct {
			XMLName xml.Name `xml:"DeleteResult"`
		}{})
	}
	return err
}
