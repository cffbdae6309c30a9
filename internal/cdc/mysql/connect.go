package mysql

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/millrace/millrace/internal/sql/mysqlclient"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	connectTimeout = 15 * time.Second
	// sessionSettings fix how values and definitions are spelled, and lift the timeouts that would cut a copy or a stream which has to wait.
	// The longest wait_timeout on Windows is about 24 days.
	sessionSettings = `SET NAMES utf8mb4, SESSION sql_mode = '', time_zone = '+00:00', sql_quote_show_create = 1, autocommit = 1,
		sql_select_limit = 18446744073709551615, sql_big_selects = 1, wait_timeout = 2000000, net_write_timeout = 2000000, `
)

// conn is a connection that is closed when its context ends.
type conn struct {
	*client.Conn
	resource *mysqlclient.Resource
	mariaDB  bool
	release  func() bool
}

func parseResource(value triggers.Spec) (*mysqlclient.Resource, error) {
	r, fault := mysqlclient.ParseResource(value, diagnostic.TriggerError)
	if fault != nil {
		return nil, fault.WithField(ResourceField)
	}
	return r, nil
}

func connect(ctx context.Context, r *mysqlclient.Resource) (*conn, error) {
	c, err := dial(ctx, r, true)
	if err != nil && r.SSL == nil && strings.Contains(err.Error(), "does not support TLS") {
		c, err = dial(ctx, r, false)
	}
	if err != nil {
		return nil, err
	}
	noTimeLimit := "max_execution_time = 0"
	if c.mariaDB = strings.Contains(c.GetServerVersion(), "MariaDB"); c.mariaDB {
		noTimeLimit = "max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0"
	}
	if err := c.exec(sessionSettings+noTimeLimit, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func dial(ctx context.Context, r *mysqlclient.Resource, offerTLS bool) (*conn, error) {
	socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", r.Address())
	if err != nil {
		return nil, err
	}
	c := &conn{resource: r, release: context.AfterFunc(ctx, func() { _ = socket.Close() })}
	handshake := time.AfterFunc(connectTimeout, func() { _ = socket.Close() })
	defer handshake.Stop()
	dialed := func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	c.Conn, err = client.ConnectWithDialer(ctx, "tcp", r.Address(), r.User, r.Password, "", dialed, func(c *client.Conn) error {
		if offerTLS {
			c.SetTLSConfig(r.TLS())
		}
		c.SetAttributes(map[string]string{"program_name": "millrace"})
		return c.SetCollation("utf8mb4_general_ci")
	})
	if err != nil {
		c.release()
		_ = socket.Close()
		return nil, err
	}
	c.EnableReadBuffering(c.BufferSize)
	return c, nil
}

// close takes leave of the server, which would otherwise count an aborted connection.
func (c *conn) close() {
	c.release()
	_ = c.SetWriteDeadline(time.Now().Add(time.Second))
	if c.Quit() != nil {
		_ = c.Close()
	}
}

func (c *conn) exec(statements ...string) error {
	for _, statement := range statements {
		if _, err := c.query(statement); err != nil {
			return err
		}
	}
	return nil
}

// query gives each value as text, and NULL as an empty one.
func (c *conn) query(statement string) (rows [][]string, err error) {
	result, err := c.Execute(statement)
	if err != nil || result.Resultset == nil {
		return nil, err
	}
	defer result.Close()
	for _, values := range result.Values {
		row := make([]string, len(values))
		for i := range values {
			switch value := &values[i]; value.Type {
			case mysql.FieldValueTypeString:
				row[i] = string(value.AsString())
			case mysql.FieldValueTypeNull:
			default:
				row[i] = value.String()
			}
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// queryRow is for a query that has one row.
func (c *conn) queryRow(statement string) ([]string, error) {
	rows, err := c.query(statement)
	if err == nil && len(rows) == 0 {
		err = fmt.Errorf("the server gave no row for %s", statement)
	}
	if err != nil {
		return nil, err
	}
	return rows[0], nil
}

// refusalOf gives the server's error, or nil for any other. The library wraps errors in a way that errors.As may not follow.
func refusalOf(err error) *mysql.MyError {
	for err != nil {
		if refusal, ok := errors.AsType[*mysql.MyError](err); ok {
			return refusal
		}
		var wrapper interface{ Cause() error }
		if !errors.As(err, &wrapper) {
			break
		}
		err = wrapper.Cause()
	}
	return nil
}

func hasCode(err error, codes ...uint16) bool {
	refusal := refusalOf(err)
	for _, code := range codes {
		if refusal != nil && refusal.Code == code {
			return true
		}
	}
	return false
}

func isOverLimit(err error) bool {
	return hasCode(err, mysql.ER_CON_COUNT_ERROR, mysql.ER_TOO_MANY_USER_CONNECTIONS, mysql.ER_USER_LIMIT_REACHED)
}

// insecureTransport is ER_SECURE_TRANSPORT_REQUIRED, which the library does not name.
const insecureTransport = 3159

const replicationGrants = "as an administrator, run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO the resource's user"

// fixes are keyed by the error's number, since the server may word its errors in any language.
var fixes = map[uint16]string{
	mysql.ER_ACCESS_DENIED_ERROR:          "correct the user and the password in the resource, and let that user connect from this host",
	mysql.ER_HOST_NOT_PRIVILEGED:          "let the resource's user connect from this host",
	mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR: replicationGrants,
	mysql.ER_TABLEACCESS_DENIED_ERROR:     "grant SELECT on the table to the resource's user",
	mysql.ER_CON_COUNT_ERROR:              "raise max_connections on the server",
	mysql.ER_USER_LIMIT_REACHED:           "raise the limits of the resource's user; a trigger takes three connections while it copies, and two after that",
	insecureTransport:                     "remove ssl: false from the resource",
}

// explain adds the fix to a server's error, where one is known.
func explain(err error) error {
	if refusal := refusalOf(err); refusal != nil && fixes[refusal.Code] != "" {
		return diagnostic.TriggerError.New(refusal.Message).WithFix(fixes[refusal.Code])
	}
	return err
}

func quoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// quoteString relies on the session's sql_mode, under which a backslash escapes.
func quoteString(text string) string { return "'" + mysql.Escape(text) + "'" }
