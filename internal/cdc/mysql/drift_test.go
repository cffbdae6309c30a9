package mysql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/triggers"
)

// Each case has a table of its own, @, with two rows. It must end equal to its source, or be stopped for the given cause.
type driftCase struct {
	flavor, setUp, statements, stops string
}

const driftColumns = "(id int NOT NULL, n int, s varchar(10), e enum('a', 'b'), j json, PRIMARY KEY (id))"

var driftCases = []driftCase{
	{statements: "UPDATE @ SET id = id + 10; DELETE FROM @ WHERE id = 11; REPLACE INTO @ (id, n) VALUES (12, 5)"},
	{setUp: "ALTER TABLE @ MODIFY s varchar(10) NOT NULL, DROP PRIMARY KEY, ADD UNIQUE KEY by_name (s)", statements: "UPDATE @ SET s = upper(s); REPLACE INTO @ (id, s) VALUES (7, 'x')"},
	{statements: "/* app */ TRUNCATE `@`; INSERT INTO @ (id) VALUES (1)"},
	{statements: "ALTER TABLE @ ADD x int"},
	{statements: `ALTER TABLE @ ADD COLUMN a int NOT NULL DEFAULT -5 FIRST, ADD (b varchar(9) DEFAULT 'it''s\n', c decimal(5,2) DEFAULT 1.5), ADD d bool DEFAULT TRUE COMMENT 'DEFAULT 0',
		ADD f bit(3) DEFAULT b'101', ADD g datetime(2) DEFAULT '2020-01-02' AFTER id, ADD h enum('p', 'q') NOT NULL, ADD i text NOT NULL, ADD k double DEFAULT '0.1', ADD l char(3) DEFAULT 'a ',
		ADD m time(1) NOT NULL, ADD o binary(2) NOT NULL, ADD p year NOT NULL, ADD q timestamp DEFAULT CURRENT_TIMESTAMP, ADD r json DEFAULT ('{}'), ADD u bigint unsigned NOT NULL, ADD INDEX (n);
		ALTER TABLE @ ALTER a DROP DEFAULT, ALTER b SET DEFAULT 'later'; UPDATE @ SET n = 9 WHERE id = 1`},
	{statements: "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'; ALTER TABLE \"@\" /*!80000 ADD \"a b\" varchar(5) DEFAULT 'c\\' */ /*M!100000 ADD \"a b\" varchar(5) DEFAULT 'c\\' */"},
	{statements: "SET NAMES latin1; ALTER TABLE @ ADD caf\xe9 varchar(5) DEFAULT '\xe9'; SET NAMES utf8mb4; UPDATE @ SET n = 9 WHERE id = 1"},
	{statements: "UPDATE @ SET n = 3; ALTER TABLE @ DROP n, DROP COLUMN j; UPDATE @ SET s = 'z'"},
	{statements: "ALTER TABLE @ ADD v int AS (n + 1), ADD INDEX (v); UPDATE @ SET n = 4; ALTER TABLE @ RENAME COLUMN v TO w; ALTER TABLE @ DROP w"},
	{statements: "ALTER TABLE @ MODIFY s varchar(400) NOT NULL, CHANGE e e enum('c', 'b', 'a') FIRST, MODIFY id integer; UPDATE @ SET e = 'c' WHERE id = 1; ALTER TABLE @ MODIFY s text"},
	{statements: "ALTER TABLE @ CONVERT TO CHARACTER SET latin1; UPDATE @ SET s = 'é'; OPTIMIZE TABLE @; ALTER TABLE @ FORCE; ALTER TABLE @ DROP PRIMARY KEY, ADD PRIMARY KEY (id)"},
	{statements: "ALTER TABLE @ PARTITION BY HASH (id) PARTITIONS 2; UPDATE @ SET id = id + 3; ALTER TABLE @ ADD PARTITION PARTITIONS 1; ALTER TABLE @ REMOVE PARTITIONING"},
	{statements: "ALTER TABLE @ ADD secret text; UPDATE @ SET secret = 'hunter2'; ALTER TABLE @ MODIFY secret blob"},
	{statements: "ALTER TABLE @ ADD x datetime DEFAULT CURRENT_TIMESTAMP", stops: "values in the older rows"},
	{statements: "ALTER TABLE @ ADD x decimal(3,1) DEFAULT 1.25", stops: "values in the older rows"},
	{statements: "ALTER TABLE @ ADD x int DEFAULT (id + 1)", stops: "values in the older rows"},
	{statements: "ALTER TABLE @ ADD x int AS (id) STORED", stops: "values in the older rows"},
	{statements: "ALTER TABLE @ DROP n; ALTER TABLE @ ADD n int", stops: "dropped and added again"},
	{statements: "ALTER TABLE @ RENAME COLUMN n TO m", stops: "renamed from n to m"},
	{statements: "ALTER TABLE @ MODIFY n bigint", stops: "from INTEGER to BIGINT"},
	{statements: "SET sql_mode = ''; ALTER TABLE @ MODIFY n int NOT NULL", stops: "may have changed its values"},
	{statements: "ALTER TABLE @ MODIFY e enum('A', 'b')", stops: "may have changed its values"},
	{statements: "ALTER TABLE @ DROP PRIMARY KEY; ALTER TABLE @ ADD PRIMARY KEY (id)", stops: "no longer unique"},
	{statements: "ALTER TABLE @ PARTITION BY HASH (id) PARTITIONS 2; ALTER TABLE @ TRUNCATE PARTITION p0", stops: "a partition"},
	{setUp: "ALTER TABLE @ PARTITION BY LIST (id) (PARTITION p VALUES IN (1, 2))", statements: "ALTER TABLE @ REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))", stops: "another list"},
	{
		setUp:      "ALTER TABLE @ PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN MAXVALUE)",
		statements: "ALTER TABLE @ REORGANIZE PARTITION p INTO (PARTITION o VALUES LESS THAN (2), PARTITION p VALUES LESS THAN MAXVALUE)",
	},
	{setUp: "ALTER TABLE @ ADD d decimal(3,1) DEFAULT -1", statements: "SET sql_mode = ''; ALTER TABLE @ MODIFY d decimal(3,1) unsigned", stops: "may have changed its values"},
	{setUp: "ALTER TABLE @ MODIFY s char(10)", statements: "SET sql_mode = 'STRICT_ALL_TABLES,PAD_CHAR_TO_FULL_LENGTH'; ALTER TABLE @ MODIFY s varchar(10)", stops: "may have changed its values"},
	{flavor: "mariadb", statements: "ALTER TABLE @ ADD x int NOT NULL DEFAULT 3, ALTER COLUMN x DROP DEFAULT", stops: "values in the older rows"},
	{flavor: "mariadb", statements: "ALTER TABLE @ ADD x int, MODIFY x int DEFAULT 6", stops: "values in the older rows"},
	{statements: "ALTER TABLE @ ADD x int /*!99999 DEFAULT 1 */, ADD y int /*M!100000 DEFAULT 2 */, ADD z int /*!80000 DEFAULT 3 */, ADD w int /*M!999999 DEFAULT 4 */"},
	{statements: "CREATE TABLE @_made (id int PRIMARY KEY) SELECT id FROM @; CREATE TABLE @_none SELECT id FROM @ LIMIT 0; UPDATE @ SET n = 6"},
	{statements: "CREATE TABLE _@_gho LIKE @; INSERT INTO _@_gho (id) VALUES (1); RENAME TABLE @ TO _@_del, _@_gho TO @", stops: "replaced by another table"},
	{statements: "DROP TABLE @; CREATE TABLE @ " + driftColumns, stops: "dropped"},
	{statements: "ALTER TABLE @ DROP j; ALTER TABLE @ ENGINE = MEMORY; ALTER TABLE @ ENGINE = InnoDB", stops: "an engine"},
	{statements: "ALTER TABLE @ RENAME TO @_renamed", stops: "renamed"},
	{statements: "SET sql_log_bin = 0; ALTER TABLE @ ADD x int DEFAULT 1; SET sql_log_bin = 1", stops: "the binlog does not show"},
	{statements: "SET binlog_row_image = MINIMAL; UPDATE @ SET n = 7", stops: "binlog_row_image"},
	{statements: "BEGIN; UPDATE @ SET n = 1; SAVEPOINT a; DELETE FROM @; ROLLBACK TO a; UPDATE @ SET s = 'z'; COMMIT"},
	{flavor: "mariadb", statements: "BEGIN; UPDATE @ SET n = 1; SAVEPOINT a; DELETE FROM @; INSERT INTO plain VALUES (1); ROLLBACK TO a; UPDATE @ SET s = 'z'; COMMIT"},
	{flavor: "mariadb", statements: "BEGIN; DELETE FROM @; CREATE TEMPORARY TABLE scratch (n int); INSERT INTO plain VALUES (1); ROLLBACK"},
	{statements: `XA START '@'; UPDATE @ SET n = 1; XA END '@'; XA PREPARE '@'; XA COMMIT '@'; XA START '@'; DELETE FROM @; XA END '@'; XA PREPARE '@'; XA ROLLBACK '@';
		XA START '@'; UPDATE @ SET s = 'z'; XA END '@'; XA COMMIT '@' ONE PHASE`},
	{setUp: "ALTER TABLE @ ADD b longtext", statements: "BEGIN; UPDATE @ SET b = repeat('x', 1500000); UPDATE @ SET n = 1; UPDATE @ SET b = 'y'; COMMIT"},
	{flavor: "mysql", statements: "SET binlog_transaction_compression = ON; BEGIN; UPDATE @ SET j = JSON_ARRAY(repeat('x', 999)); DELETE FROM @ WHERE id = 1; COMMIT"},
	{flavor: "mysql", statements: "SET gtid_next = 'AUTOMATIC:tagged'; UPDATE @ SET n = 8; SET gtid_next = AUTOMATIC; ALTER TABLE @ ADD INDEX ((n + 1)); UPDATE @ SET n = 9"},
	{flavor: "mysql", setUp: "UPDATE @ SET j = JSON_OBJECT('a', 1, 'b', repeat('x', 99))", statements: "SET binlog_row_value_options = PARTIAL_JSON; UPDATE @ SET j = JSON_SET(j, '$.a', 2)", stops: "JSON"},
	{flavor: "mariadb", statements: "SET GLOBAL log_bin_compress = ON; UPDATE @ SET j = JSON_ARRAY(repeat('x', 999)); ALTER TABLE @ ADD x int COMMENT '" + strings.Repeat("x", 300) + "'; SET GLOBAL log_bin_compress = OFF"},
	{flavor: "mariadb", statements: "SET gtid_domain_id = 7; SET STATEMENT lock_wait_timeout = 9 FOR ALTER TABLE @ NOWAIT ADD IF NOT EXISTS n int DEFAULT 1, ADD x uuid; UPDATE @ SET x = uuid()"},
	{flavor: "mariadb", statements: "ALTER IGNORE TABLE @ ADD UNIQUE (e)", stops: "ALTER IGNORE"},
	{setUp: cascading + " ON DELETE CASCADE ON UPDATE CASCADE", statements: "UPDATE @_parent SET note = 1; INSERT INTO @_parent (id) VALUES (5); SET foreign_key_checks = 0; DELETE FROM @_parent"},
	{setUp: cascading, statements: "DELETE FROM @; DELETE FROM @_parent"},
	{setUp: cascading + " ON DELETE SET NULL", statements: "DELETE FROM @_parent", stops: "cascaded"},
	{setUp: cascading + " ON UPDATE CASCADE", statements: "UPDATE @_parent SET id = 2", stops: "cascaded"},
	{statements: cascading + " ON DELETE CASCADE; DELETE FROM @_parent; DROP TABLE IF EXISTS nothing; ALTER TABLE @ DROP FOREIGN KEY @_key", stops: "cascaded"},
	{
		setUp:      cascading + " ON DELETE CASCADE; CREATE TABLE @_top (id int PRIMARY KEY); INSERT INTO @_top VALUES (0); ALTER TABLE @_parent ADD FOREIGN KEY (note) REFERENCES @_top (id) ON DELETE CASCADE",
		statements: "DELETE FROM @_top", stops: "cascaded",
	},
}

