// Package extensions finds and installs the DuckDB extensions that Millrace loads.
//
// It only puts files in place. DuckDB checks each one's signature when an engine
// loads it, and that check is never turned off.
package extensions

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/millrace/millrace/internal/config/cachedir"
)

// DuckDBVersion is the version of DuckDB in the driver that go.mod pins. An
// extension loads only into the version that it was built for.
const DuckDBVersion = "v1.5.5"

// The extensions that Millrace loads by itself.
const (
	DuckLake = "ducklake"
	SQLite   = "sqlite_scanner"
	Postgres = "postgres_scanner"
	MySQL    = "mysql_scanner"
	HTTPFS   = "httpfs"
	Excel    = "excel"
)

// Standard lists them all.
var Standard = []string{DuckLake, SQLite, Postgres, MySQL, HTTPFS, Excel}

const (
	fileSuffix        = ".duckdb_extension"
	defaultRepository = "https://extensions.duckdb.org"
)

// Store is the folders in which extensions are looked for, and the sources of missing ones.
type Store struct {
	// Dirs are searched in order, before Cache.
	Dirs []string
	// Cache is where extensions are installed.
	Cache string
	// Repository is the URL of a DuckDB extension repository. Empty means that
	// only the wheels on PyPI are used.
	Repository string
	// Progress is told of installs. It may be nil.
	Progress io.Writer
}

// FromEnvironment gives the store that the MILLRACE_EXTENSION_DIR,
// MILLRACE_EXTENSION_SOURCE and MILLRACE_CACHE_DIR variables describe.
func FromEnvironment(progress io.Writer) *Store {
	s := &Store{Cache: filepath.Join(cachedir.Root(), "extensions"), Progress: progress}
	if os.Getenv("MILLRACE_EXTENSION_SOURCE") != "pypi" {
		s.Repository = defaultRepository
	}
	if dir := os.Getenv("MILLRACE_EXTENSION_DIR"); dir != "" {
		s.Dirs = append(s.Dirs, cachedir.Absolute(dir))
	}
	if binary, err := os.Executable(); err == nil {
		// On macOS the path is that of a link, if the program was started through one.
		if target, err := filepath.EvalSymlinks(binary); err == nil {
			binary = target
		}
		s.Dirs = append(s.Dirs, filepath.Dir(binary), filepath.Join(filepath.Dir(binary), "extensions"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		s.Dirs = append(s.Dirs, filepath.Join(home, ".duckdb", "extensions"))
	}
	return s
}

// State says where an extension is, or why it cannot be used.
type State struct {
	Name string
	// Path is empty when the extension is not installed.
	Path string
	// Err is set when a file was found that DuckDB would refuse.
	Err error
}

// Status reports on the extensions that lakes and storages need. It installs nothing.
func Status() []State {
	store := FromEnvironment(nil)
	var states []State
	for _, name := range []string{DuckLake, SQLite, Postgres, HTTPFS} {
		path, err := store.Find(name)
		states = append(states, State{Name: name, Path: path, Err: err})
	}
	return states
}

// Find gives the path of an installed extension, or nothing. A folder may hold
// the file itself, or in <version>/<platform> as DuckDB's own does.
func (s *Store) Find(name string) (string, error) {
	var candidates []string
	for _, dir := range s.Dirs {
		candidates = append(candidates, pathIn(dir, name), filepath.Join(dir, name+fileSuffix))
	}
	for _, path := range append(candidates, pathIn(s.Cache, name)) {
		err := checkFooter(path)
		if err == nil {
			return path, nil
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("%s %w; replace or remove that file", path, err)
		}
	}
	return "", nil
}

// Canonical gives the name of the file behind a name that DuckDB accepts.
func Canonical(name string) string {
	switch name {
	case "sqlite", "sqlite3":
		return SQLite
	case "postgres":
		return Postgres
	case "http", "https", "s3":
		return HTTPFS
	case "mysql":
		return MySQL
	}
	return name
}

func pathIn(dir, name string) string {
	return filepath.Join(dir, DuckDBVersion, platform(), name+fileSuffix)
}

// platform is DuckDB's name for this system.
func platform() string {
	if runtime.GOOS == "darwin" {
		return "osx_" + runtime.GOARCH
	}
	return runtime.GOOS + "_" + runtime.GOARCH
}

// An extension ends in eight fields of 32 bytes and a signature of 256.
const (
	footerSize      = 512
	fieldSize       = 32
	abiOffset       = 96
	versionOffset   = 160
	platformOffset  = 192
	magicOffset     = 224
	signatureOffset = 256
)

var errNotExtension = errors.New("is not a whole DuckDB extension")

// checkFooter refuses a file that DuckDB would refuse, with a plainer reason
// and without an engine.
func checkFooter(path string) error {
	footer, err := readFooter(path)
	if err != nil {
		return err
	}
	field := func(offset int) string {
		return string(bytes.TrimRight(footer[offset:offset+fieldSize], "\x00"))
	}
	switch {
	case field(magicOffset) != "4":
		return errNotExtension
	// An extension with the stable C interface names that interface's version instead.
	case field(abiOffset) != "C_STRUCT" && field(versionOffset) != DuckDBVersion:
		return fmt.Errorf("was built for DuckDB %s, but Millrace has DuckDB %s", field(versionOffset), DuckDBVersion)
	case field(platformOffset) != platform():
		return fmt.Errorf("was built for %s, but this machine is %s", field(platformOffset), platform())
	case len(bytes.Trim(footer[signatureOffset:], "\x00")) == 0:
		return errors.New("is not signed, and Millrace loads only signed extensions")
	}
	return nil
}

func readFooter(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() < footerSize {
		return nil, errNotExtension
	}
	footer := make([]byte, footerSize)
	_, err = file.ReadAt(footer, info.Size()-footerSize)
	return footer, err
}
