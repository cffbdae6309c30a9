package engine

import (
	"encoding/gob"
	"io"
	"sync"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/pkg/jobs"
)

// The pool and an engine talk over two pipes of their own, so that nothing
// which a script prints can disturb them. Both ends are the same binary, so the
// messages need no version.
const (
	childArgument = "__millrace-engine"
	ordersFD      = 3
	reportsFD     = 4
)

// setup is what an engine is told once, before its first task.
type setup struct {
	// Fault names the safeguard that a test build does without.
	Fault    string
	Settings *settings.Settings
	// Dir is the engine's private folder.
	Dir string
	// ExtensionDir is where extensions that a script installs for itself go.
	ExtensionDir string
	Limits       limits
	Confined     bool
}

// order is a message from the pool. One field is set.
type order struct {
	Setup  *setup
	Task   *task
	Answer *answer
	Cancel bool
}

// task is one piece of work. One field is set.
type task struct {
	Run        *Request
	CreateLake string
	WarmLake   string
	Probe      *probe
}

// report is a message from an engine. One field is set.
type report struct {
	Question *question
	// Commits are sent as they happen, so that a crash does not hide them.
	Commits []Commit
	Done    *outcome
}

// question asks the pool for something that needs the user's environment, which
// an engine does not have. One field is set.
type question struct {
	Extensions []string
	Resource   string
	// ProxyFor names a lake in a bucket, for which the engine needs a storageProxy.
	ProxyFor string
	// Lake names a lake that is about to be attached, and must exist.
	Lake string
	// Database is a Postgres URL, whose password and certificates may be in PG* variables or the home folder.
	Database string
}

// answer has the field that matches its question, or a failure.
type answer struct {
	Paths     []string
	Resource  []byte
	Proxy     settings.Storage
	Database  string
	Passwords []string
	Failure   *jobs.Failure
}

// outcome ends a task.
type outcome struct {
	Result  Result
	Failure *jobs.Failure
	// Spent says that the engine could not be made as good as new.
	Spent bool
}

// sender lets several goroutines write messages to one pipe.
type sender[T any] struct {
	mu      sync.Mutex
	encoder *gob.Encoder
}

func newSender[T any](w io.Writer) *sender[T] {
	return &sender[T]{encoder: gob.NewEncoder(w)}
}

func (s *sender[T]) send(message T) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.encoder.Encode(message)
}
