package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/s3api"
	"github.com/millrace/millrace/pkg/jobs"
)

// uploadTimeout replaces DuckDB's 30 seconds for a request, since the one that ends an
// upload waits while the gateway sends the whole file on.
const uploadTimeout = 10 * time.Minute

// gateway shows DuckDB a lake's folder on Azure or GCS as an S3 bucket on loopback. DuckDB
// cannot use a Google service account, and one route lets one guard cover every cloud.
type gateway struct {
	s3api.Endpoint
	server settings.Storage
	// bucket begins with a mark that no storage's name can, so scripts' objects never meet it.
	bucket   string
	realPath string
	// fault is the storage's last error in this task, of which DuckDB reports only the status.
	fault atomic.Pointer[error]
}

// gateways are kept by the lake's name, for the life of the engine.
type gateways map[string]*gateway

func (duck *instance) routeThroughGateway(l *openLake) (err error) {
	g := duck.gateways[l.name]
	if g == nil {
		if err := duck.exec(fmt.Sprintf("SET GLOBAL http_timeout = %.0f", uploadTimeout.Seconds())); err != nil {
			return err
		}
		if g, err = startGateway(duck.Settings, l); err != nil {
			return err
		}
		if duck.gateways == nil {
			duck.gateways = gateways{}
		}
		duck.gateways[l.name] = g
	}
	l.dataPath, l.server = objectScheme+g.bucket+"/", g.server
	return nil
}

func startGateway(s *settings.Settings, l *openLake) (*gateway, error) {
	store, err := storage.NewSet(s).Store(context.Background(), l.where.Storage)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	g := &gateway{
		server: settings.Storage{Endpoint: "http://" + listener.Addr().String(), AccessKey: rand.Text(), SecretKey: "unchecked"},
		bucket: "_lake_" + l.name, realPath: l.where.dataPath(),
	}
	g.Objects = &s3api.LakeFolder{Store: store, Prefix: strings.TrimPrefix(l.where.Path+"/", "/")}
	go func() { panic(http.Serve(listener, g)) }()
	return g, nil
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !signedWith(r, g.server.AccessKey) {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	switch err := g.Serve(w, r); {
	case errors.Is(err, storage.ErrNotFound):
		s3api.WriteError(w, http.StatusNotFound, err)
	case err != nil:
		g.fault.Store(&err)
		// The storage's client has tried again already, and DuckDB does not retry this status.
		s3api.WriteError(w, http.StatusBadRequest, err)
	}
}

// endTask drops what a task left unfinished, and words its failure, if it has one, in terms of the real storage.
func (all gateways) endTask(failure *jobs.Failure) {
	for _, g := range all {
		g.DiscardUploads()
		fault := g.fault.Swap(nil)
		if failure == nil {
			continue
		}
		failure.Message = strings.NewReplacer(g.server.Endpoint+"/"+g.bucket+"/", g.realPath, objectScheme+g.bucket+"/", g.realPath).Replace(failure.Message)
		if fault != nil {
			addStorageFault(failure, *fault)
		}
	}
}
