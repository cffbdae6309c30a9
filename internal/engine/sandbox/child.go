package sandbox

import (
	"context"
	"database/sql"
	"encoding/gob"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/duckdb/duckdb-go/v2" // the "duckdb" driver
)

const (
	childArgument = "__millrace-sandbox"
	// options open a database that can reach no file and load no extension.
	options = "?threads=1&memory_limit=256MiB&enable_external_access=false&autoinstall_known_extensions=false&autoload_known_extensions=false"
)

// init takes over a process that was started as a sandbox, so that any program which imports this package can serve as its own child.
func init() {
	if len(os.Args) != 2 || os.Args[1] != childArgument {
		return
	}
	// A service manager signals every process of a service. The parent may want to finish first.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM)
	// DuckDB's own limit leaves out expressions. This fails if a lower limit is set already.
	_ = syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: EngineMemory, Max: EngineMemory})
	requests := make(chan request)
	go func() {
		for decoder := gob.NewDecoder(os.Stdin); ; {
			var r request
			if decoder.Decode(&r) != nil {
				os.Exit(0) // The parent is gone, so nobody wants what is running.
			}
			requests <- r
		}
	}()
	serve(requests, gob.NewEncoder(os.Stdout))
	os.Exit(1)
}

func serve(requests <-chan request, responses *gob.Encoder) {
	db, err := sql.Open("duckdb", options)
	if err != nil {
		return
	}
	// A connection is never used again once it is closed.
	db.SetMaxIdleConns(0)
	var conn *sql.Conn
	for r := range requests {
		if conn != nil && r.Reconnect {
			_ = conn.Close()
		}
		if conn == nil || r.Reconnect {
			if conn, err = db.Conn(context.Background()); err != nil {
				return
			}
		}
		var answer response
		if answer.Rows, err = query(conn, r); err != nil {
			answer = response{Error: err.Error()}
		}
		if responses.Encode(answer) != nil {
			return
		}
	}
}

func query(conn *sql.Conn, r request) (all [][]string, err error) {
	var args []any
	for _, arg := range r.Args {
		args = append(args, arg)
	}
	rows, err := conn.QueryContext(context.Background(), r.SQL, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	for err == nil && rows.Next() {
		row, targets := make([]string, len(names)), make([]any, len(names))
		for i := range row {
			targets[i] = &row[i]
		}
		all, err = append(all, row), rows.Scan(targets...)
	}
	if err != nil {
		return nil, err
	}
	return all, rows.Err()
}
