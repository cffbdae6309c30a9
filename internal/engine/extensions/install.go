package extensions

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/config/install"
)

var validName = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)

// Ensure gives the paths of the named extensions, and installs those that are
// missing. Several processes may call it at once.
func (s *Store) Ensure(ctx context.Context, names ...string) ([]string, error) {
	paths, missing, err := s.findAll(names)
	if err != nil || len(missing) == 0 {
		return paths, err
	}
	lock, err := install.Lock(ctx, filepath.Join(s.Cache, "install.lock"))
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	if paths, missing, err = s.findAll(names); err != nil || len(missing) == 0 {
		return paths, err
	}
	if err := s.install(ctx, missing); err != nil {
		return nil, fmt.Errorf("cannot install the DuckDB extension %s: %w\nPut the files for DuckDB %s in a folder, and name it in MILLRACE_EXTENSION_DIR",
			strings.Join(missing, ", "), err, DuckDBVersion)
	}
	paths, _, err = s.findAll(names)
	return paths, err
}

func (s *Store) findAll(names []string) (paths, missing []string, err error) {
	for _, name := range names {
		if !validName.MatchString(name) {
			return nil, nil, fmt.Errorf("%q is not the name of a DuckDB extension", name)
		}
		path, err := s.Find(name)
		if err != nil {
			return nil, nil, err
		}
		if path == "" {
			missing = append(missing, name)
		}
		paths = append(paths, path)
	}
	return paths, missing, nil
}

// install runs under the lock, so it can reuse the scratch folder of a killed install.
func (s *Store) install(ctx context.Context, names []string) error {
	scratch := filepath.Join(s.Cache, "partial")
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o755), os.MkdirAll(filepath.Dir(pathIn(s.Cache, "")), 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	var downloadErr error
	for s.Repository != "" && len(names) > 0 {
		s.report("Installing the DuckDB extension %s from %s", names[0], s.Repository)
		if downloadErr = s.download(ctx, names[0], scratch); downloadErr != nil {
			break
		}
		names = names[1:]
	}
	if len(names) == 0 {
		return nil
	}
	if err := s.unpackWheels(ctx, names, scratch); err != nil {
		return errors.Join(downloadErr, err)
	}
	return nil
}

func (s *Store) download(ctx context.Context, name, scratch string) error {
	url := strings.Join([]string{s.Repository, DuckDBVersion, platform(), name + fileSuffix + ".gz"}, "/")
	path := filepath.Join(scratch, name+fileSuffix)
	err := install.Download(ctx, url, func(body io.Reader) error {
		content, err := gzip.NewReader(body)
		if err != nil {
			return err
		}
		return install.Save(content, path, 0o644)
	})
	if err != nil {
		return err
	}
	return s.moveToCache(name, path)
}

// unpackWheels goes through the user's own installer, which knows their index and certificates.
func (s *Store) unpackWheels(ctx context.Context, names []string, scratch string) error {
	arguments := []string{"install", "--quiet", "--no-deps", "--only-binary", ":all:", "--target", scratch}
	for _, name := range names {
		// Anyone can publish a wheel under any other name.
		if !slices.Contains(Standard, name) {
			return fmt.Errorf("%s comes only from DuckDB's repository", name)
		}
		arguments = append(arguments, "duckdb-extension-"+strings.ReplaceAll(name, "_", "-")+"=="+DuckDBVersion[1:])
	}
	s.report("Installing the DuckDB extension %s from PyPI", strings.Join(names, ", "))
	commands := install.PipCommands(ctx, arguments...)
	if install.OnPath("uv") {
		commands = append(commands, append([]string{"uv", "pip"}, arguments...))
	}
	if len(commands) == 0 {
		return errors.New("neither pip nor uv is on PATH")
	}
	if err := install.RunFirst(ctx, "", commands); err != nil {
		return err
	}
	for _, name := range names {
		path := filepath.Join(scratch, "duckdb_extension_"+name, "extensions", DuckDBVersion, name+fileSuffix)
		if err := s.moveToCache(name, path); err != nil {
			return err
		}
	}
	return nil
}

// moveToCache moves a checked file into the cache in one step, so no reader sees part of it.
func (s *Store) moveToCache(name, path string) error {
	if err := checkFooter(path); err != nil {
		return fmt.Errorf("the downloaded file %w", err)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(path, pathIn(s.Cache, name))
}

func (s *Store) report(format string, arguments ...any) {
	if s.Progress != nil {
		fmt.Fprintf(s.Progress, format+"\n", arguments...)
	}
}
