package filters_test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

var withURIs = strings.NewReplacer("@new", "'s3:///new'", "@old", "'s3:///old'", "@none", "'s3:///none'")

func TestAnInputWithNothingNewGivesRowsOnlyWhereItIsJoined(t *testing.T) {
	supplies := map[assets.Asset]filters.Supply{
		assets.NewObject("", "new"): filters.New, assets.NewObject("", "old"): filters.Spent, assets.NewObject("", "none"): filters.Empty,
	}
	for source, want := range map[string]string{
		"FROM @new UNION ALL FROM @old ORDER BY 1":                 "FROM @new UNION ALL FROM (FROM @old) WHERE false ORDER BY 1",
		"(FROM @old LIMIT 1) UNION FROM @new":                      "( FROM (FROM @old LIMIT 1) WHERE false ) UNION FROM @new",
		"FROM read_csv([@old, @new, @old], header = true)":         "FROM read_csv([@new], header = true)",
		"WITH o AS (FROM @old) FROM o UNION ALL BY NAME FROM @new": "WITH o AS (FROM @old) FROM (FROM o) WHERE false UNION ALL BY NAME FROM @new",
		"FROM @new JOIN @old USING (id) UNION ALL FROM @old":       "FROM @new JOIN @old USING (id) UNION ALL FROM (FROM @old) WHERE false",
		"FROM @new JOIN @none USING (id)":                          "FROM (FROM @new JOIN @none USING (id)) WHERE false",
		"FROM @new EXCEPT FROM @old":                               "",
		"FROM @new WHERE id IN (FROM @old UNION FROM @new)":        "",
		"FROM @new LEFT JOIN read_csv([@new, @old]) USING (id)":    "",
		"FROM @new JOIN (FROM @old UNION FROM @old) USING (id)":    "",
	} {
		if want == "" {
			want = source
		}
		source = withURIs.Replace(source)
		edits, _ := filters.FindSources(source).Narrow(supplies)
		if got := strings.Join(strings.Fields(sqltext.Apply(source, edits)), " "); got != withURIs.Replace(want) {
			t.Errorf("%s became %s", source, got)
		}
	}
}

func TestAFileIsFilteredByThePartitionUnlessItIsPlainlyNot(t *testing.T) {
	for source, want := range map[string]bool{
		"FROM read_csv(@new) WHERE day = {partition}":                                         true,
		"WITH f AS (FROM @new) FROM f WHERE wm_partition(f.at) = $partition":                  true,
		"FROM t JOIN @new USING (id) WHERE day = {partition}":                                 true,
		"SET VARIABLE f = @new; FROM read_csv(getvariable('f')) WHERE day = {partition}":      true,
		"FROM t JOIN @new d USING (id) WHERE t.day BETWEEN {partition} AND {partition}::DATE": false,
		"SELECT {partition} AS day, * FROM @new":                                              false,
	} {
		if got := filters.FindSources(withURIs.Replace(source)).FiltersByPartition(assets.NewObject("", "new")); got != want {
			t.Errorf("%s is filtered: %v", source, got)
		}
	}
}
