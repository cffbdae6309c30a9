package instance

import (
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/pkg/jobs"
)

// Config is what an engine is told once, before its first task.
type Config struct {
	// Fault names the safeguard that a test build does without.
	Fault string
	// SkipsSignatures is set in a test build, whose thousands of engines would each hash the same extensions.
	SkipsSignatures bool
	Settings        *settings.Settings
	// Dir is the engine's private folder.
	Dir string
	// ExtensionDir is where extensions that a script installs for itself go.
	ExtensionDir string
	Limits       Limits
	Confined     bool
}

// Limits is one engine's share of the machine. Left alone, each DuckDB assumes that it has all of it.
type Limits struct {
	// Memory and Spill are in bytes. A Spill of 0 is unknown.
	Memory, Spill int64
	Threads       int
}

// ThreadMemory is what DuckDB needs for each thread to spill instead of failing.
const ThreadMemory = 128 << 20

// Question asks the pool for something that needs the user's environment, which
// an engine does not have. One field is set.
type Question struct {
	Extensions []string
	Resource   string
	// ProxyFor names a lake in a bucket, for which the engine needs a storage proxy.
	ProxyFor string
	// Lake names a lake that is about to be attached, and must exist.
	Lake string
	// Database is a Postgres URL, whose password and certificates may be in PG* variables or the home folder.
	Database string
}

// Answer has the field that matches its question, or a failure.
type Answer struct {
	Paths     []string
	Resource  []byte
	Proxy     settings.Storage
	Database  string
	Passwords []string
	Failure   *jobs.Failure
}
