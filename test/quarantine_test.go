package test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/api"
)

func TestBadRowsOfFilesAreQuarantined(t *testing.T) {
	t.Parallel()
	const named = "\n-- data_test not_null name"
	s := newWorkspace(t, files{
		"f/p/sheet.sql": uploadNode("sheet", "key=id quarantine=3"+named, "SELECT *, now() AS loaded FROM read_csv($file) WHERE id > 0"),
		"f/p/lines.sql": uploadNode("lines", "append quarantine=50%"+named, "SELECT id::INTEGER AS id, name FROM read_json($file)"),
		"f/p/book.sql":  uploadNode("book", "append quarantine=2"+named, "FROM read_xlsx($file)"),
		"f/p/first.sql": uploadNode("first", "append quarantine=2", "FROM read_csv($file)"),
		"f/p/alarm.sql": table("alarm", "", "SELECT count(*) AS n FROM ducklake.main.sheet_quarantine"),
	}).serve()
	bad := func(table, want string) {
		t.Helper()
		s.awaitCell(`SELECT replace(string_agg(concat_ws(' ', parse_filename(file), line, text), ' / ' ORDER BY line), '"', '') FROM `+table+"_quarantine", want)
	}

	s.upload("sheet", "a.csv", "id,name,price\n1,Al,1.5\n").is(http.StatusOK)
	const mixed = "id,name,price\n1,Al,1.5O\n0,,0\n2,Bo,2\n3,Cy, Jr,3\n4,,4\n"
	loaded := s.upload("sheet", "b.csv", mixed).is(http.StatusOK, `"quarantined":3`)
	s.upload("sheet", "b.csv", mixed).is(http.StatusOK)
	s.upload("sheet", "c.csv", mixed+"5,,5\n").is(http.StatusUnprocessableEntity, "4 of 6 rows are bad", "c.csv line 7")
	s.upload("sheet", "d.csv", "id,name,price\n"+strings.Repeat("6,Ed,x\n", 4)).is(http.StatusUnprocessableEntity, "quarantine=3", "d.csv line 5")
	bad("sheet", "b.csv 2 1,Al,1.5O / b.csv 5 3,Cy, Jr,3 / b.csv 6 4,,4")
	s.awaitCell("SELECT string_agg(id || ':' || price, ' ' ORDER BY id) FROM sheet", "1:1.5 2:2.0")
	s.awaitCell("FROM alarm", "3")
	run := loaded.header.Get("Millrace-Run")
	s.awaitCell("SELECT string_agg(DISTINCT run) FROM sheet_quarantine", run)
	contains(t, s.ok("runs", "show", run), "1 inserted, 3 quarantined", "bad rows in ducklake://main/sheet_quarantine: 3")

	s.upload("lines", "a.jsonl", `{"id":"1","name":"Al"}`+"\n{\"id\":\n"+`{"id":"x","name":"Bo"}`+"\n"+`{"id":"4","name":"Cy"}`+"\n"+`{"id":"5"}`+"\n"+`{"id":"6","name":"Di"}`).is(http.StatusOK)
	bad("lines", "a.jsonl 2 {id: / a.jsonl 3 {id:x,name:Bo} / a.jsonl 5 {id:5}")

	s.upload("book", "a.xlsx", workbook("id,name\n1,Al")).is(http.StatusOK)
	s.upload("book", "b.xlsx", workbook("id,name\nNA,Bo\n\n3,\n4,Di")).is(http.StatusOK)
	bad("book", "b.xlsx 2 NA,Bo / b.xlsx 4 3")

	// A first file with no good row does not decide the table's types.
	s.upload("first", "a.csv", "id,n\n1,2,3\n4\n").is(http.StatusOK, `"quarantined":2`)
	s.upload("first", "b.csv", "id,n\n1,2\n").is(http.StatusOK)
	s.expectTable("FROM first", "id BIGINT, n BIGINT: (1, 2)")

	// Only the upload that was refused makes the status fail.
	s.exits(1, "pipeline", "status", "p").says("rows in quarantine: 3")
	status := decoded[api.Status](answer{t: t, status: http.StatusOK, body: s.exits(1, "pipeline", "status", "p", "--json").stdout.String()})
	if !slices.ContainsFunc(status.Assets, func(a api.AssetStatus) bool {
		return a.Asset.Path == "main/book" && a.Quarantined == 2 && a.State == api.Fresh
	}) {
		t.Errorf("the status is %+v", status)
	}
	(&site{workspace: s.workspace, routes: s.url}).request("GET /metrics", "").is(http.StatusOK, `millrace_quarantined_rows_total{script="f/p/lines"} 3`)
}