const cascading = "CREATE TABLE @_parent (id int PRIMARY KEY, note int); INSERT INTO @_parent VALUES (1, 0); ALTER TABLE @ ADD CONSTRAINT @_key FOREIGN KEY (n) REFERENCES @_parent (id)"

// execApart runs statements in a session of their own.
func (m *mirror) execApart(table, statements string) {
	m.t.Helper()
	session := *m.db
	session.Conn = testenv.Must(m.db.Connect())
	defer session.Conn.Close()
	testenv.Check(m.t, session.Exec(strings.Split(strings.ReplaceAll(statements, "@", table), ";")...))
}

func TestWhateverChangesATableIsAppliedOrStopsThatTableAlone(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor string) {
		m, cases := newMirror(t, testenv.SharedMySQL(t, flavor), "CREATE TABLE plain (id int) ENGINE = MyISAM", "CREATE TABLE keyless (id int)"), map[string]driftCase{}
		m.file["exclude_columns"], m.file["exclude_tables"] = []string{"*.secret"}, []string{"*_parent"}
		for i, c := range driftCases {
			if table := fmt.Sprint("t", i); c.flavor == "" || c.flavor == flavor {
				cases[table] = c
				m.execApart(table, strings.TrimSuffix("CREATE TABLE @ "+driftColumns+"; INSERT INTO @ VALUES (1, 1, 'x', 'a', '[]'), (2, NULL, 'y', 'b', NULL);"+c.setUp, ";"))
			}
		}
		m.start().catchUp()
		// The catalog is then ahead of the stream, which must go by what each statement said.
		m.stop()
		for table, c := range cases {
			m.execApart(table, c.statements)
		}
		m.start().catchUp()
		cases["plain"], cases["keyless"] = driftCase{stops: "ENGINE = InnoDB"}, driftCase{stops: "ADD PRIMARY KEY"}
		logsCascades := len(testenv.Must(m.db.Rows("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'"))) > 0
		var resynced []string
		for table, c := range cases {
			if c.stops == "" || c.stops == "cascaded" && logsCascades {
				m.expectEqual(table)
				continue
			}
			m.until(func() string {
				if fault := fmt.Sprint(m.progress.Tables[triggerName][m.db.Database+"."+table].Fault); !strings.Contains(fault, c.stops) {
					return fmt.Sprintf("after %s, the fault of %s is %q, want %q", c.statements, table, fault, c.stops)
				}
				return ""
			})
			if c.statements != "" && !strings.Contains(c.statements, "RENAME TO") {
				resynced = append(resynced, table)
			}
		}
		m.resync()
		m.catchUp()
		m.expectEqual(resynced...)
		m.stop()
		for _, part := range m.parts {
			if strings.Contains(part, "hunter2") || strings.Contains(part, "_gho") {
				t.Errorf("an excluded column or a shadow table was stored: %.300s", part)
			}
		}
	})
}

