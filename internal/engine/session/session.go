// Package session runs one request in an engine, on a connection of its own, and leaves the engine as it found it.
package session

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/confine"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/engine/results"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// session is one run's use of an engine. Temporary tables, variables and session
// settings end with its connection, and reset undoes the rest.
type session struct {
	*instance.Instance
	engine.Request
	announce   func([]engine.Commit)
	conn       *sql.Conn
	databases  *databases
	objects    *rewrite.Objects
	files      *fileReads
	originals  rewrite.Originals
	quarantine quarantine
	refresh    *refresh
	// group is set while several webhooks are loaded together.
	group *webhookGroup
	// streams is set if stagingTable is a view.
	streams bool
	// prepared holds what each PREPARE has defined, by its lower-case name.
	prepared map[string]sqltext.Statement
	// beyondViews are the tables that a managed query reads through the views of other lakes.
	beyondViews []assets.Asset
	// settingsBefore holds the global settings from before the run, if it may change one.
	settingsBefore []string
	// notes are for the run's log, its summary and its result.
	notes []string
}

// Run runs one request on a connection of its own. It calls announce with each commit as soon as that is made.
func Run(ctx context.Context, duck *instance.Instance, request engine.Request, announce func([]engine.Commit)) (engine.Result, error) {
	if loadsManyChanges(request) {
		return runWithLowMemory(ctx, duck, request, announce)
	}
	result, err := runSession(ctx, duck, request, announce)
	if again, rebuilds := errors.AsType[rebuildError](err); rebuilds {
		managed := *request.Managed
		managed.Refresh, request.Managed = again.options, &managed
		return Run(ctx, duck, request, announce)
	}
	// Another run may have made the table after this one had guessed its files' types.
	if errors.Is(err, lake.ErrRespelled) && request.Events == nil {
		return runSession(ctx, duck, request, announce)
	}
	return result, err
}

func newSession(duck *instance.Instance, conn *sql.Conn, request engine.Request, announce func([]engine.Commit)) *session {
	s := &session{Instance: duck, Request: request, announce: announce, conn: conn}
	scope := resolve.Scope{Lakes: slices.Sorted(maps.Keys(duck.Settings.Lakes)), Current: request.UseLake, Substitutes: request.Substitutes}
	if request.Managed != nil {
		scope.Target, _, _ = request.Managed.Target.Table()
	}
	s.databases = &databases{
		duck: duck, conn: conn, request: &s.Request, names: scope.New(nil), originals: &s.originals,
		attached: map[string]*attachment{}, named: map[*instance.Lake]bool{}, current: "memory",
	}
	for _, l := range duck.Lakes {
		s.databases.addOriginals(l) // DuckDB suggests tables of any lake that is attached.
	}
	s.objects = &rewrite.Objects{
		Settings: duck.Settings, Pinned: request.Objects.Pinned, NoFiles: duck.Confined, AnyPartition: request.Partition == nil && request.Managed != nil,
		Originals: &s.originals, UseEndpoint: func() error { return duck.LoadExtensions(extensions.HTTPFS) }, Exists: s.fileExists,
	}
	s.files = &fileReads{duck: duck, conn: conn, endpoint: request.Objects, originals: &s.originals, plans: map[callSite]intake.Plan{}, note: s.note, markText: s.markText}
	return s
}

func runSession(ctx context.Context, duck *instance.Instance, request engine.Request, announce func([]engine.Commit)) (result engine.Result, err error) {
	if duck.Confined {
		if err := duck.Confine(); err != nil {
			return engine.Result{}, err
		}
	}
	leave, err := duck.EnterDir(request.Dir)
	if err != nil {
		return engine.Result{}, duck.DiscardOnError(err)
	}
	conn, err := duck.Sessions.Conn(ctx)
	if err != nil {
		return engine.Result{}, duck.DiscardOnError(err)
	}
	s := newSession(duck, conn, request, announce)
	switch err = s.rewriteSources(); {
	case err != nil:
	case request.DeferredTests != nil:
		result, err = s.runDeferredTests(ctx)
	case request.Verification != nil:
		result, err = s.verify(ctx)
	case request.Managed != nil:
		if result, err = s.runManaged(ctx); err == nil {
			err = s.finishQuarantine(ctx, &result)
		}
	case request.Maintenance != nil:
		result, err = s.maintain(ctx)
	case request.Rename != nil:
		result, err = s.rename(ctx)
	case request.Scan != nil:
		result, err = s.scan(ctx)
	case request.Restore != nil:
		result, err = s.restore(ctx)
	default:
		result, err = s.runScript(ctx)
	}
	result.Notes = s.shortNotes()
	// What the run did stands even if the engine cannot be used again.
	_ = duck.DiscardOnError(errors.Join(s.conn.Close(), leave(), os.RemoveAll(s.files.copiesDir()), s.reset()))
	return result, err
}

