package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/provenance"
)

// Input is one input of a table, as receipts name it.
type Input struct {
	Part     string `json:"part"`
	Input    string `json:"input"`
	Versions string `json:"versions"`
}

// Inputs lists the inputs that a load names.
func (l Load) Inputs() []Input {
	r := l.Receipt()
	inputs := append([]Input{}, l.Shadow.Inputs...)
	if l.Input != "" {
		inputs = append(inputs, Input{r.Part, r.Input, r.Versions})
	}
	for _, digest := range r.Objects {
		inputs = append(inputs, Input{r.Part, objectInput, digest})
	}
	return inputs
}

// ShadowRecords is what a shadow table has taken. In a commit's info, it has the catalog give all that to the published table.
type ShadowRecords struct {
	Inputs []Input `json:"inputs,omitempty"`
	// Partitions has the provenance of each partition but the commit's own.
	Partitions []partitionRecord `json:"partitions,omitempty"`
}

type partitionRecord struct {
	Part   string            `json:"part"`
	Record provenance.Record `json:"record"`
}

// NoteInputs records in a shadow's catalog that a load is done, even if it had no rows to write, or there is no table yet.
func (c *Catalog) NoteInputs(ctx context.Context, load Load) error {
	var values []string
	for _, input := range load.Inputs() {
		values = append(values, fmt.Sprintf("(-1, %s, %s, %s, 0)", Literal(input.Part), Literal(input.Input), Literal(input.Versions)))
	}
	if len(values) == 0 {
		return nil
	}
	return c.exec(ctx, fmt.Sprintf("INSERT INTO %s VALUES %s", c.writable("millrace_inputs"), strings.Join(values, ", ")))
}

// ReadShadow fills in a load with the inputs, the positions and the provenance of its table in this catalog, which is a shadow's.
func (c *Catalog) ReadShadow(ctx context.Context, load *Load) error {
	inputs, err := c.query(ctx, "SELECT DISTINCT part, input, versions FROM "+c.qualify("millrace_inputs"))
	if err != nil {
		return err
	}
	load.Shadow.Inputs = inputsIn(inputs)
	ranges, err := c.query(ctx, fmt.Sprintf("SELECT %s FROM %s", rangeColumns, c.qualify("millrace_positions")))
	if err != nil {
		return err
	}
	for _, r := range ranges {
		load.Ranges = append(load.Ranges, rangeOf(r))
	}
	made, err := c.Provenance(ctx)
	for key, stored := range made[load.Table] {
		if key == load.Partition {
			load.Provenance = &stored.Record
		} else {
			load.Shadow.Partitions = append(load.Shadow.Partitions, partitionRecord{indexable(key), stored.Record})
		}
	}
	return err
}

func inputsIn(rows []Row) (inputs []Input) {
	for _, r := range rows {
		inputs = append(inputs, Input{r[0], r[1], r[2]})
	}
	return inputs
}

// copyShadowInputs and copyShadowProvenance are the statements by which a trigger stores a commit's ShadowRecords, which are the values of elements.
func (c *Catalog) copyShadowInputs(field func(name string) string, elements string) string {
	return fmt.Sprintf("INSERT INTO %s SELECT (%s), %s, %s, %s, NEW.snapshot_id FROM %s", c.qualify("millrace_inputs"),
		c.tableIDQuery(field("schema"), field("table")), c.elementField("part"), c.elementField("input"), c.elementField("versions"), elements)
}

func (c *Catalog) copyShadowProvenance(field func(name string) string, elements string) string {
	return fmt.Sprintf("INSERT INTO %s SELECT (%s), %s, CAST(%s AS BIGINT), NEW.snapshot_id, %s, %s FROM %s", c.qualify("millrace_provenance"),
		c.tableIDQuery(field("schema"), field("table")), c.elementField("part"), field("sequence"), field("run"), c.elementField("record"), elements)
}

// elementField is the SQL that reads a field of an element of a list in a commit's info.
func (c *Catalog) elementField(name string) string {
	if c.postgres {
		return "(value ->> '" + name + "')"
	}
	return "json_extract(value, '$." + name + "')" // A SQLite that lacks the operator could not open the catalog.
}

// Taken is what a table's receipts say of its rows.
type Taken struct {
	// Inputs are those that changed it. A write that named none stands for itself.
	Inputs []Input
	// Inserted counts the rows that its writes added.
	Inserted int64
	// snapshots has the first that names each input.
	snapshots map[Input]int64
}