func TestAWriteThatIsLoggedAsAStatementStopsTheTablesOfItsDatabaseOnly(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor string) {
		other := testenv.SharedMySQL(t, flavor)
		m := newMirror(t, testenv.SharedMySQL(t, flavor), "CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE "+other.Database+".sums (n int)")
		m.file["resync"] = "auto"
		m.start().catchUp()
		m.execApart(other.Database, "SET binlog_format = STATEMENT; INSERT INTO @.sums SELECT count(*) FROM t; UPDATE @.sums SET n = 1")
		m.catchUp()
		if notices := testenv.Must(m.Progress(t.Context())).Notices; len(notices) > 0 {
			t.Errorf("got %v", notices)
		}
		m.execApart("t", "SET binlog_format = STATEMENT; INSERT INTO @ VALUES (1)")
		m.catchUp()
		m.expectEqual("t")
		if notices := testenv.Must(m.Progress(t.Context())).Notices; !strings.Contains(fmt.Sprint(notices), "binlog_format") {
			t.Errorf("got %v", notices)
		}
	})
}

func TestAnXATransactionThatWasPreparedBeforeTheCopyIsFoundWhenItCommits(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor string) {
		m := newMirror(t, testenv.SharedMySQL(t, flavor), "CREATE TABLE t (id int PRIMARY KEY)")
		var sessions []testenv.MySQL
		for i := range 2 {
			session := *m.db
			session.Conn = testenv.Must(m.db.Connect())
			defer session.Conn.Close()
			m.exec("FLUSH BINARY LOGS")
			testenv.Check(t, session.Exec(strings.Split(fmt.Sprintf("XA START 'early%d'; INSERT INTO t VALUES (%[1]d); XA END 'early%[1]d'; XA PREPARE 'early%[1]d'", i), ";")...))
			sessions = append(sessions, session)
		}
		m.start().catchUp()
		for i, session := range sessions {
			testenv.Check(t, session.Exec(fmt.Sprintf("XA COMMIT 'early%d'", i)))
		}
		m.catchUp()
		m.expectEqual("t")
	})
}

