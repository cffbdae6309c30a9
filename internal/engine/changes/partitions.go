package changes

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	changedTable = "_millrace_changed"
	// rowsTable adds rowColumns to the changed rows: which row it is, and whether it was removed by an update.
	rowsTable  = "temp.main._millrace_rows"
	rowColumns = "_millrace_row, _millrace_updated, " + Snapshot + ", " + Copies
	// noColumns has none of the table's own.
	noColumns = "(SELECT " + rowColumns + " FROM " + rowsTable + ")"
	keysTable = "temp.main._millrace_keys"
	// keysPerQuery bounds a query that has a part for each partition.
	keysPerQuery = 100
)

// Scan asks which of a script's partitions the changes to one of its inputs touch.
type Scan struct {
	Lake string
	Range
	// Reads are the script's reads of the table.
	Reads []filters.Step
	// Seen holds, for each partition that counts, the snapshot up to which it has the changes.
	Seen map[string]int64
	// Keys are the columns that identify a row, if they are known.
	Keys []string
	// History says that the table keeps the versions of each key.
	History bool
}

// Touched is the answer to a Scan.
type Touched struct {
	// Changed are the partitions with new or updated rows, and Reduced those that only lost rows. Both are sorted.
	Changed, Reduced []string
	// Whole says that the script also reads the table whatever the partition.
	Whole bool
	// Unknown, if set, says why any partition may be touched.
	Unknown string
}

// tie selects, from a relation of changed rows, those that affect a partition.
type tie struct {
	// rows is a FROM item, and condition has {partition} in it.
	rows, columns, condition string
}

type scanner struct {
	Scan
	conn      *sql.Conn
	lakeAlias string
	// presentRows selects the whole table with the columns of rowsTable.
	presentRows string
	// key is any of the partitions, with which conditions are tried.
	key   string
	ties  []tie
	whole bool
	// unknown is as in Touched.
	unknown string
}

// Run needs a connection with no open transaction, on which the script's macros are defined.
func (s Scan) Run(ctx context.Context, l *commit.Lake, conn *sql.Conn) (Touched, error) {
	if kind, err := l.Catalog.KindAt(ctx, s.Table, s.Through); err != nil {
		return Touched{}, err
	} else if kind == "" {
		return Touched{}, ErrNoTable
	}
	sc := &scanner{Scan: s, conn: conn, lakeAlias: l.Alias, key: slices.Min(slices.Collect(maps.Keys(s.Seen)))}
	table := catalog.Identifier(l.Alias, s.Table.Schema, s.Table.Name)
	sc.presentRows = fmt.Sprintf("SELECT 0 AS _millrace_row, false AS _millrace_updated, 0 AS %s, 0 AS %s, * FROM %s", Snapshot, Copies, table)
	// The conditions are tried on no rows first, so that the changes to a table which is read whole are never read.
	err := catalog.RetryOnBusy(ctx, func() error {
		return sc.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS %s AT (VERSION => %d) LIMIT 0", rowsTable, sc.presentRows, s.Through)
	})
	if err != nil {
		return Touched{}, err
	}
	columns, err := Columns(ctx, conn, rowsTable)
	if err != nil {
		return Touched{}, err
	}
	columns = columns[4:]
	var names []string
	for _, c := range columns {
		names = append(names, strings.ToLower(c.Name))
	}
	for _, step := range s.Reads {
		sc.follow(ctx, step, rowsTable, names, false)
	}
	switch {
	case ctx.Err() != nil:
		return Touched{}, ctx.Err()
	case sc.unknown != "":
		return Touched{Unknown: sc.unknown}, nil
	case len(sc.ties) == 0:
		return Touched{Whole: true}, nil
	}
	if err = s.Stage(ctx, l, conn, changedTable); errors.Is(err, ErrExpired) || errors.Is(err, ErrMisfiled) {
		return Touched{Unknown: err.Error()}, nil
	} else if err == nil {
		err = catalog.RetryOnBusy(ctx, func() error { return sc.identifyRows(ctx, table, columns) })
	}
	if err != nil {
		return Touched{}, err
	}
	return sc.touched(ctx)
}

func (s *scanner) exec(ctx context.Context, format string, args ...any) error {
	_, err := s.conn.ExecContext(ctx, fmt.Sprintf(format, args...))
	return err
}

func (s *scanner) binds(ctx context.Context, t tie) bool {
	return s.exec(ctx, "DESCRIBE %s", t.query(s.key)) == nil
}

// needs reports whether a condition binds, and uses a column of the rows.
func (s *scanner) needs(ctx context.Context, t tie) bool {
	return s.binds(ctx, t) && !s.binds(ctx, tie{rows: noColumns, condition: t.condition})
}

