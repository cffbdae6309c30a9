package duckerr

import (
	"database/sql"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEachPatternMatchesWhatDuckDBSays(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	paths, err := extensions.FromEnvironment(nil).Ensure(t.Context(), extensions.SQLite, extensions.Postgres, extensions.HTTPFS)
	check(err)
	open := func(setup string) *sql.DB {
		db, err := sql.Open("duckdb", "?threads=1&autoinstall_known_extensions=false&autoload_known_extensions=false")
		check(err)
		t.Cleanup(func() { db.Close() })
		db.SetMaxOpenConns(1)
		_, err = db.Exec("LOAD '" + strings.Join(paths, "'; LOAD '") + "';" + setup)
		check(err)
		return db
	}
	writeSQLite := "ATTACH '" + filepath.Join(t.TempDir(), "s.sqlite") + "' AS s (TYPE sqlite, BUSY_TIMEOUT 1); BEGIN; CREATE TABLE s.t (n INT)"
	open(writeSQLite)
	missing := httptest.NewServer(http.NotFoundHandler())
	defer missing.Close()
	duck := open("CREATE TABLE sales (id INT, amount INT); CREATE MACRO one(x) AS x")
	message := func(statement string) string {
		_, err := duck.Exec(statement)
		if err == nil {
			t.Fatalf("%s did not fail", statement)
		}
		_, _ = duck.Exec("ROLLBACK") // Most statements leave no transaction to end.
		_, _ = duck.Exec("RESET memory_limit")
		return err.Error()
	}
	refused := "ATTACH IF NOT EXISTS '" + testenv.Postgres(t) + "' AS pg (TYPE postgres); CALL postgres_execute('pg', 'SELECT ''private'' FROM nowhere')"

	tested := map[string]bool{}
	for _, c := range []struct {
		pattern    Pattern
		captured   string
		statements []string
	}{
		{InvalidQuery, "", []string{"SELECT x", "FROM x", "SELEC", "SELECT 'a'::INT", "SELECT error('')", "SELECT 127::TINYINT + 1::TINYINT", "SELECT {'a': 1}::STRUCT(b INT)"}},
		{Binder, "", []string{"SELECT x"}},
		{Unbound, "", []string{"SELECT x", "SELECT 'a'::INT"}},
		{AmbiguousColumn, "id", []string{"SELECT id FROM sales a, sales b"}},
		{EndOfInput, "", []string{"SELECT (1"}},
		{WrongName, "", []string{
			"SELECT x FROM sales", "SELECT s.x FROM sales s", "SELECT v.x FROM (VALUES (1)) v", "SELECT * EXCLUDE (x) FROM sales", "FROM sales a JOIN sales b USING (x)",
			"SELECT id FROM sales a, sales b", "UPDATE sales SET x = 1", "SELECT s.id FROM sales",
		}},
		{WrongField, "", []string{"SELECT v.x FROM (SELECT {'a': 1} AS v)"}},
		{Suggestion, `"amount"`, []string{"SELECT v.amuont FROM (SELECT {'amount': 1} AS v)"}},
		{WrongUse, "", []string{"SELECT abs(1, 2)", "SELECT id, sum(amount) FROM sales", "SELECT one(1, 2)", "SELECT nothing_like_it(1)"}},
		{VirtualColumn, "", []string{"SELECT snapshot_id FROM sales"}},
		{GroupedAggregate, "", []string{"SELECT sum(id) FROM sales GROUP BY 1"}},
		{NotAggregated, "", []string{"SELECT id FROM sales GROUP BY ()"}},
		{Suggestion, `"amount"`, []string{"SELECT amuont FROM sales", "SELECT s.amuont FROM sales s"}},
		{Suggestion, `"sales"`, []string{"FROM sale"}},
		{SystemSuggestion, "", []string{"FROM tabels"}},
		{MissingTable, "orders", []string{"FROM orders", "FROM dl.orders"}},
		{MissingSchema, "dl", []string{"FROM dl.orders"}},
		{MissingRelativeFile, "data/a.csv", []string{"FROM read_csv('data/a.csv')"}},
		{MissingFiles, "data/*.csv", []string{"FROM read_csv('data/*.csv')"}},
		{MissingExtension, "spatial", []string{"SELECT st_point(1, 2)"}},
		{ReadOnly, "", []string{"BEGIN READ ONLY; DELETE FROM sales"}},
		{OutOfMemory, "", []string{"SET memory_limit = '2MB'; SELECT list(range) FROM range(10000000)"}},
		{SQLiteBusy, "", []string{writeSQLite}},
		{FileGone, "", []string{"FROM read_csv('" + missing.URL + "/a.csv')"}},
		{HTTP, "", []string{"FROM read_csv('" + missing.URL + "/a.csv')"}},
		{excerpt, "2", []string{"SELECT 1,\nx"}},
		{fromExcerpt, "", []string{"SELECT x"}},
		{failedQuery, `ERROR:  relation "nowhere" does not exist`, []string{refused}},
	} {
		tested[c.pattern.re.String()] = true
		for _, statement := range c.statements {
			if got := message(statement); !c.pattern.In(got) || c.captured != "" && c.pattern.Find(got) != c.captured {
				t.Errorf("%s\n gave %q\n want %s, capturing %q", statement, got, c.pattern.re, c.captured)
			}
		}
	}
	if got := WithoutSQL(message(refused)); strings.Contains(got, "private") || !strings.HasSuffix(got, `"nowhere" does not exist`) {
		t.Errorf("without its SQL, the message is %q", got)
	}
	source, err := os.ReadFile("duckerr.go")
	check(err)
	for _, declared := range regexp.MustCompile("(\\w+) += pattern\\(`(.*)`\\)").FindAllStringSubmatch(string(source), -1) {
		if !tested[declared[2]] {
			t.Errorf("%s has no case", declared[1])
		}
	}
}