func TestARenameDoesNotLetAnExcludedColumnThrough(t *testing.T) {
	t.Parallel()
	for kind, mirrors := range map[string]*cdc.Mirror{"mirror": {}, "change log": nil} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			m := newMirror(t, testenv.SharedMySQL(t, "mariadb"))
			for _, table := range []string{"live", "later", "moved", "dropped"} {
				m.execApart(table, "CREATE TABLE @ (id int PRIMARY KEY, ssn text); INSERT INTO @ VALUES (1, 'hunter2')")
			}
			excluded := []string{"live.ssn", "later.ssn", "moved.ssn", "dropped.ssn"}
			m.subscriber.Mirror, m.file["exclude_columns"], m.file["resync"] = mirrors, excluded, "auto"
			m.start().catchUp()
			m.exec("ALTER TABLE live RENAME COLUMN ssn TO tax_id", "INSERT INTO live VALUES (2, 'hunter2')", "ALTER TABLE dropped ADD note text")
			m.catchUp()
			m.stop()
			m.exec("ALTER TABLE later CHANGE ssn tax_id text", "RENAME TABLE moved TO archive", "ALTER TABLE dropped DROP ssn")
			m.start().catchUp()
			// The first takes the old name off the list.
			for range 2 {
				m.resync()
				m.catchUp()
			}
			for _, table := range []string{"live", "later", "archive"} {
				if fault := m.faultOf(table); !strings.Contains(fault, "may be the excluded") {
					t.Errorf("the fault of %s is %q", table, fault)
				}
			}
			m.expectEqual("dropped")
			m.stop()
			m.file["exclude_columns"] = append(excluded, "tax_id", "archive.ssn")
			m.start().catchUp()
			m.expectEqual("live", "later", "archive")
			if m.stop(); strings.Contains(strings.Join(m.parts, ""), "hunter2") {
				t.Error("an excluded column was stored")
			}
		})
	}
}

