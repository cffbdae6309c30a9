package rewrite

import (
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

func TestAnObjectIsRewrittenByWhatTheStatementDoesWithIt(t *testing.T) {
	objects := Objects{
		Settings:  &settings.Settings{Storages: map[string]settings.Storage{"default": {Path: "/data"}}},
		Pinned:    map[assets.Asset]assets.Asset{resolve.ObjectOf("s3:///pinned.csv"): resolve.ObjectOf("s3:///version.csv")},
		Globs:     map[assets.Asset]*Selection{resolve.ObjectOf("s3:///in/*.csv"): {Objects: []assets.Asset{resolve.ObjectOf("s3:///in/a.csv"), resolve.ObjectOf("s3:///in/b.csv")}}},
		Originals: &Originals{}, UseEndpoint: func() error { return nil },
	}
	for text, want := range map[string]string{
		"SELECT 's3:///a.csv'":         "SELECT 's3:///a.csv'",
		"FROM 's3:///pinned.csv'":      "FROM '/data/version.csv'",
		"FROM 's3:///in/*.csv'":        "FROM read_csv(['/data/in/a.csv', '/data/in/b.csv'])",
		"COPY t TO 's3:///a.csv'":      "COPY t TO 's3://_default_/a.csv'",
		"FROM 's3:///_millrace/a.csv'": "FROM 's3://_default_/_millrace/a.csv'",
	} {
		statement := sqltext.Snippet{Line: 1, SQL: text}.Statement()
		if edits, err := objects.Edits(statement); err != nil || statement.Apply(edits) != want {
			t.Errorf("%s became %s, %v", text, statement.Apply(edits), err)
		}
	}
	if got := objects.Originals.Restore("/data/version.csv is empty"); got != "s3:///pinned.csv is empty" {
		t.Errorf("an error would say %q", got)
	}
}
