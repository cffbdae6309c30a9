package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

// MySQLFlavors names the two kinds of server.
var MySQLFlavors = []string{mysql.MySQLFlavor, mysql.MariaDBFlavor}

var sharedMySQL = map[string]func() (*Server, error){
	mysql.MySQLFlavor:   sync.OnceValues(func() (*Server, error) { return StartMySQL(mysql.MySQLFlavor) }),
	mysql.MariaDBFlavor: sync.OnceValues(func() (*Server, error) { return StartMySQL(mysql.MariaDBFlavor) }),
}

// MySQL is a database on a MySQL or MariaDB server, with a connection as root, who has no password.
type MySQL struct {
	*Server
	Flavor, Database string
	Conn             *client.Conn
}

// SharedMySQL gives a new, empty database on the flavor's one server.
func SharedMySQL(t testing.TB, flavor string) *MySQL {
	t.Helper()
	return newMySQL(t, orFail(t, sharedMySQL[flavor]), flavor)
}

// OwnMySQL is SharedMySQL for a test that changes the server's settings or its binlog.
func OwnMySQL(t testing.TB, flavor string, options ...string) *MySQL {
	t.Helper()
	server := orFail(t, func() (*Server, error) { return StartMySQL(flavor, options...) })
	server.endWith(t)
	return newMySQL(t, server, flavor)
}

func newMySQL(t testing.TB, server *Server, flavor string) *MySQL {
	t.Helper()
	m := orFail(t, func() (*MySQL, error) { return NewMySQLDatabase(server, flavor) })
	t.Cleanup(func() { _ = m.Conn.Close() })
	return m
}

// NewMySQLDatabase makes a database on a server that StartMySQL gave.
func NewMySQLDatabase(server *Server, flavor string) (m *MySQL, err error) {
	m = &MySQL{Server: server, Flavor: flavor}
	if m.Conn, err = m.Connect(); err != nil {
		return nil, err
	}
	m.Database = fmt.Sprintf("test_%d", databases.Add(1))
	return m, m.Exec("CREATE DATABASE "+m.Database+" CHARACTER SET utf8mb4", "USE "+m.Database)
}

// Connect opens another connection as root.
func (m *MySQL) Connect() (*client.Conn, error) {
	return client.Connect(m.Address, "root", "", m.Database, func(c *client.Conn) error { return c.SetCollation("utf8mb4_general_ci") })
}

// Exec runs statements in turn.
func (m *MySQL) Exec(statements ...string) error {
	for _, statement := range statements {
		if _, err := m.Conn.Execute(statement); err != nil {
			return fmt.Errorf("%.300s: %w", statement, err)
		}
	}
	return nil
}

