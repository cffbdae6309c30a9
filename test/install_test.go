package test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestTheArchiveRunsAPipelineWithNothingToInstall(t *testing.T) {
	t.Parallel()
	root, args := must(filepath.Abs("..")), []string{"1.2.3-rc.1", t.TempDir()}
	if !testenv.Long() {
		// Linking takes long, and so does packing three programs.
		programs := t.TempDir()
		launch(t, programs, nil, "/bin/sh", "-c", `ln -s "$0/millrace" . && touch dispatcher worker`, binDir).expectExit(0)
		args = append(args, programs)
	}
	archive := strings.TrimSpace(launch(t, root, []string{"COMPRESSION=1"}, root+"/scripts/dist.sh", args...).expectExit(0).stdout.String())
	contains(t, archive, "/millrace-1.2.3-rc.1-"+runtime.GOOS+"-"+runtime.GOARCH+".tar.gz")

	tried := launch(t, root, nil, root+"/scripts/try-archive.sh", archive).expectExit(0)
	tried.says("LICENSE", "THIRD_PARTY_NOTICES", "VERSION", "millrace.zsh", "(DuckDB 1.")
	if testenv.Long() {
		tried.says("millrace version 1.2.3-rc.1 ")
	}
	launch(t, root, nil, root+"/scripts/notices.sh").expectExit(0).says("= github.com/nats-io/nats.go v", "DuckDB Foundation", "preact")
	launch(t, root, nil, root+"/scripts/dist.sh", "1.2; rm", t.TempDir()).expectExit(2).says("a version such as")

	_ = must(must(os.OpenFile(archive, os.O_APPEND|os.O_WRONLY, 0)).WriteString("damage"))
	launch(t, root, nil, root+"/scripts/try-archive.sh", archive).expectExit(1).says("FAILED")
}

func TestAnInstalledProgramNeedsNeitherItsSourceNorAHomeFolder(t *testing.T) {
	t.Parallel()
	home, bin, clone := t.TempDir(), t.TempDir(), t.TempDir()
	install := `cp "$1/millrace" "$GOBIN"`
	if testenv.Long() {
		install = `git clone --quiet "file://$0" . && go install ./cmd/...`
	}
	launch(t, clone, []string{"GOBIN=" + bin}, "/bin/sh", "-c", install, must(filepath.Abs("..")), binDir).expectExit(0)
	noError(t, os.RemoveAll(clone))
	millrace := func(args ...string) *process {
		env := []string{"HOME=" + home, "XDG_CACHE_HOME=", "MILLRACE_CACHE_DIR=", "MILLRACE_EXTENSION_DIR="}
		return launch(t, home, env, bin+"/millrace", args...).expectExit(0)
	}
	millrace("init", "first")
	millrace("-C", "first", "pipeline", "run", "starter").says("Installing the DuckDB extension")
	millrace("-C", "first", "query", "--csv", "SELECT count(*) > 0 AS loaded FROM daily_sales").says("true")
}

func TestTheReleaseWorkflowPassesItsLinter(t *testing.T) {
	t.Parallel()
	launch(t, "..", nil, testenv.Program(t, "actionlint"), ".github/workflows/release.yml").expectExit(0)
}

var listedCommand = regexp.MustCompile(`(?m)^  ([a-z]+) {2,}[A-Z]`)

// helpPages gives the help of a command and of all beneath it, by their words.
func helpPages(t *testing.T, program string, words ...string) map[string]string {
	help := launch(t, "", nil, program, append(words, "--help")...).expectExit(0).stdout.String()
	pages := map[string]string{strings.Join(append([]string{program}, words...), " "): help}
	_, listing, _ := strings.Cut(help, "Available Commands:")
	for _, match := range listedCommand.FindAllStringSubmatch(listing, -1) {
		if match[1] != "help" {
			maps.Copy(pages, helpPages(t, program, append(slices.Clip(words), match[1])...))
		}
	}
	return pages
}

func TestEveryHelpHasAnExampleAndEveryProgramAVersion(t *testing.T) {
	t.Parallel()
	for program, least := range map[string]int{"millrace": 50, "dispatcher": 1, "worker": 1} {
		pages := helpPages(t, program)
		if len(pages) < least {
			t.Errorf("%s has only %d commands", program, len(pages))
		}
		for name, help := range pages {
			_, examples, _ := strings.Cut(help, "\nExamples:\n")
			if examples, _, _ = strings.Cut(examples, "\n\n"); !strings.Contains(examples, name) {
				t.Errorf("%s has no example of its own:\n%s", name, help)
			}
		}
		launch(t, "", nil, program, "--version").expectExit(0).says(program+" version ", "(DuckDB 1.", runtime.GOOS)
	}
}

func TestShellsCompleteCommandsFoldersAndScripts(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/shop/orders.sql": table("orders", "", "SELECT 1 AS id"), "f/crm/people.sql": table("people", "", "SELECT 1 AS id")})
	for line, want := range map[string]string{"pipeline ba": "backfill", "pipeline run ": "crm shop", "state get ": "f/crm/people f/shop/orders", "pipeline run shop --fu": "--full-refresh"} {
		var got []string
		for offer := range strings.Lines(w.ok(append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...)) {
			if !strings.HasPrefix(offer, ":") {
				got = append(got, strings.TrimSpace(offer))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q is completed by %q, want %s", line, got, want)
		}
	}
	launch(t, w.dir, nil, "/usr/bin/env", "bash", "-c", `source <("$0/millrace" completion bash) && complete -p millrace`, binDir).expectExit(0).says("__start_millrace")
	contains(t, w.ok("completion", "zsh"), "#compdef millrace")
	contains(t, w.ok("completion", "fish"), "complete -c millrace")
	w.exits(2, "completion", "csh")
}
