package testenv

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The account that a broker accepts, where it asks for one.
const (
	BrokerUser     = "millrace"
	BrokerPassword = "correct horse"
)

// largestMessage is the limit of the brokers that let it be set.
const largestMessage = 16 << 20

// ownServer starts one that ends with the test.
func ownServer(t testing.TB, r serverSpec) *Server {
	t.Helper()
	b := orFail(t, func() (*Server, error) { return start(r) })
	b.endWith(t)
	return b
}

func (s *Server) endWith(t testing.TB) {
	t.Cleanup(func() {
		if err := errors.Join(s.Stop(), os.RemoveAll(s.dir)); err != nil {
			t.Error(err)
		}
	})
}

// Restart ends the server, with SIGKILL unless it saves only at a clean exit, and waits until it serves again.
// A test that restarts a shared server must not be parallel.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	Check(t, cmp.Or(s.Kill(), s.Start()))
}

// Kill ends the server, and keeps its files for Start.
func (s *Server) Kill() error {
	return errors.Join(os.WriteFile(filepath.Join(s.dir, keepMark), nil, 0o600), s.Stop())
}

// Start starts a killed server at the same address, and waits until it serves.
func (s *Server) Start() (err error) {
	for range startTries {
		var next *Server
		if next, err = startIn(s.spec, s.dir, portOf(s.Address)); err == nil {
			s.stdin, s.exited, s.pid = next.stdin, next.exited, next.pid
			return os.Remove(filepath.Join(s.dir, keepMark))
		}
	}
	return fmt.Errorf("start %s again: %w", s.spec.name, errors.Join(err, os.RemoveAll(s.dir)))
}

// Remove removes a file or a folder of a server that has been killed.
func (s *Server) Remove(name string) error { return os.RemoveAll(filepath.Join(s.dir, name)) }

// Pause freezes the server until resume is called.
func (s *Server) Pause() (resume func(), err error) { return Pause(s.pid) }

func orFail[T any](t testing.TB, get func() (T, error)) T {
	t.Helper()
	value, err := get()
	Check(t, err)
	return value
}

// chooseAddresses gives each a free port, at a server's first start.
func chooseAddresses(dir string, addresses ...*string) error {
	if isRestart(dir) {
		return nil
	}
	for _, address := range addresses {
		port, err := freePort()
		if err != nil {
			return err
		}
		*address = "127.0.0.1:" + port
	}
	return nil
}

func isRestart(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, keepMark))
	return err == nil
}

func writeLines(path string, lines ...string) error {
	return os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

// javaCommand runs a class from the jars that install-tools.sh left in a folder, tuned to start quickly.
func javaCommand(folder string) ([]string, error) {
	java, err := findProgram("java")
	if err != nil {
		return nil, err
	}
	for _, root := range repositoryRoots() {
		lib := filepath.Join(root, ".tools", folder, "lib")
		if _, err := os.Stat(lib); err == nil {
			return []string{java, "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", filepath.Join(lib, "*")}, nil
		}
	}
	return nil, fmt.Errorf("%s is not installed: `make test` installs it", folder)
}

// Folder is where the server keeps its files. They may be copied or replaced between Kill and Start.
func (s *Server) Folder() string { return s.dir }
