package session

import (
	"cmp"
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
	recorded bool
	// rebuilt has the columns whose types a full refresh keeps.
	rebuilt []lake.Column
	// fileTypes is as in a provenance.Record, and untargeted has the columns that may get an entry in it.
	fileTypes  map[string]string
	untargeted map[string]*intake.Column
	statements []lineage.Statement
	standIns   map[callSite]standIn
	described  map[string][]lineage.Column
	macros     map[string]lineage.Macro
}

const standInPrefix = "_millrace_read"

// standIn is the table name that stands for a call in the syntax trees, with the call's Identity.
type standIn struct{ name, identity string }

func (t *fileTargets) tableSQL() string {
	return sqltext.QuoteName(t.lake.Alias, t.table.Schema, t.table.Name)
}

func (t *fileTargets) load(ctx context.Context) (err error) {
	if t.loaded {
		return nil
	}
	t.statements, t.standIns, t.described = nil, map[callSite]standIn{}, map[string][]lineage.Column{}
	if t.macros, err = t.session.scriptMacros(ctx); err != nil {
		return err
	}
	for _, statement := range append(slices.Clone(t.body.Setup), t.body.Query) {
		if err := t.parse(ctx, statement, nil); err != nil {
			return err
		}
	}
	err = t.loadTypes(ctx)
	t.loaded = err == nil
	return err
}

func (t *fileTargets) replacesTable() bool {
	return t.session.Managed.Strategy.Properties().Replaces && t.session.Partition == nil
}

// retypes reports whether the write may give a column another type.
func (t *fileTargets) retypes() bool {
	return t.replacesTable() || t.session.Managed.Rules.OnSchemaChange == "sync" && !t.session.Managed.Strategy.Properties().KeepsHistory
}

// parse adds the syntax tree of a query, of a statement that fills a temporary table, or of what the edits leave of another.
func (t *fileTargets) parse(ctx context.Context, statement sqltext.Statement, edits []sqltext.Edit) (err error) {
	var parsed lineage.Statement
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
	} else if !statement.IsQuery() && edits == nil {
		return nil
	}
	for _, call := range t.session.files.callsIn(statement) {
		if !sqltext.Covers(edits, call.Start) {
			name := fmt.Sprint(standInPrefix, len(t.standIns))
			t.standIns[callSite{statement.Text, call.Start}], edits = standIn{name, call.Identity()}, append(edits, call.Replace(name))
		}
	}
	parsed.Tree, err = t.session.files.syntaxTree(ctx, statement.Apply(edits))
	t.statements = append(t.statements, parsed)
	return err
}

// tracer has the reads that have been planned, and one that is being planned. Reads of the same files share that one's columns, so that their types agree.
func (t *fileTargets) tracer(site callSite, columns []*intake.Column) lineage.Tracer {
	tracer := lineage.Tracer{Reads: map[string][]*intake.Column{}, Macros: t.macros}
	for at, read := range t.standIns {
		if tracer.Reads[read.name] = copies(t.session.files.plans[at].Columns...); read.identity == t.standIns[site].identity {
			tracer.Reads[read.name] = columns
		}
	}
	return tracer
}

// trace gives the query's columns.
func (t *fileTargets) trace(ctx context.Context, site callSite, columns []*intake.Column) (result []lineage.Column, err error) {
	tracer := t.tracer(site, columns)
	tracer.Computes = func(c *intake.Column) { c.Target.Computed = true }
	tracer.Describe = func(name []string) []lineage.Column {
		text := sqltext.QuoteName(name...)
		if _, known := t.described[text]; !known && err == nil {
			var stored []lake.Column
			stored, err = t.columnsOf(ctx, text)
			t.described[text] = nil
			for _, column := range stored {
				t.described[text] = append(t.described[text], lineage.Column{Name: column.Name, Text: column.Type == "VARCHAR"})
			}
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

// columnsOf gives none for a table that cannot be described yet. The statement that reads it says what is wrong.
func (t *fileTargets) columnsOf(ctx context.Context, table string) ([]lake.Column, error) {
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
	return columns, err
}

func namesOf(columns []lake.Column) (names []string) {
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return names
}

// known gives the names of the table's columns.
func (t *fileTargets) known(ctx context.Context) ([]string, error) {
	err := t.load(ctx)
	return namesOf(t.columns), err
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
	retypes := t.retypes() || t.rebuilt != nil
	for _, column := range slices.Concat(t.columns, t.rebuilt) {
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
			if isText := column.Type == "VARCHAR"; source.Path > lineage.Chosen || !isText && (source.Path == lineage.Chosen || source.Target.Type.Name != "") {
				continue
			}
			if !target.Fixed && t.rebuilt == nil {
				if target.Type, err = lake.TypesWithValues(ctx, t.session.conn, t.tableSQL(), column); err != nil {
					return err
				}
			}
			// A function that the script gives the column to may need it to be text.
			target.Retypable = isCopy && column.Type == "VARCHAR" && t.replacesTable() && source.Target.Type.Name == "" && !source.Target.AsText
			source.Target = target
		}
	}
	t.setEarlier(site, columns)
	for _, key := range t.session.Managed.Keys {
		if i := lineage.Find(result, key); i >= 0 {
			for _, source := range result[i].Sources {
				source.Target.Key = source.Target.Key || source.Path <= lineage.Chosen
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
	if err != nil {
		return err
	}
	// A write of only bad rows stages nothing.
	if write.Staged != "" {
		if err := cmp.Or(refuseSortedAsText(result), t.refuseRespelled(ctx, result)); err != nil {
			return t.session.failureIn(t.body.Query, err)
		}
	}
	declared := slices.Clone(t.declared)
	for _, column := range result {
		switch {
		case t.isDeclared(column.Name):
		case column.Cast && len(column.Sources) == 0, slices.ContainsFunc(column.Sources, func(s lineage.Source) bool { return s.Declared && s.Path <= lineage.Chosen }):
			declared = append(declared, column.Name)
		case slices.ContainsFunc(column.Sources, func(s lineage.Source) bool { return !s.Declared }):
			write.Inferred = append(write.Inferred, column.Name)
		}
		if slices.ContainsFunc(column.Sources, func(s lineage.Source) bool { return s.Respelled && s.Path <= lineage.Chosen }) {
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
		write.Provenance.Declared, write.Provenance.FileTypes = declared, t.typesToKeep()
	}
	return nil
}
