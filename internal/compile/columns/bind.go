package columns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

// binder is one script's connection, on which each table that it uses is an empty one.
type binder struct {
	*script
	query func(ctx context.Context, sql string, args ...string) ([][]string, error)
	// typed is false if some column's type was a guess, so that only errors about names are reliable.
	typed bool
	// registered is what is known of trigger_events' column value.
	registered values.RegisteredType
}

// connect returns a binder that has the script's macros, and a function that ends it.
func (a *analyser) connect(ctx context.Context, s *script) (*binder, func(), error) {
	b := &binder{query: a.query, script: s, typed: true}
	var prelude []string
	for _, snippet := range s.prelude {
		if statement := s.toPlainSQL(snippet.Statement()); statement.Tokens[0].Is("CREATE", "DROP") {
			prelude = append(prelude, statement.Text)
		}
	}
	end := func() {
		// The next script starts from nothing, whatever became of this one.
		if !a.engine.Running() {
			return
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), scriptTimeout)
		defer cancel()
		_ = b.exec(ctx, "USE memory")
		for name := range s.lakes {
			_ = b.exec(ctx, "DETACH DATABASE IF EXISTS "+sqltext.QuoteName(name))
		}
		_ = b.exec(ctx, "DETACH DATABASE IF EXISTS "+scratch)
		a.engine.Reconnect()
	}
	setup := []string{"ATTACH ':memory:' AS " + scratch, "USE " + scratch, "CREATE TEMP MACRO wm_partition(t) AS t::VARCHAR"}
	if s.readsRecords {
		if registered := a.registered[s.Path]; registered != nil {
			b.registered, b.typed = *registered, !registered.Guessed
		}
		setup = append(setup, "CREATE TEMP TABLE trigger_events AS "+batches.NoRecords(b.registered.Type))
	}
	for name, of := range s.lakes {
		setup = append(setup, b.emptyTables(name, of, a.Schemas)...)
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

// emptyTables makes an empty database with the tables of one lake that the script uses, and whose columns are known.
func (b *binder) emptyTables(name, of string, schemas Schemas) []string {
	statements := []string{"ATTACH ':memory:' AS " + sqltext.QuoteName(name)}
	for _, asset := range slices.Concat(b.Reads, b.Writes) {
		lakeName, schema, table := asset.Table()
		if asset.Kind != assets.Lake || lakeName != of {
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
// It gives up at anything that it has no stand-in for, such as a file.
func (a *analyser) bind(ctx context.Context, s *script) (written Schemas, complete bool) {
	b, end, err := a.connect(ctx, s)
	if err != nil {
		a.Unbound[s.Path], _, _ = strings.Cut(err.Error(), "\n")
		return nil, false
	}
	defer end()
	var last []lake.Column
	for _, statement := range s.statements {
		if pivotsOnValues(statement) {
			a.Unbound[s.Path] = "the columns of a PIVOT depend on its rows"
			return nil, false
		}
		if last, err = b.try(ctx, statement); err != nil {
			if s.callsLakeMacro && duckerr.WrongUse.In(err.Error()) {
				a.Unbound[s.Path] = "it calls a macro that a lake stores"
			} else if b.registered.Guessed && mayReadValue(s) {
				a.Unbound[s.Path] = whyValueUnknown(b.registered, err)
			} else if line, cause, fix := b.explain(statement, err); cause != "" {
				a.report(s.Script, diagnostic.Error, line, cause, fix)
			} else {
				a.Unbound[s.Path] = a.whyUnbound(s, err)
			}
			return nil, false
		}
	}
	// Any field can be read from a value of which nothing is known.
	if t := b.registered.Type; t != nil && (t.Name == triggers.NullType || b.registered.Err != nil) && mayReadValue(s) {
		a.Unbound[s.Path] = whyValueUnknown(b.registered, errors.New("the registry has no one schema for its topics"))
	}
	if s.managed != nil {
		if s.managed.Strategy == assets.Replace && s.RefreshObstacle == "" {
			a.refreshes[s.Path] = b.planRefresh(ctx)
		}
		return Schemas{s.managed.Target: b.withoutGuessedTypes(last)}, true
	}
	written = Schemas{}
	for name, of := range s.lakes {
		for _, asset := range s.Writes {
			if lakeName, schema, table := asset.Table(); asset.Kind == assets.Lake && lakeName == of {
				if columns, err := b.describe(ctx, "FROM "+sqltext.QuoteName(name, schema, table)); err == nil {
					written[asset] = merge(written[asset], b.withoutGuessedTypes(columns)...)
				}
			}
		}
	}
	return written, true
}

func mayReadValue(s *script) bool {
	return slices.ContainsFunc(s.statements, func(statement sqltext.Statement) bool {
		return statement.Tokens.Has("VALUE") || strings.Contains(strings.ToLower(statement.Text), `"value"`)
	})
}

func whyValueUnknown(registered values.RegisteredType, err error) string {
	cause, _, _ := strings.Cut(cmp.Or(registered.Err, err).Error(), "\n")
	return "the fields of value are not known for sure: " + cause
}

// whyUnbound names the input for which there is no stand-in, or else gives DuckDB's words.
func (a *analyser) whyUnbound(s *script, err error) string {
	for _, read := range s.Reads {
		if len(a.Schemas[read]) == 0 {
			return fmt.Sprintf("the columns of %s are not known", read)
		}
	}
	switch {
	case a.ReadsChanges(s.Script):
		return "the columns of its source table are not known"
	case slices.ContainsFunc(s.Params, func(p deploy.Param) bool { return p.Object }):
		return "the columns of its file are not known"
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return cause
}

// pivotsOnValues reports whether rows may decide a statement's columns, which an empty table would leave out.
func pivotsOnValues(statement sqltext.Statement) bool {
	return statement.Tokens.Has("PIVOT", "PIVOT_WIDER") && statement.Tokens.Has("ON")
}

func (b *binder) withoutGuessedTypes(columns []lake.Column) []lake.Column {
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
	query := queryOffset(statement)
	switch first := statement.Tokens[0]; {
	case statement.IsQuery():
		return b.describe(ctx, text)
	case query > 0:
		text = text[:query] + "SELECT * FROM (" + text[query:] + ") LIMIT 0"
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
	case statement.Create().Kind.Is("SECRET"), !first.Is("CREATE", "ALTER", "DROP", "USE"):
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

// explain puts an error in the author's terms. The cause is empty unless a run would meet the error too.
func (b *binder) explain(statement sqltext.Statement, err error) (line int, cause, fix string) {
	message, within := duckerr.CutExcerpt(err.Error())
	// A registry has all the fields of its records, while a table's struct may gain some with its next write.
	wrongName := duckerr.WrongName.In(message) || b.registered.Type != nil && len(b.Reads) == 0 && duckerr.WrongField.In(message)
	// A DuckLake table has virtual columns, which its stand-in lacks.
	if duckerr.VirtualColumn.In(message) || !wrongName && (!b.typed || !duckerr.WrongUse.In(message)) {
		return 0, "", ""
	}
	line = statement.Line + min(max(within-1, 0), strings.Count(statement.Text, "\n"))
	cause, _, _ = strings.Cut(message, "\n")
	fix = "correct the query; `millrace pipeline docs` lists the columns of each table"
	if nearest := duckerr.Suggestion.Find(message); nearest != "" {
		fix = "did you mean " + nearest + "? `millrace pipeline docs` lists the columns of each table"
	}
	if b.readsRecords && b.registered.Type == nil && strings.Contains(cause, ` "value" not found`) {
		fix = "trigger_events has value only if its Kafka resource has a schema_registry; add that, or read payload"
	}
	return line, strings.TrimSuffix(cause, "!"), fix
}
