package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// errNothingToLoad ends a managed run that has no rows and no types to give its table.
var errNothingToLoad = errors.New("there is nothing to load")

func replaces(m *engine.Managed) bool {
	return m.Strategy.Properties().Replaces || m.Rules.Rebuild
}

// emptyFileError skips an empty file only where that cannot drop rows which come from elsewhere.
func (s *session) emptyFileError(call intake.Call) error {
	var uris []string
	isInput := false
	for _, token := range call.Source {
		if uri := s.objects.Arguments.URI(token); uri != "" {
			_, pinned := s.Objects.Pinned[resolve.ObjectOf(uri)]
			uris, isInput = append(uris, uri), isInput || pinned || token.Kind == sqltext.Param || s.objects.Globs[resolve.ObjectOf(uri)] != nil
		}
	}
	script, _ := sqltext.Tokenize(s.SQL) // It has been split already.
	otherFiles := slices.ContainsFunc(script, func(t sqltext.Token) bool {
		return s.objects.Arguments.URI(t) != "" && !slices.Contains(uris, s.objects.Arguments.URI(t))
	})
	otherTables := slices.ContainsFunc(s.Managed.Reads, func(read assets.Asset) bool { return read.Kind != assets.Object && !s.isOwnTable(read) })
	if !replaces(s.Managed) && len(uris) > 0 && s.Events == nil && !otherFiles && (isInput || !otherTables) {
		return errNothingToLoad
	}
	return diagnostic.ScriptError.Errorf("%s is an empty file with no columns, so %s was left as it is", cmp.Or(strings.Join(uris, ", "), "the query's source"), s.Managed.Target).WithLine(call.Source[0].Line).
		WithFix("send a file with rows or a header, or name the columns in the call, as in columns = {id: 'BIGINT'}")
}

// readWithNoRows finds a read of files that have columns, or lists, but no rows.
func (s *session) readWithNoRows(body sqltext.Managed) (intake.Call, intake.Plan) {
	for _, statement := range append(slices.Clone(body.Setup), body.Query) {
		for _, call := range s.files.callsIn(statement) {
			if plan := s.files.plans[callSite{statement.Text, call.Start}]; plan.NoRows {
				return call, plan
			}
		}
	}
	return intake.Call{}, intake.Plan{}
}

// orNothingToLoad treats a file with no rows as an empty one, if the script cannot be bound to its columns.
func (s *session) orNothingToLoad(body sqltext.Managed, err error) error {
	if !isDuckDBError(err, duckdb.ErrorTypeBinder) {
		return err
	}
	if call, plan := s.readWithNoRows(body); plan.NoRows && errors.Is(s.emptyFileError(call), errNothingToLoad) {
		return errNothingToLoad
	}
	return err
}

// fitEmptyBatch keeps files that give no rows from making a table's columns, or changing them.
// isSample says that the rows were left out on purpose, so that the columns are still those of the query.
func (s *session) fitEmptyBatch(ctx context.Context, body sqltext.Managed, write *lake.Write, isSample bool) error {
	if len(s.files.plans) == 0 || !s.files.targets.loaded {
		return nil
	}
	if rows, err := s.files.texts(ctx, "SELECT '' FROM "+stagingTable+" LIMIT 1"); err != nil || len(rows) > 0 {
		return err
	}
	staged, err := s.files.describe(ctx, stagingTable)
	kept := s.files.targets.columns
	among := func(columns []lake.Column) func(string) bool {
		return func(name string) bool {
			return slices.ContainsFunc(columns, func(c lake.Column) bool { return strings.EqualFold(c.Name, name) })
		}
	}
	switch call, plan := s.readWithNoRows(body); {
	case err != nil:
		return err
	case replaces(s.Managed):
		// A sentence such as "No data today" is no header.
		if kept != nil && !slices.ContainsFunc(plan.Header, among(kept)) && slices.ContainsFunc(plan.Header, among(staged)) {
			return s.emptyFileError(call)
		}
		return nil
	case kept == nil && len(s.files.plans) == 1 && (plan.NoRows || s.files.targets.hasUntypedList()):
		return errNothingToLoad
	case kept == nil, s.Events != nil, s.group != nil, isSample && !plan.NoRows:
		return nil
	}
	// A file that lacks the keys does not say that they are gone.
	for _, key := range write.Keys {
		write.CloseDeletes = write.CloseDeletes && among(staged)(key)
	}
	var nulls []string
	for _, column := range slices.DeleteFunc(slices.Clone(kept), write.Generates) {
		nulls = append(nulls, fmt.Sprintf("CAST(NULL AS %s) AS %s", column.Type, sqltext.QuoteName(column.Name)))
	}
	return s.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS SELECT %s LIMIT 0", stagingTable, strings.Join(nulls, ", "))
}

// keepColumns keeps a table's schema from changing with the case of one file's header.
func (s *session) keepColumns(ctx context.Context, query sqltext.Statement) error {
	var header []string
	kept := s.files.targets.columns
	for _, plan := range s.files.plans {
		header = append(header, plan.Header...)
	}
	// Any other write fits the rows to its table, by names in which only ASCII letters may differ in case.
	if !replaces(s.Managed) {
		header = slices.DeleteFunc(header, func(name string) bool { return utf8.RuneCountInString(name) == len(name) })
	}
	if kept == nil || len(header) == 0 {
		return nil
	}
	staged, err := s.files.describe(ctx, stagingTable)
	for _, column := range staged {
		i := slices.IndexFunc(kept, func(c lake.Column) bool { return strings.EqualFold(c.Name, column.Name) })
		if i < 0 || err != nil {
			continue
		}
		spelledByScript := slices.ContainsFunc(query.Tokens, func(t sqltext.Token) bool { return t.IsName() && t.Value() == column.Name })
		if column.Name != kept[i].Name && slices.Contains(header, column.Name) && !spelledByScript {
			_, err = s.conn.ExecContext(ctx, fmt.Sprintf("ALTER TABLE %s RENAME %s TO %s", stagingTable, sqltext.QuoteName(column.Name), sqltext.QuoteName(kept[i].Name)))
			s.note(fmt.Sprintf("the header %q was read as the table's column %q", column.Name, kept[i].Name))
		}
	}
	return err
}
