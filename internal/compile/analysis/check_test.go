package analysis

import (
	"testing"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/assets"
)

func TestAProgramThatNamesATableOrDuckLakeMayMakeIt(t *testing.T) {
	for _, c := range []struct {
		language deploy.Language
		source   string
		want     bool
	}{
		{deploy.Bash, "./load --into Orders", true},
		{deploy.Python, `dlt.pipeline(destination="ducklake").run(source())`, true},
		{deploy.Python, `wmill.write_s3_file("in/a.json", b"")`, false},
		{deploy.DuckDB, "FROM ducklake.main.orders", false},
	} {
		d := &deploy.Deployment{
			Files:   map[string][]byte{"f/p/load": []byte(c.source)},
			Scripts: map[string]*deploy.Script{"f/p/load": {File: "f/p/load", Language: c.language}},
		}
		if got := mayBeMadeUnseen(d, assets.NewTable(assets.Lake, "main", "main", "orders")); got != c.want {
			t.Errorf("%s: got %t", c.source, got)
		}
	}
}