// Count says how many inputs some of those entries stand for. A commit names an object in several ways,
// and beside its own input, so of one that has only objects it can only be told that it took at least one.
func (t Taken) Count(entries []Input) (count int64, exact bool) {
	named, objects := map[int64]int64{}, map[int64]int{}
	for _, entry := range entries {
		if entry.Input == objectInput {
			objects[t.snapshots[entry]]++
		} else {
			named[t.snapshots[entry]]++
			count++
		}
	}
	exact = true
	for snapshot, names := range objects {
		if named[snapshot] == 0 {
			count, exact = count+1, exact && names == 1
		}
	}
	return count, exact
}

// Taken reads the receipts of a table that exists.
func (c *Catalog) Taken(ctx context.Context, table Table) (taken Taken, err error) {
	ours := "table_id IN (" + c.tableIDQuery(Literal(table.Schema), Literal(table.Name)) + ")"
	receipts := c.qualify("millrace_receipts")
	// A run is no input if its commit names others, or if it restored the table, whose inputs then come from before it.
	rows, err := c.query(ctx, fmt.Sprintf(`
		WITH kept AS (SELECT part, input, versions, snapshot_id FROM %[1]s WHERE %[2]s),
		written AS (SELECT part, input, versions, snapshot_id FROM %[3]s WHERE %[2]s AND inserted + updated + deleted > 0),
		made AS (SELECT min(snapshot_id) AS snapshot_id FROM %[3]s WHERE %[2]s)
		SELECT part, input, versions, min(snapshot_id) AS snapshot_id FROM (SELECT * FROM kept UNION ALL SELECT * FROM written) AS taken
		WHERE input NOT LIKE 'run:%%' OR snapshot_id NOT IN (SELECT snapshot_id FROM kept WHERE input NOT LIKE 'run:%%'
			UNION ALL SELECT snapshot_id FROM made WHERE snapshot_id > (SELECT min(snapshot_id) FROM kept))
		GROUP BY part, input, versions`, c.qualify("millrace_inputs"), ours, receipts))
	if err != nil {
		return taken, fmt.Errorf("read the inputs of %s: %w", table, err)
	}
	taken.snapshots = map[Input]int64{}
	for i, input := range inputsIn(rows) {
		taken.snapshots[input] = rows[i].Int(3)
	}
	taken.Inputs = slices.DeleteFunc(inputsIn(rows), func(input Input) bool { return input.Input == RenameInput || input.Input == handInput })
	// A renamed table has its receipts under each of its names.
	ours += " AND target = " + Literal(Identifier(table.Schema, table.Name))
	if rows, err = c.query(ctx, fmt.Sprintf("SELECT sum(inserted) FROM %s WHERE %s", receipts, ours)); err != nil {
		return taken, fmt.Errorf("read the receipts of %s: %w", table, err)
	}
	taken.Inserted = rows[0].Int(0)
	return taken, nil
}

// FirstLoad gives the size and the snapshot of the first managed write that added rows to a table, or zeros.
func (c *Catalog) FirstLoad(ctx context.Context, table Table) (size, snapshot int64, err error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT inserted, snapshot_id FROM %s WHERE table_id IN (%s) AND inserted > 0 ORDER BY snapshot_id LIMIT 1",
		c.qualify("millrace_receipts"), c.tableIDQuery(Literal(table.Schema), Literal(table.Name))))
	if err != nil || len(rows) == 0 {
		return 0, 0, err
	}
	return rows[0].Int(0), rows[0].Int(1), nil
}

// IsNamedInStoredSQL reports whether the text of a macro, or of a view other than that of its current rows, holds a table's name.
func (c *Catalog) IsNamedInStoredSQL(ctx context.Context, table Table) (bool, error) {
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT 1 FROM (SELECT "sql" FROM %s WHERE end_snapshot IS NULL AND view_name <> %s UNION ALL SELECT "sql" FROM %s) AS stored
		WHERE replace(lower("sql"), lower(%s), '') <> lower("sql") LIMIT 1`,
		c.qualify("ducklake_view"), Literal(table.Current().Name), c.qualify("ducklake_macro_impl"), Literal(table.Name)))
	return len(rows) > 0, err
}
