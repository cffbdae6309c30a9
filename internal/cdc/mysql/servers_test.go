package mysql_test

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/testenv"
)

// The steps share two servers, since each takes seconds to set up.
func TestAServerThatIsSetUpWronglyOrLosesItsBinlogIsNoticed(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor string) {
		db := testenv.OwnMySQL(t, flavor, "--binlog-ignore-db=unlogged")
		m := newMirror(t, db, "CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT)")
		replica := startReplica(t, db)
		m.start().catchUp()
		for _, step := range []func(*mirror){refuseSettings, refuseGrants, checkCertificates, restartServer, func(m *mirror) { failOver(m, replica) }, purgeBinlog, resetBinlog} {
			step(m)
			m.exec("INSERT INTO t VALUES ()")
			m.catchUp()
			m.expectEqual("t")
		}
	})
}

func TestChangesThatTheServerLeftOutOfItsBinlogNeedAResyncOnceThatIsMended(t *testing.T) {
	t.Parallel()
	const logsAll = "--log-bin=binlog"
	options := []string{logsAll}
	m := newMirror(t, testenv.OwnMySQL(t, "mariadb", options...), "CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT)", "CREATE TABLE marks (id bigint PRIMARY KEY)")
	restartWith := func(option string) {
		m.stop()
		options[0] = option
		restartServer(m)
		m.start()
	}
	// A script that names its tables gets all or none, so a fault of one keeps its position.
	m.subscriber.Script, m.file["tables"] = cdc.Script{}, []string{"t", "marks"}
	m.start().catchUp()
	for option, fault := range map[string]string{"--skip-log-bin": "keeps no binlog", "--binlog-ignore-db=" + m.db.Database: "binlog_ignore_db"} {
		restartWith(option)
		m.awaitFault(fault)
		m.exec("INSERT INTO t VALUES ()")
		restartWith(logsAll)
		m.awaitFault("the server has", "triggers resync")
		m.resync()
		m.catchUp()
		m.expectEqual("t")
	}
}

func startReplica(t *testing.T, primary *testenv.MySQL) *testenv.MySQL {
	replica := &testenv.MySQL{Server: testenv.Must(testenv.StartMySQL(primary.Flavor)), Flavor: primary.Flavor}
	replica.Conn = testenv.Must(replica.Connect())
	t.Cleanup(func() { _, _ = replica.Conn.Close(), replica.Stop() })
	host, port, _ := net.SplitHostPort(primary.Address)
	change := "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = 'root', SOURCE_SSL = 1, SOURCE_AUTO_POSITION = 1"
	if primary.Flavor == "mariadb" {
		change = "CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos"
	}
	testenv.Check(t, replica.Exec(fmt.Sprintf(change, host, port)))
	return replica
}

func refuseSettings(m *mirror) {
	m.stop()
	m.exec("INSERT INTO t VALUES ()", "SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL, GLOBAL binlog_row_metadata = MINIMAL")
	m.start().awaitFault("binlog_format is MIXED", "binlog_format = 'ROW'", "binlog_row_image = 'FULL'", "binlog_row_metadata = 'FULL'")
	m.exec("SET GLOBAL binlog_format = ROW, GLOBAL binlog_row_image = FULL, GLOBAL binlog_row_metadata = FULL")
	if m.stop(); m.db.Flavor == "mysql" {
		m.exec("SET GLOBAL gtid_mode = ON_PERMISSIVE")
		m.start().awaitFault("gtid_mode is ON_PERMISSIVE", "gtid_mode = ON")
		m.exec("SET GLOBAL gtid_mode = ON")
	}
	m.exec("SET sql_log_bin = 0", "CREATE DATABASE unlogged", "CREATE TABLE unlogged.hidden (id int PRIMARY KEY)", "GRANT SELECT ON unlogged.* TO "+m.db.Database, "SET sql_log_bin = 1")
	m.file["tables"] = []string{"*", "unlogged.*", "mysql.db"}
	m.start().until(func() string {
		tables := m.progress.Tables[triggerName]
		if said := fmt.Sprint(tables["unlogged.hidden"].Fault, tables["mysql.db"].Fault); !strings.Contains(said, "binlog_ignore_db") || !strings.Contains(said, "GRANT SELECT ON `mysql`.`db`") {
			return said
		}
		return ""
	})
	m.file["tables"] = []string{"*"}
	m.start()
}