func (t tie) query(key string) string {
	return fmt.Sprintf("SELECT %s%s FROM %s WHERE %s", rowColumns, t.columns, t.rows, sqltext.WithPartition(t.condition, key))
}

// follow takes the rows through a step and those after it, until conditions tie them to the partition.
// rows is empty once they have been mixed, and names are all that their columns may be called. detail is what isDetail said of an earlier step.
func (s *scanner) follow(ctx context.Context, step filters.Step, rows string, names []string, detail bool) {
	alias, columns := step.Alias, ""
	if alias == "" {
		alias = "_millrace_unnamed"
	}
	t := tie{rows: rows + " AS " + catalog.Identifier(alias)}
	fitting := func() (conditions []string) {
		for _, condition := range step.Conditions {
			if rows != "" && s.needs(ctx, tie{t.rows, t.columns, condition}) {
				conditions = append(conditions, "("+condition+")")
			}
		}
		return conditions
	}
	conditions := fitting()
	if rows != "" && (len(conditions) == 0 && len(step.Next) > 0 || step.Alone && len(conditions) < len(step.Conditions)) {
		// An aggregate does not bind beside the row's own columns, and nor does a column of another table.
		for _, column := range step.Columns {
			if s.binds(ctx, tie{t.rows, columns + ", " + column, "true"}) {
				columns += ", " + column
			}
		}
		if step.Alone {
			t.columns = columns
			conditions = fitting()
		}
	}
	doubted := func(name string) bool {
		return slices.Contains(names, strings.TrimPrefix(name, strings.ToLower(alias)+".")) || step.Alone && slices.Contains(step.Names, name)
	}
	switch {
	case len(conditions) > 0:
		t.condition = strings.Join(conditions, " AND ")
		s.ties = append(s.ties, t)
		return
	case step.Unknown || slices.ContainsFunc(step.Doubts, doubted):
		s.unknown = "the script's filter on it is not understood"
		return
	case rows != "" && !s.History:
		if detail = s.isDetail(ctx, step, t.rows, detail); detail && s.tieThroughParent(ctx, step, t.rows) {
			return
		}
	}
	if len(step.Next) == 0 {
		if s.whole = true; detail {
			s.unknown = "the join that ties its rows to partitions is not understood"
		}
	}
	if rows != "" && !step.Mixes {
		rows = fmt.Sprintf("(SELECT %s%s FROM %s)", rowColumns, columns, t.rows)
	} else {
		rows = ""
	}
	for _, next := range step.Next {
		s.follow(ctx, next, rows, slices.Concat(names, step.Names), detail)
	}
}

// identifyRows fills rowsTable. A removed row was updated if one that was added with it has its row id or its key.
// A replace keeps no ids and has no key, so the first column stands in where it tells the table's rows apart.
func (s *scanner) identifyRows(ctx context.Context, table string, columns []catalog.Column) error {
	var names, keys []string
	for _, c := range columns {
		if names = append(names, catalog.Identifier(c.Name)); slices.ContainsFunc(s.Keys, func(key string) bool { return catalog.SameName(key, c.Name) }) {
			keys = append(keys, catalog.Identifier(c.Name))
		}
	}
	guessed := len(keys) == 0
	if guessed {
		keys = names[:1]
	}
	key := strings.Join(keys, ", ") + ", " + Snapshot
	err := s.exec(ctx, `CREATE OR REPLACE TEMP TABLE _millrace_updated_keys AS
		SELECT %[2]s FROM %[1]s WHERE %[3]s > 0 INTERSECT SELECT %[2]s FROM %[1]s WHERE %[3]s < 0`, changedTable, key, Copies)
	if err != nil {
		return err
	}
	if count, err := catalog.QueryRow(ctx, s.conn, "SELECT count(*) FROM _millrace_updated_keys"); err != nil {
		return err
	} else if guessed && count.Int(0) > 0 {
		err = s.exec(ctx, `DELETE FROM _millrace_updated_keys WHERE %[1]s IS NULL OR %[1]s IN (
			SELECT %[1]s FROM %[2]s WHERE %[1]s IN (SELECT %[1]s FROM _millrace_updated_keys) GROUP BY 1 HAVING count(*) > 1)`, keys[0], table)
		if err != nil {
			return err
		}
	}
	return s.exec(ctx, `CREATE OR REPLACE TEMP TABLE %[1]s AS SELECT md5_number(CAST(to_json(row(%[2]s)) AS VARCHAR)) AS _millrace_row,
		coalesce((%[3]s, %[7]s) IN (SELECT %[3]s, %[7]s FROM %[4]s WHERE %[3]s IS NOT NULL AND %[5]s > 0), false) OR coalesce((%[6]s) IN (FROM _millrace_updated_keys), false) AS _millrace_updated,
		* EXCLUDE (%[3]s) FROM %[4]s`, rowsTable, strings.Join(names, ", "), RowID, changedTable, Copies, key, Snapshot)
}

