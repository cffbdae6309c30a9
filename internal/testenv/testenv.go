// Package testenv starts the real servers that tests need, on loopback.
//
// A test binary has at most one server of each kind. It starts on first use,
// stops when Main returns, and dies with the process however that ends. A
// server that is not installed fails the test.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/faults"
)

var (
	mu      sync.Mutex
	running []*Server
)

// Main runs a package's tests, stops the servers that they started and exits.
// Call it from TestMain.
func Main(m *testing.M) {
	faults.MarkTestBuild()
	isolate()
	code := m.Run()
	if err := Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		code = 1
	}
	os.Exit(code)
}

// isolate sets the variables that keep this process, and those that it starts,
// from calling anything but a package registry.
func isolate() {
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true",
		"MILLRACE_EXTENSION_SOURCE": "pypi",
		"DO_NOT_TRACK":              "1",
		"RUNTIME__DLTHUB_TELEMETRY": "false",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
}

// Stop ends every server and removes its files. Main does it for tests.
func Stop() error {
	mu.Lock()
	defer mu.Unlock()
	errs := make([]error, len(running))
	var stopping sync.WaitGroup
	for i, s := range running {
		stopping.Go(func() { errs[i] = s.Stop() })
	}
	stopping.Wait()
	running = nil
	return errors.Join(errs...)
}

// Long reports whether MILLRACE_TEST_LONG=1 asks for the larger sizes of a test.
func Long() bool {
	return os.Getenv("MILLRACE_TEST_LONG") == "1"
}

// Threads is how many a test gives DuckDB, unless it is about several. DuckDB's calling thread spins
// while another works, and on a busy machine that costs as much as the work.
func Threads() int {
	if Long() {
		return max(runtime.NumCPU(), 2)
	}
	return 1
}

// waitTimeout is long, because it only bounds a test that is already failing.
const waitTimeout = 2 * time.Minute

// Eventually waits until the condition holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline, pause := time.Now().Add(waitTimeout), time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		began := time.Now()
		if holds() {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		// A costly check, such as a command, is made less often, so that it leaves the cores to the work that it waits for.
		time.Sleep(pause + min(2*time.Since(began), 500*time.Millisecond))
	}
}

// Must returns the value of a call that a test needs to succeed, and panics if it fails.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test if a step that it needs has failed.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
