package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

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

// keepColumns keeps a table's schema from changing with the case of one file's header, or being made from a header alone.
func (s *session) keepColumns(ctx context.Context, query sqltext.Statement) error {
	var header []string
	noRows, kept := false, s.files.targets.columns
	for _, plan := range s.files.plans {
		header, noRows = append(header, plan.Header...), noRows || plan.NoRows
	}
	if kept == nil && noRows && len(s.files.plans) == 1 && !replaces(s.Managed) {
		if rows, err := s.files.texts(ctx, "SELECT '' FROM "+stagingTable+" LIMIT 1"); err == nil && len(rows) == 0 {
			return errNothingToLoad // A lone header would make every column text.
		}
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