func (s *scanner) touched(ctx context.Context) (Touched, error) {
	type partition struct {
		Key  string `json:"key"`
		Seen int64  `json:"seen"`
	}
	var partitions []partition
	for key, seen := range s.Seen {
		partitions = append(partitions, partition{key, seen})
	}
	list, _ := json.Marshal(partitions) // It holds only text and numbers.
	_, err := s.conn.ExecContext(ctx, "CREATE TEMP TABLE "+keysTable+` AS SELECT p.key AS _millrace_key, p.seen AS _millrace_seen
		FROM unnest(from_json(?::VARCHAR, '[{"key": "VARCHAR", "seen": "BIGINT"}]')) AS list(p)`, string(list))
	if err != nil {
		return Touched{}, err
	}
	changed := map[string]bool{}
	for _, t := range s.ties {
		// One join serves all partitions. But a literal takes any type, and a column of text does not.
		err := s.collect(ctx, changed, fmt.Sprintf("SELECT _millrace_key, _millrace_seen, %s%s FROM %s, %s WHERE %s", rowColumns, t.columns, t.rows, keysTable, withKeyColumn(t.condition)))
		if err != nil {
			err = s.collectByLiterals(ctx, changed, t)
		}
		if err != nil {
			cause, _, _ := strings.Cut(err.Error(), "\n")
			return Touched{Unknown: "the script's filter fails on its changed rows: " + cause}, ctx.Err()
		}
	}
	found := Touched{Whole: s.whole}
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		if changed[key] {
			found.Changed = append(found.Changed, key)
		} else {
			found.Reduced = append(found.Reduced, key)
		}
	}
	return found, nil
}

func (s *scanner) collectByLiterals(ctx context.Context, changed map[string]bool, t tie) error {
	for keys := range slices.Chunk(slices.Sorted(maps.Keys(s.Seen)), keysPerQuery) {
		var parts []string
		for _, key := range keys {
			parts = append(parts, fmt.Sprintf("SELECT %s AS _millrace_key, %d AS _millrace_seen, %s FROM (%s)", catalog.Literal(key), s.Seen[key], rowColumns, t.query(key)))
		}
		if err := s.collect(ctx, changed, strings.Join(parts, " UNION ALL ")); err != nil {
			return err
		}
	}
	return nil
}

// collect notes the partitions in a query of partitions and their rows, and whether each did more than lose rows.
func (s *scanner) collect(ctx context.Context, changed map[string]bool, pairs string) error {
	unseen := fmt.Sprintf("FROM (%s) WHERE %s > _millrace_seen", pairs, Snapshot)
	if !s.EachCommit && len(s.Cuts) > 0 {
		// A partition that saw neither the coming of a row nor its going is not touched.
		unseen = fmt.Sprintf(`FROM (SELECT _millrace_key, sum(%[1]s) AS %[1]s, bool_or(_millrace_updated) AS _millrace_updated %[2]s
			GROUP BY _millrace_key, _millrace_row HAVING sum(%[1]s) <> 0)`, Copies, unseen)
	}
	rows, err := catalog.QueryRows(ctx, s.conn, fmt.Sprintf("SELECT _millrace_key, bool_or(%s > 0 OR _millrace_updated) %s GROUP BY 1", Copies, unseen))
	for _, r := range rows {
		changed[r[0]] = changed[r[0]] || r[1] == "true"
	}
	return err
}

// withKeyColumn puts the column of keys in the place of each {partition}.
func withKeyColumn(condition string) string {
	tokens, _ := sqltext.Tokenize(condition) // It was made from tokens.
	var edits []sqltext.Edit
	for i, token := range tokens {
		value, end := "_millrace_key", i+3
		if token.Kind == sqltext.String && strings.Contains(token.Text, assets.PartitionToken) {
			value, end = "("+strings.ReplaceAll(sqltext.QuoteString(token.Value()), assets.PartitionToken, "' || _millrace_key || '")+")", i+1
		} else if !tokens.IsPartition(i) {
			continue
		}
		if before := tokens.At(i - 1); before.Is("DATE", "TIMESTAMP", "TIMESTAMPTZ") {
			edits = append(edits, tokens[i-1:end].Replace(fmt.Sprintf(" CAST(%s AS %s) ", value, before.Text)))
		} else {
			edits = append(edits, tokens[i:end].Replace(" "+value+" "))
		}
	}
	return sqltext.Apply(condition, edits)
}
