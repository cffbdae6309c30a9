package test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

// verifies runs `pipeline verify`. Each of want is a table, any partition after a slash, a result, and any words of its reason.
func (w *workspace) verifies(status int, want ...string) {
	w.t.Helper()
	var found struct {
		Tables []struct{ Asset, Partition, Result, Reason string }
	}
	p := w.exits(status, "pipeline", "verify", "p", "--json")
	noError(w.t, json.Unmarshal([]byte(p.stdout.String()), &found))
	results := map[string]string{}
	for _, check := range found.Tables {
		results[path.Join(path.Base(check.Asset), check.Partition)] = check.Result + " " + check.Reason
	}
	for _, line := range want {
		table, rest, _ := strings.Cut(line, " ")
		if result, words, _ := strings.Cut(rest, " "); !strings.HasPrefix(results[table], result) || !strings.Contains(results[table], words) {
			w.t.Errorf("%s is %q, want %s", table, results[table], rest)
		}
	}
}

// storedFiles lists the objects of the default storage, with their times.
func (w *workspace) storedFiles() (listed []string) {
	noError(w.t, fs.WalkDir(os.DirFS(w.path(".millrace/storage")), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			listed = append(listed, name+" "+must(entry.Info()).ModTime().String())
		}
		return err
	}))
	return listed
}

func TestVerifyComputesEachTableAgainFromWhatItsRunSaw(t *testing.T) {
	t.Parallel()
	const source = " FROM ducklake.main.source"
	w := newWorkspace(t, files{
		"f/p/source.sql":  table("source", "key=id", "SELECT range AS id, 0.1::DOUBLE * range AS x, DATE '2026-01-01' + (range % 2)::INT AS day FROM range(20)"),
		"f/p/sums.sql":    table("sums", "", "SELECT id % 3 AS k, sum(id) AS ids, sum(x) AS total"+source+" GROUP BY 1"),
		"f/p/days.sql":    "-- partitioned daily\n" + table("days", "", "SELECT id"+source+" WHERE wm_partition(day) = {partition}"),
		"f/p/edited.sql":  table("edited", "", "SELECT max(id) AS id"+source),
		"f/p/first.sql":   table("first", "", "SELECT id"+source+" LIMIT 1"),
		"f/p/good.sql":    "-- data_test accepted_values n = 1\n" + table("good", "quarantine=1", "SELECT unnest([1, 2]) AS n"),
		"f/p/clock.sql":   table("clock", "", "SELECT now() AS moment"),
		"f/p/scaled.sql":  table("scaled", "", "-- $by (int) = 1\nSELECT 7 * $by AS n"),
		"f/p/kept.sql":    table("kept", "", "FROM 's3:///kept/*.csv'"),
		"f/p/changed.sql": table("changed", "", "FROM 's3:///changed.csv'"),
		"f/p/land.sql":    "-- pipeline\nCOPY (SELECT 5 AS n) TO 's3:///landed.csv'",
		"f/p/landed.sql":  table("landed", "", "FROM 's3:///landed.csv'"),
	})
	w.store(files{"kept/a.csv": "n\n1\n", "changed.csv": "n\n1\n"})
	w.run("--partition", "2026-01-02", "--arg", "scaled:by=3")
	w.write(files{"f/p/edited.sql": table("edited", "", "SELECT min(id) AS id"+source)})
	w.store(files{"changed.csv": "n\n22\n"})
	w.ok("query", "--write", "DELETE FROM source WHERE id > 10; UPDATE sums SET total = total * (1 + 1e-14); UPDATE first SET id = 7")
	before := w.storedFiles()
	w.verifies(0, "sums equal", "days/2026-01-02 equal", "edited equal", "scaled equal", "kept equal", "landed equal", "good equal",
		"source unchecked key=", "first unchecked not deterministic", "clock unchecked no version", "changed unchecked s3:///changed.csv has changed")
	if after := w.storedFiles(); !slices.Equal(before, after) {
		t.Errorf("the storage had %v, and has %v", before, after)
	}

	w.ok("query", "--write", "UPDATE sums SET total = 1.5 WHERE k = 0; INSERT INTO days FROM days WHERE id = 3; ALTER TABLE scaled ADD COLUMN more INT")
	w.exits(1, "pipeline", "verify", "p").says(`missing     {"k":0,"ids":63,`, `unexpected  {"k":0,"ids":63,"total":1.5}`,
		"0 rows missing, 1 unexpected", `unexpected  {"id":3}`, `the table has the columns "n", "more"`, "fix: run `millrace pipeline run f/p --from f/p/sums", "3 different")
}

