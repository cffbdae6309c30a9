package engine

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
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/s3api"
	"github.com/millrace/millrace/pkg/jobs"
)

// signingProxy is an engine's way to the lakes in a storage on S3. It runs in the pool's process, and sends each of
// DuckDB's requests on with the storage's own client. So a lake gets the endpoint, the proxy and the
// authorities that objects do, and a fresh key even in the middle of a file.
type signingProxy struct {
	// address is how DuckDB reaches the proxy.
	address settings.Storage
	server  http.Server
	// fault is the last error in this task, of which DuckDB reports only the status.
	fault atomic.Pointer[error]
}

// signingProxies are kept by the storage's name, for the life of an engine.
type signingProxies map[string]*signingProxy

func (all signingProxies) addressOf(ctx context.Context, s *settings.Settings, name string) (settings.Storage, error) {
	if proxy := all[name]; proxy != nil {
		return proxy.address, nil
	}
	signer, err := storage.NewSet(s).Signer(ctx, name)
	if err != nil {
		return settings.Storage{}, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return settings.Storage{}, err
	}
	proxy := &signingProxy{address: settings.Storage{Endpoint: "http://" + listener.Addr().String(), AccessKey: rand.Text(), SecretKey: "unchecked"}}
	var folders []string
	for _, l := range s.Lakes {
		if l.Storage == name {
			folders = append(folders, s.Storages[name].URL(l.Path))
		}
	}
	proxy.server.Handler = proxy.handler(name, folders, signer)
	go func() { _ = proxy.server.Serve(listener) }() // It ends with close.
	all[name] = proxy
	return proxy.address, nil
}

func (p *signingProxy) handler(name string, folders []string, signer http.RoundTripper) http.HandlerFunc {
	forward := &httputil.ReverseProxy{
		Rewrite: func(*httputil.ProxyRequest) {}, Transport: signer, ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusForbidden {
				p.fault.Store(new(fmt.Errorf("check the key of storages.%s, and that it may read, write, list and delete there", name)))
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			p.fault.Store(&err)
			w.WriteHeader(http.StatusServiceUnavailable) // DuckDB tries again after this status.
		},
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if !signedWith(r, p.address.AccessKey) || !staysIn(folders, r) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		forward.ServeHTTP(w, r)
	}
}

// staysIn keeps a path with ".." in it from reaching, with the storage's key, what lies beside the lakes.
func staysIn(folders []string, r *http.Request) bool {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if key == "" && r.Method == http.MethodPost {
		return r.URL.Query().Has("delete") // Its keys are in the body, and are taken literally.
	} else if key == "" {
		key = r.URL.Query().Get("prefix")
	}
	holds := func(folder string) bool { return strings.HasPrefix(objectScheme+bucket+"/"+key, folder) }
	return slices.ContainsFunc(folders, holds) && !slices.Contains(strings.Split(key, "/"), "..")
}

func signedWith(r *http.Request, accessKey string) bool {
	key, _ := s3api.AccessKey(r)
	return subtle.ConstantTimeCompare([]byte(key), []byte(accessKey)) == 1
}

// endTask words a task's failure, if it has one, in terms of the real storage.
func (all signingProxies) endTask(failure *jobs.Failure) {
	for _, p := range all {
		fault := p.fault.Swap(nil)
		if failure == nil {
			continue
		}
		failure.Message = strings.NewReplacer(p.address.Endpoint+"/", objectScheme, p.address.AccessKey, mask).Replace(failure.Message)
		if fault != nil && strings.Contains(failure.Message, "HTTP") {
			addStorageFault(failure, *fault)
		}
	}
}

func addStorageFault(failure *jobs.Failure, fault error) {
	if setup, ok := errors.AsType[*storage.SetupError](fault); ok {
		failure.Message, failure.Fix = setup.Message, setup.Fix
	} else {
		failure.Message += "\n" + fault.Error()
	}
}

func (all signingProxies) close() {
	for _, p := range all {
		_ = p.server.Close() // The engine is gone, so nothing is lost.
	}
}
