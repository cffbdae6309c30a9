package session

import (
	"context"
	"database/sql"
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

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

// callSite tells apart the calls of a script and of its libraries.
type callSite struct {
	statement string
	offset    int
}

// fileReads has intake inspect the files that a session's statements are about to read.
type fileReads struct {
	duck      *instance.Instance
	conn      *sql.Conn
	endpoint  engine.Objects
	arguments rewrite.Arguments
	originals *rewrite.Originals
	// plans has how each inspected call reads its files. A statement is run again when a catalog is busy.
	plans map[callSite]intake.Plan
	// targets is set for a managed script.
	targets    *fileTargets
	quarantine fileQuarantine
	// markText stands in for targets in any other script.
	markText func(context.Context, sqltext.Statement, callSite, []*intake.Column) error
	// note adds to what the run's log says.
	note func(...string)
}

// copiesDir lies in the one folder that a confined engine may read.
func (f *fileReads) copiesDir() string { return filepath.Join(f.duck.Dir, "spill", "copies") }

func (f *fileReads) plan(ctx context.Context, statement sqltext.Statement, call intake.Call, edits []sqltext.Edit) (plan intake.Plan, err error) {
	site := callSite{statement.Text, call.Start}
	plan, known := f.plans[site]
	if !known {
		if plan, err = f.inspect(ctx, statement, call, edits); err == nil {
			f.plans[site] = plan
		}
	}
	return plan, err
}

func (f *fileReads) callsIn(statement sqltext.Statement) (calls []intake.Call) {
	tokens := statement.Tokens
	if rewrite.RunsLater(statement) || tokens[0].Is("PREPARE") {
		return nil
	}
	for i, token := range tokens {
		call, found := intake.CallAt(tokens, i, f.arguments.Value)
		name := f.arguments.URI(token)
		if name == "" && token.Kind == sqltext.String && intake.ReaderOf(token.Value()) != "" {
			name = token.Value()
		}
		// COPY … FROM has its table's columns, and options of its own.
		if name != "" && rewrite.IsTableName(tokens, i) && (!tokens[0].Is("COPY") || tokens.Enclosing(i) >= 0) {
			call, found = intake.TableAt(tokens, i, name)
		}
		if found {
			calls = append(calls, call)
		}
	}
	return calls
}

func (f *fileReads) inspect(ctx context.Context, statement sqltext.Statement, call intake.Call, edits []sqltext.Edit) (intake.Plan, error) {
	paths, err := f.pathsOf(ctx, statement, call.Source, edits)
	if err != nil {
		return intake.Plan{}, err
	}
	var files []intake.File
	for _, path := range paths {
		matches := []string{path}
		if f.opener(ctx, path) == nil {
			return intake.Plan{}, nil
		}
		if strings.ContainsAny(path, rewrite.GlobCharacters) {
			if matches, err = f.texts(ctx, "FROM glob("+sqltext.QuoteString(path)+")"); err != nil || len(matches) == 0 {
				return intake.Plan{}, err
			}
		}
		for _, match := range matches {
			files = append(files, intake.File{Name: rewrite.OwnName(f.originals.Restore(match)), Path: match, Open: f.opener(ctx, match)})
		}
	}
	if len(files) == 0 || slices.ContainsFunc(files, func(file intake.File) bool { return file.Open == nil }) {
		return intake.Plan{}, nil
	}
	inspector := intake.Inspector{Dir: f.copiesDir(), Threads: f.duck.Limits.Threads, Texts: f.texts, Describe: f.describe}
	if f.targets != nil {
		inspector.Known = f.targets.known
	}
	site := callSite{statement.Text, call.Start}
	inspector.Targets = func(ctx context.Context, columns []*intake.Column) error {
		switch {
		case f.targets != nil:
			return f.targets.set(ctx, site, columns, call.StoresTypes())
		case call.StoresTypes():
			return nil
		}
		return f.markText(ctx, statement, site, columns)
	}
	plan, err := f.inspectFiles(ctx, inspector, site, call, files)
	for path, original := range plan.Copies {
		f.originals.Add(path, original.Name)
	}
	if err == nil {
		f.note(plan.Notes...)
	}
	return plan, err
}

// pathsOf gives the paths and globs that DuckDB will be handed, or none if they cannot be known beforehand.
func (f *fileReads) pathsOf(ctx context.Context, statement sqltext.Statement, source sqltext.Tokens, edits []sqltext.Edit) (paths []string, err error) {
	span := source.Replace("")
	expression := sqltext.Statement{Text: statement.TextOf(source), Offset: span.Start, Tokens: source}
	edits = slices.DeleteFunc(slices.Clone(edits), func(e sqltext.Edit) bool { return !sqltext.Covers([]sqltext.Edit{span}, e.Start) })
	argumentEdits, values, err := f.arguments.Bind(expression, edits)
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
	listed, err := f.texts(ctx, "SELECT coalesce(CAST(to_json("+text+") AS VARCHAR), 'null')", values...)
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
func (f *fileReads) opener(ctx context.Context, path string) func() (io.ReadCloser, error) {
	if object, isObject := strings.CutPrefix(path, engine.ObjectScheme); isObject && f.endpoint.Endpoint != "" && !strings.Contains(object, "?s3_") {
		return func() (io.ReadCloser, error) { return f.getObject(ctx, object) }
	}
	if f.duck.Confined || path == "" || strings.Contains(path, "://") {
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
func (f *fileReads) getObject(ctx context.Context, object string) (io.ReadCloser, error) {
	address := url.URL{Scheme: "http", Host: f.endpoint.Endpoint, Path: "/" + object}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential="+f.endpoint.AccessKey+"/")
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
func (f *fileReads) texts(ctx context.Context, query string, values ...any) ([]string, error) {
	return catalog.QueryColumn(ctx, f.conn, query, values...)
}

func (f *fileReads) describe(ctx context.Context, table string) (columns []lake.Column, err error) {
	listed, err := f.texts(ctx, "SELECT unnest([column_name, column_type]) FROM (DESCRIBE FROM "+table+")")
	for pair := range slices.Chunk(listed, 2) {
		columns = append(columns, lake.Column{Name: pair[0], Type: pair[1]})
	}
	return columns, err
}
