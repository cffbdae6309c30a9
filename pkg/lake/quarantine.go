package lake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Quarantine has a write put its bad rows in the table Table.Quarantine, in the same commit. It takes them out of the staged table.
type Quarantine struct {
	Limit assets.Quarantine
	// Rejected, if set, is a query of the bad rows that were never staged. It has a reason, and any of the columns from text to headers.
	Rejected string
	// Read counts the source's rows, of which the query may have kept few. Earlier counts the bad rows of the run's earlier writes.
	Read, Earlier int64
	// Stream says that the rows are records which come only once, so that even a replace keeps the earlier bad ones.
	Stream bool
	// Source, if set, is the SQL of a struct with any of the columns from text to headers, which says where all the rows are from.
	Source string
	// Trace, if set, is called when a staged row is bad. It names a table with the rows that the query makes of each source row alone,
	// and in SourceColumn such a struct for that source row. The name is empty if they cannot be known.
	Trace func(context.Context) (table string, err error)
}

// SourceColumn is the column of a trace that says where each row is from.
const SourceColumn = "_millrace_source"

// sourceColumns describe the file's row or the broker's record that a bad row is, or was made from.
var sourceColumns = []Column{
	{Name: "text", Type: "VARCHAR"}, {Name: "file", Type: "VARCHAR"}, {Name: "line", Type: "BIGINT"}, {Name: "source", Type: "VARCHAR"},
	{Name: "partition", Type: "INTEGER"}, {Name: "offset", Type: "BIGINT"}, {Name: "id", Type: "VARCHAR"}, {Name: "key", Type: "VARCHAR"},
	{Name: "headers", Type: "MAP(VARCHAR, VARCHAR)"},
}

// QuarantineColumns are those of a quarantine table. That of a partitioned table also has the partition's column.
func QuarantineColumns() []Column {
	return slices.Concat([]Column{{Name: "reason", Type: "VARCHAR"}}, sourceColumns,
		[]Column{{Name: "run", Type: "VARCHAR"}, {Name: "quarantined_at", Type: "TIMESTAMP WITH TIME ZONE"}})
}

func definitions(columns []Column) string {
	defined := make([]string, len(columns))
	for i, column := range columns {
		defined[i] = catalog.Identifier(column.Name) + " " + column.Type
	}
	return strings.Join(defined, ", ")
}

// isQuarantine tells a quarantine table from another of its name. Its owner may have added columns.
func isQuarantine(columns []Column) bool {
	return !slices.ContainsFunc(QuarantineColumns(), func(c Column) bool { return !slices.Contains(columns, c) })
}

// badRowsTable holds the rows that a write gives its quarantine table.
const badRowsTable = "temp.main._millrace_bad_rows"

// badRows describes badRowsTable. A write without a quarantine has nil.
type badRows struct {
	count int64
	// rejected counts those that were never staged, and whose keys are therefore not known.
	rejected int64
	// whole says that they are all that the quarantine table is to hold, in every partition.
	whole bool
}

// findBadRows fills badRowsTable, if the write has a part in a quarantine table.
func (l *Lake) findBadRows(ctx context.Context, conn *sql.Conn, w Write) (*badRows, error) {
	switch {
	case w.bad != nil:
		return w.bad, nil
	case w.Strategy == restoring:
		return l.pastBadRows(ctx, conn, w)
	case w.Quarantine == nil:
		return nil, nil
	case w.Mirror != nil:
		return nil, fmt.Errorf("%s mirrors a table, and so cannot have a quarantine", w.Table)
	}
	return l.screen(ctx, conn, w)
}

// copyBadRows has a write give its quarantine table the rows of another, such as its own past.
func copyBadRows(ctx context.Context, conn *sql.Conn, query string) (*badRows, error) {
	bad := &badRows{whole: true}
	err := catalog.RetryOnBusy(ctx, func() error {
		made, err := catalog.QueryRow(ctx, conn, "CREATE OR REPLACE TEMP TABLE "+badRowsTable+" AS "+query)
		if err == nil {
			bad.count = made.Int(0)
		} else if duckerr.InvalidQuery.In(err.Error()) { // There is no such table.
			_, err = conn.ExecContext(ctx, "CREATE OR REPLACE TEMP TABLE "+badRowsTable+" ("+definitions(QuarantineColumns())+")")
		}
		return err
	})
	return bad, err
}

