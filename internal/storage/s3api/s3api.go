// Package s3api speaks as much of S3's path-style protocol as DuckDB, boto3 and
// Polars use. It is for loopback, where an access key is a secret token, and checks no signature.
package s3api

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
)

// ErrBadRequest says that a request is malformed, or asks for what the endpoint cannot do.
var ErrBadRequest = errors.New("bad request")

// Objects are what an endpoint serves.
type Objects interface {
	// StorageOf names the storage that a client means by a bucket.
	StorageOf(bucket string) string
	Stat(ctx context.Context, object assets.Asset) (storage.Info, error)
	Read(ctx context.Context, object assets.Asset, offset, length int64) (io.ReadCloser, error)
	List(ctx context.Context, storageName, prefix string) ([]storage.Info, error)
	Write(ctx context.Context, object assets.Asset, body io.Reader) (storage.Info, error)
	Delete(ctx context.Context, object assets.Asset) error
}

// Endpoint serves the holder of one access key.
type Endpoint struct {
	Objects Objects
	uploads multipartUploads
}

// AccessKey gives the key with which a request is signed, and reports whether it is an S3 request at all.
func AccessKey(r *http.Request) (key string, isS3 bool) {
	signature, isS3 := strings.CutPrefix(r.Header.Get("Authorization"), "AWS4-HMAC-SHA256 ")
	_, credential, _ := strings.Cut(signature, "Credential=")
	key, _, _ = strings.Cut(credential, "/")
	return key, isS3
}

// WriteError answers as S3 would for a status.
func WriteError(w http.ResponseWriter, status int, err error) {
	code := "InvalidRequest"
	switch status {
	case http.StatusNotFound:
		code = "NoSuchKey"
	case http.StatusUnauthorized, http.StatusForbidden:
		status, code = http.StatusForbidden, "AccessDenied"
	}
	writeXML(w, status, struct {
		XMLName       xml.Name `xml:"Error"`
		Code, Message string
	}{Code: code, Message: err.Error()})
}

// Send copies a body to the client. It breaks the connection on an error, so that half an object is never taken for the whole.
func Send(w http.ResponseWriter, body io.ReadCloser) {
	defer body.Close()
	if _, err := io.Copy(w, body); err != nil {
		panic(http.ErrAbortHandler)
	}
}
