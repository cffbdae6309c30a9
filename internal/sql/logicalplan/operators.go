package logicalplan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/sql/syntax"
)

// A WITH query counts once for each use, so a short text can have many operators.
const (
	mostOperators = 1000
	mostReads     = 32
)

// noColumn is the index of the column that stands for none.
const noColumn = "18446744073709551614"

// generators are the table functions that read nothing but their arguments.
var generators = []string{"range", "generate_series", "unnest", "json_each", "json_tree"}

// operatorNames are how an author knows the operators that no key passes.
var operatorNames = map[string]string{
	"LOGICAL_LIMIT": "LIMIT", "LOGICAL_SAMPLE": "a sample", "LOGICAL_RECURSIVE_CTE": "a recursive WITH", "LOGICAL_POSITIONAL_JOIN": "a positional join", "LOGICAL_PIVOT": "PIVOT",
}

// output is what is known of one operator's rows.
type output struct {
	columns []column
	// all has every row that the operator gives, with any of the changes or without them.
	all relation
	// changes has, for each read of a table below the operator, every row that a change to only that read adds or removes.
	// That holds whatever state the other reads are in, so together they cover a change to several.
	changes []relation
}

// column has a name that no other in the plan has. Its sqlType is as typeName gives it.
type column struct{ name, sqlType string }

type walker struct {
	plan *Plan
	// lookups lets a join add the columns of its other side.
	lookups          bool
	ctes             map[int]syntax.Tree
	names            int
	operators, reads int
	err              error
}

func (w *walker) newName() string {
	w.names++
	return fmt.Sprint("c", w.names)
}

func (w *walker) newColumns(types ...syntax.Tree) (columns []column) {
	for _, t := range types {
		columns = append(columns, column{w.newName(), typeName(t)})
	}
	return columns
}

func (w *walker) columnsOf(expressions []syntax.Tree) (columns []column) {
	for _, e := range expressions {
		columns = append(columns, w.newColumns(typeOf(e))...)
	}
	return columns
}

func (w *walker) refuse(reason string) output {
	w.err = cmp.Or(w.err, errors.New(reason))
	return output{}
}

func (w *walker) walk(op syntax.Tree) output {
	if w.operators++; w.operators > mostOperators || w.reads > mostReads {
		return w.refuse("its query is too large to follow")
	}
	kind, below := op.Text("type"), op.Parts("children")
	switch kind {
	case "LOGICAL_MATERIALIZED_CTE":
		w.ctes[op.Int("table_index")] = below[0]
		return w.walk(below[1])
	case "LOGICAL_CTE_REF":
		return w.walk(w.ctes[op.Int("cte_index")])
	case "LOGICAL_FILTER":
		return w.filtered(below[0], op.Parts("expressions"), nil)
	case "LOGICAL_CROSS_PRODUCT":
		return w.filtered(op, nil, nil)
	}
	var children []output
	for _, child := range below {
		if children = append(children, w.walk(child)); w.err != nil {
			return output{}
		}
	}
	switch kind {
	case "LOGICAL_GET":
		return w.scan(op, children)
	case "LOGICAL_DUMMY_SCAN":
		return w.opaque(w.newColumns(nil), children)
	case "LOGICAL_EXPRESSION_GET", "LOGICAL_DELIM_GET":
		return w.opaque(w.newColumns(slices.Concat(op.Parts("expr_types"), op.Parts("chunk_types"))...), children)
	case "LOGICAL_ORDER_BY":
		return children[0]
	case "LOGICAL_UNNEST":
		children[0].columns = slices.Concat(children[0].columns, w.columnsOf(op.Parts("expressions")))
		return children[0]
	case "LOGICAL_PROJECTION":
		return w.projection(op.Parts("expressions"), children[0])
	case "LOGICAL_AGGREGATE_AND_GROUP_BY":
		return w.aggregate(op, children[0])
	case "LOGICAL_WINDOW":
		return w.window(op.Parts("expressions"), children[0])
	case "LOGICAL_DISTINCT":
		return w.partitioned(op.Parts("distinct_targets"), children[0], op.Text("distinct_type") == "DISTINCT_ON")
	case "LOGICAL_UNION", "LOGICAL_EXCEPT", "LOGICAL_INTERSECT":
		return w.setOperation(children, kind != "LOGICAL_UNION" || !op.Is("setop_all"))
	case "LOGICAL_COMPARISON_JOIN", "LOGICAL_ANY_JOIN", "LOGICAL_DELIM_JOIN", "LOGICAL_ASOF_JOIN":
		return w.join(op, children[0], children[1], equalitiesOf(op, children[0].columns, children[1].columns))
	}
	return w.refuse("its query has " + cmp.Or(operatorNames[kind], "the operator "+kind))
}

// opaque is an operator of whose rows nothing is known.
func (w *walker) opaque(columns []column, children []output) output {
	o := output{columns: columns, all: w.unknown()}
	for _, child := range children {
		for _, change := range child.changes {
			o.changes = append(o.changes, w.stopped(change, "a table function takes its arguments from the table"))
		}
	}
	return o
}

