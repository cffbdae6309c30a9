package changes

import (
	"cmp"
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
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	changedTable = "_millrace_changed"
	// rowsTable adds rowColumns to the changed rows: which row it is, whether it was removed by an update, and whether it was added under a new key.
	rowsTable  = "temp.main._millrace_rows"
	rowColumns = "_millrace_row, _millrace_updated, _millrace_new, " + Snapshot + ", " + Copies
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
	// Keys are the columns that identify a row, if they are known. OtherKeys has those of the other tables that the script reads.
	Keys      []string
	OtherKeys map[assets.Asset][]string
	// History says that the table keeps the versions of each key.
	History bool
}

// Touched is the answer to a Scan.
type Touched struct {
	// Changed are the partitions with new or updated rows, and Reduced those that only lost rows. Both are sorted.
	Changed, Reduced []string
	// Whole says that the script also reads the table whatever the partition, or looks rows up in it as in a dimension.
	Whole bool
	// Unknown, if set, says why any partition may be touched.
	Unknown string
}

// tie selects, from a relation of changed rows, those that affect a partition.
type tie struct {
	// rows is a FROM clause. It or the condition has {partition} in it.
	rows, columns, condition string
}

type scanner struct {
	Scan
	conn *sql.Conn
	// translate gives each ducklake.<lake> in some SQL the name that the lake has on conn.
	translate func(string) string
	// key is any of the partitions, with which conditions are tried.
	key   string
	ties  []tie
	whole bool
	// unknown is as in Touched.
	unknown string
}

// flow is the changed rows on their way through a script.
type flow struct {
	// rows is a FROM item, and keys the same with only the columns that come from the table's key.
	rows, keys string
	// names are all that their columns may be called.
	names []string
	// mixed says that one row may have decided which others came out, so that no condition applies.
	mixed bool
	// joined says that they have been joined to another source, and lookup that this was as a dimension's rows.
	joined, lookup bool
}

