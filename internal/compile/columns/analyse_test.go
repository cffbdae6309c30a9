package columns

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
)

func TestAnAnalysisThatRunsOutOfTimeSaysWhatItLeft(t *testing.T) {
	s := testenv.Must(settings.Load(t.TempDir(), ""))
	files := map[string][]byte{}
	for _, name := range []string{"a", "b", "c"} {
		files["f/p/"+name+".sql"] = []byte("-- pipeline\n-- materialize ducklake://main/" + name + "\nFROM range(levenshtein(repeat('a', 1 << 20), repeat('b', 1 << 20)))")
	}
	analysis, err := analyseWithin(t.Context(), 100*time.Millisecond, deploy.Compile(files, s), Schemas{}, nil, nil)
	if got := analysis.Problems; err != nil || len(got) != 1 || got[0].File != "f/p/a.sql" || !strings.Contains(got[0].Message, "left 3 of the queries unchecked") {
		t.Errorf("got %v, %v", got, err)
	}
}