func (w *walker) scan(op syntax.Tree, children []output) output {
	names, types, data := op.Texts("names"), op.Parts("returned_types"), op.Part("function_data")
	var columns []column
	var read []string
	for _, index := range op.Parts("column_indexes") {
		i := index.Int("index")
		if i < 0 && len(op.Parts("column_indexes")) == 1 && (op.Text("name") != "ducklake_scan" || fmt.Sprint(index["index"]) == noColumn) {
			break // DuckDB gives every scan a column, and some tables their row's id.
		} else if i < 0 || i >= len(names) {
			return w.refuse("it reads a row's id, file or snapshot")
		}
		columns, read = append(columns, w.newColumns(types[i])...), append(read, names[i])
	}
	if len(columns) == 0 {
		columns = w.newColumns(nil)
	}
	table := Input{Database: data.Text("catalog_name"), Schema: data.Text("schema_name"), Name: data.Text("table_name"), Snapshot: int64(data.Part("snapshot").Int("snapshot_id"))}
	switch name := op.Text("name"); {
	case slices.Contains(generators, name):
		for range op.Ints("projected_input") {
			columns = append(columns, w.newColumns(nil)...)
		}
		return w.opaque(columns, children)
	case name == "seq_scan":
		table = Input{Database: data.Text("catalog"), Schema: data.Text("schema"), Name: data.Text("table")}
	case name == "ducklake_scan" && data.Int("scan_type") != 0:
		return w.refuse("it reads a table's change feed")
	case name != "ducklake_scan":
		return w.refuse(fmt.Sprintf("it reads %s(), which is not a table of a lake", name))
	}
	w.reads, table.AllColumns = w.reads+1, names
	in := w.input(table)
	selected, plain, sourced := []string{"1 AS " + w.newName()}, map[string]value{}, map[string]value{}
	for i, name := range read {
		c := columns[i]
		if column := (catalog.Column{Name: name, Type: c.sqlType}); !slices.Contains(in.Columns, column) {
			in.Columns = append(in.Columns, column)
		}
		selected = append(selected, sqltext.QuoteName(name)+" AS "+c.name)
		plain[c.name], sourced[c.name] = value{sql: c.name}, value{sql: c.name, source: Source{Column: name, Type: c.sqlType}}
	}
	from := "SELECT " + strings.Join(selected, ", ") + " FROM "
	return output{columns: columns, all: relation{query: from + in.AllRows, known: plain}, changes: []relation{{query: from + in.ChangedRows, known: sourced, input: in}}}
}

func (w *walker) input(table Input) *Input {
	for _, in := range w.plan.Inputs {
		if in.Database == table.Database && in.Schema == table.Schema && in.Name == table.Name && in.Snapshot == table.Snapshot {
			return in
		}
	}
	table.ChangedRows, table.AllRows = fmt.Sprintf("_millrace_changed_%d_rows", len(w.plan.Inputs)), fmt.Sprintf("_millrace_all_%d_rows", len(w.plan.Inputs))
	w.plan.Inputs = append(w.plan.Inputs, &table)
	return &table
}

// through takes each relation of an operator's child to the operator's own columns.
func through(child output, columns []column, step func(relation) relation) output {
	o := output{columns: columns, all: step(child.all)}
	for _, change := range child.changes {
		o.changes = append(o.changes, step(change))
	}
	return o
}

func (w *walker) projection(expressions []syntax.Tree, child output) output {
	columns := w.columnsOf(expressions)
	targets := make([]target, len(columns))
	for i, c := range columns {
		targets[i] = target{c.name, expressions[i]}
	}
	return through(child, columns, func(r relation) relation { return w.project(r, child.columns, targets) })
}

// aggregate relies on this: a group changes only if one of its rows does.
func (w *walker) aggregate(op syntax.Tree, child output) output {
	groups := op.Parts("groups")
	columns := w.columnsOf(slices.Concat(groups, op.Parts("expressions")))
	for range op.Lists("grouping_functions") {
		columns = append(columns, w.newColumns(nil)...)
	}
	var targets []target
	for i, group := range groups {
		// A total over several groups has NULL in the place of their keys.
		if !slices.ContainsFunc(op.Lists("grouping_sets"), func(set []int) bool { return !slices.Contains(set, i) }) {
			targets = append(targets, target{columns[i].name, group})
		}
	}
	w.plan.Groups = true
	o := through(child, columns, func(r relation) relation {
		return w.group(r, child.columns, targets, "it has an aggregate over all rows")
	})
	if len(targets) == 0 {
		o.all = w.unknown() // Such an aggregate has a row even if its input has none.
	}
	return o
}

// window keeps the keys by which all of its functions are partitioned.
func (w *walker) window(functions []syntax.Tree, child output) output {
	shared := slices.DeleteFunc(functions[0].Parts("partitions"), func(key syntax.Tree) bool {
		return slices.ContainsFunc(functions, func(f syntax.Tree) bool {
			return !slices.ContainsFunc(f.Parts("partitions"), func(other syntax.Tree) bool { return identity(other, child.columns) == identity(key, child.columns) })
		})
	})
	o := w.partitioned(shared, child, true)
	o.columns = slices.Concat(child.columns, w.columnsOf(functions))
	return o
}

// partitioned is an operator that passes on its child's rows, and on which a changed row may affect any other with the same keys.
func (w *walker) partitioned(keys []syntax.Tree, child output, needsAll bool) output {
	var targets []target
	for _, key := range keys {
		targets = append(targets, target{identity(key, child.columns), key})
	}
	w.plan.Groups = true
	o := output{columns: child.columns, all: child.all}
	for _, change := range child.changes {
		grouped := w.group(change, child.columns, targets, "it has a window over all rows")
		grouped.partial = change.partial || grouped.partial && needsAll
		o.changes = append(o.changes, grouped)
	}
	return o
}

// setOperation passes each changed row on, since it can only affect rows that are equal to it.
func (w *walker) setOperation(children []output, compares bool) output {
	o := output{columns: slices.Clone(children[0].columns)}
	for i := range o.columns {
		o.columns[i].name = w.newName()
	}
	var alls []relation
	for _, child := range children {
		renamed := through(child, o.columns, func(r relation) relation { return r.renamed(child.columns, o.columns, compares) })
		alls, o.changes = append(alls, renamed.all), append(o.changes, renamed.changes...)
	}
	o.all = w.union(alls, o.columns)
	return o
}