// Rows gives the result of a query, with NULL as that word.
func (m *MySQL) Rows(query string) (rows [][]string, err error) {
	result, err := m.Conn.Execute(query)
	if err != nil {
		return nil, fmt.Errorf("%.300s: %w", query, err)
	}
	for _, values := range result.Values {
		row := make([]string, len(values))
		for i, value := range values {
			if row[i] = value.String(); value.Type == mysql.FieldValueTypeString {
				row[i] = string(value.AsString())
			}
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// Reader makes a user with the grants that CDC needs and no others, and gives the value of a resource for that user.
// The user has the database's name.
func (m *MySQL) Reader() (map[string]any, error) {
	host, port, _ := net.SplitHostPort(m.Address)
	return map[string]any{"host": host, "port": port, "user": m.Database, "password": BrokerPassword, "database": m.Database},
		m.Exec(fmt.Sprintf("CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s'", m.Database, BrokerPassword),
			"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO "+m.Database, fmt.Sprintf("GRANT SELECT ON %s.* TO %[1]s", m.Database))
}

// StartMySQL starts a server that is set up for CDC, unless the options say otherwise. It presents TLSIdentity.
func StartMySQL(flavor string, options ...string) (*Server, error) {
	program, err := mysqlProgram(flavor)
	if err != nil {
		return nil, err
	}
	return start(serverSpec{
		name: flavor, stopSignal: "KILL",
		command: func(dir, port string) ([]string, error) {
			data, certificate, key := filepath.Join(dir, "data"), filepath.Join(dir, "server.crt"), filepath.Join(dir, "server.key")
			line := []string{
				program, "--no-defaults", "--datadir=" + data, "--tmpdir=" + dir, "--innodb-buffer-pool-size=32M", "--innodb-log-buffer-size=4M", "--innodb-doublewrite=0",
				"--innodb-flush-log-at-trx-commit=2", "--innodb-use-native-aio=0", "--innodb-flush-method=nosync", "--performance-schema=OFF",
				"--loose-innodb-redo-log-capacity=16M", "--loose-innodb-log-writer-threads=OFF", "--ssl-cert=" + certificate, "--ssl-key=" + key,
			}
			if os.Geteuid() == 0 {
				line = append(line, "--user=root")
			}
			setUp, own := initializeMySQL, []string{"--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON"}
			if flavor == mysql.MariaDBFlavor {
				line, setUp, own = append(line, "--innodb-log-file-size=16M"), initializeMariaDB, []string{"--binlog-format=ROW", "--log-slave-updates"}
			}
			if !isRestart(dir) {
				if err := errors.Join(writeLines(certificate, TLSIdentity().Certificate), writeLines(key, TLSIdentity().Key), setUp(slices.Clone(line), data)); err != nil {
					return nil, err
				}
			}
			return slices.Concat(line, own, []string{
				"--bind-address=127.0.0.1", "--port=" + port, "--socket=" + filepath.Join(dir, "socket"), "--max-connections=300",
				"--server-id=" + port, "--log-bin=binlog", "--sync-binlog=0", "--binlog-row-metadata=FULL",
			}, options), nil
		},
		ready: func(ctx context.Context, address string) error {
			conn, err := client.ConnectWithContext(ctx, address, "root", "", "", time.Second)
			if err != nil {
				return err
			}
			return conn.Quit()
		},
	})
}

// mysqlProgram looks under .tools first for MySQL, since MariaDB installs a link of the same name.
func mysqlProgram(flavor string) (string, error) {
	if flavor == mysql.MariaDBFlavor {
		return findProgram("mariadbd", "/usr/sbin")
	}
	return MySQLProgram("mysqld")
}

// MySQLProgram gives the path of one of the programs that come with MySQL.
func MySQLProgram(name string) (string, error) {
	for _, root := range repositoryRoots() {
		if found, _ := filepath.Glob(filepath.Join(root, ".tools", "mysql*", "bin", name)); len(found) > 0 {
			return found[0], nil
		}
	}
	return "", fmt.Errorf("MySQL's %s is not installed: `make test` or `make bench` installs it", name)
}

func initializeMySQL(line []string, _ string) error {
	return runSetUp(append(line, "--initialize-insecure"), nil)
}

// initializeMariaDB makes only the system tables, which needs no client and takes a fraction of mariadb-install-db's time.
func initializeMariaDB(line []string, data string) error {
	script := []byte("USE mysql;\nSET @auth_root_socket = NULL;\n")
	for _, name := range []string{"system_tables.sql", "system_tables_data.sql"} {
		found, _ := filepath.Glob(filepath.Join(filepath.Dir(line[0]), "..", "share", "m[ay]*", "m*_"+name))
		if len(found) == 0 {
			return fmt.Errorf("MariaDB's %s is not installed", name)
		}
		text, err := os.ReadFile(found[0])
		if err != nil {
			return err
		}
		script = append(script, text...)
	}
	if err := os.MkdirAll(filepath.Join(data, "mysql"), 0o700); err != nil {
		return err
	}
	return runSetUp(append(line, "--bootstrap"), script)
}

func runSetUp(line []string, input []byte) error {
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Stdin = bytes.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(line, " "), err, output)
	}
	return nil
}
