// Package incremental decides how much of a replace's table a run must compute: the slice that its inputs' changes reach, or all of it.
package incremental

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine/changes"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/logicalplan"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// Past these, reading the changes costs more than it saves.
const (
	// FewestRows is the least that the inputs must have together.
	FewestRows = 50_000
	// mostChanged is the share of those rows that may have been added or removed.
	mostChanged = 0.1
	// mostSpread is the share that may lie in the row groups of removed rows, if that is over a few row groups.
	mostSpread, fewRowGroups = 0.5, 4
)

// Options are what is known before a query is planned.
type Options struct {
	// Obstacle, if set, says why the script is never refreshed incrementally.
	Obstacle string
	// Rebuild, if set, says why this run is not.
	Rebuild string
	// WhateverTheCost leaves out the tests of whether it pays.
	WhateverTheCost bool
}

// Lake is one that the run's transaction reads.
type Lake struct {
	*commit.Lake
	Name     string
	Snapshot int64
}

// Refresh is one run of a replace.
type Refresh struct {
	Options
	// Conn has run the script's setup, in a transaction that is still open.
	Conn *sql.Conn
	// Query is the script's, with no parameter.
	Query string
	// Reads are the tables and views that the script names.
	Reads []assets.Asset
	// Lakes are by the lower-case names under which they are attached.
	Lakes map[string]Lake
	// Table, in Target, is the one that is written, and Record the provenance that it will get.
	Target Lake
	Table  catalog.Table
	Record provenance.Record
}

// Decision is what a run computes.
type Decision struct {
	// Reason says why, as a clause.
	Reason string
	// Plan goes into the provenance.
	Plan *provenance.Plan
	// Slice is nil if that is the whole table.
	Slice *lake.Slice
	// Narrowed holds, for some inputs, a query for the only rows of them that the slice needs.
	Narrowed map[assets.Asset]string
}

// rebuild is an error that is a reason to compute the whole table.
type rebuild string

func (r rebuild) Error() string { return string(r) }

func rebuildf(format string, args ...any) error { return rebuild(fmt.Sprintf(format, args...)) }

// input is a table that the plan reads.
type input struct {
	*logicalplan.Input
	lake  Lake
	asset assets.Asset
	delta *changes.Delta
	// changed counts its rows in the table ChangedRows.
	changed int64
}

func (in *input) table() catalog.Table { return catalog.Table{Schema: in.Schema, Name: in.Name} }

func (in *input) sql() string { return catalog.Identifier(in.Database, in.Schema, in.Name) }

// Decide may leave temporary tables, which the slice's condition reads. Beside an error, the decision has a plan if the error came after that.
func (r Refresh) Decide(ctx context.Context) (d Decision, err error) {
	if err = r.decide(ctx, &d); err == nil {
		return d, nil
	}
	if reason, isRebuild := errors.AsType[rebuild](err); isRebuild {
		return Decision{Reason: string(reason), Plan: d.Plan}, nil
	}
	return Decision{Plan: d.Plan}, err
}

func (r Refresh) decide(ctx context.Context, d *Decision) error {
	// Most tables are small, and are spared the planning.
	size, err := r.sizeOf(ctx, r.Reads)
	if err != nil {
		return err
	}
	plan, inputs, err := r.plan(ctx)
	if err != nil {
		return err
	}
	if size < 0 {
		var tables []assets.Asset
		for _, in := range inputs {
			tables = append(tables, in.asset)
		}
		if size, err = r.sizeOf(ctx, tables); err != nil {
			return err
		}
	}
	if d.Plan, err = r.describe(ctx, plan, inputs); err != nil {
		return err
	}
	base, err := r.base(ctx, d.Plan)
	if err != nil {
		return err
	}
	if err := r.readChanges(ctx, base.Plan, inputs, size); err != nil {
		return err
	}
	d.Slice, d.Reason = &lake.Slice{Since: base.Snapshot, Condition: "false"}, "no input has changed in a column that it reads"
	var counts []string
	for _, in := range inputs {
		if in.changed > 0 {
			counts = append(counts, fmt.Sprintf("%d of %s", in.changed, in.asset))
		}
	}
	if len(counts) > 0 {
		d.Reason = "only the rows that its inputs gained or lost were followed: " + strings.Join(counts, ", ")
		d.Slice.Condition, d.Narrowed, err = r.slice(ctx, plan, inputs)
	}
	return err
}

