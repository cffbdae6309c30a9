package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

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
