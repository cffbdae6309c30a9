package pgsql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// Postgres's codes for a statement that cannot run within a transaction, and for one that needs a transaction.
const (
	activeTransaction = "25001"
	noTransaction     = "25P01"
)

// session is a script's own connection to the server.
//
// A pooler in transaction mode lends a server connection only until a reply says that no transaction is open.
// The script would then lose its role, settings and temporary tables, and another client would get them.
// So behind a pooler every commit is sent together with a BEGIN, and the connection is never given back.
type session struct {
	conn   *pgconn.PgConn
	pooled bool
	// explicit says, behind a pooler, that the open transaction is the script's own.
	explicit bool
}

// command is a statement with its arguments as text.
type command struct {
	sql    string
	values [][]byte
	types  []uint32
}

type resultFunc func(*pgconn.ResultReader) error

func discard(result *pgconn.ResultReader) error {
	_, err := result.Close()
	return err
}

// start finds out whether there is a pooler, and applies the settings that may not have reached the server.
func (s *session) start(ctx context.Context, settings map[string]string, accepted bool) error {
	// A pooler makes up the process id that it tells its client.
	backend := s.conn.ExecParams(ctx, "SELECT pg_backend_pid()", nil, nil, nil, nil).Read()
	if backend.Err != nil {
		return backend.Err
	}
	if s.pooled = !accepted || string(backend.Rows[0][0]) != fmt.Sprint(s.conn.PID()); !s.pooled {
		return nil
	}
	if err := s.conn.Exec(ctx, "BEGIN").Close(); err != nil || len(settings) == 0 {
		return err
	}
	for name, value := range settings {
		if err := discard(s.send(ctx, command{sql: "SELECT set_config($1, $2, false)", values: [][]byte{[]byte(name), []byte(value)}})); err != nil {
			return err
		}
	}
	return s.runThenBegin(ctx, discard, command{sql: "COMMIT"})
}

// send takes one round trip, so that nothing has to stay prepared on the server.
func (s *session) send(ctx context.Context, c command) *pgconn.ResultReader {
	return s.conn.ExecParams(ctx, c.sql, c.values, c.types, nil, nil)
}

// execute runs a statement, which commits unless the script has begun a transaction.
func (s *session) execute(ctx context.Context, tokens sqltext.Tokens, c command, read resultFunc) error {
	if !s.pooled {
		return read(s.send(ctx, c))
	}
	alone := func() error { return s.runThenBegin(ctx, read, command{sql: "ROLLBACK"}, c) }
	switch {
	case endsTransaction(tokens):
		s.explicit = s.explicit && has(tokens, "CHAIN") && !has(tokens, "NO")
		return s.runThenBegin(ctx, read, c)
	case s.explicit || tokens.At(0).Is("BEGIN", "START"):
		s.explicit = true
		return read(s.send(ctx, c))
	case tokens.At(0).Is("CALL", "DO"):
		return alone() // A procedure may commit.
	}
	err := read(s.send(ctx, c))
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == activeTransaction {
		return alone() // Such as VACUUM, which has done nothing yet.
	} else if err != nil {
		return err
	}
	return s.runThenBegin(ctx, discard, command{sql: "COMMIT"})
}

func endsTransaction(tokens sqltext.Tokens) bool {
	return tokens.At(0).Is("COMMIT", "END", "ROLLBACK", "ABORT") && !has(tokens, "TO", "PREPARED") ||
		tokens.At(0).Is("PREPARE") && tokens.At(1).Is("TRANSACTION")
}

func has(tokens sqltext.Tokens, words ...string) bool {
	return slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return t.Is(words...) })
}

// runThenBegin runs commands, commits them and begins a transaction, all in one request. It reads the last command's result.
func (s *session) runThenBegin(ctx context.Context, read resultFunc, commands ...command) error {
	pipeline := s.conn.StartPipeline(ctx)
	for _, c := range commands {
		pipeline.SendQueryParams(c.sql, c.values, c.types, nil, nil)
	}
	if len(commands) > 1 {
		pipeline.SendQueryParams("COMMIT", nil, nil, nil, nil)
	}
	pipeline.SendQueryParams("BEGIN", nil, nil, nil, nil)
	pipeline.SendPipelineSync()
	// An error skips that BEGIN. The pooler keeps the connection while this one is unanswered.
	pipeline.SendQueryParams("BEGIN", nil, nil, nil, nil)
	err := pipeline.Sync()
	for i := 0; err == nil && i < len(commands); i++ {
		var next any
		next, err = pipeline.GetResults()
		if result, ok := next.(*pgconn.ResultReader); ok && err == nil && i == len(commands)-1 {
			err = read(result)
		} else if ok && err == nil {
			err = discard(result)
		}
	}
	return cmp.Or(err, pipeline.Close())
}

// isInternalNotice is true of the warnings that the session's own BEGIN and COMMIT cause.
func (s *session) isInternalNotice(notice *pgconn.Notice) bool {
	return s.pooled && (notice.Code == activeTransaction || notice.Code == noTransaction)
}

func (s *session) inTransaction() bool {
	return s.explicit || !s.pooled && s.conn.TxStatus() != 'I'
}

// close leaves a pooler in the middle of a transaction, so PgBouncer closes the server
// connection too. The reset is for a pooler that rolls back and lends it again.
func (s *session) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if s.pooled {
		_ = s.conn.Exec(ctx, "ROLLBACK; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; DISCARD TEMP; SELECT pg_advisory_unlock_all(); COMMIT; BEGIN").Close()
	}
	_ = s.conn.Close(ctx)
}

const (
	connectTimeout = 15 * time.Second
	closeTimeout   = 2 * time.Second
)

var roleLine = regexp.MustCompile(`(?m)^-- role (\S+)\s*$`)

func connect(ctx context.Context, request Request, statements []sqltext.Statement) (*session, error) {
	address := request.URL
	if request.Resource != nil {
		address = request.Resource.URL()
	}
	parsed, err := pgclient.Parse(address)
	if err == nil && request.Resource != nil {
		err = request.Resource.Configure(&parsed.Config)
	}
	if err != nil {
		return nil, err
	}
	s, config, settings := &session{}, &parsed.Config, map[string]string{}
	config.ConnectTimeout = connectTimeout
	config.RuntimeParams["timezone"], config.RuntimeParams["datestyle"] = "UTC", "ISO"
	if request.Schema != "" {
		settings["search_path"] = sqltext.QuoteName(request.Schema)
	}
	if len(statements) > 0 {
		if role := roleLine.FindStringSubmatch(request.SQL[:statements[0].Offset]); role != nil {
			settings["role"] = role[1]
		}
	}
	if request.Log != nil {
		config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
			if s.isInternalNotice(notice) {
				return
			}
			_, _ = request.Log.Write([]byte(strings.TrimSpace(notice.Severity+": "+notice.Message+"\n"+notice.Detail) + "\n"))
		}
	}
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler { return &canceller{conn: conn} }
	var accepted bool
	if s.conn, accepted, err = pgclient.ConnectWith(ctx, config, settings); err != nil {
		return nil, err
	}
	if err := s.start(ctx, settings, accepted); err != nil {
		s.close(ctx)
		return nil, err
	}
	return s, nil
}