func TestAMissingGrantStopsOnlyTheTableThatNeedsIt(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor string) {
		other := testenv.SharedMySQL(t, flavor).Database
		m := newMirror(t, testenv.SharedMySQL(t, flavor), "CREATE TABLE "+other+".written (id int PRIMARY KEY)", "CREATE DATABASE "+other+"_up",
			"CREATE TABLE "+other+"_up.parent (id int PRIMARY KEY)", "CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES "+other+"_up.parent (id) ON DELETE CASCADE)")
		m.exec("GRANT INSERT ON " + other + ".written TO " + m.db.Database)
		m.file["tables"] = []string{"*", other + ".*"}
		m.start().catchUp()
		for _, c := range []struct{ table, grantOn string }{{m.db.Database + ".child", "`" + other + "_up`.`parent`"}, {other + ".written", "`" + other + "`.`written`"}} {
			m.locked(func() {
				if fault := fmt.Sprint(m.progress.Tables[triggerName][c.table].Fault); !strings.Contains(fault, "GRANT SELECT ON "+c.grantOn+" TO '"+m.db.Database+"'@'%'") {
					t.Errorf("the fault of %s is %q", c.table, fault)
				}
			})
			m.execApart("", "USE mysql; GRANT SELECT ON "+c.grantOn+" TO "+m.db.Database)
			m.until(func() string {
				if table := m.progress.Tables[triggerName][c.table]; table.State != triggers.Following {
					return fmt.Sprint(c.table, " is ", table.State)
				}
				return ""
			})
		}
	})
}
