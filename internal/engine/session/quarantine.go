package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// sourceTable is a copy of the rows that a managed query reads from its file or its trigger, numbered from 0 in _millrace_number.
	// It is made only once a row has proved bad.
	sourceTable = "temp.main._millrace_source_rows"
	// failedTable has each of those rows on which the query fails, with the reason and its origin.
	failedTable = "temp.main._millrace_failed_rows"
	traceTable  = "temp.main._millrace_trace"
)

// quarantine is what a session knows of a managed query's bad rows.
type quarantine struct {
	// source is set once sourceTable has been made.
	source *rowSource
	// failed is a query of the source's rows on which the managed query fails, if there are any.
	failed string
}

// rowSource lets a query be run on some of its source's rows.
type rowSource struct {
	// view is the name by which the query reads them.
	view string
	// columns is the SQL of the view's columns, and origin that of a lake.SourceColumn. Both read sourceTable.
	columns, origin string
	size            int64
}

func (r *rowSource) rows(condition string) string {
	return fmt.Sprintf("SELECT %s FROM %s AS stored WHERE %s", r.columns, sourceTable, condition)
}

// failure is a query of failedTable's row for one of the source's.
func (r *rowSource) failure(number int64, reason string) string {
	return fmt.Sprintf("SELECT _millrace_number, %s AS reason, %s AS origin FROM %s AS stored WHERE _millrace_number = %d", sqltext.QuoteString(reason), r.origin, sourceTable, number)
}

// newQuarantine is nil for a script without one.
func (s *session) newQuarantine() *lake.Quarantine {
	q := s.Managed.Quarantine
	if !q.Limit.IsSet() {
		return nil
	}
	return &lake.Quarantine{Limit: q.Limit, Earlier: q.Earlier, Read: q.Records, Source: q.Record, Stream: q.Record != "" || s.Events != nil}
}

// addBadRows tells a write of the rows that staging left out, and how to find the source of any other. It takes staging's
// error, and clears errNothingToLoad if there are bad rows to write after all.
func (s *session) addBadRows(ctx context.Context, write *lake.Write, query sqltext.Statement, staging error) error {
	q := write.Quarantine
	if q == nil {
		return staging
	}
	rejected, read, good := s.files.rejected()
	// A first file with no good row says nothing of the table's types.
	if staging == nil && len(rejected) == 1 && good == 0 && len(s.files.plans) == 1 && !replaces(s.Managed) && s.files.targets.columns == nil {
		if rows, err := s.files.texts(ctx, "SELECT '' FROM "+stagingTable+" LIMIT 1"); err == nil && len(rows) == 0 {
			staging = errNothingToLoad
		}
	}
	if s.quarantine.failed != "" {
		rejected = append(rejected, s.quarantine.failed)
	}
	if s.quarantine.source != nil {
		read = max(read, s.quarantine.source.size)
	}
	q.Rejected, q.Read = strings.Join(rejected, " UNION ALL BY NAME "), max(q.Read, read)
	if q.Source == "" {
		q.Trace = func(ctx context.Context) (string, error) { return s.trace(ctx, query) }
		q.Source = s.files.onlyFile()
	}
	if errors.Is(staging, errNothingToLoad) && q.Rejected != "" {
		write.Staged = ""
		return nil
	}
	return staging
}

// copySource makes sourceTable, and has the query read that. It gives nil unless the query has one source of rows.
func (s *session) copySource(ctx context.Context) (*rowSource, error) {
	if s.quarantine.source != nil {
		return s.quarantine.source, nil
	}
	var source *rowSource
	var err error
	switch {
	case s.Events == nil:
		source, err = s.files.copyInput(ctx)
	case !s.Events.Changes:
		rows, columns, origin := s.Events.Records()
		source = &rowSource{view: "trigger_events", columns: columns, origin: origin}
		err = s.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS SELECT *, row_number() OVER () - 1 AS _millrace_number FROM (%s)", sourceTable, rows)
	}
	if err != nil || source == nil {
		return nil, err
	}
	if err := s.conn.QueryRowContext(ctx, "SELECT count(*) FROM "+sourceTable).Scan(&source.size); err != nil {
		return nil, err
	}
	s.quarantine.source = source
	return source, s.narrowSource(ctx, "true")
}

func (s *session) narrowSource(ctx context.Context, condition string) error {
	return s.exec(ctx, "CREATE OR REPLACE TEMP VIEW %s AS %s", s.quarantine.source.view, s.quarantine.source.rows(condition))
}

