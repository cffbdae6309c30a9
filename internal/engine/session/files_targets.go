package session

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/engine/lineage"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/sql/syntax"
	"github.com/millrace/millrace/pkg/lake"
)

// fileTargets tells a managed script's reads of files which of its table's columns their values go to.
// It asks nothing of the lake until a file is read.
type fileTargets struct {
	session *session
	lake    *instance.Lake
	table   lake.Table
	body    sqltext.Managed

	loaded bool
	// columns are the table's, and declared names those whose types never widen.
	columns  []lake.Column
	declared []string
	// recorded is false of a table from version 0.1, which kept no record of casts.
	recorded   bool
	statements []lineage.Statement
	// standIns has the table name that stands for each call in the statements.
	standIns  map[callSite]string
	described map[string][]string
}

func (t *fileTargets) tableSQL() string {
	return sqltext.QuoteName(t.lake.Alias, t.table.Schema, t.table.Name)
}

func (t *fileTargets) load(ctx context.Context) (err error) {
	if t.loaded {
		return nil
	}
	t.statements, t.standIns, t.described = nil, map[callSite]string{}, map[string][]string{}
	for _, statement := range append(slices.Clone(t.body.Setup), t.body.Query) {
		if err := t.parse(ctx, statement); err != nil {
			return err
		}
	}
	// A rebuild starts from no types.
	if !t.session.Managed.Rules.Rebuild {
		if t.columns, err = t.session.files.describe(ctx, t.tableSQL()); isDuckDBError(err, duckdb.ErrorTypeCatalog) {
			err = nil
		} else if err == nil && !t.replacesTable() {
			t.declared, t.recorded, err = t.lake.Catalog.DeclaredColumns(ctx, t.table)
		}
	}
	t.loaded = err == nil
	return err
}

func (t *fileTargets) replacesTable() bool {
	return t.session.Managed.Strategy.Properties().Replaces && t.session.Partition == nil
}

// parse adds the syntax tree of the query, or of a statement that fills a temporary table.
func (t *fileTargets) parse(ctx context.Context, statement sqltext.Statement) error {
	var parsed lineage.Statement
	var edits []sqltext.Edit
	if create, tokens := statement.Create(), statement.Tokens; create.Kind.Is("TABLE", "VIEW") {
		name, as := tokens.Name(create.At)
		if tokens.At(as).Is("(") {
			for _, column := range tokens.Inside(as).SplitCommas() {
				parsed.Names = append(parsed.Names, column.At(0).Value())
			}
			as = tokens.Skip(as)
		}
		if name == nil || !tokens.At(as).Is("AS") {
			return nil
		}
		parsed.Creates, edits = name[len(name)-1], []sqltext.Edit{tokens[:as+1].Replace("")}
	} else if !statement.IsQuery() {
		return nil
	}
	for _, call := range t.session.files.callsIn(statement) {
		if !sqltext.Covers(edits, call.Start) {
			name := fmt.Sprint("_millrace_read", len(t.standIns))
			t.standIns[callSite{statement.Text, call.Start}], edits = name, append(edits, call.Replace(name))
		}
	}
	serialized, err := t.session.files.texts(ctx, "SELECT CAST(json_serialize_sql("+sqltext.QuoteString(statement.Apply(edits))+") AS VARCHAR)")
	if err != nil {
		return err
	}
	parsed.Tree = syntax.Parse(serialized[0])
	t.statements = append(t.statements, parsed)
	return nil
}

// trace gives the query's columns, made from the reads that have been planned and from one that is being planned.
func (t *fileTargets) trace(ctx context.Context, site callSite, columns []*intake.Column) (result []lineage.Column, err error) {
	tracer := lineage.Tracer{Reads: map[string][]*intake.Column{}}
	for at, name := range t.standIns {
		if tracer.Reads[name] = copies(t.session.files.plans[at].Columns...); at == site {
			tracer.Reads[name] = columns
		}
	}
	tracer.Describe = func(name []string) []string {
		text := sqltext.QuoteName(name...)
		if _, known := t.described[text]; !known && err == nil {
			t.described[text], err = t.namesIn(ctx, text)
		}
		return t.described[text]
	}
	result = tracer.Trace(t.statements)
	if err != nil {
		clear(t.described)
	}
	return result, err
}

// copies keeps a later trace from changing the targets with which a read was planned.
func copies(columns ...*intake.Column) (copied []*intake.Column) {
	for _, column := range columns {
		c := *column
		if c.Fields = copies(c.Fields...); c.Element != nil {
			c.Element = copies(c.Element)[0]
		}
		copied = append(copied, &c)
	}
	return copied
}