// sizeOf counts the rows of tables, and gives -1 if there is none, or one is a view. It refuses too few.
func (r Refresh) sizeOf(ctx context.Context, tables []assets.Asset) (size int64, err error) {
	if len(tables) == 0 {
		return -1, nil
	}
	byLake := map[*catalog.Catalog][]catalog.Table{}
	for _, table := range tables {
		name, schema, own := table.Table()
		var c *catalog.Catalog
		for _, l := range r.Lakes {
			if l.Name == name {
				c = l.Catalog
			}
		}
		if c == nil {
			return -1, nil
		}
		byLake[c] = append(byLake[c], catalog.Table{Schema: schema, Name: own})
	}
	for c, some := range byLake {
		counts, err := c.StoredRows(ctx, some)
		if err != nil || slices.Contains(counts, -1) {
			return -1, err
		}
		for _, count := range counts {
			size += count
		}
	}
	if size < FewestRows && !r.WhateverTheCost {
		return size, rebuildf("its inputs are small, with under %d rows", FewestRows)
	}
	return size, nil
}

func (r Refresh) plan(ctx context.Context) (plan *logicalplan.Plan, inputs []*input, err error) {
	var serialized string
	if err := r.Conn.QueryRowContext(ctx, logicalplan.Serialize, r.Query).Scan(&serialized); err != nil {
		return nil, nil, err
	}
	if plan, err = logicalplan.Parse(serialized); err != nil {
		return nil, nil, rebuild(err.Error())
	}
	for _, read := range plan.Inputs {
		l, known := r.Lakes[strings.ToLower(read.Database)]
		in := &input{Input: read, lake: l, asset: assets.NewTable(assets.Lake, l.Name, read.Schema, read.Name)}
		switch {
		case !known:
			return nil, nil, rebuildf("it reads %s, which is not a present table of a lake", read.Name)
		case read.Snapshot != l.Snapshot:
			return nil, nil, rebuildf("it reads an earlier version of %s", in.asset)
		}
		inputs = append(inputs, in)
	}
	return plan, inputs, nil
}

// describe gives what the next run will start from.
func (r Refresh) describe(ctx context.Context, plan *logicalplan.Plan, inputs []*input) (*provenance.Plan, error) {
	// Another DuckDB may compute other values from the same plan, and so may other settings, which a variable can give.
	settings, err := catalog.QueryRow(ctx, r.Conn, "SELECT current_setting('TimeZone'), current_setting('Calendar'), current_setting('ieee_floating_point_ops')")
	if err != nil {
		return nil, err
	}
	described := &provenance.Plan{Hash: strings.Join(append(settings, extensions.DuckDBVersion, plan.Hash), " "), Lakes: map[string]jobs.Snapshot{}}
	for _, in := range inputs {
		snapshot := jobs.Snapshot{ID: in.lake.Snapshot}
		if _, done := described.Lakes[in.lake.Name]; done {
			continue
		}
		if in.lake.Name != r.Target.Name {
			if snapshot.Time, err = in.lake.Catalog.TimeOf(ctx, snapshot.ID); err != nil {
				return nil, err
			}
		}
		described.Lakes[in.lake.Name] = snapshot
	}
	return described, nil
}

