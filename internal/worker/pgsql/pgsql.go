// Package pgsql runs PostgreSQL text with Windmill's conventions for arguments and results.
package pgsql

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Request is SQL to run on one database.
type Request struct {
	// URL is the database, unless Resource is set.
	URL      string
	Resource *pgclient.Resource
	// Schema, if set, is where unqualified tables are.
	Schema string
	// File names the script in errors, and is empty for an inline call.
	File string
	SQL  string
	Args jobs.Args
	// Partition, if set, replaces {partition}.
	Partition string
	// Log takes the server's notices. It may be nil.
	Log io.Writer
}

// Run runs the statements in order on a connection of their own, so that nothing carries over to another call.
func Run(ctx context.Context, request Request) (json.RawMessage, error) {
	mode, err := sqltext.ParseCollection("", request.SQL)
	if err != nil {
		return nil, request.failure(err, sqltext.Statement{})
	}
	return run(ctx, request, &collector{Collection: mode, types: pgtype.NewMap()})
}

func run(ctx context.Context, request Request, collector *collector) (json.RawMessage, error) {
	if request.Partition != "" {
		request.SQL = withPartition(request.SQL, request.Partition)
	}
	statements, err := sqltext.Split(request.SQL)
	if err != nil {
		return nil, request.failure(err, sqltext.Statement{})
	}
	for _, statement := range statements {
		// The server would wait for ever for rows, or send them where nothing reads.
		if statement.Tokens[0].Is("COPY") && has(statement.Tokens, "STDIN", "STDOUT") {
			return nil, diagnostic.ScriptError.New("a script has no STDIN or STDOUT to COPY with").WithFile(request.File).WithLine(statement.Line).
				WithFix("read an object with `-- $1 file (s3object)`, or write one with a `-- s3` line").WithoutRetry()
		}
	}
	s, err := connect(ctx, request, statements)
	if err != nil {
		return nil, err
	}
	defer s.close(ctx)
	declared := declarations(request.SQL)
	for _, statement := range statements {
		bound, err := bind(ctx, s.conn, statement, declared, request.Args)
		if err == nil {
			err = s.execute(ctx, statement.Tokens, bound, collector.read)
		}
		if err != nil {
			return nil, request.failure(err, statement)
		}
	}
	if s.inTransaction() {
		return nil, diagnostic.ScriptError.New("a transaction was left open, and has been rolled back").WithFile(request.File).WithFix("end it with COMMIT in the same call")
	}
	return collector.result()
}

func (r Request) failure(err error, statement sqltext.Statement) *diagnostic.Diagnostic {
	failure := diagnostic.ScriptError.New(err.Error()).WithFile(r.File).WithLine(statement.Line)
	var server *pgconn.PgError
	text, invalid := diagnostic.As(err, diagnostic.InvalidSQL)
	switch {
	case invalid:
		failure.Line, failure.Message, failure.Fix = text.Line, text.Message, text.Fix
	case errors.As(err, &server):
		failure.Message, failure.Fix = server.Message, server.Hint
		if server.Detail != "" {
			failure.Message = fmt.Sprintf("%s: %s", server.Message, server.Detail)
		}
		before := []rune(statement.Text)
		failure.Line += strings.Count(string(before[:min(len(before), max(int(server.Position)-1, 0))]), "\n")
	}
	return failure
}
