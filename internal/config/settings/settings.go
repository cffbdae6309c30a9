// Package settings reads millrace.yaml, which describes one installation.
package settings

import (
	"time"

	"github.com/millrace/millrace/pkg/assets"
)

// Names that exist without being configured.
const (
	DefaultStorage = assets.DefaultStorage
	DefaultLake    = assets.DefaultStore
)

// Settings is millrace.yaml with defaults filled in, ${VAR} expanded and paths made absolute.
type Settings struct {
	// File is the file that was read, or empty when there is none.
	File string
	// StateDir is the workspace's .millrace folder.
	StateDir string

	Workspace    string
	ReadsTrigger bool
	Storages     map[string]Storage
	Lakes        map[string]Lake
	DataTables   map[string]Database
	Warehouses   map[string]Database
	Variables    map[string]string
	// History is a postgres:// URL, or the path of a SQLite file.
	History     string
	Retention   Retention
	Email       Email
	Maintenance Maintenance
	Alerts      []Alert
	Lineage     Lineage
	Limits      Limits
}

// Limits are those that an installation may change.
type Limits struct {
	// EngineMemory is in bytes, for each DuckDB engine. Zero means its share of the machine.
	EngineMemory int64
	// Upload is the bytes that the files of one request may have.
	Upload int64
	// RequestsPerSecond is for each sender, at each server.
	RequestsPerSecond int
}

const (
	defaultUpload            = 10 << 30
	defaultRequestsPerSecond = 5000
)

// Alert is a webhook, and the changes of which it is told.
type Alert struct {
	On      []string
	Webhook string
}

// Lineage is an OpenLineage server. With no URL, there is none.
type Lineage struct {
	URL, APIKey, Namespace string
}

// Maintenance says how the lakes are looked after.
type Maintenance struct {
	// Manual leaves it to `ducklake maintain`.
	Manual bool   `json:"manual,omitempty"`
	Tag    string `json:"tag,omitempty"`
}

// Email says where mail is received. With no Listen, none is.
type Email struct {
	Listen string
}

// Lake is a DuckLake: a catalog, and a folder of a storage for its files.
type Lake struct {
	// Catalog is a postgres:// URL, or the path of a SQLite file.
	Catalog string
	Storage string
	Path    string // inside the storage; no slash at either end
}

// Database is a Postgres database.
type Database struct {
	URL string
}

// Retention says how long the past is kept.
type Retention struct {
	Runs      time.Duration
	Snapshots time.Duration
	// Files is how long a lake's file stays once no snapshot needs it.
	Files time.Duration
}