func (s *session) exec(ctx context.Context, format string, values ...any) error {
	_, err := s.conn.ExecContext(ctx, fmt.Sprintf(format, values...))
	return err
}

// isValueError is true of an error that one row's value may have caused, and not the query's text or the machine.
func isValueError(err error) bool {
	return isDuckDBError(err, duckdb.ErrorTypeConversion, duckdb.ErrorTypeInvalidInput, duckdb.ErrorTypeOutOfRange)
}

// reasonOf is DuckDB's message, without the SQL that it quotes and without secrets.
func (s *session) reasonOf(err error) string {
	duck, _ := errors.AsType[*duckdb.Error](err)
	var mask secrets.Mask
	mask.Add(s.Managed.Quarantine.Secrets...)
	reason := mask.Text(s.MaskPasswords(s.originals.Restore(duckerr.WithoutSQL(duck.Msg))))
	return strings.ToValidUTF8(strings.ReplaceAll(reason, "\x00", ""), "\uFFFD")
}

// stageGoodRows commits a transaction with staging, which ends in evaluate. If a quarantine allows it,
// a query that fails on some of its source's rows is staged again without those.
func (s *session) stageGoodRows(ctx context.Context, evaluate, staging func(context.Context) error) error {
	stage := func() error {
		return s.withRetry(ctx, func() error { return s.inTransaction(ctx, "BEGIN", "COMMIT", staging) })
	}
	s.files.quarantine.limit = s.Managed.Quarantine.Limit
	if err := s.noteReferences(); err != nil {
		return err
	}
	err, q := stage(), s.Managed.Quarantine
	if !q.Limit.IsSet() || !isValueError(err) || s.group != nil {
		return err
	}
	if q.Record != "" {
		s.quarantine.failed = fmt.Sprintf("SELECT %s AS reason, unnest(%s)", sqltext.QuoteString(s.reasonOf(err)), q.Record)
		return errNothingToLoad
	}
	search := failureSearch{session: s, evaluate: evaluate}
	switch searchErr := search.run(ctx); {
	case errors.Is(searchErr, errTooManyFailures):
		failure := engine.AsFailure(err)
		failure.Fix = fmt.Sprintf("the query fails on more rows than %s allows; correct them or the query, or raise the limit", q.Limit)
		return locatedError{failure, err}
	case searchErr != nil || search.found == 0:
		return cmp.Or(ctx.Err(), err)
	}
	s.quarantine.failed = "SELECT reason, unnest(origin) FROM " + failedTable
	// A filter would not do, since DuckDB may compute the query's columns before it applies one.
	if err := s.exec(ctx, "DELETE FROM %s WHERE _millrace_number IN (SELECT _millrace_number FROM %s)", sourceTable, failedTable); err != nil {
		return err
	}
	return stage()
}

// screeningTests are those whose failing rows go to the quarantine.
func (s *session) screeningTests() []engine.Test {
	return slices.DeleteFunc(slices.Clone(s.Managed.Tests), func(test engine.Test) bool { return !s.Managed.Quarantine.Limit.IsSet() || !test.TestsEachRow() })
}

// referToOwnTable has a table's relationship with itself read the lake that is written, which for a full refresh is its shadow.
func (s *session) referToOwnTable(written *instance.Lake, write *lake.Write) {
	for i, test := range write.Tests {
		if s.Partition.Resolve(test.To.Asset) == s.Managed.Target {
			write.Tests[i].SQL = sqltext.QuoteName(written.Alias, write.Table.Schema, write.Table.Name)
		}
	}
}

// noteReferences makes each table to which a relationship refers an input of a replace, since it decides which rows are set aside.
func (s *session) noteReferences() error {
	if !s.Managed.Strategy.Properties().Replaces {
		return nil
	}
	for _, test := range s.screeningTests() {
		if table := s.Partition.Resolve(test.To.Asset); table.Kind == assets.Lake {
			name, _, _ := table.Table()
			if _, err := s.databases.openNamed(name); err != nil {
				return engine.AtLine(test.Line, err)
			}
			s.Managed.Follows = append(s.Managed.Follows, table)
		}
	}
	return nil
}

var errTooManyFailures = errors.New("the query fails on too many rows")

// failureSearch fills failedTable by bisecting the source's rows, in transactions that it rolls back.
type failureSearch struct {
	*session
	evaluate func(context.Context) error
	found    int64
}

