package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	// example is a fenced block that names a file, or holds commands with their output.
	example = regexp.MustCompile("(?s)\n```(?:console|\\w+ (\\S+))\n(.*?)```")
	fenced  = regexp.MustCompile("(?s)\n```.*?```")
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

// manual gives each page by its path.
func manual() map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../examples/*/*.md"} {
		for _, name := range must(filepath.Glob(pattern)) {
			pages[name] = readFile(name)
		}
	}
	return pages
}

func TestTheExamplesOfTheManual(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"tutorial", "annotations", "from-dbt"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			page := readFile("../docs/" + name + ".md")
			blocks := example.FindAllStringSubmatch(page, -1)
			if fences := strings.Count(page, "```"); len(blocks)*2 != fences {
				t.Fatalf("%d of the page's %d blocks can be run", len(blocks), fences/2)
			}
			w := &workspace{t: t, dir: t.TempDir()}
			for _, block := range blocks {
				if block[1] != "" {
					w.write(files{block[1]: block[2]})
					continue
				}
				for _, step := range strings.Split("\n"+block[2], "\n$ ")[1:] {
					w.followStep(strings.TrimSpace(step))
				}
			}
			contains(t, w.ok("pipeline", "check"), "0 errors, 0 warnings")
		})
	}
}

// followStep runs a command of the manual, and compares any output that is shown below it.
func (w *workspace) followStep(step string) {
	command, want, _ := strings.Cut(step, "\n")
	if dir, moves := strings.CutPrefix(command, "cd "); moves {
		w.dir = w.path(dir)
		return
	}
	status := 0
	if code, fails := strings.CutPrefix(want, "exit status "); fails {
		status, want = must(strconv.Atoi(code)), ""
	}
	got := launch(w.t, w.dir, []string{"PATH=" + binDir + ":" + os.Getenv("PATH")}, "/bin/sh", "-c", command).expectExit(status).stdout.String()
	if want != "" && strings.TrimSpace(got) != want {
		w.t.Fatalf("%s\n got %s\nwant %s", command, got, want)
	}
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	pages, punctuation := manual(), regexp.MustCompile(`[^\w -]`)
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
			target := name
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(name), match[1])
			}
			_, err := os.Stat(target)
			if err != nil || match[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s links to %s#%s, which is not there", name, match[1], match[2])
			}
		}
	}
}

func TestCommonSearchTermsAreInTheManualsHeadings(t *testing.T) {
	pages := manual()
	for term, name := range map[string]string{
		"change data capture": "cdc",
		"CDC":                 "cdc",
		"TOAST":               "postgres",
		"SCD type 2":          "lake",
		"schema evolution":    "lake",
		"time travel":         "lake",
		"idempotent":          "lake",
		"compaction":          "lake",
		"backpressure":        "triggers",
		"dead letter":         "triggers",
	} {
		// A comment in a fenced block looks like a heading.
		headings := heading.FindAllString(fenced.ReplaceAllString(pages["../docs/"+name+".md"], ""), -1)
		if !strings.Contains(strings.ToLower(strings.Join(headings, "\n")), strings.ToLower(term)) {
			t.Errorf("no heading of docs/%s.md has %q", name, term)
		}
	}
}

func TestTheDemoLoadsOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	demo := launch(t, t.TempDir(), nil, must(filepath.Abs("../examples/shop/demo.sh")), binDir).expectExit(0)
	sections := strings.Split(demo.stdout.String(), "\n== ")
	for i, patterns := range map[int][]string{
		2: {`orders +succeeded +40 inserted`, `customers +succeeded +12 inserted`, `Chile +80 `},
		3: {`orders +succeeded +20 inserted`, `customers +succeeded +1 inserted, 1 updated`, `Norway +38 `},
		4: {`2 succeeded, 3 skipped`},
	} {
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(sections[i]) {
				t.Errorf("%s is not in:\n%s", pattern, sections[i])
			}
		}
	}
	if strings.Contains(demo.stderr.String(), "warning") {
		t.Errorf("the example has warnings: %s", demo)
	}
}
