package diagnostic_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestAWrappedDiagnosticCrossesTheWireWithItsTextCodeAndAction(t *testing.T) {
	resync := diagnostic.Resync.On("f/a/b")
	inner := diagnostic.NeedsResync.Errorf("read: %w", io.EOF).WithFixf("run %s", resync)
	sent := fmt.Errorf("connect: %w", inner)
	data, err := json.Marshal(diagnostic.From(sent, diagnostic.Internal))
	got := new(diagnostic.Diagnostic)
	if err := errors.Join(err, json.Unmarshal(data, got)); err != nil {
		t.Fatal(err)
	}
	if want := "connect: read: EOF\n  fix: run `millrace triggers resync f/a/b`"; got.Error() != want || got.Action != resync {
		t.Errorf("got %q with %v, want %q", got, got.Action, want)
	}
	if !errors.Is(got, inner) || !errors.Is(got, diagnostic.NeedsResync) || errors.Is(got, diagnostic.Internal) || !errors.Is(sent, io.EOF) {
		t.Error("errors.Is does not go by code and cause")
	}
	if found, _ := diagnostic.As(diagnostic.Conflict.Wrap(sent), diagnostic.NeedsResync); found != inner {
		t.Errorf("As found %v behind another code", found)
	}
}

func TestAFailureOfTheFirstReleaseIsRead(t *testing.T) {
	var f jobs.Failure
	err := json.Unmarshal([]byte(`{"message": "m", "file": "a.sql", "line": 2, "record": "r", "fix": "f", "permanent": true}`), &f)
	if want := "a.sql:2: m\n  record: r\n  fix: f"; err != nil || f.Error() != want || !f.Permanent {
		t.Errorf("got %+v and %v, want %q", f, err, want)
	}
}

func TestNoOtherPackagePrintsAFix(t *testing.T) {
	pasted, module := regexp.MustCompile("([\"`]|\\\\n) *fix:"), os.DirFS("../..")
	for _, root := range []string{"cmd", "internal", "pkg"} {
		err := fs.WalkDir(module, root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, "pkg/diagnostic/") {
				return err
			}
			source, err := fs.ReadFile(module, path)
			if pasted.Match(source) {
				t.Errorf("%s spells out a fix's label; use WithFix", path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
