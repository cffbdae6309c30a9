package provenance_test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/pkg/assets"
)

// declared is the record of a script with these options of its materialize line, and after a bar those of its partitioned line.
func declared(t *testing.T, options string) provenance.Record {
	t.Helper()
	options, partitions, partitioned := strings.Cut(options, "|")
	text := "-- pipeline\n-- materialize ducklake://main/t " + options
	if partitioned {
		text += "\n-- partitioned " + partitions
	}
	a, problems := assets.ParseAnnotations(text)
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	return provenance.Record{Script: "f/p/t", Shape: provenance.ShapeOf(*a.Materialize, a.Partitioned)}
}

func written(record provenance.Record, snapshot int64) provenance.LastWrite {
	return provenance.LastWrite{Stored: provenance.Stored{Record: record, Snapshot: snapshot}, Recorded: true}
}

func TestWhichEditsChangeTheMeaningOfStoredRows(t *testing.T) {
	for edits, want := range map[string]string{
		" > append > key=a > append > key=a >  > key=a history":                    "",
		"key=a,b > key=B,A order_by=c > key=a,b history track=c":                   "",
		"|daily > append|daily tz=UTC format=%Y-%m-%d start=2026-01-01 lookback=2": "",
		"key=a history > key=a":           "keeps history, and its script does not",
		"key=a history > ":                "keeps history, and its script does not",
		"key=a history > key=b history":   "was merged by key=a, and its script has key=b",
		"key=a > key=a,b":                 "was merged by key=a, and its script has key=a,b",
		"key=a > append > append > key=b": "was merged by key=a, and its script has key=b",
		"|daily > |monthly":               "is partitioned daily, and its script is partitioned monthly",
		"|daily > |daily tz=Asia/Tokyo":   "is partitioned daily tz=UTC, and its script is partitioned daily tz=Asia/Tokyo",
		"|daily > |daily format=%Y%m%d":   "is partitioned daily format=%Y-%m-%d, and its script is partitioned daily format=%Y%m%d",
		"append|daily > append":           "is partitioned daily, and its script is not partitioned",
		" > |weekly":                      "is not partitioned, and its script is partitioned weekly",
	} {
		steps := strings.Split(edits, " > ")
		last, got := written(declared(t, steps[0]), 1), ""
		for _, step := range steps[1:] {
			got += last.ConflictWith(declared(t, step)).Reason
			last = written(declared(t, step).Following(last), 1)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", edits, got, want)
		}
	}
}

func TestATableWithoutProvenanceConflictsOnlyWithWhatItShows(t *testing.T) {
	history, daily := provenance.LastWrite{HasHistory: true}, written(provenance.Record{Partition: "2026-01-31"}, 1)
	for _, c := range []struct {
		last    provenance.LastWrite
		options string
		refused bool
	}{
		{provenance.LastWrite{}, "key=z", false}, {history, "key=z history", false}, {history, "key=z", true},
		{daily, "append|daily", false}, {daily, "|monthly", true}, {daily, "", true},
	} {
		if got := c.last.ConflictWith(declared(t, c.options)); (got.Reason != "") != c.refused {
			t.Errorf("%+v with %q: %+v", c.last, c.options, got)
		}
	}
	if span := daily.SpanOf([]string{"2026-02-03", "2026-01-31"}); span.From.Day() != 31 || span.To.Day() != 4 {
		t.Errorf("its partitions cover %v", span)
	}
}

func TestWhichChangesOfTargetLeaveRowsBehind(t *testing.T) {
	type tables = map[string]provenance.LastWrite
	appends, replaces, mirror, renamed, released := declared(t, "append"), declared(t, ""), declared(t, "key=a"), declared(t, "append"), declared(t, "append")
	mirror.Mirror, renamed.Script, released.Script = true, "f/p/was", ""
	for name, c := range map[string]struct {
		tables tables
		next   provenance.Record
		want   string
	}{
		"an append":                        {tables{"old": written(appends, 1)}, appends, "old"},
		"a renamed script":                 {tables{"old": written(renamed, 1)}, appends, "old"},
		"back to a table that missed rows": {tables{"old": written(appends, 2), "new": written(appends, 1)}, appends, "old"},
		"after a full refresh":             {tables{"old": written(appends, 1), "new": written(appends, 2)}, appends, ""},
		"from a replace":                   {tables{"old": written(replaces, 1)}, appends, ""},
		"to a replace":                     {tables{"old": written(appends, 1)}, replaces, ""},
		"a mirror":                         {tables{"old": written(mirror, 1)}, mirror, ""},
		"a released table":                 {tables{"old": written(released, 1)}, appends, ""},
	} {
		if got, _ := provenance.FormerTarget(c.tables, "new", c.next, "f/p/was"); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
