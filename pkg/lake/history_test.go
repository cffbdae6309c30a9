package lake_test

import (
	"testing"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

func (l load) with(rules lake.Rules) load {
	l.Rules = rules
	return l
}

func TestHistoryGainsNoVersionFromNullsAndTestsOnlyCurrentRows(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		version := func(value string) load {
			l := newLoad(assets.History, "h", "SELECT 1 AS id, "+value+"::INT AS n WHERE n IS DISTINCT FROM 0", "id").with(lake.Rules{CloseDeletes: true})
			l.Table.Schema = "dims"
			l.Tests = []lake.Test{{DataTest: assets.DataTest{Type: "unique", Columns: []string{"id"}}}}
			return l
		}
		w.changes(version("NULL"), 1, 0, 0)
		w.changes(version("NULL"), 0, 0, 0)
		w.changes(version("5"), 0, 1, 0)
		w.changes(version("0"), 0, 0, 1)
		w.changes(version("5"), 1, 0, 0)
		w.holds("SELECT row_number() OVER w, n, is_current, valid_to = lead(valid_from) OVER w FROM lake.dims.h WINDOW w AS (ORDER BY valid_from)",
			"1,NULL,false,true 2,5,false,false 3,5,true,NULL")

		w.write(newLoad(assets.Replace, "h", "SELECT 'a namesake in another schema'"))
		w.exec("ALTER DATABASE lake SET ALIAS TO other")
		w.holds("SELECT id, n, valid_to FROM other.dims.h_current", "1,5,NULL")
	})
}

func TestAnUpdateADeleteAndAnInsertLandInOneSnapshot(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		source := func(values string) load {
			return newLoad(assets.History, "t", "FROM (VALUES "+values+") v(id, name, seen)", "id").with(lake.Rules{CloseDeletes: true, OrderBy: "seen"})
		}
		w.changes(source("(1, 'a', 1), (2, 'b', 1)"), 2, 0, 0)
		w.changes(source("(1, 'c', 3), (1, 'stale', 2), (3, 'd', 1)"), 1, 1, 1)
		w.holds("SELECT id, name FROM lake.t_current", "1,c 3,d")
		w.holds("SELECT id, name FROM lake.t AT (VERSION => 1) WHERE is_current", "1,a 2,b")
		w.holds("FROM lake.current_snapshot()", "2")
	})
}

func TestHistoryAndItsSchema(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		history := func(query string, rules lake.Rules) load {
			return newLoad(assets.History, "h", query, "id").with(rules)
		}
		w.refuses(history("SELECT 1 AS id, 2 AS Valid_From", lake.Rules{}), `has a column "Valid_From"`)
		w.refuses(history("SELECT 1 AS id", lake.Rules{Track: []string{"tier"}}), `tracked column "tier"`, "track=")
		w.refuses(history("SELECT 1 AS id", lake.Rules{OrderBy: "seen"}), `ordering column "seen"`, "order_by=")

		// The rows that another strategy left become the first versions.
		w.write(newLoad(assets.Replace, "h", "FROM (VALUES (1, 'a'), (2, 'a')) v(id, tier)"))
		w.changes(history("SELECT 1 AS id, 'b' AS tier", lake.Rules{}), 0, 1, 0)
		w.holds("SELECT id, tier, is_current, valid_to > valid_from FROM lake.h", "1,a,false,true 1,b,true,NULL 2,a,true,NULL")

		const wider = "SELECT 1 AS id, 'b' AS tier, 7 AS age"
		w.refuses(history(wider, lake.Rules{}), `column "age" (INTEGER) is new`, `("id", "tier")`)
		w.refuses(history("SELECT 1 AS id", lake.Rules{OnSchemaChange: "sync"}), `column "tier" (VARCHAR) is missing`)
		w.changes(history(wider, lake.Rules{OnSchemaChange: "add"}), 0, 1, 0)
		w.holds("SELECT id, tier, age FROM lake.h_current", "1,b,7 2,a,NULL")

		w.refuses(history(wider, lake.Rules{Rebuild: true}), "discard the history in h, which has 4 versions", "--force")
		w.changes(history(wider, lake.Rules{Rebuild: true, Force: true}), 1, 0, 4)
		w.holds("SELECT id, age FROM lake.h_current", "1,7")

		w.exec("CREATE TABLE lake.taken_current AS SELECT 'mine'")
		if w.write(newLoad(assets.History, "taken", "SELECT 1 AS id", "id")).HasCurrentView {
			t.Error("a table was taken for the view")
		}
		w.holds("FROM lake.taken_current", "mine")
	})
}