// ownsQuarantine reports whether a table has a quarantine table, whatever its script now says.
func (l *Lake) ownsQuarantine(ctx context.Context, conn *sql.Conn, table Table) (owns bool, err error) {
	name := table.Quarantine()
	if kind, err := l.catalog().KindOf(ctx, name); kind != "table" {
		return false, err
	}
	err = catalog.RetryOnBusy(ctx, func() error {
		columns, err := describe(ctx, conn, catalog.Identifier(l.Alias, name.Schema, name.Name))
		owns = isQuarantine(columns)
		return err
	})
	return owns, err
}

// pastBadRows gives the rows that a restored table's quarantine had at the time, or nil if it has none now.
func (l *Lake) pastBadRows(ctx context.Context, conn *sql.Conn, w Write) (*badRows, error) {
	if owns, err := l.ownsQuarantine(ctx, conn, w.Table); !owns {
		return nil, err
	}
	then := w.restores.NamedThen.Quarantine()
	return copyBadRows(ctx, conn, fmt.Sprintf("FROM %s AT (VERSION => %d)", catalog.Identifier(l.Alias, then.Schema, then.Name), w.restores.Snapshot))
}

// quarantineWrite is a write's part in its quarantine table. It is nil for a write that has none, and then does nothing.
type quarantineWrite struct {
	target
	// kind is what had the table's name before the transaction.
	kind  string
	files *commit.NewFiles
	// added is set if the write made files, and changed if it did anything.
	added, changed bool
	// repeated counts the bad rows that the table held before.
	repeated int64
}

// beginQuarantine is called before the transaction begins.
func (l *Lake) beginQuarantine(ctx context.Context, conn *sql.Conn, attached *commit.Lake, w Write) (*quarantineWrite, error) {
	if w.bad == nil {
		return nil, nil
	}
	q := &quarantineWrite{target: target{Table: w.Table.Quarantine(), conn: conn, alias: l.Alias, request: w}}
	var err error
	if q.kind, err = l.catalog().KindOf(ctx, q.Table); err != nil {
		return nil, err
	}
	q.files = attached.TrackNewFiles(q.Table)
	return q, nil
}

func (q *quarantineWrite) stop() {
	if q != nil {
		q.files.Stop()
	}
}

func (q *quarantineWrite) hasChanged() bool { return q != nil && q.changed }

// apply gives the quarantine table the bad rows. isNew says that their table had taken no input before.
func (q *quarantineWrite) apply(ctx context.Context, isNew bool) error {
	if q == nil {
		return nil
	}
	if err := q.prepare(ctx); err != nil {
		return err
	}
	w, scope := q.request, "true"
	if w.Partition != "" && !w.Rebuild && !w.bad.whole {
		scope = q.inScope()
	}
	stream := w.Quarantine != nil && w.Quarantine.Stream
	switch properties := w.Strategy.Properties(); {
	case w.bad.whole, w.Staged != "" && (w.Rebuild || properties.Replaces && !stream):
		return q.replace(ctx, scope)
	case (properties.Appends || stream) && !w.Reloads() && !w.Loaded && !isNew:
		// The receipts keep an input from coming twice, so a row that looks like an earlier one is another. Only an offset proves otherwise.
		scope += fmt.Sprintf(` AND "offset" >= (SELECT min("offset") FROM %s)`, badRowsTable)
	}
	added, err := q.insert(ctx, q.unseenBadRows(scope))
	q.repeated = w.bad.count - added
	return err
}

// replace puts the bad rows in the place of those that meet a condition.
func (q *quarantineWrite) replace(ctx context.Context, scope string) error {
	q.repeated = q.request.bad.count
	if same, err := q.holdsBadRows(ctx, scope); err != nil || same {
		return err
	}
	unseen, err := countRows(ctx, q.conn, "("+q.unseenBadRows(scope)+")")
	if err != nil {
		return err
	}
	deleted, err := q.deleteWhere(ctx, "", scope)
	if err != nil {
		return err
	}
	q.repeated, q.rewritten, q.changed = q.repeated-unseen, deleted > 0, q.changed || deleted > 0
	_, err = q.insert(ctx, "FROM "+badRowsTable)
	return err
}

