package mirror_test

import (
	"testing"

	"github.com/millrace/millrace/internal/sql/mirror"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func FuzzQuery(f *testing.F) {
	for _, seed := range []string{
		"SELECT ALL e.id, b: a + 1, trim(c) AS d FROM trigger_events AS e WHERE a IS DISTINCT FROM 2 ORDER BY 1", "FROM trigger_events",
		"SELECT e.* EXCLUDE (a) REPLACE (b + 1 AS b) RENAME c AS id FROM trigger_events e", "SELECT id, sum(a) OVER () FROM trigger_events",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		statements, _ := sqltext.Split(source)
		for _, statement := range statements {
			q, err := mirror.Read(statement, []string{"id"})
			if err != nil {
				if fault, ok := diagnostic.As(err, diagnostic.InvalidSQL); !ok || fault.Line < 1 || fault.Fix == "" {
					t.Fatalf("%#v", err)
				}
			} else if carrying := q.WithColumn("extra"); len(q.Key) != 1 || len(carrying.Tokens) < len(statement.Tokens) {
				t.Fatalf("the key is %q, and the query becomes %q", q.Key, carrying.Text)
			}
		}
	})
}
