package engine_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/testenv"
)

func TestAMySQLResourceIsAttachedOverTLSAndItsPasswordNeverShows(t *testing.T) {
	t.Parallel()
	const attach, password = "ATTACH '$res:f/ops/db' AS db (TYPE mysql);", `it's "hid\den" =`
	f, db := setUp(t), testenv.SharedMySQL(t, "mariadb")
	resource := testenv.Must(db.Reader())
	f.check(db.Exec("CREATE TABLE t (n bigint unsigned)", "INSERT INTO t VALUES (18446744073709551615)", "GRANT INSERT ON t TO "+db.Database,
		"ALTER USER "+db.Database+` IDENTIFIED BY 'it''s "hid\\den" =' REQUIRE SSL`))
	resource["password"] = password
	with := func(changes map[string]any, text string) engine.Request {
		request, value := script(attach+text), maps.Clone(resource)
		maps.Copy(value, changes)
		request.Resource = func(context.Context, string) (json.RawMessage, error) { return json.Marshal(value) }
		return request
	}
	f.gives(with(nil, "INSERT INTO db.t VALUES (1); SELECT max(n)::text AS n, count(*) AS rows FROM db.t"), `[{"n":"18446744073709551615","rows":2}]`)
	f.gives(with(map[string]any{"root_certificate_pem": testenv.TLSIdentity().Authority}, "SELECT min(n) AS n FROM db.t"), `[{"n":1}]`)
	readOnly := with(nil, "INSERT INTO db.t VALUES (2)")
	readOnly.ReadOnly = true
	f.fails(readOnly, "--write")
	readOnly = with(nil, "FROM mysql_query('db', 'INSERT INTO t VALUES (2) RETURNING n')")
	readOnly.ReadOnly = true
	f.fails(readOnly, "")
	f.gives(with(nil, "SELECT count(*) AS rows FROM db.t"), `[{"rows":2}]`)

	other := httptest.NewTLSServer(nil)
	other.Close()
	for want, changes := range map[string]map[string]any{
		"Access denied":          {"ssl": false},
		"to database 'gone'":     {"database": "gone"},
		"certificate":            {"root_certificate_pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw}))},
		"holds no certificate":   {"root_certificate_pem": "text"},
		"not describe a MySQL d": {"host": ""},
	} {
		if failure := f.fails(with(changes, "SELECT 1"), want); strings.Contains(failure, "hid") {
			t.Errorf("the password shows in: %v", failure)
		}
	}
}
