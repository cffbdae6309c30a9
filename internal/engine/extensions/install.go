package extensions

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/hashicorp/go-retryablehttp"
)

const (
	lockPoll        = 50 * time.Millisecond
	downloadTimeout = 10 * time.Minute
	replyTimeout    = 10 * time.Second
)

var (
	validName = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
	// wheeled lists the extensions whose wheels are known. Anyone can publish
	// under any other name, so no other is asked for.
	wheeled = []string{DuckLake, SQLite, Postgres, HTTPFS, Excel}
)

// Ensure gives the paths of the named extensions, and installs those that are
// missing. Several processes may call it at once.
func (s *Store) Ensure(ctx context.Context, names ...string) ([]string, error) {
	paths, missing, err := s.findAll(names)
	if err != nil || len(missing) == 0 {
		return paths, err
	}
	if err := os.MkdirAll(filepath.Dir(pathIn(s.Cache, "")), 0o755); err != nil {
		return nil, fmt.Errorf("make the extension cache (MILLRACE_CACHE_DIR moves it): %w", err)
	}
	lock := flock.New(filepath.Join(s.Cache, "install.lock"))
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return nil, fmt.Errorf("wait for another install: %w", err)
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
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o755)); err != nil {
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
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	url := strings.Join([]string{s.Repository, DuckDBVersion, platform(), name + fileSuffix + ".gz"}, "/")
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	client := newClient()
	defer client.HTTPClient.CloseIdleConnections()
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, response.Status)
	}
	path := filepath.Join(scratch, name+fileSuffix)
	if err := gunzip(response.Body, path); err != nil {
		return fmt.Errorf("GET %s: %w", url, err)
	}
	return s.adopt(name, path)
}

// newClient gives up soon, because the wheels are a second source.
func newClient() *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.Logger = nil
	client.RetryMax, client.RetryWaitMin = 1, 200*time.Millisecond
	if transport, ok := client.HTTPClient.Transport.(*http.Transport); ok {
		transport.ResponseHeaderTimeout = replyTimeout
	}
	return client
}

func gunzip(compressed io.Reader, path string) error {
	content, err := gzip.NewReader(compressed)
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// unpackWheels goes through the user's own installer, which knows their index and certificates.
func (s *Store) unpackWheels(ctx context.Context, names []string, scratch string) error {
	arguments := []string{"--quiet", "--no-deps", "--only-binary", ":all:", "--target", scratch}
	for _, name := range names {
		if !slices.Contains(wheeled, name) {
			return fmt.Errorf("%s comes only from DuckDB's repository", name)
		}
		arguments = append(arguments, "duckdb-extension-"+strings.ReplaceAll(name, "_", "-")+"=="+DuckDBVersion[1:])
	}
	s.report("Installing the DuckDB extension %s from PyPI", strings.Join(names, ", "))
	if err := runInstaller(ctx, arguments); err != nil {
		return err
	}
	for _, name := range names {
		path := filepath.Join(scratch, "duckdb_extension_"+name, "extensions", DuckDBVersion, name+fileSuffix)
		if err := s.adopt(name, path); err != nil {
			return err
		}
	}
	return nil
}

func runInstaller(ctx context.Context, arguments []string) error {
	var failures []error
	for _, installer := range [][]string{{"pip", "install"}, {"pip3", "install"}, {"python3", "-m", "pip", "install"}, {"uv", "pip", "install"}} {
		if _, err := exec.LookPath(installer[0]); err != nil {
			continue
		}
		cmd := exec.CommandContext(ctx, installer[0], slices.Concat(installer[1:], arguments)...)
		// Neither setting is meant for files that go to a folder of their own.
		cmd.Env = append(os.Environ(), "PIP_REQUIRE_VIRTUALENV=0", "PIP_USER=0")
		output, err := cmd.CombinedOutput()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		lines := strings.Split(strings.TrimSpace(string(output)), "\n")
		failures = append(failures, fmt.Errorf("%s: %w: %s", installer[0], err, lines[len(lines)-1]))
	}
	if len(failures) == 0 {
		return errors.New("neither pip nor uv is on PATH")
	}
	return errors.Join(failures...)
}

// adopt moves a checked file into the cache in one step, so no reader sees part of it.
func (s *Store) adopt(name, path string) error {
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
