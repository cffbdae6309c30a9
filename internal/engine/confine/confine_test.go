package confine

import (
	"testing"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

func TestEachCheckRefusesOnlyWhatItIsFor(t *testing.T) {
	guard := Guard{TableFunctions: []string{"read_csv", "range"}}
	for text, want := range map[string]struct{ confined, readOnly bool }{
		"FROM read_csv('s3:///a.csv'), range(3)": {true, true},
		"FROM read_csv('a.csv')":                 {false, true},
		"COPY t FROM 'a.csv'":                    {false, true},
		"COPY (FROM t) TO 's3:///a.csv'":         {true, false},
		"CALL dl.expire_snapshots()":             {true, false},
		"ATTACH 'a.db' AS a":                     {false, false},
	} {
		statement := sqltext.Snippet{Line: 1, SQL: text}.Statement()
		if confined, readOnly := guard.Check(statement), CheckReadOnly(statement); (confined == nil) != want.confined || (readOnly == nil) != want.readOnly {
			t.Errorf("%s: confined, %v; read-only, %v; want allowed %+v", text, confined, readOnly, want)
		}
	}
}