func (f *failureSearch) run(ctx context.Context) error {
	source, err := f.copySource(ctx)
	if err != nil || source == nil {
		return err
	}
	// A query that fails on no rows at all has a fault of its own.
	if err := f.try(ctx, 0, 0); err != nil {
		return err
	}
	if err := f.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS %s", failedTable, source.failure(-1, "")); err != nil {
		return err
	}
	return f.search(ctx, 0, source.size)
}

// try runs the query on the rows from one number up to another.
func (f *failureSearch) try(ctx context.Context, from, to int64) error {
	return catalog.RetryOnBusy(ctx, func() error {
		return f.inTransaction(ctx, "BEGIN", "ROLLBACK", func(ctx context.Context) error {
			if err := f.narrowSource(ctx, fmt.Sprintf("_millrace_number >= %d AND _millrace_number < %d", from, to)); err != nil {
				return err
			}
			return f.evaluate(ctx)
		})
	})
}

func (f *failureSearch) search(ctx context.Context, from, to int64) error {
	err := f.try(ctx, from, to)
	switch middle := (from + to) / 2; {
	case !isValueError(err):
		return err
	case to-from > 1:
		if err := f.search(ctx, from, middle); err != nil {
			return err
		}
		return f.search(ctx, middle, to)
	}
	_, read, _ := f.files.rejected()
	if f.found++; !f.Managed.Quarantine.Limit.Allows(f.found, max(read, f.quarantine.source.size)) {
		return errTooManyFailures
	}
	return f.exec(ctx, "INSERT INTO %s %s", failedTable, f.quarantine.source.failure(from, f.reasonOf(err)))
}

// trace is lake.Quarantine's Trace. A lateral join gives the query each of its source's rows alone, whatever its form.
func (s *session) trace(ctx context.Context, query sqltext.Statement) (table string, err error) {
	source, err := s.copySource(ctx)
	if err != nil || source == nil {
		return "", err
	}
	text, values, err := s.translateToRun(ctx, query)
	// A query that reaches its source only through another statement would be run whole for each row.
	if tokens, _ := sqltext.Tokenize(text); err != nil || !(sqltext.Statement{Tokens: tokens}).Mentions(source.view) {
		return "", err
	}
	create := fmt.Sprintf(`CREATE OR REPLACE TEMP TABLE %[1]s AS SELECT made.*, %[2]s FROM (SELECT _millrace_number AS _millrace_each, %[3]s AS %[2]s FROM %[4]s AS stored),
		LATERAL (WITH %[5]s AS (%[6]s) FROM (%[7]s
		)) AS made`, traceTable, lake.SourceColumn, source.origin, sourceTable, source.view, source.rows("_millrace_number = _millrace_each"), text)
	err = catalog.RetryOnBusy(ctx, func() error {
		_, err := s.conn.ExecContext(ctx, create, values...)
		return err
	})
	// Not every query can be joined so, and its bad rows are no worse for that.
	if isValueError(err) || isDuckDBError(err, duckdb.ErrorTypeBinder, duckdb.ErrorTypeParser, duckdb.ErrorTypeNotImplemented, duckdb.ErrorTypeOutOfMemory) {
		return "", nil
	}
	return traceTable, err
}

// announceQuarantine reports the commit, if any, with which a write changed its table's quarantine table.
func (s *session) announceQuarantine(write *engine.WriteOutcome, target assets.Asset, snapshot int64) {
	if snapshot != 0 {
		write.Quarantine = engine.Commit{Table: target.QuarantineTable(), Snapshot: snapshot}
		s.announce([]engine.Commit{write.Quarantine})
	}
}

// finishQuarantine completes the result of a managed run. It makes the quarantine table where the run had nothing to write, as when
// the option is new and its input is not, so that the scripts which follow that table can read it.
func (s *session) finishQuarantine(ctx context.Context, result *engine.Result) error {
	if !s.Managed.Quarantine.Limit.IsSet() || result.Write == nil || result.Write.Quarantine.Snapshot != 0 {
		return nil
	}
	name, _, _ := s.Managed.Target.Table()
	l, err := s.databases.open(name)
	if err != nil {
		return err
	}
	last := &result.Write.Quarantine
	last.Table = s.Managed.Target.QuarantineTable()
	if last.Snapshot, err = l.Catalog.Version(ctx, tableOf(last.Table), math.MaxInt64); err != nil || last.Snapshot < math.MaxInt64 {
		return err
	}
	last.Snapshot, err = l.Writer().CreateQuarantine(ctx, s.conn, s.origin(), tableOf(s.Managed.Target), s.partitionKey())
	s.announceQuarantine(result.Write, s.Managed.Target, last.Snapshot)
	return err
}
