package toolchain

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestFetchingAProgram(t *testing.T) {
	t.Parallel()
	var wheel bytes.Buffer
	members := zip.NewWriter(&wheel)
	fmt.Fprint(testenv.Must(members.Create("tool-1.0.data/scripts/millrace-test-tool")), "the program")
	testenv.Check(t, members.Close())
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel.Bytes()) }))
	defer registry.Close()
	checksum := fmt.Sprintf("sha256:%x", sha256.Sum256(wheel.Bytes()))

	for name, c := range map[string]struct {
		checksum string
		fetchers [][]string
		want     string
	}{
		"a machine without package tools goes direct": {checksum, nil, "the program"},
		"another archive is refused":                  {"sha256:00", nil, "not the pinned sha256:00"},
		"a tool that refuses is not bypassed":         {checksum, [][]string{{"sh", "-c", "echo forbidden; exit 1"}}, "failed: sh: forbidden"},
	} {
		t.Run(name, func(t *testing.T) {
			tool := program{
				name: "millrace-test-tool", version: "1.0", variable: "MILLRACE_TEST_TOOL",
				releases: map[string]release{platform: {url: registry.URL + "/tool-1.0.whl", checksum: c.checksum}},
				fetchers: func(context.Context, release) [][]string { return c.fetchers },
			}
			tools := &Toolchain{cache: t.TempDir()}
			_, err := tools.ensure(t.Context(), tool)
			path, _ := tools.find(tool)
			content, _ := os.ReadFile(path)
			if got := fmt.Sprint(string(content), err); !strings.Contains(got, c.want) || (err == nil) != (path != "") {
				t.Errorf("got %q at %q, want %q", got, path, c.want)
			}
		})
	}
}
