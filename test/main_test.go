// Package test drives the built programs from outside, as a user would.
package test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/testenv"
)

// binDir holds millrace, dispatcher and worker.
var binDir string

var programs = flag.String("programs", "", "a folder with other builds of the programs, such as a release's, to test in place of this tree's")

func TestMain(m *testing.M) {
	flag.Parse()
	if err := build(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	testenv.Main(m)
}

// build leaves a test build of the programs in bin/test/, where Go skips the slow link if nothing has changed.
func build() (err error) {
	if binDir, err = filepath.Abs(cmp.Or(*programs, "../bin/test")); err != nil {
		return err
	}
	if *programs == "" {
		if output, err := exec.Command("go", "build", "-ldflags", "-s -w "+faults.LinkerFlag, "-o", binDir+"/", "../cmd/...").CombinedOutput(); err != nil {
			return fmt.Errorf("build the programs: %w\n%s", err, output)
		}
	}
	for _, name := range []string{"MILLRACE_SERVER", "MILLRACE_TOKEN", "MILLRACE_CONFIG", "MILLRACE_SECRET_KEYS"} {
		if err := os.Unsetenv(name); err != nil {
			return err
		}
	}
	// The programs give DuckDB as many threads as they have cores.
	return os.Setenv("GOMAXPROCS", cmp.Or(os.Getenv("GOMAXPROCS"), strconv.Itoa(testenv.Threads())))
}

func noError(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func errOf[T any](_ T, err error) error { return err }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readFile(path string) string { return string(must(os.ReadFile(path))) }

func asJSON(value any) string { return string(must(json.Marshal(value))) }
