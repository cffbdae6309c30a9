package test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// example is a fenced block that names a file, or holds commands with their output.
var example = regexp.MustCompile("(?s)\n```(?:console|\\w+ (\\S+))\n(.*?)```")

func TestTheExamplesOfTheAnnotationsPage(t *testing.T) {
	t.Parallel()
	page := string(must(os.ReadFile("../docs/annotations.md")))
	blocks := example.FindAllStringSubmatch(page, -1)
	if fences := strings.Count(page, "```"); len(blocks)*2 != fences {
		t.Fatalf("%d of the page's %d blocks can be run", len(blocks), fences/2)
	}
	w := newWorkspace(t, nil)
	for _, block := range blocks {
		if block[1] != "" {
			w.write(files{block[1]: block[2]})
			continue
		}
		for _, step := range strings.Split("\n"+block[2], "\n$ millrace ")[1:] {
			command, want, _ := strings.Cut(strings.TrimSpace(step), "\n")
			status := 0
			if code, fails := strings.CutPrefix(want, "exit status "); fails {
				status, want = must(strconv.Atoi(code)), ""
			}
			got := launch(t, w.dir, nil, "/bin/sh", "-c", strconv.Quote(binDir+"/millrace")+" "+command).expectExit(status).stdout.String()
			if want != "" && strings.TrimSpace(got) != want {
				t.Fatalf("%s\n got %s\nwant %s", command, got, want)
			}
		}
	}
	contains(t, w.ok("pipeline", "check"), "0 errors, 0 warnings")
}
