package nospin

import (
	"database/sql"
	"strings"
	"testing"
)

func open(t *testing.T, threads string) *sql.DB {
	db, err := sql.Open("duckdb", "?threads="+threads)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

func TestOnlyAThreadThatWaitsForAnotherSleeps(t *testing.T) {
	sum := func(db *sql.DB) {
		var got int
		if err := db.QueryRow("SELECT count(*) FROM (SELECT count(sleep_ms(1)) UNION ALL SELECT count(sleep_ms(20)))").Scan(&got); err != nil || got != 2 {
			t.Fatalf("got %d, %v", got, err)
		}
	}
	before := naps()
	if sum(open(t, "1")); naps() != before {
		t.Error("a thread slept though it had all the work")
	}
	// Which thread takes the longer task is a matter of chance.
	db := open(t, "4")
	for tries := 0; naps() == before; tries++ {
		if sum(db); tries == 500 {
			t.Fatal("no thread slept")
		}
	}
}

// DuckDB throws the error through the wrapper, which is C.
func TestAnErrorStillReachesTheCaller(t *testing.T) {
	_, err := open(t, "4").Exec("SELECT CASE WHEN n = 99999 THEN error('no such parcel') END FROM range(100000) t(n)")
	if err == nil || !strings.Contains(err.Error(), "no such parcel") {
		t.Errorf("the error is %v", err)
	}
}
