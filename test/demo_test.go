package test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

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
