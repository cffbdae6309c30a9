package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

// mostNotes keeps a glob of many files from filling the log.
const mostNotes = 50

// callSite tells apart the calls of a script and of its libraries.
type callSite struct {
	statement string
	offset    int
}

// translateToRun is translate for a statement that is about to run, and so can have its files inspected.
func (s *session) translateToRun(ctx context.Context, statement sqltext.Statement) (text string, values []any, err error) {
	edits, err := s.objectEdits(statement)
	if err != nil {
		return "", nil, err
	}
	for _, call := range s.callsIn(statement) {
		// A statement is run again when a catalog is busy.
		site := callSite{statement.Text, call.Start}
		plan, known := s.plans[site]
		if !known {
			if s.plans == nil {
				s.plans = map[callSite]intake.Plan{}
			}
			if plan, err = s.inspect(ctx, statement, call, edits); err != nil {
				return "", nil, s.failureIn(sqltext.Statement{Line: call.Source[0].Line}, err)
			}
			s.plans[site] = plan
		}
		if plan.Empty && s.Managed != nil {
			return "", nil, s.emptyRead(call)
		}
		if plan.SQL != "" {
			replacement := []sqltext.Edit{{Start: call.Start, End: call.End, Text: plan.SQL}}
			edits = append(slices.DeleteFunc(edits, func(e sqltext.Edit) bool { return covered(replacement, e.Start) }), replacement...)
		}
	}
	return s.translateWith(statement, edits)
}

func covered(edits []sqltext.Edit, offset int) bool {
	return slices.ContainsFunc(edits, func(e sqltext.Edit) bool { return e.Start <= offset && offset < e.End })
}

func (s *session) callsIn(statement sqltext.Statement) (calls []intake.Call) {
	tokens := statement.Tokens
	if keepsItsText(statement) || tokens[0].Is("PREPARE") {
		return nil
	}
	argument := func(name string) any { return s.arguments[strings.ToLower(name)].value }
	for i, token := range tokens {
		call, found := intake.CallAt(tokens, i, argument)
		name := s.uriIn(token)
		if name == "" && token.Kind == sqltext.String && intake.ReaderOf(token.Value()) != "" {
			name = token.Value()
		}
		// COPY … FROM has its table's columns, and options of its own.
		if name != "" && isTableName(tokens, i) && (!tokens[0].Is("COPY") || enclosing(tokens, i) >= 0) {
			call, found = intake.TableAt(tokens, i, name)
		}
		if found {
			calls = append(calls, call)
		}
	}
	return calls
}

func (s *session) inspect(ctx context.Context, statement sqltext.Statement, call intake.Call, edits []sqltext.Edit) (intake.Plan, error) {
	paths, err := s.pathsOf(ctx, statement, call.Source, edits)
	if err != nil {
		return intake.Plan{}, err
	}
	var files []intake.File
	for _, path := range paths {
		matches := []string{path}
		if s.opener(ctx, path) == nil {
			return intake.Plan{}, nil
		}
		if strings.ContainsAny(path, globMarks) {
			if matches, err = s.texts(ctx, "FROM glob("+sqltext.QuoteString(path)+")"); err != nil || len(matches) == 0 {
				return intake.Plan{}, err
			}
		}
		for _, match := range matches {
			files = append(files, intake.File{Name: s.respell(match), Path: match, Open: s.opener(ctx, match)})
		}
	}
	if len(files) == 0 || slices.ContainsFunc(files, func(f intake.File) bool { return f.Open == nil }) {
		return intake.Plan{}, nil
	}
	plan, err := intake.Inspector{Dir: s.copiesDir(), Threads: s.Limits.Threads, Texts: s.texts, Describe: s.describe}.Inspect(ctx, call, files)
	for path, original := range plan.Copies {
		s.spellings = append(s.spellings, path, original.Name)
	}
	s.notes = append(s.notes, plan.Notes...)
	return plan, err
}

// copiesDir lies in the one folder that a confined engine may read.
func (s *session) copiesDir() string {
	return filepath.Join(s.Config.Dir, "spill", "copies")
}

func (s *session) removeCopies() error {
	if s.plans == nil {
		return nil
	}
	return os.RemoveAll(s.copiesDir())
}