// namesIn gives none for a table that cannot be described yet. The statement that reads it says what is wrong.
func (t *fileTargets) namesIn(ctx context.Context, table string) (names []string, err error) {
	statements, err := sqltext.Split("FROM " + table)
	if err != nil || strings.ContainsAny(table, "/:") {
		return nil, nil
	}
	text, _, err := t.session.translateWith(statements[0], nil)
	if err != nil {
		return nil, nil
	}
	columns, err := t.session.files.describe(ctx, "("+text+")")
	if isDuckDBError(err, duckdb.ErrorTypeCatalog, duckdb.ErrorTypeBinder) {
		return nil, nil
	}
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return names, err
}

// known gives the names of the table's columns.
func (t *fileTargets) known(ctx context.Context) (names []string, err error) {
	err = t.load(ctx)
	for _, column := range t.columns {
		names = append(names, column.Name)
	}
	return names, err
}

func (t *fileTargets) isDeclared(name string) bool {
	return slices.ContainsFunc(t.declared, func(other string) bool { return catalog.SameName(other, name) })
}

// set gives each of a read's columns the type of the table's column that it becomes.
func (t *fileTargets) set(ctx context.Context, site callSite, columns []*intake.Column, storesTypes bool) error {
	if err := t.load(ctx); err != nil {
		return err
	}
	result, err := t.trace(ctx, site, columns)
	if err != nil {
		return err
	}
	retypes := t.replacesTable() || t.session.Managed.Rules.OnSchemaChange == "sync" && !t.session.Managed.Strategy.Properties().KeepsHistory
	for _, column := range t.columns {
		i := lineage.Find(result, column.Name)
		if i < 0 {
			continue
		}
		sources := result[i].Sources
		isCopy := len(sources) == 1 && sources[0].Path == lineage.Unchanged
		if isCopy && !t.recorded && !storesTypes && !retypes && !t.isDeclared(column.Name) && isNeverGuessed(sqltype.Parse(column.Type)) {
			t.declared = append(t.declared, column.Name)
		}
		for _, source := range sources {
			target := intake.Target{Type: sqltype.Parse(column.Type), Fixed: t.isDeclared(column.Name) && !retypes, Replaced: retypes}
			// Values that go to two columns are read as text if either is.
			if isText := column.Type == "VARCHAR"; source.Path == lineage.Computed || !isText && (source.Path == lineage.Chosen || source.Target.Type.Name != "") {
				continue
			}
			if !target.Fixed {
				if target.Type, err = lake.TypesWithValues(ctx, t.session.conn, t.tableSQL(), column); err != nil {
					return err
				}
			}
			// A function that the script gives the column to may need it to be text.
			target.Retypable = isCopy && column.Type == "VARCHAR" && t.replacesTable() && source.Target.Type.Name == "" && !source.Target.AsText
			source.Target = target
		}
	}
	for _, key := range t.session.Managed.Keys {
		if i := lineage.Find(result, key); i >= 0 {
			for _, source := range result[i].Sources {
				source.Target.Key = source.Target.Key || source.Path != lineage.Computed
			}
		}
	}
	return nil
}

// isNeverGuessed is true of a type of numbers that version 0.1 gave to a column of CSV, JSON or Excel only if the script named it.
func isNeverGuessed(t sqltype.Type) bool {
	return t.IsNumber() && !slices.Contains([]string{"BIGINT", "UBIGINT", "HUGEINT", "DECIMAL(38,0)", "DOUBLE"}, t.Text)
}

// describeWrite says which of the staged columns have their types from files, and records those whose types were declared.
func (t *fileTargets) describeWrite(ctx context.Context, write *lake.Write) error {
	if !t.loaded {
		return nil
	}
	var result []lineage.Column
	err := catalog.RetryOnBusy(ctx, func() (err error) {
		result, err = t.trace(ctx, callSite{}, nil)
		return err
	})
	declared := slices.Clone(t.declared)
	for _, column := range result {
		switch {
		case t.isDeclared(column.Name):
		case column.Cast && len(column.Sources) == 0, slices.ContainsFunc(column.Sources, func(s lineage.Source) bool { return s.Declared && s.Path != lineage.Computed }):
			declared = append(declared, column.Name)
		case slices.ContainsFunc(column.Sources, func(s lineage.Source) bool { return !s.Declared }):
			write.Inferred = append(write.Inferred, column.Name)
		}
		if slices.ContainsFunc(column.Sources, func(s lineage.Source) bool { return s.Respelled && s.Path != lineage.Computed }) {
			write.Respelled = append(write.Respelled, column.Name)
		}
	}
	// A column that could not be followed may still be the table's of the same name.
	for _, plan := range t.session.files.plans {
		for _, column := range plan.Columns {
			if column.Respelled && lineage.Find(result, column.Name) < 0 {
				write.Respelled = append(write.Respelled, column.Name)
			}
		}
	}
	if write.Provenance != nil {
		write.Provenance.Declared = declared
	}
	return err
}
