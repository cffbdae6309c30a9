package mysql

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// server holds the global variables that matter. One that the server lacks is empty.
type server map[string]string

// id tells the server from a replica that has taken over, whose binlog has other files.
func (s server) id() string { return s["server_id"] + " " + s["server_uuid"] }

// logsCascades is true since MySQL 9.6, unless it is told otherwise.
func (s server) logsCascades() bool { return s["innodb_native_foreign_keys"] == "OFF" }

// fold spells a table's name as the server compares it.
func (s server) fold(name tableName) tableName {
	if s["lower_case_table_names"] == "0" {
		return name
	}
	return tableName{strings.ToLower(name.Schema), strings.ToLower(name.Name)}
}

// checkServer refuses a server whose binlog does not hold every change in full. It names all that is wrong at once.
func (c *conn) checkServer() (server, error) {
	rows, err := c.query(`SHOW GLOBAL VARIABLES WHERE Variable_name IN ('server_id', 'server_uuid', 'version', 'lower_case_table_names', 'innodb_native_foreign_keys',
		'log_bin', 'log_slave_updates', 'log_replica_updates', 'gtid_mode', 'binlog_format', 'binlog_row_image', 'binlog_row_metadata', 'binlog_row_value_options')`)
	if err != nil {
		return nil, err
	}
	s := server{}
	for _, row := range rows {
		s[row[0]] = row[1]
	}
	switch {
	case s["binlog_row_metadata"] == "":
		return nil, diagnostic.TriggerError.Errorf("the server's version is %s, whose binlog does not name columns", s["version"]).WithFix("upgrade to MySQL 8.0 or MariaDB 10.5, or later")
	case s["log_bin"] != "ON":
		fault := diagnostic.TriggerError.New("the server keeps no binlog").WithFix("set log_bin in its configuration, or on RDS turn on automated backups; then restart the server")
		return nil, unloggedError{fault, s, "the server has run with no binlog"}
	case cmp.Or(s["log_replica_updates"], s["log_slave_updates"]) != "ON" && c.isReplica():
		fault := diagnostic.TriggerError.New("the server is a replica, and leaves what it replicates out of its binlog").
			WithFix("set log_slave_updates in its configuration and restart it, or point the resource at the primary")
		return nil, unloggedError{fault, s, "the server has left what it replicated out of its binlog"}
	}
	var causes, statements []string
	set := "SET PERSIST"
	if c.mariaDB {
		set = "SET GLOBAL"
	}
	for _, needed := range [][2]string{{"binlog_format", "ROW"}, {"binlog_row_image", "FULL"}, {"binlog_row_metadata", "FULL"}, {"binlog_row_value_options", ""}, {"gtid_mode", "ON"}} {
		name, wanted := needed[0], needed[1]
		value, has := s[name]
		if !has || value == wanted {
			continue
		}
		causes = append(causes, fmt.Sprintf("the server's %s is %s, and CDC needs %s", name, value, cmp.Or(wanted, "it empty")))
		if name == "gtid_mode" {
			statements = append(statements, set+" enforce_gtid_consistency = ON, and raise gtid_mode by way of OFF_PERMISSIVE and ON_PERMISSIVE with "+set+" gtid_mode = ON")
		} else {
			statements = append(statements, fmt.Sprintf("%s %s = '%s'", set, name, wanted))
		}
	}
	if len(causes) == 0 {
		return s, nil
	}
	fix := "run " + strings.Join(statements, "; ")
	if c.mariaDB {
		fix += ", and put the same in the server's configuration"
	}
	return nil, diagnostic.TriggerError.New(strings.Join(causes, "; ")).WithFix(fix + "; on RDS or Aurora, use the parameter group. Sessions that are open keep the old values until they reconnect")
}

// isReplica is false if it cannot tell.
func (c *conn) isReplica() bool {
	if c.mariaDB {
		row, _ := c.queryRow("SHOW GLOBAL STATUS LIKE 'Slaves_running'")
		return len(row) > 1 && row[1] != "0"
	}
	rows, _ := c.query("SHOW REPLICA STATUS")
	return len(rows) > 0
}

func (c *conn) queryGTIDs(query string) (gtidSet, error) {
	row, err := c.queryRow(query)
	if err != nil {
		return gtidSet{}, err
	}
	return parseGTIDs(c.mariaDB, row[0])
}

// executed gives the transactions that the server has committed.
func (c *conn) executed() (gtidSet, error) {
	if c.mariaDB {
		return c.queryGTIDs("SELECT @@global.gtid_binlog_pos")
	}
	return c.queryGTIDs("SELECT @@global.gtid_executed")
}

var owningThread = regexp.MustCompile(`#\d+`)

// written adds those that are being committed. A session may see one a moment before it counts as executed.
func (c *conn) written() (gtidSet, error) {
	if c.mariaDB {
		return c.executed()
	}
	owned, err := c.queryRow("SELECT @@global.gtid_owned")
	if err != nil {
		return gtidSet{}, err
	}
	all, err := c.executed()
	if err != nil {
		return all, err
	}
	return all, all.Update(owningThread.ReplaceAllString(owned[0], ""))
}

// purged gives the transactions from before the oldest file.
func (c *conn) purged(oldest string) (gtidSet, error) {
	if c.mariaDB {
		return c.queryGTIDs(fmt.Sprintf("SELECT binlog_gtid_pos(%s, %d)", quoteString(oldest), firstOffset))
	}
	return c.queryGTIDs("SELECT @@global.gtid_purged")
}

// binlogFiles gives the end of each file, the oldest first.
func (c *conn) binlogFiles() (files []location, err error) {
	rows, err := c.query("SHOW BINARY LOGS")
	if err == nil && len(rows) == 0 {
		return nil, errors.New("the server lists no binlog file")
	}
	for _, row := range rows {
		size, _ := strconv.ParseUint(row[1], 10, 64)
		files = append(files, location{File: row[0], Offset: size})
	}
	return files, err
}

// unloggedDatabases gives a test for the databases that binlog_do_db and binlog_ignore_db keep out of the binlog.
func (c *conn) unloggedDatabases() (func(database string) bool, error) {
	row, err := c.queryRow("SHOW MASTER STATUS")
	if hasCode(err, mysql.ER_PARSE_ERROR) {
		row, err = c.queryRow("SHOW BINARY LOG STATUS")
	}
	if err != nil {
		return nil, err
	}
	only, ignored := strings.Split(row[2], ","), strings.Split(row[3], ",")
	return func(database string) bool {
		return row[2] != "" && !slices.Contains(only, database) || row[2] == "" && slices.Contains(ignored, database)
	}, nil
}
