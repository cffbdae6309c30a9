package mysql_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/testenv"
)

// The mirror fails the test on an insert of a row that its copy had, or an update of one that it lacked.
func TestACopyOfBusyTablesEndsExactlyWhereTheStreamBegins(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor string) {
		m, tables := newMirror(t, testenv.SharedMySQL(t, flavor)), []string{"a", "b", "c", "d"}
		for _, table := range tables {
			m.exec("CREATE TABLE " + table + " (id int PRIMARY KEY, n int)")
		}
		writing, stopWriting := context.WithCancel(t.Context())
		defer stopWriting()
		var writers errgroup.Group
		for i, table := range tables {
			conn, random := testenv.Must(m.db.Connect()), rand.New(rand.NewPCG(1, uint64(i)))
			defer conn.Close()
			writers.Go(func() (err error) {
				changes := []string{"REPLACE INTO %s VALUES (%d, %d)", "UPDATE IGNORE %s SET id = %d WHERE id = %d", "DELETE FROM %s WHERE id IN (%d, %d)"}
				for err == nil && writing.Err() == nil {
					_, err = conn.Execute(fmt.Sprintf(changes[random.IntN(len(changes))], table, random.IntN(4), random.IntN(4)))
				}
				return err
			})
		}
		copies := 5
		if testenv.Long() {
			copies = 100
		}
		for range copies {
			m.resync()
			m.catchUp()
		}
		stopWriting()
		testenv.Check(t, writers.Wait())
		m.catchUp()
		m.expectEqual(tables...)
	})
}

func TestAChangeLogTakesATableWithNoKeyAndGoesOnThroughDDL(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor string) {
		m := newMirror(t, testenv.SharedMySQL(t, flavor), "CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)")
		m.subscriber.Mirror = nil
		m.start().catchUp()
		m.exec("INSERT INTO t VALUES (2)", "ALTER TABLE t CHANGE n renamed bigint", "CREATE TABLE _t_new LIKE t", "RENAME TABLE t TO _t_old, _t_new TO t", "INSERT INTO t VALUES (3)")
		m.catchUp()
		m.stop()
		if got := fmt.Sprint(slices.Sorted(maps.Keys(m.tables["t"])), m.columns["t"][0].Type); got != "[map[n:1] map[n:2] map[renamed:3]]BIGINT" {
			t.Errorf("got %s", got)
		}
		if notices := fmt.Sprint(m.progress.Notices); !strings.Contains(notices, "replaced by another table") {
			t.Errorf("got %s", notices)
		}
	})
}