// insert takes a query of some of the bad rows.
func (q *quarantineWrite) insert(ctx context.Context, rows string) (added int64, err error) {
	if q.request.bad.count == 0 {
		return 0, nil
	}
	added, err = q.change(ctx, fmt.Sprintf("INSERT INTO %s BY NAME %s", q.sql(), rows))
	q.added, q.changed = added > 0, q.changed || added > 0
	return added, err
}

// prepare makes the table even for no rows, so that the scripts which follow it can read it.
func (q *quarantineWrite) prepare(ctx context.Context) (err error) {
	given, err := describe(ctx, q.conn, badRowsTable)
	if err != nil {
		return err
	}
	if q.kind == "" {
		q.changed = true
		return q.exec(ctx, "CREATE SCHEMA IF NOT EXISTS "+catalog.Identifier(q.alias, q.Schema), fmt.Sprintf("CREATE TABLE %s (%s)", q.sql(), definitions(given)))
	}
	if q.kind == "table" {
		if q.columns, err = describe(ctx, q.conn, q.sql()); err != nil {
			return err
		}
	}
	if !isQuarantine(q.columns) {
		return diagnostic.InvalidData.Errorf("the bad rows would go to %s, but a %s of that name exists and is not a quarantine table", q.shortName(), q.kind).
			WithFix("rename or drop it, or remove quarantine= from the materialize line").WithoutRetry()
	}
	for _, column := range given {
		if err == nil && !q.has(column.Name) {
			q.changed, err = true, q.alter(ctx, "ADD COLUMN "+definitions([]Column{column}))
		}
	}
	return err
}

// holdsBadRows ignores which run found the rows, so that a replace which finds the same ones changes nothing.
func (q *quarantineWrite) holdsBadRows(ctx context.Context, scope string) (bool, error) {
	compared := target{conn: q.conn, columns: append([]Column{{Name: "reason"}}, sourceColumns...)}
	if q.has(catalog.PartitionColumn) && (q.request.Rebuild || q.request.bad.whole) {
		size, err := countRows(ctx, q.conn, q.sql()) // They may have moved to other partitions.
		return size+q.request.bad.count == 0, err
	}
	list := columnList(compared.columns)
	return compared.sameRows(ctx, fmt.Sprintf("SELECT %s FROM %s", list, badRowsTable), fmt.Sprintf("(SELECT %s FROM %s WHERE %s)", list, q.sql(), scope))
}

// unseenBadRows is a query of the bad rows, less those that some of the table's rows already are.
func (q *quarantineWrite) unseenBadRows(among string) string {
	return fmt.Sprintf(`
		SELECT b.* EXCLUDE (_millrace_row, _millrace_copy)
		FROM (SELECT *, row(%[1]s) AS _millrace_row, row_number() OVER (PARTITION BY row(%[1]s)) AS _millrace_copy FROM %[2]s) AS b
		LEFT JOIN (SELECT row(%[1]s) AS found, count(*) AS copies FROM %[3]s WHERE %[4]s GROUP BY 1) AS t ON t.found IS NOT DISTINCT FROM b._millrace_row
		WHERE b._millrace_copy > coalesce(t.copies, 0)`, `text, file, line, source, "partition", "offset", id`, badRowsTable, q.sql(), among)
}

// addTo makes the quarantine table's changes part of a commit.
func (q *quarantineWrite) addTo(end *commit.Request) {
	if !q.hasChanged() {
		return
	}
	if q.added || q.rewritten {
		end.Files = append(end.Files, q.files)
	}
	end.Deletes = end.Deletes || q.rewritten
}

