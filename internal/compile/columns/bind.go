package columns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// binder is one script's connection, on which each table that it uses is an empty one.
type binder struct {
	*script
	query func(ctx context.Context, sql string, args ...string) ([][]string, error)
	// typed is false if some column's type was a guess, so that only errors about names can be believed.
	typed bool
}

// connect returns a binder that has the script's macros, and a function that ends it.
func (a *analyser) connect(ctx context.Context, s *script) (*binder, func(), error) {
	b := &binder{query: a.query, script: s, typed: true}
	var prelude []string
	for _, snippet := range s.prelude {
		if statement := s.plain(snippet.Statement()); statement.Tokens[0].Is("CREATE", "DROP") {
			prelude = append(prelude, statement.Text)
		}
	}
	end := func() {
		// The next script starts from nothing, whatever became of this one.
		if !a.engine.Running() {
			return
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		_ = b.exec(ctx, "USE memory")
		for name := range s.stores {
			_ = b.exec(ctx, "DETACH DATABASE IF EXISTS "+sqltext.QuoteName(name))
		}
		_ = b.exec(ctx, "DETACH DATABASE IF EXISTS "+scratch)
		a.engine.Reconnect()
	}
	setup := []string{"ATTACH ':memory:' AS " + scratch, "USE " + scratch, "CREATE TEMP MACRO wm_partition(t) AS t::VARCHAR"}
	if s.readsRecords {
		setup = append(setup, "CREATE TEMP TABLE trigger_events AS "+batches.NoRecords)
	}
	for name, store := range s.stores {
		setup = append(setup, b.standIns(name, store, a.Schemas)...)
	}
	for _, statement := range append(setup, prelude...) {
		if err := b.exec(ctx, statement); err != nil {
			end()
			return nil, nil, err
		}
	}
	return b, end, nil
}

// scratch takes what a script makes in memory.
const scratch = "_millrace_scratch"

// standIns makes a database of the tables of one store that the script uses, and whose columns are known.
func (b *binder) standIns(name string, of store, schemas Schemas) []string {
	statements := []string{"ATTACH ':memory:' AS " + sqltext.QuoteName(name)}
	for _, asset := range slices.Concat(b.Reads, b.Writes) {
		lakeName, schema, table := asset.Table()
		if of.kind != assets.Lake || asset.Kind != assets.Lake || !strings.EqualFold(lakeName, of.name) {
			continue
		}
		statements = append(statements, "CREATE SCHEMA IF NOT EXISTS "+sqltext.QuoteName(name, schema))
		if columns := schemas[asset]; len(columns) > 0 {
			statements = append(statements, b.createTable("TABLE IF NOT EXISTS "+sqltext.QuoteName(name, schema, table), columns))
		}
	}
	return statements
}

func (b *binder) createTable(what string, columns []lake.Column) string {
	var definitions []string
	for _, column := range columns {
		b.typed = b.typed && column.Type != ""
		definitions = append(definitions, sqltext.QuoteName(column.Name)+" "+cmp.Or(column.Type, "VARCHAR"))
	}
	return fmt.Sprintf("CREATE %s (%s)", what, strings.Join(definitions, ", "))
}

// bind has DuckDB bind each statement, and returns the columns of what the script writes.
// It gives up without a word at anything that it has no stand-in for, such as a file.
func (a *analyser) bind(ctx context.Context, s *script) (written Schemas, complete bool) {
	b, end, err := a.connect(ctx, s)
	if err != nil {
		return nil, false
	}
	defer end()
	var last []lake.Column
	for _, statement := range s.statements {
		if pivotsOnValues(statement) {
			return nil, false
		}
		if last, err = b.try(ctx, statement); err != nil {
			if line, cause, fix := b.blame(statement, err); cause != "" {
				a.report(s.Script, diagnostic.Error, line, cause, fix)
			}
			return nil, false
		}
	}
	if s.managed != nil {
		return Schemas{s.managed.Target: b.believed(last)}, true
	}
	written = Schemas{}
	for name, store := range s.stores {
		for _, asset := range s.Writes {
			if lakeName, schema, table := asset.Table(); asset.Kind == assets.Lake && lakeName == store.name {
				if columns, err := b.describe(ctx, "FROM "+sqltext.QuoteName(name, schema, table)); err == nil {
					written[asset] = merge(written[asset], b.believed(columns)...)
				}
			}
		}
	}
	return written, true
}

// pivotsOnValues reports whether rows may decide a statement's columns, which an empty table would leave out.
func pivotsOnValues(statement sqltext.Statement) bool {
	has := func(words ...string) bool {
		return slices.ContainsFunc(statement.Tokens, func(t sqltext.Token) bool { return t.Is(words...) })
	}
	return has("PIVOT", "PIVOT_WIDER") && has("ON")
}

func (b *binder) believed(columns []lake.Column) []lake.Column {
	for i := range columns {
		if !b.typed {
			columns[i].Type = ""
		}
	}
	return columns
}

// try binds a statement without computing a row. It returns the columns of a query.
func (b *binder) try(ctx context.Context, statement sqltext.Statement) ([]lake.Column, error) {
	text := statement.Text
	created, isCreation := readCreation(statement)
	switch first := statement.Tokens[0]; {
	case statement.IsQuery():
		return b.describe(ctx, text)
	case isCreation:
		text = text[:created.query] + "SELECT * FROM (" + text[created.query:] + ") LIMIT 0"
	case slices.Contains([]string{"INSERT", "UPDATE", "DELETE", "MERGE"}, statement.Verb()):
		text = "EXPLAIN " + text
	case first.Is("COPY") && statement.Tokens.At(1).Is("("):
		// The query keeps its place, so that an error keeps its line.
		_, err := b.describe(ctx, "FROM"+text[len(first.Text):statement.Tokens[statement.Tokens.Skip(1)-1].End()-statement.Offset])
		return nil, err
	case first.Is("LOAD"):
		// An extension may bring any function or type.
		b.typed = false
		return nil, nil
	case first.Is("CREATE") && statement.Tokens.At(len(statement.Tokens)-1).Is(")") && slices.ContainsFunc(statement.Tokens, func(t sqltext.Token) bool { return t.Is("SECRET") }),
		!first.Is("CREATE", "ALTER", "DROP", "USE"):
		b.typed = b.typed && !statement.Tokens.At(1).Is("VARIABLE")
		return nil, nil
	}
	return nil, b.exec(ctx, text)
}

func (b *binder) exec(ctx context.Context, statement string) error {
	_, err := b.query(ctx, statement)
	return err
}

func (b *binder) describe(ctx context.Context, query string) (columns []lake.Column, err error) {
	rows, err := b.query(ctx, "SELECT column_name, column_type FROM (DESCRIBE "+query+")")
	for _, row := range rows {
		if len(row) != 2 {
			return nil, errors.New("the query is not one statement")
		}
		columns = merge(columns, lake.Column{Name: row[0], Type: row[1]})
	}
	return columns, err
}

var (
	wrongName = regexp.MustCompile(`^Binder Error: (Referenced column|(Table|Values list) .* does not have a column|Column .* (in \w+ list not found|does not exist on)|Ambiguous reference|Referenced update column|Referenced table .* not found)`)
	// hiddenColumn matches the columns that a DuckLake table has and its stand-in lacks.
	hiddenColumn = regexp.MustCompile(`(?i)^[^\n]*"(rowid|snapshot_id|filename|file_row_number|file_index)"`)
	wrongUse     = regexp.MustCompile(`^(Binder Error: (No function matches|.* must appear in the GROUP BY|Macro .* does not support)|Catalog Error: (Scalar|Aggregate) Function with name \S+ does not exist)`)
	candidates   = regexp.MustCompile(`(?m)^(?:Candidate bindings: ?:? ?|Did you mean )("[^"]+")`)
	errorLine    = regexp.MustCompile(`\nLINE (\d+):`)
)

// blame puts an error in the author's terms. The cause is empty unless a run would meet the error too.
func (b *binder) blame(statement sqltext.Statement, err error) (line int, cause, fix string) {
	message := err.Error()
	if hiddenColumn.MatchString(message) || !wrongName.MatchString(message) && (!b.typed || !wrongUse.MatchString(message)) {
		return 0, "", ""
	}
	line = statement.Line
	if place := errorLine.FindStringSubmatch(message); place != nil {
		offset, _ := strconv.Atoi(place[1])
		line += min(offset-1, strings.Count(statement.Text, "\n"))
	}
	cause, _, _ = strings.Cut(message, "\n")
	fix = "correct the query; `millrace pipeline docs` lists the columns of each table"
	if nearest := candidates.FindStringSubmatch(message); nearest != nil {
		fix = "did you mean " + nearest[1] + "? `millrace pipeline docs` lists the columns of each table"
	}
	return line, strings.TrimSuffix(cause, "!"), fix
}
