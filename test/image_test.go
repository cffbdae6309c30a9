package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/config/install"
)

// imageContext copies what .dockerignore lets into a build.
func imageContext(t *testing.T) string {
	dir, root := t.TempDir(), must(filepath.Abs(".."))
	copying := "set -e"
	for line := range strings.FieldsSeq(readFile("../.dockerignore")) {
		if name, isKept := strings.CutPrefix(line, "!"); isKept {
			copying += fmt.Sprintf("; cp -R %q .", filepath.Join(root, name))
		} else if name, isNested := strings.CutPrefix(line, "**/"); isNested {
			copying += fmt.Sprintf("; find . -name %q -prune -exec rm -r {} +", name)
		}
	}
	launch(t, dir, nil, "/bin/sh", "-c", copying).expectExit(0)
	return dir
}

func TestTheFilledImageRunsEachLanguageWithNothingButPackagesToInstall(t *testing.T) {
	t.Parallel()
	root, source := t.TempDir(), imageContext(t)
	// This finds a file that the programs embed and the context lacks.
	launch(t, source, nil, "/usr/bin/env", "go", "list", "-deps", "./cmd/...", "./scripts/...").expectExit(0)
	source = must(filepath.Abs(".."))
	dockerfile := readFile("../Dockerfile")
	for _, step := range regexp.MustCompile(`(?m)^RUN (scripts/fill-image.sh) (\w+) (\S+)$`).FindAllStringSubmatch(dockerfile, -1) {
		if target := filepath.Join(root, step[3]); step[2] != "programs" {
			launch(t, source, nil, filepath.Join(source, step[1]), step[2], target).expectExit(0)
		} else {
			// Linking takes long, and has been done.
			launch(t, binDir, nil, "/bin/sh", "-c", `mkdir -p "$0/bin" && cp millrace "$0/bin"`, target).expectExit(0)
		}
	}

	env := append([]string{"-i"}, install.NetworkVariables()...)
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "PIP_") || strings.HasPrefix(variable, "UV_") {
			env = append(env, variable)
		}
	}
	for _, line := range regexp.MustCompile(`(?m)^ENV (PATH|HOME)=(\S+)$`).FindAllStringSubmatch(dockerfile, -1) {
		env = append(env, line[1]+"="+root+line[2])
	}
	w := newWorkspace(t, eachLanguage)
	runsEachLanguage(t, root, func(args ...string) *process {
		return launch(t, w.dir, nil, "/usr/bin/env", append(append(env, "millrace"), args...)...).expectExit(0)
	})
}

var eachLanguage = files{
	"f/p/a.py":  "# pipeline\nimport wmill\ndef main():\n    wmill.write_s3_file('s3:///n.csv', b'n\\n21')",
	"f/p/b.sql": table("b", "", "SELECT 2 * n AS n FROM read_csv('s3:///n.csv')"),
	"f/p/c.ts":  "// pipeline\nexport function main() { return process.execPath }",
	"f/p/d.sh":  "# pipeline\necho done",
}

// runsEachLanguage runs those scripts with the parts under the image's root, and no others.
func runsEachLanguage(t *testing.T, root string, millrace func(args ...string) *process) runs {
	for _, check := range parseJSONPart([]byte(millrace("doctor", "--json").stdout.String())).list("checks") {
		name := check.text("name")
		if isPart := name == "uv" || name == "bun" || strings.HasPrefix(name, "extension"); check.text("status") != "ok" || isPart && !strings.HasPrefix(check.text("detail"), root+"/opt/") {
			t.Errorf("the doctor says %s", check)
		}
	}
	run := millrace("pipeline", "run", "p", "--json")
	run.runs().expect("a:succeeded b:succeeded c:succeeded d:succeeded").only("c").expectResult(t, strconv.Quote(root+"/opt/millrace/bin/bun"))
	millrace("query", "--csv", "FROM b").says("n\n42")
	if installed := regexp.MustCompile(`Installing (uv|bun|the DuckDB).*`).FindString(run.stderr.String()); installed != "" {
		t.Errorf("the run says: %s", installed)
	}
	return run.runs()
}