// writeBadRowsAlone is the write of a table that does not exist, and that has no good row to take its columns from.
// There is no table for a receipt to name, so the rows themselves keep a repeat from adding them again.
func (l *Lake) writeBadRowsAlone(ctx context.Context, conn *sql.Conn, w Write) (outcome Outcome, err error) {
	attached := &commit.Lake{Alias: l.Alias, Catalog: l.catalog(), Folder: l.Folder, CutOff: l.CutOff}
	q := &quarantineWrite{target: target{Table: w.Table.Quarantine(), conn: conn, alias: l.Alias, request: w}}
	if q.kind, err = l.catalog().KindOf(ctx, q.Table); err != nil {
		return Outcome{}, err
	}
	transaction := commit.Transaction{Origin: w.Origin, Lakes: []*commit.Lake{attached}, Deletes: w.bad.whole, Repeatable: true, Table: q.Table}
	transaction.Body = func(ctx context.Context) error { return q.apply(ctx, true) }
	changes, err := transaction.Run(ctx, conn)
	for _, change := range changes[l.catalog()] {
		outcome.QuarantineSnapshot = change.Snapshot
	}
	outcome.Rows.Quarantined, outcome.Rows.AlreadyQuarantined = w.bad.count, q.repeated
	return outcome, err
}

// CreateQuarantine makes a table's quarantine table, with no rows, unless it exists.
func (l *Lake) CreateQuarantine(ctx context.Context, conn *sql.Conn, origin Origin, table Table, partition string) (snapshot int64, err error) {
	w := Write{Origin: origin, Table: table, Partition: partition, Quarantine: &Quarantine{}}
	if w.bad, err = l.screen(ctx, conn, w); err != nil {
		return 0, err
	}
	outcome, err := l.writeBadRowsAlone(ctx, conn, w)
	return outcome.QuarantineSnapshot, err
}

// keptOpen gives the condition on a history table's current row t that the batch lacks its key, but a bad row may have it. It counts those rows in t.open.
func (t *target) keptOpen(ctx context.Context, b batch) (condition string, err error) {
	bad := t.request.bad
	if bad == nil || bad.count == 0 {
		return "false", nil
	}
	condition = fmt.Sprintf("NOT EXISTS (FROM %s AS m WHERE %s)", matchesTable, b.sameKey(inTable("t"), inMatches))
	if bad.rejected == 0 {
		var same, unsure []string
		for _, k := range b.keys {
			column, _ := b.column(k.name)
			given := catalog.Identifier("s", k.name)
			key := fmt.Sprintf("TRY_CAST(%s AS %s)", given, column.Type)
			same = append(same, catalog.Identifier("t", k.name)+" = "+key)
			unsure = append(unsure, fmt.Sprintf("(TRY(cast_to_type(%s, %s)) = %[2]s) IS NOT true", key, given))
		}
		// A row whose key is missing, or is itself the bad value, may stand for any key.
		condition += fmt.Sprintf(" AND (EXISTS (FROM %[1]s AS s WHERE %[2]s) OR EXISTS (FROM %[1]s AS s WHERE %[3]s))",
			screenedTable, strings.Join(same, " AND "), strings.Join(unsure, " OR "))
	}
	t.open, err = countRows(ctx, t.conn, fmt.Sprintf("(FROM %s AS t WHERE %s)", t.scope(), condition))
	return condition, err
}

// renameQuarantine gives the statements that give a table's quarantine table its new name, if it has one. It is called before the transaction begins.
func (l *Lake) renameQuarantine(ctx context.Context, conn *sql.Conn, from, to Table) ([]string, error) {
	if owns, err := l.ownsQuarantine(ctx, conn, from); !owns {
		return nil, err
	}
	from, to = from.Quarantine(), to.Quarantine()
	if kind, err := l.catalog().KindOf(ctx, to); err != nil {
		return nil, err
	} else if kind != "" {
		return nil, diagnostic.InvalidData.Errorf("there is a %s %s already", kind, to).WithFix("drop it first, or choose another name")
	}
	old := catalog.Identifier(l.Alias, from.Schema, from.Name)
	if catalog.SameName(from.Schema, to.Schema) {
		return []string{fmt.Sprintf("ALTER TABLE %s RENAME TO %s", old, catalog.Identifier(to.Name))}, nil
	}
	return []string{fmt.Sprintf("CREATE TABLE %s AS FROM %s", catalog.Identifier(l.Alias, to.Schema, to.Name), old), "DROP TABLE " + old}, nil
}
