package lake

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// screenedTable holds the bad rows that were taken out of the staged table, with the column _millrace_reason.
	screenedTable = "temp.main._millrace_screened"
	// listedBadRows is how many a refusal shows.
	listedBadRows = 20
)

// screening takes the bad rows out of a write's staged table. It comes before the transaction, whose own checks
// still fail the write if the table or a test's reference has changed meanwhile.
type screening struct {
	// target has no columns if the table does not exist.
	*target
	staged string
	given  []Column
	moved  int64
}

// screen fills badRowsTable, and fails if that is more than the write's limit allows.
func (l *Lake) screen(ctx context.Context, conn *sql.Conn, w Write) (bad *badRows, err error) {
	s := &screening{target: l.target(conn, w, catalog.TableState{}), staged: catalog.Identifier("temp", "main", w.Staged)}
	columns := definitions(QuarantineColumns())
	if w.Partition != "" {
		columns += fmt.Sprintf(", %s VARCHAR", catalog.Identifier(catalog.PartitionColumn))
	}
	if err := s.exec(ctx, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s (%s)", badRowsTable, columns)); err != nil {
		return nil, err
	}
	bad = &badRows{}
	if w.Quarantine.Rejected != "" {
		if bad.rejected, err = s.addBadRows(ctx, w.Quarantine.Rejected); err != nil {
			return nil, err
		}
	}
	var good int64
	if w.Staged != "" {
		if good, err = s.screenStaged(ctx, l.catalog()); err != nil {
			return nil, err
		}
	}
	bad.count = bad.rejected + s.moved
	q := w.Quarantine
	if all := max(q.Read, good+bad.count); !q.Limit.Allows(q.Earlier+bad.count, all) {
		return nil, s.refusal(ctx, fmt.Sprintf("%d of %s are bad, which is more than %s allows", q.Earlier+bad.count, counted(all, "row"), q.Limit),
			"correct the rows or the query, or raise the limit")
	}
	if good == 0 && bad.count > 0 && s.size != 0 && w.Staged != "" && w.Strategy.Properties().Replaces && !w.Force && !q.Stream {
		return nil, s.refusal(ctx, "every row is bad, so the replace would leave no row",
			"correct the rows or the query; or, if that is meant, skip this run if it blocks its inbox, and then run again with --force")
	}
	return bad, nil
}

