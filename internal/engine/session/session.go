package session

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/engine/results"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// session is one run's use of an engine. Temporary tables, variables and session
// settings end with its connection, and reset undoes the rest.
type session struct {
	*instance.Instance
	engine.Request
	announce  func([]engine.Commit)
	conn      *sql.Conn
	arguments map[string]argument
	// attached holds the lakes that the script can reach, by their aliases in lower case.
	attached map[string]*attachment
	// current is the database in which bare names resolve, or empty if that is not known.
	current string
	// keepsLakeNames is set when a lake's warm attachment must not be renamed.
	keepsLakeNames bool
	// ownsLakeName is set when the script itself attaches something as "ducklake".
	ownsLakeName bool
	// spellings pairs each text that the engine put in the SQL with what the author wrote.
	spellings []string
	traces    traces
	// named holds the lakes that the script's own text leads to.
	named map[*instance.Lake]bool
	// narrowed holds the globs of which only some objects are read.
	narrowed map[assets.Asset]*narrowing
	// plans has how each inspected call reads its files, and notes what the run's log is to say of them.
	plans map[callSite]intake.Plan
	notes []string
}

// Run runs one request on a connection of its own. It calls announce with each commit as soon as that is made.
func Run(ctx context.Context, duck *instance.Instance, request engine.Request, announce func([]engine.Commit)) (engine.Result, error) {
	if loadsManyChanges(request) {
		return runWithLowMemory(ctx, duck, request, announce)
	}
	return runSession(ctx, duck, request, announce)
}

func runSession(ctx context.Context, duck *instance.Instance, request engine.Request, announce func([]engine.Commit)) (result engine.Result, err error) {
	request.SQL = withPartition(request.Partition, request.SQL)
	s := &session{Instance: duck, Request: request, announce: announce, attached: map[string]*attachment{}, named: map[*instance.Lake]bool{}, current: "memory"}
	if duck.Confined {
		if err := duck.Confine(); err != nil {
			return engine.Result{}, err
		}
	}
	leave, err := duck.Enter(request.Dir)
	if err != nil {
		return engine.Result{}, duck.OrSpent(err)
	}
	if s.conn, err = duck.Sessions.Conn(ctx); err != nil {
		return engine.Result{}, duck.OrSpent(err)
	}
	switch {
	case request.Managed != nil:
		result, err = s.runManaged(ctx)
	case request.Maintenance != nil:
		result, err = s.maintain(ctx)
	case request.Restore != nil:
		result, err = s.restore(ctx)
	default:
		result, err = s.runScript(ctx)
	}
	result.Notes = s.shortNotes()
	// What the run did stands even if the engine cannot be used again.
	_ = duck.OrSpent(errors.Join(s.conn.Close(), leave(), s.removeCopies(), s.reset()))
	return result, err
}

// prepare finds what the statements will need before any of them runs, so that
// a script with an unknown lake, storage or argument changes nothing.
func (s *session) prepare(ctx context.Context, statements []sqltext.Statement) (err error) {
	if s.arguments, err = declaredArguments(s.SQL, s.Args); err != nil {
		return err
	}
	if s.Partition != nil {
		s.arguments["partition"] = argument{value: s.Partition.Key, casts: s.arguments["partition"].casts}
	}
	if s.Events != nil {
		if err := s.Events.Define(ctx, s.conn, s.Managed != nil); err != nil {
			return err
		}
	}
	if err := s.definePartitionMacro(ctx, append(s.preludeStatements(), statements...)); err != nil {
		return err
	}
	s.ownsLakeName = slices.ContainsFunc(statements, func(statement sqltext.Statement) bool {
		attach, ok := sqltext.ParseAttach(statement)
		return ok && strings.EqualFold(attach.Alias, string(assets.Lake))
	})
	for _, statement := range statements {
		if s.Confined {
			err = s.screen(statement)
		}
		if err == nil {
			err = s.prepareStatement(statement)
		}
		if err != nil {
			return s.failureIn(statement, err)
		}
	}
	if err := s.eachOfPrelude(s.prepareStatement); err != nil {
		return err
	}
	if s.UseLake != "" {
		l, err := s.reachLake(s.UseLake)
		if err != nil {
			return err
		}
		err = catalog.RetryOnBusy(ctx, func() error {
			_, err := s.conn.ExecContext(ctx, "USE "+sqltext.QuoteName(l.Alias))
			return err
		})
		if err != nil {
			return err
		}
		s.current = strings.ToLower(l.Alias)
	}
	if err := s.openObjects(); err != nil {
		return err
	}
	if err := s.watchSettings(append(s.preludeStatements(), statements...)); err != nil {
		return err
	}
	return s.runPrelude(ctx)
}

func (s *session) prepareStatement(statement sqltext.Statement) error {
	if s.ReadOnly {
		if err := refuseChange(statement); err != nil {
			return err
		}
	}
	attach, _ := sqltext.ParseAttach(statement)
	switch attach.Kind {
	case assets.Lake:
		_, err := s.nameLake(attach.Name)
		return err
	case assets.DataTable:
		_, err := s.Settings.DataTable(attach.Name)
		return err
	}
	_, _, err := s.translate(statement)
	return err
}

