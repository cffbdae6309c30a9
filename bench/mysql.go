package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"

	"github.com/millrace/millrace/internal/testenv"
)

var mysqlRows = flag.Int("mysql-rows", backlogRows, "the changes of the benchmark mysql")

// mysqlMirror is a MySQL table, and a workspace that keeps it in the lake by key.
type mysqlMirror struct {
	workspace
	db *testenv.MySQL
	// file is the one of the binlog that has the backlog.
	file string
}

// mysqlBacklog reads the same backlog from the binlog twice: into the lake, and with mysqlbinlog.
func mysqlBacklog(ctx context.Context, w workspace) (comparison, error) {
	server, err := testenv.StartMySQL("mysql", "--innodb-buffer-pool-size=512M", "--innodb-redo-log-capacity=512M")
	if err != nil {
		return comparison{}, err
	}
	m := &mysqlMirror{workspace: w}
	m.db, err = testenv.NewMySQLDatabase(server, "mysql")
	return comparison{name: fmt.Sprintf("%d MySQL inserts, into a key= table", *mysqlRows), before: func(int) error { return m.fillBacklog(ctx) }, contenders: []*contender{
		{name: "Millrace", work: func(t *trial) (string, error) {
			return "all were read", errors.Join(m.catchUp(ctx, t, *mysqlRows), m.checkMirror())
		}},
		{name: "mysqlbinlog", maxSlowdown: 2, work: func(t *trial) (string, error) { return "all were read", m.receiveBare(t) }},
	}}, err
}

// fillBacklog has Millrace copy an empty table, and then leaves the inserts in a new file of the binlog.
func (m *mysqlMirror) fillBacklog(ctx context.Context) error {
	resource, err := m.db.Reader()
	value, _ := json.Marshal(resource) // It holds only strings.
	err = errors.Join(err, os.RemoveAll(m.dir),
		m.db.Exec("DROP TABLE IF EXISTS orders", "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text, amount decimal(12,2), placed_at timestamp)"),
		m.write("db.resource.yaml", "resource_type: mysql\nvalue: "+string(value)+"\n"),
		m.write("orders.mysql_trigger.yaml", "script_path: f/chain/orders\nmysql_resource_path: f/chain/db\ntables: [orders]\n"),
		m.write("orders.sql", "-- pipeline\n-- on mysql\n-- materialize ducklake://main/orders key=id\nSELECT * FROM trigger_events\n"))
	if err = errors.Join(err, m.catchUp(ctx, new(trial), 0), m.db.Exec("FLUSH BINARY LOGS")); err != nil {
		return err
	}
	status, err := m.db.Rows("SHOW BINARY LOG STATUS")
	if err != nil {
		return err
	}
	m.file = status[0][0]
	for first := 1; first <= *mysqlRows && err == nil; first += transactionRows {
		err = m.db.Exec(fmt.Sprintf(`INSERT INTO orders WITH RECURSIVE numbers (n) AS (SELECT %d UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
			SELECT n, n %% 50000, elt(1 + n %% 3, 'placed', 'paid', 'shipped'), n %% 100000 / 100.0, timestamp '2026-01-01 00:00:00' + INTERVAL n SECOND FROM numbers`,
			first, min(first+transactionRows-1, *mysqlRows)))
	}
	return err
}

func (m *mysqlMirror) checkMirror() error {
	got, err := m.value(ordersTotal)
	want, sourceErr := m.db.Rows(ordersTotal)
	if err = errors.Join(err, sourceErr); err == nil && got != want[0][0] {
		err = fmt.Errorf("the lake's table sums to %q, but the source's to %q", got, want[0][0])
	}
	return err
}

// receiveBare decodes the rows and throws them away, which is the least that a reader of changes can do.
func (m *mysqlMirror) receiveBare(t *trial) error {
	program, err := testenv.MySQLProgram("mysqlbinlog")
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(m.db.Address)
	_, err = t.run(exec.Command(program, "--no-defaults", "--read-from-remote-server", "--host", host, "--port", port, "--user", "root",
		"--verbose", "--base64-output=DECODE-ROWS", "--result-file", os.DevNull, m.file))
	return err
}
