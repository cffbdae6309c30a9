package sqltext_test

import (
	"testing"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

func TestASnippetCostsNothingForTheLinesAboveIt(t *testing.T) {
	const line = 1 << 50
	s := sqltext.Snippet{Line: line, SQL: "SELECT\n1"}.Statement()
	if s.Line != line || s.Tokens[0].Line != line || s.Tokens[1].Line != line+1 {
		t.Fatalf("%+v", s)
	}
}