func (s *session) shortNotes() []string {
	if more := len(s.notes) - mostNotes; more > 0 {
		return append(s.notes[:mostNotes], fmt.Sprintf("and %d more notes on files", more))
	}
	return s.notes
}

// pathsOf gives the paths and globs that DuckDB will be handed, or none if they cannot be known beforehand.
func (s *session) pathsOf(ctx context.Context, statement sqltext.Statement, source sqltext.Tokens, edits []sqltext.Edit) (paths []string, err error) {
	span := sqltext.Edit{Start: source[0].Offset, End: source[len(source)-1].End()}
	expression := sqltext.Statement{Text: statement.Text[span.Start-statement.Offset : span.End-statement.Offset], Offset: span.Start, Tokens: source}
	edits = slices.DeleteFunc(slices.Clone(edits), func(e sqltext.Edit) bool { return !covered([]sqltext.Edit{span}, e.Start) })
	argumentEdits, values, err := s.bind(expression, edits)
	if err != nil {
		return nil, err
	}
	text := expression.Apply(append(edits, argumentEdits...))
	if tokens, _ := sqltext.Tokenize(text); len(source) == 1 && len(edits) == 1 || len(tokens) == 1 && tokens[0].Kind == sqltext.String {
		for _, token := range tokens {
			if token.Kind == sqltext.String {
				paths = append(paths, token.Value())
			}
		}
		return paths, nil
	}
	listed, err := s.texts(ctx, "SELECT coalesce(CAST(to_json("+text+") AS VARCHAR), 'null')", values...)
	if isDuckDBError(err, duckdb.ErrorTypeBinder, duckdb.ErrorTypeParser, duckdb.ErrorTypeCatalog) {
		return nil, nil // It means something only within its statement, or the statement will say what is wrong.
	}
	if err != nil || len(listed) != 1 {
		return nil, err
	}
	if !strings.HasPrefix(listed[0], "[") {
		listed[0] = "[" + listed[0] + "]"
	}
	if json.Unmarshal([]byte(listed[0]), &paths) != nil {
		return nil, nil
	}
	return paths, nil
}

// opener is nil for a file that only DuckDB is to open. A URL, for one, might not answer twice.
func (s *session) opener(ctx context.Context, path string) func() (io.ReadCloser, error) {
	if object, isObject := strings.CutPrefix(path, engine.ObjectScheme); isObject && s.Objects.Endpoint != "" && !strings.Contains(object, "?s3_") {
		return func() (io.ReadCloser, error) { return s.getObject(ctx, object) }
	}
	if s.Confined || path == "" || strings.Contains(path, "://") {
		return nil
	}
	return func() (io.ReadCloser, error) {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return nil, fs.ErrNotExist
		}
		return os.Open(path)
	}
}

// getObject reads from the run's endpoint, which serves the versions that the run is pinned to.
func (s *session) getObject(ctx context.Context, object string) (io.ReadCloser, error) {
	address := url.URL{Scheme: "http", Host: s.Objects.Endpoint, Path: "/" + object}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential="+s.Objects.AccessKey+"/")
	reply, err := http.DefaultClient.Do(request)
	switch {
	case err != nil:
		return nil, err
	case reply.StatusCode == http.StatusOK:
		return reply.Body, nil
	case reply.StatusCode < http.StatusInternalServerError:
		return nil, errors.Join(fs.ErrNotExist, reply.Body.Close()) // DuckDB will be told the same.
	}
	defer reply.Body.Close()
	cause, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<10))
	return nil, fmt.Errorf("read %s%s: %s: %s", engine.ObjectScheme, object, reply.Status, cause)
}

// texts runs a query of one column in the script's session.
func (s *session) texts(ctx context.Context, query string, values ...any) ([]string, error) {
	return instance.ScanTexts(s.conn.QueryContext(ctx, query, values...))
}

func (s *session) describe(ctx context.Context, table string) (columns []lake.Column, err error) {
	listed, err := s.texts(ctx, "SELECT unnest([column_name, column_type]) FROM (DESCRIBE FROM "+table+")")
	for pair := range slices.Chunk(listed, 2) {
		columns = append(columns, lake.Column{Name: pair[0], Type: pair[1]})
	}
	return columns, err
}