// Run needs a connection with no open transaction, on which the script's macros are defined.
// translate gives each ducklake.<lake> in some SQL the name that the lake has there.
func (s Scan) Run(ctx context.Context, l *commit.Lake, conn *sql.Conn, translate func(string) string) (Touched, error) {
	if kind, err := l.Catalog.KindAt(ctx, s.Table, s.Through); err != nil {
		return Touched{}, err
	} else if kind == "" {
		return Touched{}, ErrNoTable
	}
	sc := &scanner{Scan: s, conn: conn, translate: translate, key: slices.Min(slices.Collect(maps.Keys(s.Seen)))}
	table := catalog.Identifier(l.Alias, s.Table.Schema, s.Table.Name)
	// The conditions are tried on no rows first, so that the changes to a table which is read whole are never read.
	err := catalog.RetryOnBusy(ctx, func() error {
		return sc.exec(ctx, `CREATE OR REPLACE TEMP TABLE %s AS SELECT 0 AS _millrace_row, false AS _millrace_updated, false AS _millrace_new, 0 AS %s, 0 AS %s, *
			FROM %s AT (VERSION => %d) LIMIT 0`, rowsTable, Snapshot, Copies, table, s.Through)
	})
	if err != nil {
		return Touched{}, err
	}
	columns, err := Columns(ctx, conn, rowsTable)
	if err != nil {
		return Touched{}, err
	}
	columns = columns[5:]
	keys, _ := s.keyAmong(columns)
	for _, step := range s.Reads {
		sc.follow(ctx, step, flow{rows: rowsTable, keys: fmt.Sprintf("(SELECT %s, %s FROM %s)", rowColumns, strings.Join(keys, ", "), rowsTable), names: namesOf(columns)})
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
	return catalog.RetryOnBusy(ctx, func() error { return s.exec(ctx, "DESCRIBE %s", s.translate(t.query(s.key))) }) == nil
}

// needs reports whether a condition binds, and uses a column of the rows.
func (s *scanner) needs(ctx context.Context, t tie) bool {
	return s.binds(ctx, t) && !s.binds(ctx, tie{rows: noColumns, condition: t.condition})
}

func (t tie) query(key string) string {
	return sqltext.WithPartition(fmt.Sprintf("SELECT %s%s FROM %s WHERE %s", rowColumns, t.columns, t.rows, t.condition), key)
}

func namesOf(columns []catalog.Column) (names []string) {
	for _, c := range columns {
		names = append(names, strings.ToLower(c.Name))
	}
	return names
}

// follow takes the rows through a step and those after it, until conditions tie them to the partition.
func (s *scanner) follow(ctx context.Context, step filters.Step, f flow) {
	alias := cmp.Or(step.Alias, "_millrace_unnamed")
	t, keys := tie{rows: f.rows + " AS " + catalog.Identifier(alias)}, f.keys+" AS "+catalog.Identifier(alias)
	fitting := func() []string {
		return slices.DeleteFunc(slices.Clone(step.Conditions), func(condition string) bool { return f.mixed || !s.needs(ctx, tie{t.rows, t.columns, condition}) })
	}
	conditions := fitting()
	if step.Alone && len(conditions) < len(step.Conditions) {
		t.columns = s.computable(ctx, step, t.rows)
		conditions = fitting()
	}
	isOwn := func(name string) bool {
		return slices.Contains(f.names, strings.TrimPrefix(name, strings.ToLower(alias)+".")) || step.Alone && slices.Contains(step.Names, name)
	}
	if t.condition = allOf(conditions); t.condition != "" {
		s.addTie(t, f)
		return
	} else if step.Unknown || slices.ContainsFunc(step.Doubts, isOwn) {
		s.unknown = unknownFilter
		return
	}
	j := s.join(ctx, step, t, keys, isOwn)
	if !f.joined {
		f.joined, f.lookup = j.others != "", j.lookup
	}
	switch lost := j.condition != "" || j.untraced; {
	case j.condition != "" && !f.mixed:
		s.addTie(j.tie, f)
	case lost && !f.lookup && !s.History:
		s.unknown = "the join that ties its rows to partitions is not understood"
	case lost || len(step.Next) == 0:
		s.whole = true
	default:
		f = s.pass(ctx, step, f, j, keys)
		for _, next := range step.Next {
			s.follow(ctx, next, f)
		}
	}
}

// addTie lets only a dimension's new rows touch a partition, which lacks them. It keeps what it saw of the others.
func (s *scanner) addTie(t tie, f flow) {
	if f.lookup {
		s.whole, t.condition = true, t.condition+" AND _millrace_new"
	}
	s.ties = append(s.ties, t)
}

// pass gives the rows that come out of a step.
func (s *scanner) pass(ctx context.Context, step filters.Step, f flow, j joined, keys string) flow {
	from := j.rows
	if step.Optional && j.others != "" {
		from = noColumns + j.others
	}
	f.rows = fmt.Sprintf("(SELECT %s%s FROM %s)", rowColumns, s.computable(ctx, step, from), j.rows)
	if !f.joined {
		f.keys = fmt.Sprintf("(SELECT %s%s FROM %s)", rowColumns, s.computable(ctx, step, keys), keys)
	}
	f.names, f.mixed = slices.Concat(f.names, step.Names), f.mixed || step.Mixes || step.Optional && j.others == ""
	if j.others != "" && slices.ContainsFunc(step.Columns, isStar) {
		columns, _ := Columns(ctx, s.conn, s.translate(sqltext.WithPartition(noColumns+j.others, s.key))) // Each of them binds.
		f.names = append(f.names, namesOf(columns)...)
	}
	return f
}

func isStar(column string) bool { return strings.HasSuffix(column, "*") }

// computable lists, each after a comma, the step's columns that need only a row of from. An aggregate does not bind
// beside the row's own columns, and nor does a column of another source.
func (s *scanner) computable(ctx context.Context, step filters.Step, from string) (columns string) {
	// Of two columns with one name the first keeps it, so none may take the place of one that is left out.
	lacksStar := false
	for _, column := range step.Columns {
		if (!lacksStar || !isStar(column)) && s.binds(ctx, tie{from, columns + ", " + column, "true"}) {
			columns += ", " + column
		} else if isStar(column) {
			lacksStar = true
		}
	}
	return columns
}

// keyAmong quotes the columns of the table's key. A table that has none, as a replace, is guessed to be keyed by its first column.
func (s Scan) keyAmong(columns []catalog.Column) (keys []string, guessed bool) {
	for _, c := range columns {
		if slices.ContainsFunc(s.Keys, func(key string) bool { return catalog.SameName(key, c.Name) }) {
			keys = append(keys, catalog.Identifier(c.Name))
		}
	}
	if len(keys) == 0 {
		return []string{catalog.Identifier(columns[0].Name)}, true
	}
	return keys, false
}

// identifyRows fills rowsTable. A removed row was updated if one that was added with it has its row id or its key.
// A key that is guessed counts only where it tells the table's rows apart.
func (s *scanner) identifyRows(ctx context.Context, table string, columns []catalog.Column) error {
	var names []string
	for _, c := range columns {
		names = append(names, catalog.Identifier(c.Name))
	}
	keys, guessed := s.keyAmong(columns)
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
		%[5]s > 0 AND NOT coalesce((%[6]s) IN (FROM _millrace_updated_keys), false) AS _millrace_new, * EXCLUDE (%[3]s) FROM %[4]s`, rowsTable, strings.Join(names, ", "), RowID, changedTable, Copies, key, Snapshot)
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
		err := s.collect(ctx, changed, withKeyColumn(fmt.Sprintf("SELECT _millrace_key, _millrace_seen, %s%s FROM %s, %s WHERE %s", rowColumns, t.columns, keysTable, t.rows, t.condition)))
		if err != nil {
			err = s.collectByLiterals(ctx, changed, t)
		}
		// The script itself binds, so the fault is in how its filter was taken out of it.
		if err != nil && duckerr.Binder.In(err.Error()) {
			return Touched{Unknown: unknownFilter}, ctx.Err()
		} else if err != nil {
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
	unseen := fmt.Sprintf("FROM (%s) WHERE %s > _millrace_seen", s.translate(pairs), Snapshot)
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
func withKeyColumn(query string) string {
	tokens, _ := sqltext.Tokenize(query) // It was made from tokens.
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
	return sqltext.Apply(query, edits)
}

const unknownFilter = "the script's filter on it is not understood"
