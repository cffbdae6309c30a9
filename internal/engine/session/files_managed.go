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

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/engine/rewrite"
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
			_, pinned := s.Objects.Pinned[rewrite.ObjectOf(uri)]
			uris, isInput = append(uris, uri), isInput || pinned || token.Kind == sqltext.Param || s.objects.Globs[rewrite.ObjectOf(uri)] != nil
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

// keepColumns keeps a table's schema from changing with the quirks of one file: the case
// of its header, or the type that DuckDB makes up for a column without values.
func (s *session) keepColumns(ctx context.Context, table string, query sqltext.Statement) error {
	var header, blank []string
	noRows := false
	for _, plan := range s.files.plans {
		header, blank, noRows = append(header, plan.Header...), append(blank, plan.Blank...), noRows || plan.NoRows
	}
	// Any other write fits the rows to its table, by names in which only ASCII letters may differ in case.
	if !replaces(s.Managed) {
		header, blank = slices.DeleteFunc(header, func(name string) bool { return utf8.RuneCountInString(name) == len(name) }), nil
	}
	if s.Managed.Rules.Rebuild || len(header)+len(blank) == 0 && !noRows {
		return nil
	}
	var kept []lake.Column
	err := catalog.RetryOnBusy(ctx, func() (err error) {
		kept, err = s.files.describe(ctx, table)
		return err
	})
	if isDuckDBError(err, duckdb.ErrorTypeCatalog) {
		if noRows && len(s.files.plans) == 1 && !replaces(s.Managed) && s.isNullInStaged(ctx, "true") {
			return errNothingToLoad // A lone header would make every column text.
		}
		return nil
	} else if err != nil {
		return err
	}
	staged, err := s.files.describe(ctx, stagingTable)
	for _, column := range staged {
		i := slices.IndexFunc(kept, func(c lake.Column) bool { return strings.EqualFold(c.Name, column.Name) })
		if i < 0 || err != nil {
			continue
		}
		name, isColumn := sqltext.QuoteName(column.Name), func(name string) bool { return strings.EqualFold(name, column.Name) }
		if slices.ContainsFunc(blank, isColumn) && (column.Type == "JSON" || column.Type == "VARCHAR") && column.Type != kept[i].Type && kept[i].Type != "JSON" && s.isNullInStaged(ctx, name) {
			_, err = s.conn.ExecContext(ctx, fmt.Sprintf("ALTER TABLE %s ALTER %s TYPE %s USING NULL", stagingTable, name, kept[i].Type))
		}
		spelledByScript := slices.ContainsFunc(query.Tokens, func(t sqltext.Token) bool { return t.IsName() && t.Value() == column.Name })
		if err == nil && column.Name != kept[i].Name && slices.Contains(header, column.Name) && !spelledByScript {
			_, err = s.conn.ExecContext(ctx, fmt.Sprintf("ALTER TABLE %s RENAME %s TO %s", stagingTable, name, sqltext.QuoteName(kept[i].Name)))
			s.note(fmt.Sprintf("the header %q was read as the table's column %q", column.Name, kept[i].Name))
		}
	}
	return err
}

// isNullInStaged reports whether an expression is sure to be NULL in every staged row.
func (s *session) isNullInStaged(ctx context.Context, value string) bool {
	found, err := s.files.texts(ctx, fmt.Sprintf("SELECT '' FROM %s WHERE %s IS NOT NULL LIMIT 1", stagingTable, value))
	return err == nil && len(found) == 0
}
