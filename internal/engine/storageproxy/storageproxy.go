// Package storageproxy gives an engine an S3 endpoint on loopback for each lake in a bucket, so that it never holds a storage's key.
package storageproxy

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/s3api"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// GatewayBucketPrefix cannot begin a storage's name, so a lake's bucket is never taken for a script's objects.
const GatewayBucketPrefix = "_lake_"

// proxy is the S3 endpoint on loopback through which an engine reaches a lake's bucket. It runs in the
// pool's process and uses the storage's own client, so a lake gets the identity, the HTTP proxy and the certificate
// authorities that objects do, and a fresh credential even in the middle of a file.
type proxy struct {
	// address is how DuckDB reaches the proxy.
	address settings.Storage
	server  http.Server
	// gateway translates S3's requests for Azure and GCS. It is nil for S3, whose requests are only signed.
	gateway *s3api.Endpoint
	// realPaths turns the proxy's paths in a message into the storage's.
	realPaths *strings.Replacer
	// lastError is the last error in this task, of which DuckDB reports only the status.
	lastError atomic.Pointer[error]
}

// Set holds the proxies by the lake's name, for the life of an engine.
type Set map[string]*proxy

// AddressOf starts the lake's proxy, unless it is running, and says how DuckDB reaches it.
func (all Set) AddressOf(ctx context.Context, s *settings.Settings, stores *storage.Set, lake string) (settings.Storage, error) {
	if p := all[lake]; p != nil {
		return p.address, nil
	}
	where, err := catalogs.Locate(s, lake)
	if err != nil {
		return settings.Storage{}, err
	}
	p := &proxy{}
	if where.BehindGateway() {
		p.server.Handler, err = p.translate(ctx, stores, where)
	} else {
		p.server.Handler, err = p.sign(ctx, stores, where)
	}
	if err != nil {
		return settings.Storage{}, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return settings.Storage{}, err
	}
	p.address = settings.Storage{Endpoint: "http://" + listener.Addr().String(), AccessKey: rand.Text(), SecretKey: "unchecked"}
	base, bucket := p.address.Endpoint+"/", GatewayBucketPrefix+lake+"/"
	p.realPaths = strings.NewReplacer(base+bucket, where.DataPath(), engine.ObjectScheme+bucket, where.DataPath(), base, engine.ObjectScheme, p.address.AccessKey, engine.Mask)
	go func() { _ = p.server.Serve(listener) }() // It ends with Close.
	all[lake] = p
	return p.address, nil
}

// translate serves a lake's folder on Azure or GCS as an S3 bucket. DuckDB cannot use a Google
// service account, and with one protocol the guard around a commit covers every cloud.
func (p *proxy) translate(ctx context.Context, stores *storage.Set, where catalogs.Location) (http.HandlerFunc, error) {
	store, err := stores.Store(ctx, where.Storage)
	p.gateway = &s3api.Endpoint{Objects: &s3api.LakeFolder{Store: store, Prefix: strings.TrimPrefix(where.Path+"/", "/")}}
	return func(w http.ResponseWriter, r *http.Request) {
		if !signedWith(r, p.address.AccessKey) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		switch err := p.gateway.Serve(w, r); {
		case errors.Is(err, storage.ErrNotFound):
			s3api.WriteError(w, http.StatusNotFound, err)
		case err != nil:
			p.lastError.Store(&err)
			// The storage's client has tried again already, and DuckDB does not retry this status.
			s3api.WriteError(w, http.StatusBadRequest, err)
		}
	}, err
}

// sign forwards the requests for a lake's folder on S3, signed with the storage's key.
func (p *proxy) sign(ctx context.Context, stores *storage.Set, where catalogs.Location) (http.HandlerFunc, error) {
	signer, err := stores.Signer(ctx, where.Storage)
	forward := &httputil.ReverseProxy{
		Rewrite: func(*httputil.ProxyRequest) {}, Transport: signer, ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusForbidden {
				p.lastError.Store(new(fmt.Errorf("check the key of storages.%s, and that it may read, write, list and delete there", where.Storage)))
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			p.lastError.Store(&err)
			w.WriteHeader(http.StatusServiceUnavailable) // DuckDB tries again after this status.
		},
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if !signedWith(r, p.address.AccessKey) || !staysIn(where.DataPath(), r) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		forward.ServeHTTP(w, r)
	}, err
}

// staysIn keeps a path with ".." in it from reaching, with the storage's key, what lies beside the lake.
func staysIn(folder string, r *http.Request) bool {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if key == "" && r.Method == http.MethodPost {
		return r.URL.Query().Has("delete") // Its keys are in the body, and are taken literally.
	} else if key == "" {
		key = r.URL.Query().Get("prefix")
	}
	return strings.HasPrefix(engine.ObjectScheme+bucket+"/"+key, folder) && !slices.Contains(strings.Split(key, "/"), "..")
}

func signedWith(r *http.Request, accessKey string) bool {
	key, _ := s3api.AccessKey(r)
	return subtle.ConstantTimeCompare([]byte(key), []byte(accessKey)) == 1
}

// EndTask drops a task's unfinished uploads, and words its failure, if it has one, in terms of the real storage.
func (all Set) EndTask(failure *jobs.Failure) {
	for _, p := range all {
		if p.gateway != nil {
			p.gateway.DiscardUploads()
		}
		cause := p.lastError.Swap(nil)
		if failure == nil {
			continue
		}
		failure.Message = p.realPaths.Replace(failure.Message)
		// DuckDB retries a request to S3, so its last error may not be the failure's cause.
		if cause != nil && (p.gateway != nil || duckerr.HTTP.In(failure.Message)) {
			addStorageError(failure, *cause)
		}
	}
}

func addStorageError(failure *jobs.Failure, cause error) {
	if setup, ok := diagnostic.As(cause, diagnostic.StorageSetup); ok {
		failure.Code, failure.Message, failure.Fix = setup.Code, setup.Message, setup.Fix
	} else {
		failure.Message += "\n" + cause.Error()
	}
}

// Close stops the proxies.
func (all Set) Close() {
	for _, p := range all {
		_ = p.server.Close() // The engine is gone, so nothing is lost.
	}
	all.EndTask(nil)
}