// translate gives the SQL that DuckDB runs for a statement, and the values to bind to it.
func (s *session) translate(statement sqltext.Statement) (text string, values []any, err error) {
	objectEdits, err := s.objectEdits(statement)
	if err != nil {
		return "", nil, err
	}
	return s.translateWith(statement, objectEdits)
}

func (s *session) translateWith(statement sqltext.Statement, objectEdits []sqltext.Edit) (text string, values []any, err error) {
	lakeEdits, err := s.lakeEdits(statement)
	if err != nil {
		return "", nil, err
	}
	lakeEdits = slices.DeleteFunc(lakeEdits, func(e sqltext.Edit) bool { return covered(objectEdits, e.Start) })
	argumentEdits, values, err := s.bind(statement, objectEdits)
	if err != nil {
		return "", nil, err
	}
	return statement.Apply(slices.Concat(lakeEdits, objectEdits, argumentEdits)), values, nil
}

// execute runs one statement. With a collector, it keeps the statement's rows.
func (s *session) execute(ctx context.Context, statement sqltext.Statement, rows *results.Collector) (err error) {
	defer func() {
		if err != nil {
			err = s.failureIn(statement, err)
		}
	}()
	if handled, err := s.intercept(ctx, statement); handled {
		return err
	}
	s.noteTraces(statement)
	text, values, err := s.translateToRun(ctx, statement)
	if err != nil {
		return err
	}
	if rows != nil {
		err = rows.Collect(ctx, s.conn, results.Query{Text: text, Values: values, IsSelect: isPlainQuery(statement)}, s.Limits.Memory)
	} else {
		_, err = s.conn.ExecContext(ctx, text, values...)
	}
	if err == nil && mentions(statement, "search_path", "schema") && slices.Contains([]string{"SET", "RESET", "PRAGMA"}, statement.Verb()) {
		s.current = ""
	}
	return err
}

// intercept runs the statements that are the engine's business, and reports whether this was one.
func (s *session) intercept(ctx context.Context, statement sqltext.Statement) (bool, error) {
	tokens := statement.Tokens
	switch statement.Verb() {
	case "ATTACH":
		if attach, ok := sqltext.ParseAttach(statement); ok && attach.Kind != "" {
			return true, s.attach(ctx, attach)
		}
	case "DETACH":
		if alias := tokens.At(len(tokens) - 1).Value(); s.attached[strings.ToLower(alias)] != nil {
			return true, s.detach(ctx, alias)
		}
	case "USE":
		return true, s.use(ctx, statement)
	case "INSTALL", "LOAD":
		// An extension from a file or another repository is left to DuckDB.
		if name := strings.ToLower(tokens.At(1).Value()); len(tokens) == 2 && !strings.ContainsAny(name, "./") {
			return true, s.loadForScript(extensions.Canonical(name), statement.Verb() == "LOAD")
		}
	}
	return false, nil
}

// loadForScript installs an extension that the script needs, and loads it if asked to.
func (s *session) loadForScript(name string, load bool) error {
	if s.Has(name) {
		return nil
	}
	if !load {
		_, err := s.Ask(instance.Question{Extensions: []string{name}})
		return err
	}
	// Millrace's own extensions may be loaded in any engine. Others would change what a later script sees.
	if !slices.Contains([]string{extensions.DuckLake, extensions.SQLite, extensions.Postgres, extensions.HTTPFS, extensions.Excel}, name) {
		s.Spent = true
	}
	if err := s.Load(name); err != nil {
		return err
	}
	return s.openObjects()
}

// persistently runs work that leaves nothing behind when it fails. It runs it
// again if SQLite was busy, or after loading an extension that DuckDB asks for.
func (s *session) persistently(ctx context.Context, work func() error) error {
	for {
		err := catalog.RetryOnBusy(ctx, work)
		name := wantedExtension(err)
		if name == "" || s.Has(name) {
			return err
		}
		if loadErr := s.loadForScript(name, true); loadErr != nil {
			failure := engine.AsFailure(err)
			failure.Message += "\n" + loadErr.Error()
			return failure
		}
	}
}

// within runs body in a transaction that writes no lake, and ends it with the given statement.
func (s *session) within(ctx context.Context, begin, end string, body func(context.Context) error) error {
	if _, err := s.conn.ExecContext(ctx, begin); err != nil {
		return err
	}
	err := body(ctx)
	if err != nil {
		end = "ROLLBACK"
	}
	if _, endErr := s.conn.ExecContext(context.WithoutCancel(ctx), end); err == nil {
		return endErr
	}
	return err
}

func (s *session) origin() lake.Origin {
	return lake.Origin{Run: s.RunID, Attempt: s.Attempt}
}

// mentions reports whether a statement has one of the given words, in quotes or not.
func mentions(statement sqltext.Statement, words ...string) bool {
	return slices.ContainsFunc(statement.Tokens, func(token sqltext.Token) bool {
		return token.IsName() && slices.Contains(words, strings.ToLower(token.Value()))
	})
}

func (s *session) maintain(ctx context.Context) (result engine.Result, err error) {
	l, err := s.reachLake(s.Maintenance.Lake)
	if err == nil {
		result.Maintained, err = s.Maintenance.Run(ctx, &l.Lake, s.conn, s.origin())
	}
	return result, err
}
