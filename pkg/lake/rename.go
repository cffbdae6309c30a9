package lake

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Rename gives a table another name in one commit, together with its view of current rows, its quarantine table and all that it has taken.
// DuckLake cannot move a table to another schema, so there its rows are copied. conn must have no open transaction.
func (l *Lake) Rename(ctx context.Context, conn *sql.Conn, origin Origin, from, to Table) (Outcome, error) {
	r := renaming{lake: l, conn: conn, origin: origin, from: from, to: to}
	for {
		start := time.Now()
		outcome, done, err := r.try(ctx)
		switch {
		case done:
			return outcome, nil
		case err == nil:
			// The next try finds the commit's receipt, and describes it.
		case !catalog.IsCommitError(err) && !catalog.IsBusy(err):
			return Outcome{}, err
		case !r.retries.Again(ctx, start):
			return Outcome{}, fmt.Errorf("rename %s: %w", from, cmp.Or(ctx.Err(), err))
		}
	}
}

// renaming carries one rename through its tries.
type renaming struct {
	lake     *Lake
	conn     *sql.Conn
	origin   Origin
	from, to Table
	retries  catalog.Retries
}

func (r *renaming) state(ctx context.Context, table Table) (state catalog.TableState, err error) {
	err = r.retries.RetryRead(ctx, func() (err error) {
		state, err = r.lake.catalog().ReadState(ctx, catalog.Load{Origin: r.origin, Table: table, Input: catalog.RenameInput, Reloads: true, MayHaveView: true})
		return err
	})
	return state, err
}

// try commits the rename, unless the receipts show that it is done.
func (r *renaming) try(ctx context.Context) (outcome Outcome, done bool, err error) {
	unlock, err := r.lake.catalog().LockWriters(ctx, r.retries)
	if err != nil {
		return outcome, false, err
	}
	defer unlock()
	taken, err := r.state(ctx, r.to)
	if err != nil {
		return outcome, false, err
	} else if taken.Earlier != nil {
		outcome = Outcome{Snapshot: taken.LastChange, LastChange: taken.LastChange, Size: taken.Size, HasCurrentView: taken.CurrentView == "view"}
		moved, err := r.lake.ownsQuarantine(ctx, r.conn, r.to)
		if moved {
			outcome.QuarantineSnapshot = taken.LastChange
		}
		return outcome, err == nil, err
	}
	state, err := r.state(ctx, r.from)
	switch {
	case err != nil:
	case state.TableID == "":
		err = diagnostic.InvalidData.Errorf("there is no table %s", r.from).WithFix("`millrace query \"SHOW ALL TABLES\"` lists the tables")
	case taken.TableID != "":
		err = diagnostic.InvalidData.Errorf("there is a table %s already", r.to).WithFix("drop it or rename it first, or choose another name")
	case state.CurrentView == "view" && taken.CurrentView != "":
		err = diagnostic.InvalidData.Errorf("there is a %s %s already", taken.CurrentView, r.to.Current()).WithFix("drop it first, or choose another name")
	default:
		err = r.transact(ctx, state)
	}
	return outcome, false, err
}

func (r *renaming) transact(ctx context.Context, state catalog.TableState) error {
	c := r.lake.catalog()
	first, err := c.FirstName(ctx, r.from)
	if err != nil {
		return err
	}
	receipt := catalog.Load{Table: r.to, Input: catalog.RenameInput, Versions: catalog.Identifier(first.Schema, first.Name)}.Receipt()
	receipt.Renamed = catalog.Renamed{NewTarget: receipt.Target, OldSchema: r.from.Schema, OldName: r.from.Name}
	receipt.Target, receipt.Sequence = catalog.Identifier(r.from.Schema, r.from.Name), state.Sequence+1
	last, err := c.LastWrite(ctx, r.from, state)
	if err != nil {
		return err
	}
	quarantine, err := r.lake.renameQuarantine(ctx, r.conn, r.from, r.to)
	if err != nil {
		return err
	}

	attached := &commit.Lake{Alias: r.lake.Alias, Catalog: c, Folder: r.lake.Folder, CutOff: r.lake.CutOff}
	added, moved := attached.TrackNewFiles(r.to), attached.TrackNewFiles(r.to.Quarantine())
	defer added.Stop()
	defer moved.Stop()
	if _, err := r.conn.ExecContext(ctx, "BEGIN"); err != nil {
		return err
	}
	defer commit.Rollback(ctx, r.conn)
	seen, err := attached.Snapshot(ctx, r.conn)
	if err == nil {
		receipt.DataVersion, err = c.Version(ctx, r.from, seen)
	}
	if err != nil {
		return err
	}
	t, old := r.lake.target(r.conn, Write{Table: r.to}, state), catalog.Identifier(r.lake.Alias, r.from.Schema, r.from.Name)
	statements := []string{fmt.Sprintf("ALTER TABLE %s RENAME TO %s", old, catalog.Identifier(r.to.Name))}
	if !catalog.SameName(r.from.Schema, r.to.Schema) {
		// The copy gets the inputs, positions and provenance of the original, as a restored table does.
		id, _ := strconv.ParseInt(state.TableID, 10, 64) // The catalog gave it.
		receipt.RestorePoint, receipt.Inserted = catalog.RestorePoint{TableID: id, Snapshot: math.MaxInt64}, state.Size
		statements = []string{"CREATE SCHEMA IF NOT EXISTS " + catalog.Identifier(t.alias, t.Schema), fmt.Sprintf("CREATE TABLE %s AS FROM %s LIMIT 0", t.sql(), old)}
		if last.Partition != "" {
			statements = append(statements, fmt.Sprintf("ALTER TABLE %s SET PARTITIONED BY (%s)", t.sql(), catalog.Identifier(catalog.PartitionColumn)))
		}
		statements = append(statements, fmt.Sprintf("INSERT INTO %s FROM %s", t.sql(), old), "DROP TABLE "+old)
	}
	err = t.exec(ctx, append(statements, quarantine...)...)
	if err == nil && state.CurrentView == "view" && last.KeepsHistory() {
		if err = t.exec(ctx, "DROP VIEW "+catalog.Identifier(t.alias, r.from.Schema, r.from.Current().Name)); err == nil {
			err = t.createCurrentView(ctx)
		}
	}
	if err != nil {
		return err
	}
	// DuckLake must not retry the commit, since the copy would lack what another program has written meanwhile.
	return commit.Request{
		Lakes: []*commit.Lake{attached}, Info: catalog.CommitInfo{Origin: r.origin, Receipt: &receipt}, Files: []*commit.NewFiles{added, moved},
		Message: fmt.Sprintf("rename %s to %s", r.from, r.to), Deletes: true, Retries: r.retries,
	}.Commit(ctx, r.conn)
}