func TestAQuarantineGoesWithItsTable(t *testing.T) {
	t.Parallel()
	const orders = "FROM (VALUES (1, 'DE'), (2, 'FR'), (3, NULL)) v(id, land)"
	w := newWorkspace(t, files{
		"f/p/lands.sql":  table("lands", "", "SELECT 'DE' AS land"),
		"f/p/orders.sql": table("orders", "quarantine=2\n-- data_test not_null land\n-- data_test relationships land -> ducklake://main/lands.land", "FROM ducklake.main.raw"),
		"f/p/raw.sql":    table("raw", "", orders),
		"f/p/land.sql":   "-- pipeline\nCOPY (" + orders + ") TO 's3:///in/orders.csv'",
		"f/p/added.sql":  table("added", "append quarantine=1\n-- data_test not_null land", "FROM 's3:///in/orders.csv'"),
		"f/p/bad.sql":    table("bad", "", "SELECT text ->> 'id' AS id FROM ducklake.main.orders_quarantine"),
	})
	const counts = "SELECT (SELECT string_agg(id ORDER BY id) FROM bad), (SELECT count(*) FROM added), (SELECT string_agg(line || ' ' || run) FROM added_quarantine)"
	first := w.run().only("added").ID
	w.expectRows(counts, `"2,3",2,4 `+first)
	w.ok("pipeline", "verify", "p")
	w.ok("query", "--write", "UPDATE added_quarantine SET line = 99")
	refreshed := w.run("--full-refresh").only("added").ID
	w.expectRows(counts, `"2,3",2,4 `+refreshed)

	// The table to which a test refers decides which rows the replace has.
	w.write(files{"f/p/lands.sql": table("lands", "", "SELECT unnest(['DE', 'FR']) AS land")})
	w.run()
	w.exits(1, "pipeline", "status", "p").says("ducklake://main/lands, which it reads and does not follow", "--from f/p/orders")
	w.exits(0, "pipeline", "run", "p", "--from", "f/p/orders").says("bad rows in ducklake://main/orders_quarantine: 1")
	w.expectRows("FROM bad", "3")
}

func TestABrokersBadRecordsDoNotBlockIt(t *testing.T) {
	t.Parallel()
	c := jetStreamChannel(t)
	w := newWorkspace(t, c.triggerFiles("batched", "batched"))
	w.write(c.override(jsonMap{"consumer_name": "each"}, nil).triggerFiles("each", "each"))
	const options = "append quarantine=10\n-- on nats\n-- data_test accepted_values n = 1, 2"
	w.write(files{
		"f/p/batched.sql": table("batched", options, "SELECT (payload ->> 'n')::INTEGER AS n FROM trigger_events"),
		"f/p/each.sql":    table("each", options+"\n-- $msg (text)", "SELECT ($msg ->> 'n')::INTEGER AS n"),
	})
	c.publish(brokerMessage{"a", "{"}, brokerMessage{"a", `{"n":1}`}, brokerMessage{"a", `{"n":"x"}`}, brokerMessage{"a", `{"n":9}`}, brokerMessage{"a", `{"n":2}`})
	w.startDev(faults.Variable + "=" + faults.BeforeAck).awaitKill()
	h := w.startDev()
	for _, name := range []string{"batched", "each"} {
		h.awaitValue(fmt.Sprintf(`SELECT string_agg(n::TEXT ORDER BY n) FROM "%s"`, name), "1,2")
		h.awaitValue(fmt.Sprintf(`SELECT string_agg("offset" || ' ' || text, ' ' ORDER BY "offset") FROM %s_quarantine WHERE source LIKE 'orders.%%'`, name), `1 { 3 {"n":"x"} 4 {"n":9}`)
	}
}
