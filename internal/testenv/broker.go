package testenv

import (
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

// Broker is a message broker that keeps its address and its files over a restart.
type Broker struct {
	Address string
	server  *server
}

func startBroker(r recipe) (*Broker, error) {
	s, err := start(r)
	if err != nil {
		return nil, err
	}
	return &Broker{Address: s.address, server: s}, nil
}

// ownBroker starts one that ends with the test.
func ownBroker(t testing.TB, r recipe) *Broker {
	t.Helper()
	b := orFail(t, func() (*Broker, error) { return startBroker(r) })
	b.endWith(t)
	return b
}

func (b *Broker) endWith(t testing.TB) {
	t.Cleanup(func() {
		if err := b.server.stop(); err != nil {
			t.Error(err)
		}
	})
}

// Restart ends the broker, with SIGKILL unless it saves only at a clean exit, and waits until it serves again.
// A test that restarts a shared broker must not be parallel.
func (b *Broker) Restart(t testing.TB) {
	t.Helper()
	s := b.server
	mark := filepath.Join(s.dir, keepMark)
	err := errors.Join(os.WriteFile(mark, nil, 0o600), s.stop())
	if err != nil {
		t.Fatal(err)
	}
	var next *server
	for range startTries {
		if next, err = startIn(s.recipe, s.dir, portOf(s.address)); err == nil {
			s.lifeline, s.exited = next.lifeline, next.exited
			if err = os.Remove(mark); err != nil {
				t.Fatal(err)
			}
			return
		}
	}
	t.Fatalf("start %s again: %v", s.recipe.name, errors.Join(err, os.RemoveAll(s.dir)))
}

func orFail[T any](t testing.TB, get func() (T, error)) T {
	t.Helper()
	value, err := get()
	if err != nil {
		t.Fatal(err)
	}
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
