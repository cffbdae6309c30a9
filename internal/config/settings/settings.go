// Package settings reads millrace.yaml, which describes one installation.
package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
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

// Storage returns the named storage. An empty name and "_default_" mean the default one.
func (s *Settings) Storage(name string) (Storage, error) {
	return s.storage(name, "...")
}

func (s *Settings) storage(name, key string) (Storage, error) {
	name, _ = assets.NewObject(name, "").Object()
	slash := fmt.Sprintf("if %s is a folder of the default storage, a slash is missing: write s3:///%[1]s/%s", name, key)
	return lookup(s.Storages, "storage", name, "storages", "{path: <folder>}", slash)
}

// Lake returns the named lake. An empty name means main.
func (s *Settings) Lake(name string) (Lake, error) {
	name = cmp.Or(name, DefaultLake)
	return lookup(s.Lakes, "lake", name, "lakes", "{catalog: ./"+name+".sqlite}")
}

// DataTable returns the named data table. An empty name means main.
func (s *Settings) DataTable(name string) (Database, error) {
	return lookup(s.DataTables, "data table", cmp.Or(name, assets.DefaultStore), "datatables", databaseExample)
}

// Warehouse returns the named warehouse.
func (s *Settings) Warehouse(name string) (Database, error) {
	return lookup(s.Warehouses, "warehouse", name, "warehouses", databaseExample)
}

const databaseExample = `{url: "postgres://user@host/database"}`

// Check fails with diagnostic.NotConfigured if the asset lives in a storage, lake, data table or warehouse that is not configured.
func (s *Settings) Check(asset assets.Asset) error {
	var err error
	store, _, _ := strings.Cut(asset.Path, "/")
	switch asset.Kind {
	case assets.Object:
		_, err = s.storage(asset.Object())
	case assets.Lake:
		_, err = s.Lake(store)
	case assets.DataTable:
		_, err = s.DataTable(store)
	case assets.Relation:
		_, err = s.Warehouse(store)
	}
	return err
}

func lookup[T any](configured map[string]T, what, name, section, example string, hints ...string) (T, error) {
	value, ok := configured[name]
	if ok {
		return value, nil
	}
	message := fmt.Sprintf("%s not configured: %q", what, name)
	names := slices.Sorted(maps.Keys(configured))
	if nearest, ok := spelling.Nearest(name, names); ok {
		message += fmt.Sprintf("; did you mean %q?", nearest)
	} else if len(names) > 0 {
		message += " (configured: " + strings.Join(names, ", ") + ")"
	}
	hints = append(hints, fmt.Sprintf(
		"add `%s: {%s: %s}` to millrace.yaml if you administer this installation, or ask its administrator to", section, name, example))
	return value, diagnostic.NotConfigured.New(message).WithFix(strings.Join(hints, "; otherwise "))
}
