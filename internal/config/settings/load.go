package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Load reads configFile or, if that is empty, the millrace.yaml in root, which need not exist.
// Faults in the file come back together as a diagnostic.List.
func Load(root, configFile string) (*Settings, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, fmt.Errorf("find the workspace: %w", err)
	}
	s := defaults(root)
	shown := configFile
	if configFile == "" {
		if shown = findFile(root); shown == "" {
			s.History = historyBeside(s.Lakes[DefaultLake].Catalog)
			return s, nil
		}
		configFile = filepath.Join(root, shown)
	}
	if s.File, err = filepath.Abs(configFile); err != nil {
		return nil, fmt.Errorf("find the settings: %w", err)
	}
	content, err := os.ReadFile(s.File)
	if err != nil {
		return nil, fmt.Errorf("read the settings: %w", err)
	}
	r := &reader{settings: s, file: shown, lakeLines: map[string]int{}}
	r.read(content)
	if len(r.problems) > 0 {
		slices.SortFunc(r.problems, diagnostic.Compare)
		return nil, diagnostic.List(r.problems)
	}
	s.History = cmp.Or(s.History, historyBeside(s.Lakes[DefaultLake].Catalog))
	return s, nil
}

func findFile(root string) string {
	for _, name := range []string{"millrace.yaml", "millrace.yml"} {
		if _, err := os.Lstat(filepath.Join(root, name)); !errors.Is(err, fs.ErrNotExist) {
			return name
		}
	}
	return ""
}

func defaults(root string) *Settings {
	const day = 24 * time.Hour
	s := &Settings{
		StateDir:   filepath.Join(root, ".millrace"),
		Workspace:  "default",
		DataTables: map[string]Database{},
		Warehouses: map[string]Database{},
		Variables:  map[string]string{},
		Retention:  Retention{Runs: 30 * day, Snapshots: 7 * day, Files: time.Hour},
		Limits:     Limits{Upload: defaultUpload, RequestsPerSecond: defaultRequestsPerSecond},
	}
	s.Storages = map[string]Storage{DefaultStorage: {Path: filepath.Join(s.StateDir, "storage")}}
	s.Lakes = map[string]Lake{DefaultLake: s.defaultLake(DefaultLake)}
	return s
}

func (s *Settings) defaultLake(name string) Lake {
	return Lake{Catalog: filepath.Join(s.StateDir, "lake", name+".sqlite"), Storage: DefaultStorage, Path: "lake/" + name}
}

func historyBeside(catalog string) string {
	if IsPostgres(catalog) {
		return catalog
	}
	return filepath.Join(filepath.Dir(catalog), "history.sqlite")
}

// IsPostgres reports whether a catalog or history location is a Postgres URL, as opposed to a SQLite file.
func IsPostgres(url string) bool {
	return strings.HasPrefix(url, "postgres://") || strings.HasPrefix(url, "postgresql://")
}

// KeyFile holds the keys that seal a local workspace's secrets, unless the environment has them.
func (s *Settings) KeyFile() string { return filepath.Join(s.StateDir, "secret.key") }
