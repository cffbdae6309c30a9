// Package scriptapi serves running scripts on loopback: the routes that the
// Windmill clients call, and an S3 endpoint for DuckDB. A token ties each
// request to its run, and dies with it.
package scriptapi

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/storage/s3api"
)

// Run is what a script's calls act on.
type Run interface {
	// State is the script's cursor, or nil.
	State() json.RawMessage
	// Checkpoint returns once the cursor, and all that has landed so far, is durable.
	Checkpoint(ctx context.Context, state json.RawMessage) error
	// Query runs a client's inline SQL.
	Query(ctx context.Context, q Query) (json.RawMessage, error)
	// NextCall answers the runner of a script that is called for each record.
	NextCall(ctx context.Context) (any, error)
	// ResourceSet notes that the run wrote a resource.
	ResourceSet(path string)
	// Log adds a line to the log of the run.
	Log(line string)
}

// Query is the body of a ducklake() or datatable() call.
type Query struct {
	Content  string                     `json:"content"`
	Language string                     `json:"language"`
	Args     map[string]json.RawMessage `json:"args"`
}

// Scope is what one token can reach. With a nil Run, that is only the S3 endpoint.
type Scope struct {
	Objects   *landing.View
	Values    values.View
	Run       Run
	Jobs      Jobs
	StatePath string
	// Partition, if set, takes the place of {partition} in the keys that clients name.
	Partition string
}

// Session is an open Scope.
type Session struct {
	lastWriteError atomic.Pointer[error]

	Scope
	Token string

	server  *Server
	ctx     context.Context
	end     context.CancelFunc
	serving sync.WaitGroup
	s3      s3api.Endpoint
	// buckets holds a *storage.Set for each s3 resource in use.
	buckets sync.Map
}

// Server listens on a loopback port.
type Server struct {
	listener net.Listener
	http     *http.Server
	served   chan struct{}

	mu       sync.Mutex
	sessions map[string]*Session
	// presigned is keyed by signature.
	presigned map[string]presignedURL
}

// Start listens on a free port.
func Start() (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listen for scripts' calls: %w", err)
	}
	s := &Server{listener: listener, served: make(chan struct{}), sessions: map[string]*Session{}, presigned: map[string]presignedURL{}}
	clientRoutes := s.clientRoutes()
	s.http = &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// S3 requests pass by the mux, which would tidy their keys as if they were paths.
		if token, isS3 := s3api.AccessKey(r); isS3 {
			s.serveS3(token, w, r)
		} else {
			clientRoutes.ServeHTTP(w, r)
		}
	})}
	go func() {
		defer close(s.served)
		_ = s.http.Serve(listener)
	}()
	return s, nil
}

// serveS3 takes a bucket for a storage's name, and the access key for a run's token.
func (s *Server) serveS3(token string, w http.ResponseWriter, r *http.Request) {
	err := s.withSession(token, w, r, func(session *Session, w http.ResponseWriter, r *http.Request) error { return session.s3.Serve(w, r) })
	if err != nil {
		s3api.WriteError(w, statusOf(err), err)
	}
}

// Address is the host and port.
func (s *Server) Address() string { return s.listener.Addr().String() }

// Close stops the server.
func (s *Server) Close() error {
	defer func() { <-s.served }()
	return s.http.Close()
}

// Open issues a token for a scope.
func (s *Server) Open(ctx context.Context, scope Scope) *Session {
	session := &Session{Scope: scope, Token: rand.Text(), server: s, s3: s3api.Endpoint{Objects: scope.Objects}}
	session.ctx, session.end = context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[session.Token] = session
	return session
}

// Close revokes the token and waits for its calls, so that nothing is written after the run's outcome is read.
func (s *Session) Close() {
	s.server.mu.Lock()
	delete(s.server.sessions, s.Token)
	s.server.mu.Unlock()
	s.end()
	s.serving.Wait()
	s.server.mu.Lock()
	maps.DeleteFunc(s.server.presigned, func(_ string, l presignedURL) bool { return l.token == s.Token })
	s.server.mu.Unlock()
	s.s3.DiscardUploads()
}

var errNoSession = errors.New("the token belongs to no running script")

// withSession runs a handler for the token's session. The request ends when the session does.
func (s *Server) withSession(token string, w http.ResponseWriter, r *http.Request, handle handler) error {
	s.mu.Lock()
	session := s.sessions[token]
	if session != nil {
		session.serving.Add(1)
	}
	s.mu.Unlock()
	if session == nil {
		return errNoSession
	}
	defer session.serving.Done()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	interrupted := make(chan struct{})
	stop := context.AfterFunc(session.ctx, func() {
		defer close(interrupted)
		cancel()
		// A process that the script left behind may be stalling a transfer.
		control := http.NewResponseController(w)
		_ = errors.Join(control.SetReadDeadline(time.Now()), control.SetWriteDeadline(time.Now()))
	})
	defer func() {
		if !stop() {
			<-interrupted
			// The connection now has dead deadlines, so it must not serve another run.
			panic(http.ErrAbortHandler)
		}
	}()
	return handle(session, w, r.WithContext(ctx))
}

type handler func(s *Session, w http.ResponseWriter, r *http.Request) error