// screenStaged counts the rows that remain.
func (s *screening) screenStaged(ctx context.Context, c *catalog.Catalog) (good int64, err error) {
	state, err := c.ReadState(ctx, s.request.load())
	if s.size = state.Size; err == nil && state.TableID != "" && !s.request.Rebuild {
		err = catalog.RetryOnBusy(ctx, func() error { return s.inspect(ctx) })
	}
	if err == nil {
		s.given, err = describe(ctx, s.conn, s.staged)
	}
	if err == nil {
		err = s.exec(ctx, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS SELECT *, '' AS _millrace_reason FROM %s LIMIT 0", screenedTable, s.staged))
	}
	if err == nil {
		err = s.screenValues(ctx)
	}
	if err == nil {
		err = s.screenTests(ctx)
	}
	if err == nil && s.moved > 0 {
		err = s.addScreened(ctx)
	}
	if err != nil {
		return 0, err
	}
	good, err = countRows(ctx, s.conn, s.staged)
	return good, err
}

// screenValues takes out the rows with a value that no lake can store, or that does not fit the table's column.
func (s *screening) screenValues(ctx context.Context) error {
	takesColumns := s.request.Strategy.Properties().Replaces && s.request.Partition == ""
	for _, given := range s.given {
		name := catalog.Identifier(given.Name)
		for _, check := range limitChecks(sqltype.Parse(given.Type), name, 0) {
			if err := s.move(ctx, check.exceeded, valueReason(given, ", but "+check.rule)); err != nil {
				return err
			}
		}
		i := slices.IndexFunc(s.columns, func(c Column) bool { return catalog.SameName(c.Name, given.Name) })
		if i < 0 || takesColumns || s.columns[i].Type == given.Type || s.isGenerated(given) {
			continue
		}
		staged, err := normalise(ctx, s.conn, s.staged, given)
		if err != nil {
			return err
		}
		var condition string
		err = catalog.RetryOnBusy(ctx, func() (err error) {
			condition, err = s.misfits(ctx, staged, s.columns[i])
			return err
		})
		if err == nil && condition != "" {
			err = s.move(ctx, condition, valueReason(given, ", which does not fit its type "+s.columns[i].Type))
		}
		// Where there is no such cast the fault is the column's, and the write says so.
		if err != nil && !duckerr.Binder.In(err.Error()) {
			return err
		}
	}
	return nil
}

// valueReason is the SQL of a reason that quotes a column's value.
func valueReason(column Column, rest string) string {
	return fmt.Sprintf("concat(%s, coalesce(left(CAST(%s AS VARCHAR), %d), 'NULL'), %s)",
		catalog.Literal(fmt.Sprintf("column %q has the value ", column.Name)), catalog.Identifier(column.Name), exampleLength, catalog.Literal(rest))
}

// screenTests takes out the rows that fail a test of single rows. A row that refers to such a row of its own table goes too.
func (s *screening) screenTests(ctx context.Context) error {
	for again := true; again; {
		before, refersToItself := s.moved, false
		for _, test := range s.request.Tests {
			if !test.TestsEachRow() {
				continue
			}
			i := slices.IndexFunc(s.given, func(c Column) bool { return catalog.SameName(c.Name, test.Columns[0]) })
			if i < 0 {
				continue
			}
			refersToItself = refersToItself || s.isOwnTable(test)
			err := s.move(ctx, s.failing(test, s.given[i]), valueReason(s.given[i], ", which fails the data test "+test.Name()))
			// The write says what is wrong with a test that cannot run.
			if err != nil && !duckerr.InvalidQuery.In(err.Error()) {
				return err
			}
		}
		again = refersToItself && s.moved > before
	}
	return nil
}

func (s *screening) isOwnTable(test Test) bool {
	return test.Type == "relationships" && catalog.SameName(test.SQL, s.sql())
}

// failing is the condition on a staged row that it fails the test.
func (s *screening) failing(test Test, column Column) string {
	name := catalog.Identifier(column.Name)
	switch test.Type {
	case "not_null":
		return name + " IS NULL"
	case "accepted_values":
		return fmt.Sprintf("%s IS NOT NULL AND NOT %s", name, isAmong(column, test.Values))
	}
	keysOf := func(rows string) string {
		return fmt.Sprintf("SELECT r.%s AS _millrace_key FROM %s AS r", catalog.Identifier(test.To.Name), rows)
	}
	keys := keysOf(test.SQL)
	if s.isOwnTable(test) {
		// The rows that will be there are the staged ones, and those that the write leaves.
		switch replaces := s.request.Strategy.Properties().Replaces; {
		case s.columns == nil, replaces && s.request.Partition == "":
			keys = keysOf(s.staged)
		case replaces:
			keys += " WHERE NOT " + s.inScope() + " UNION ALL " + keysOf(s.staged)
		default:
			keys += " UNION ALL " + keysOf(s.staged)
		}
	}
	return fmt.Sprintf("%s IS NOT NULL AND NOT EXISTS (FROM (%s) WHERE _millrace_key = %[1]s)", name, keys)
}

// move takes out the staged rows that meet a condition. It uses one transaction, so that both statements see the same lake.
func (s *screening) move(ctx context.Context, condition, reason string) error {
	return catalog.RetryOnBusy(ctx, func() error {
		if err := s.exec(ctx, "BEGIN"); err != nil {
			return err
		}
		moved, err := s.change(ctx, fmt.Sprintf("INSERT INTO %s SELECT *, %s FROM %s WHERE %s", screenedTable, reason, s.staged, condition))
		if err == nil && moved > 0 {
			err = s.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s", s.staged, condition))
		}
		if err != nil {
			commit.Rollback(ctx, s.conn)
			return err
		}
		s.moved += moved
		return s.exec(ctx, "COMMIT")
	})
}

// addBadRows completes a query's rows with what the write knows of them.
func (s *screening) addBadRows(ctx context.Context, query string) (int64, error) {
	values := fmt.Sprintf("%s AS run, now() AS quarantined_at", catalog.Literal(s.request.Origin.Run))
	if s.request.Partition != "" {
		values += fmt.Sprintf(", %s AS %s", catalog.Literal(s.request.Partition), catalog.Identifier(catalog.PartitionColumn))
	}
	return s.change(ctx, fmt.Sprintf("INSERT INTO %s BY NAME SELECT *, %s FROM (%s)", badRowsTable, values, query))
}

// addScreened gives each screened row its source. One whose source has no known text has its own values as that.
func (s *screening) addScreened(ctx context.Context) error {
	rows, err := s.withSources(ctx)
	if err != nil {
		return err
	}
	fields := make([]string, len(s.given))
	for i, column := range s.given {
		fields[i] = fmt.Sprintf("%[1]s := %[1]s", catalog.Identifier(column.Name))
	}
	_, err = s.addBadRows(ctx, fmt.Sprintf(`SELECT * EXCLUDE (own) REPLACE (coalesce(text, own) AS text) FROM (
		SELECT _millrace_reason AS reason, CAST(to_json(struct_pack(%s)) AS VARCHAR) AS own,
			unnest(coalesce(CAST(%s AS %s), CAST(%s AS %[3]s))) FROM (%[5]s))`,
		strings.Join(fields, ", "), SourceColumn, "STRUCT("+definitions(sourceColumns)+")", cmp.Or(s.request.Quarantine.Source, "NULL"), rows))
	return err
}

// withSources is a query of the screened rows with SourceColumn. It finds them in the trace by their values, but for those that
// differ between two evaluations, as the time does. Where more traced rows than bad ones have those values, the source stays unknown.
func (s *screening) withSources(ctx context.Context) (query string, err error) {
	untraced, trace := fmt.Sprintf("SELECT *, NULL AS %s FROM %s", SourceColumn, screenedTable), ""
	if s.request.Quarantine.Trace != nil {
		trace, err = s.request.Quarantine.Trace(ctx)
	}
	if err != nil || trace == "" {
		return untraced, err
	}
	var stable []Column
	for _, column := range s.given {
		differing, err := catalog.QueryRows(ctx, s.conn, fmt.Sprintf("SELECT 1 FROM %s AS s ANTI JOIN %s AS t ON hash(s.%s) = hash(t.%[3]s) LIMIT 1",
			screenedTable, trace, catalog.Identifier(column.Name)))
		if err != nil && !duckerr.Binder.In(err.Error()) {
			return "", err
		} else if err == nil && len(differing) == 0 {
			stable = append(stable, column)
		}
	}
	if len(stable) == 0 {
		return untraced, nil
	}
	numbered := func(table, condition string) string {
		return fmt.Sprintf(`(SELECT *, row_number() OVER alike AS _millrace_copy, count(*) OVER alike AS _millrace_copies
			FROM (SELECT *, hash(%s) AS _millrace_hash FROM %s) WHERE %s WINDOW alike AS (PARTITION BY _millrace_hash))`, columnList(stable), table, condition)
	}
	return fmt.Sprintf("SELECT s.*, t.%s FROM %s AS s LEFT JOIN %s AS t USING (_millrace_hash, _millrace_copy, _millrace_copies)", SourceColumn,
		numbered(screenedTable, "true"), numbered(trace, fmt.Sprintf("_millrace_hash IN (SELECT hash(%s) FROM %s)", columnList(stable), screenedTable))), nil
}

// refusal lists the first bad rows.
func (s *screening) refusal(ctx context.Context, cause, fix string) error {
	rows, err := catalog.QueryRows(ctx, s.conn, fmt.Sprintf(`
		SELECT concat_ws(': ', nullif(concat_ws(' ', file, 'line ' || line, source, 'partition ' || "partition", 'offset ' || "offset", 'id ' || id), ''), reason)
		FROM %s ORDER BY file, line, source, "partition", "offset", 1 LIMIT %d`, badRowsTable, listedBadRows))
	if err != nil {
		return err
	}
	return diagnostic.InvalidData.Errorf("%s:\n  %s", cause, strings.Join(slices.Concat(rows...), "\n  ")).WithFixf("%s; %s is as it was", fix, s.shortName())
}

// misfits gives the condition on a staged row that its value does not fit the table's column. It is empty if all fit, or if the write will change the column for them.
func (s *screening) misfits(ctx context.Context, staged batchColumn, column Column) (string, error) {
	stored, given := batchColumn{column, catalog.Identifier(column.Name)}, valuesOf(s.staged, staged)
	w := s.widening(column.Name)
	wider, cast, err := w.widen(ctx, stored.value, valuesOf(s.sql(), stored), given)
	if err == nil && cast.Text != staged.Type {
		staged, err = staged.withValue(ctx, s.conn, s.staged, castAsPrinted(staged.value, given.Type, cast))
	}
	if err != nil {
		return "", err
	}
	if _, loss, err := s.convert(ctx, s.staged, staged, wider.Text); err != nil || loss == "" {
		return "", err
	}
	if s.syncs() {
		if _, loss, err := s.convert(ctx, s.sql(), stored, staged.Type); err != nil || loss == "" {
			return "", err
		}
	}
	if staged, err = staged.withValue(ctx, s.conn, s.staged, asJSONWhereUntyped(staged.value, sqltype.Parse(staged.Type), wider, 0)); err != nil {
		return "", err
	}
	return changesInCast(staged, wider.Text), nil
}