func refuseGrants(m *mirror) {
	for _, grant := range []string{"REPLICATION SLAVE", "REPLICATION CLIENT"} {
		m.stop()
		m.exec("INSERT INTO t VALUES ()", "REVOKE "+grant+" ON *.* FROM "+m.db.Database)
		m.start().awaitFault("GRANT REPLICATION SLAVE, REPLICATION CLIENT")
		m.exec("GRANT " + grant + " ON *.* TO " + m.db.Database)
	}
	m.exec("REVOKE SELECT ON " + m.db.Database + ".* FROM " + m.db.Database)
	m.start().catchUp()
	if warnings := fmt.Sprint(m.warnings()); !strings.Contains(warnings, "GRANT SELECT") {
		m.t.Errorf("got the warnings %s", warnings)
	}
	testenv.Must(m.db.Reader())
	m.resource["password"] = "wrong"
	m.start().awaitFault("Access denied", "correct the user and the password")
	m.resource["password"] = testenv.BrokerPassword
	m.start()
}

func (m *mirror) warnings() (warnings []string) {
	m.locked(func() { warnings = m.status.Warnings })
	return warnings
}

func checkCertificates(m *mirror) {
	other := httptest.NewTLSServer(nil)
	other.Close()
	m.exec("ALTER USER " + m.db.Database + " REQUIRE SSL")
	m.resource["ssl"] = false
	m.start().awaitFault("Access denied")
	m.resource["ssl"], m.resource["root_certificate_pem"] = true, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw}))
	m.start().awaitFault("certificate signed by unknown authority")
	m.resource["root_certificate_pem"] = testenv.TLSIdentity().Authority
	m.start()
}

func restartServer(m *mirror) {
	m.db.Restart(m.t)
	m.db.Conn = testenv.Must(m.db.Connect())
}

func failOver(m *mirror, replica *testenv.MySQL) {
	m.stop()
	m.exec("INSERT INTO t VALUES ()")
	testenv.Check(m.t, replica.Exec("START REPLICA"))
	want := fmt.Sprint(testenv.Must(m.db.Rows("SELECT count(*) FROM t")))
	testenv.Eventually(m.t, "the replica has caught up", func() bool {
		got, _ := replica.Rows("SELECT count(*) FROM " + m.db.Database + ".t")
		return fmt.Sprint(got) == want
	})
	testenv.Check(m.t, replica.Exec("STOP REPLICA", "USE "+m.db.Database))
	old, oldPort := m.db, m.resource["port"]
	replica.Database, m.db = old.Database, replica
	_, newPort, _ := net.SplitHostPort(replica.Address)
	m.resource["port"] = newPort
	m.start().catchUp()

	// The old primary lacks what has been read since, however much else it gets.
	m.stop()
	for range 9 {
		testenv.Check(m.t, old.Exec("INSERT INTO t VALUES ()"))
	}
	m.resource["port"] = oldPort
	m.start().awaitFault("the server", "triggers resync")
	m.resource["port"] = newPort
	m.start()
}

func purgeBinlog(m *mirror) {
	purge := func() {
		m.exec("FLUSH BINARY LOGS")
		// A file is kept for as long as a reader or the server's recovery needs it.
		testenv.Eventually(m.t, "the old files are purged", func() bool {
			files := testenv.Must(m.db.Rows("SHOW BINARY LOGS"))
			m.exec("PURGE BINARY LOGS TO '" + files[len(files)-1][0] + "'")
			return len(files) == 1
		})
	}
	m.stop()
	purge()
	m.start().catchUp()
	m.stop()
	m.exec("INSERT INTO t VALUES ()")
	purge()
	m.start().awaitFault("has purged", "triggers resync")
	m.resync()
}

func resetBinlog(m *mirror) {
	reset := func() {
		m.stop()
		// A file's time is in whole seconds.
		time.Sleep(time.Second)
		statement := map[string]string{"mysql": "RESET BINARY LOGS AND GTIDS", "mariadb": "RESET MASTER"}[m.db.Flavor]
		testenv.Eventually(m.t, "the binlog is reset", func() bool { return m.db.Exec(statement) == nil })
	}
	reset()
	m.start().awaitFault("lacks transactions that were read", "triggers resync")
	m.resync()
	m.catchUp()

	reset()
	for range 20 {
		m.exec("INSERT INTO t VALUES ()")
	}
	m.start().awaitFault("is not the file that was read")
	m.file["resync"] = "auto"
	m.start()
}