func TestVerifyOnAFleetSaysWhichSnapshotHasExpired(t *testing.T) {
	t.Parallel()
	catalog := testenv.Postgres(t)
	f := newFleetOn(t, files{
		"f/p/still.sql": table("still", "", "SELECT 1 AS n"), "f/p/moving.sql": table("moving", "append", "SELECT 1 AS n"),
		"f/p/a.sql": table("a", "", "FROM ducklake.main.still"), "f/p/b.sql": "-- mute all\n" + table("b", "", "FROM ducklake.main.moving"),
	}, testenv.NATS(t), fleetSettings(testenv.S3(t), catalog))
	f.startAndDeploy()
	f.run()
	f.ok("query", "--write", "INSERT INTO moving VALUES (2); INSERT INTO b VALUES (3)")
	f.verifies(1, "a equal", "b different")
	db := must(sql.Open("pgx", catalog))
	defer db.Close()
	must(db.Exec("UPDATE ducklake_snapshot SET snapshot_time = now() - interval '30 days'"))
	f.ok("ducklake", "maintain")
	f.verifies(0, "a equal", "b unchecked expired")
}

func TestVerifyComparesMirrorsWithTheirSourceWhileItChanges(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE items (id int PRIMARY KEY, n int, tags text[]); INSERT INTO items SELECT i, 0, '{a}' FROM generate_series(1, 50) i;
		CREATE TABLE quiet (LIKE items INCLUDING ALL); INSERT INTO quiet SELECT * FROM items;
		CREATE PUBLICATION archive FOR TABLE quiet WITH (publish = 'insert, update')`,
		mirrorOf("items"), captured("versions", "quiet", "key=item history", "SELECT id AS item, n FROM trigger_events WHERE id % 2 = 0"),
		captured("archive", "quiet", "key=id", "FROM trigger_events").onOwnSlot("archive")).serveDev()
	c.awaitRows("SELECT (SELECT count(*) FROM items), (SELECT count(*) FROM versions), (SELECT count(*) FROM archive)", "50,25,50")
	c.exec("UPDATE quiet SET n = 1 WHERE id < 5; DELETE FROM quiet WHERE id = 50")

	conn, done := c.connect(), make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 100; ; i++ {
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
				must(conn.Exec(t.Context(), fmt.Sprintf("UPDATE items SET n = 1 - n WHERE id = %d; INSERT INTO items VALUES (%d); DELETE FROM items WHERE id = %[2]d - 1", i%10, i)))
			}
		}
	})
	stopWriting := sync.OnceFunc(func() { close(done); writer.Wait() })
	defer stopWriting()
	c.verifies(0, "items equal", "versions equal", "archive equal")
	c.ok("query", "--write", "INSERT INTO items VALUES (77, 7, NULL)")
	c.exits(1, "pipeline", "verify", "p").says(`unexpected  {"id":77,"n":7,`, "0 rows missing, 1 unexpected", "triggers resync", "1 different")
	stopWriting()

	c.stop()
	c.exec("UPDATE items SET n = 9 WHERE id = 30")
	c.ok("query", "--write", "UPDATE archive SET n = 5 WHERE id = 20")
	c.verifies(1, "items unchecked changes yet to apply", "archive different")
}