// base is the table's last write, if that computed the same query.
func (r Refresh) base(ctx context.Context, plan *provenance.Plan) (provenance.Stored, error) {
	if r.Rebuild != "" {
		return provenance.Stored{}, rebuild(r.Rebuild)
	}
	base, err := r.Target.Catalog.ProvenanceAt(ctx, r.Table, math.MaxInt64)
	differs := provenance.Compare(assets.Asset{}, base, provenance.Present{Definition: r.Record.Definition, Arguments: []string{r.Record.Arguments}, Shape: r.Record.Shape})
	switch {
	case err != nil:
	case base.Run == "" || base.Assumed:
		err = rebuild("it has no earlier run to start from")
	case differs.Definition || differs.Shape:
		err = rebuild("its script has been edited")
	case differs.Arguments:
		err = rebuild("it has other arguments than in its last run")
	case base.Plan == nil:
		err = rebuild("its last run left no plan to start from")
	case base.Plan.Hash != plan.Hash:
		err = rebuild("a view, a variable, a setting or an input's columns have changed")
	}
	return base, err
}

// readChanges stages the changed rows of each input, unless they are too many, too scattered or not known.
func (r Refresh) readChanges(ctx context.Context, base *provenance.Plan, inputs []*input, size int64) error {
	for _, in := range inputs {
		if err := r.findChanges(ctx, base.Lakes[in.lake.Name], in); err != nil {
			return err
		}
	}
	changed := slices.DeleteFunc(slices.Clone(inputs), func(in *input) bool { return in.delta == nil })
	err := r.checkCost(changed, size)
	for i := 0; err == nil && i < len(changed); i++ {
		err = unknownChanges(changed[i], changed[i].delta.Locate(ctx))
	}
	if err == nil {
		err = r.checkCost(changed, size)
	}
	for i := 0; err == nil && i < len(changed); i++ {
		in := changed[i]
		if in.changed, err = in.delta.Stage(ctx, in.Columns); err == nil && in.changed > 0 && in.Obstacle != "" {
			err = rebuildf("%s has changed, and %s", in.asset, in.Obstacle)
		}
	}
	return err
}

func (r Refresh) findChanges(ctx context.Context, seen jobs.Snapshot, in *input) error {
	if !seen.Time.IsZero() {
		if chain, err := in.lake.Catalog.Chain(ctx, []jobs.Snapshot{seen}); err != nil {
			return err
		} else if !chain.Has(seen) {
			return rebuildf("the lake %s has lost the snapshot that its last run read", in.lake.Name)
		}
	}
	if seen.ID == 0 || seen.ID > in.lake.Snapshot {
		return rebuildf("its last run read another state of the lake %s", in.lake.Name)
	} else if seen.ID == in.lake.Snapshot {
		return nil
	}
	var err error
	in.delta, err = changes.Range{Table: in.table(), After: seen.ID, Through: in.lake.Snapshot}.Delta(ctx, in.lake.Lake, r.Conn, in.ChangedRows)
	if i := slices.IndexFunc(in.AllColumns, changes.IsVirtualColumn); err == nil && in.delta != nil && i >= 0 {
		return rebuildf("the changes to %s cannot be read, since its column %s hides DuckLake's", in.asset, in.AllColumns[i])
	}
	return unknownChanges(in, err)
}

func unknownChanges(in *input, err error) error {
	if errors.Is(err, changes.ErrExpired) || errors.Is(err, changes.ErrMisfiled) || errors.Is(err, changes.ErrRedefined) {
		return rebuildf("the changes to %s are not known, since %v", in.asset, err)
	}
	return err
}

func (r Refresh) checkCost(changed []*input, size int64) error {
	var rows, spread int64
	for _, in := range changed {
		rows, spread = rows+in.delta.Rows, spread+in.delta.Spread
	}
	switch {
	case r.WhateverTheCost:
	case float64(rows) > mostChanged*float64(size):
		return rebuildf("the change is large: its inputs gained or lost at least %d rows", rows)
	case float64(spread) > mostSpread*float64(size) && spread > fewRowGroups*changes.RowGroup:
		return rebuild("the change is scattered over most of its inputs' row groups")
	}
	return nil
}