// prepare finds what the statements will need before any of them runs, so that
// a script with an unknown lake, storage or argument changes nothing.
func (s *session) prepare(ctx context.Context, statements []sqltext.Statement) (err error) {
	if s.objects.Arguments, err = rewrite.NewArguments(s.Request); err != nil {
		return err
	}
	s.files.arguments, s.databases.names = s.objects.Arguments, s.databases.names.New(statements)
	all := append(s.preludeStatements(), statements...)
	if s.Events != nil {
		if err := s.Events.Define(ctx, s.conn, s.Managed != nil && s.group == nil); err != nil {
			return err
		}
	}
	if err := s.definePartitionMacro(ctx, all...); err != nil {
		return err
	}
	for _, statement := range statements {
		if s.Confined {
			err = confine.Guard{TableFunctions: s.TableFunctions, Arguments: s.objects.Arguments}.Check(statement)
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
		l, err := s.databases.open(s.UseLake)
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
		s.databases.current = strings.ToLower(l.Alias)
	}
	if err := s.setObjectEndpoint(); err != nil {
		return err
	}
	if err := s.watchSettings(all); err != nil {
		return err
	}
	return s.runPrelude(ctx)
}

func (s *session) prepareStatement(statement sqltext.Statement) error {
	if s.ReadOnly {
		if err := confine.CheckReadOnly(statement); err != nil {
			return err
		}
	}
	attach, _ := sqltext.ParseAttach(statement)
	switch attach.Kind {
	case assets.Lake:
		_, err := s.databases.openNamed(attach.Name)
		return err
	case assets.DataTable:
		_, err := s.Settings.DataTable(attach.Name)
		return err
	}
	_, _, err := s.translate(statement)
	return err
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
	text, values, err := s.translateToRun(ctx, statement)
	if err == nil {
		text, err = s.storeHugeIntsExactly(ctx, statement, text, values)
	}
	if err != nil {
		return err
	}
	checkHugeInts, err := s.guardHugeInts(ctx, statement)
	if err != nil {
		return err
	}
	if rows != nil {
		err = rows.Collect(ctx, s.conn, results.Query{Text: text, Values: values, IsSelect: statement.IsQuery() && !confine.CallsWritingFunction(statement)}, s.Limits.Memory)
	} else {
		_, err = s.conn.ExecContext(ctx, text, values...)
	}
	if err == nil {
		err = checkHugeInts()
	}
	if err == nil && statement.Mentions("search_path", "schema") && slices.Contains([]string{"SET", "RESET", "PRAGMA"}, statement.Verb()) {
		s.databases.current = ""
	}
	return err
}

// intercept handles ATTACH, DETACH, USE, INSTALL and LOAD in DuckDB's place, and reports whether it has.
func (s *session) intercept(ctx context.Context, statement sqltext.Statement) (bool, error) {
	tokens := statement.Tokens
	switch statement.Verb() {
	case "ATTACH":
		if attach, ok := sqltext.ParseAttach(statement); ok && attach.Kind != "" {
			return true, s.databases.attach(ctx, attach)
		}
	case "DETACH":
		if alias := tokens.At(len(tokens) - 1).Value(); s.databases.attached[strings.ToLower(alias)] != nil {
			return true, s.databases.detach(ctx, alias)
		}
	case "USE":
		return true, s.databases.use(ctx, statement)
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
	if s.HasExtension(name) {
		return nil
	}
	if !load {
		_, err := s.Ask(instance.Question{Extensions: []string{name}})
		return err
	}
	// Millrace's own extensions may be loaded in any engine. Others would change what a later script sees.
	if !slices.Contains(extensions.Standard, name) {
		s.Discard = true
	}
	if err := s.LoadExtensions(name); err != nil {
		return err
	}
	return s.setObjectEndpoint()
}

// withRetry runs work that leaves nothing behind when it fails. It runs it
// again if SQLite was busy, or after loading an extension that DuckDB asks for.
func (s *session) withRetry(ctx context.Context, work func() error) error {
	for {
		err := catalog.RetryOnBusy(ctx, work)
		name := wantedExtension(err)
		if name == "" || s.HasExtension(name) {
			return err
		}
		if loadErr := s.loadForScript(name, true); loadErr != nil {
			failure := engine.AsFailure(err)
			failure.Message += "\n" + loadErr.Error()
			return failure
		}
	}
}

// inTransaction runs body in a transaction that writes no lake, and ends it with the given statement.
func (s *session) inTransaction(ctx context.Context, begin, end string, body func(context.Context) error) error {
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

func (s *session) maintain(ctx context.Context) (result engine.Result, err error) {
	l, err := s.databases.open(s.Maintenance.Lake)
	if err == nil {
		result.Maintained, err = s.Maintenance.Run(ctx, &l.Lake, s.conn, s.origin())
	}
	return result, err
}

// partitionKey is empty for a script that is not partitioned.
func (s *session) partitionKey() string {
	if s.Partition == nil {
		return ""
	}
	return s.Partition.Key
}
