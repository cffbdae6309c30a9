package lake

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// shadowView stages a shadow table's rows without copying them.
const shadowView = "_millrace_shadow_rows"

// NoteInput records in a shadow lake that a write is done, so that Publish counts its input even if it had no rows.
func (l *Lake) NoteInput(ctx context.Context, w Write) error {
	return l.catalog().NoteInputs(ctx, w.load())
}

// Publish rebuilds a table as the copy of a shadow table, which is one of the same name that any number of writes have built
// in a temporary lake. The one commit also has that table's inputs, positions and provenance. conn must have both lakes attached.
func (l *Lake) Publish(ctx context.Context, conn *sql.Conn, shadow *Lake, w Write) (Outcome, error) {
	load := catalog.Load{Table: w.Table, Partition: w.Partition}
	if err := shadow.catalog().ReadShadow(ctx, &load); err != nil {
		return Outcome{}, fmt.Errorf("read the shadow table of %s: %w", w.Table, err)
	}
	w.Rebuild, w.Staged, w.Ranges, w.Provenance, w.shadow = true, shadowView, load.Ranges, load.Provenance, &load.Shadow
	if q := w.Table.Quarantine(); w.Quarantine != nil {
		var err error
		if w.bad, err = copyBadRows(ctx, conn, fmt.Sprintf("SELECT * REPLACE (%s AS run) FROM %s", catalog.Literal(w.Origin.Run), catalog.Identifier(shadow.Alias, q.Schema, q.Name))); err != nil {
			return Outcome{}, err
		}
	}
	rows := "FROM " + catalog.Identifier(shadow.Alias, w.Table.Schema, w.Table.Name)
	if id, _, err := shadow.catalog().Latest(ctx, w.Table); err != nil {
		return Outcome{}, err
	} else if id == "" {
		// Every page was an empty file, which has no columns to give.
		if id, _, err = l.catalog().Latest(ctx, w.Table); err == nil && id == "" && w.bad != nil {
			return l.writeBadRowsAlone(ctx, conn, w)
		} else if err != nil || id == "" {
			return Outcome{}, err
		}
		rows = "FROM " + catalog.Identifier(l.Alias, w.Table.Schema, w.Table.Name) + " LIMIT 0"
		if _, err := conn.ExecContext(ctx, "CREATE OR REPLACE TEMP TABLE "+shadowView+" AS "+rows); err != nil {
			return Outcome{}, err
		}
		return l.Write(ctx, conn, w)
	}
	if _, err := conn.ExecContext(ctx, "CREATE OR REPLACE TEMP VIEW "+shadowView+" AS "+rows); err != nil {
		return Outcome{}, err
	}
	return l.Write(ctx, conn, w)
}

// testPartitions runs the tests on each partition of a published table, as its own write would have. It gives the outcomes of the last, or of one that fails.
func (t *target) testPartitions(ctx context.Context) (outcomes []TestOutcome, err error) {
	keys, err := catalog.QueryColumn(ctx, t.conn, fmt.Sprintf("SELECT DISTINCT %s FROM %s ORDER BY 1", catalog.Identifier(catalog.PartitionColumn), t.sql()))
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		partition := *t
		partition.request.Partition = key
		if outcomes, err = partition.runTests(ctx); err != nil {
			if failure, ok := diagnostic.As(err, diagnostic.InvalidData); ok {
				failure.Message = "in the partition " + key + ", " + failure.Message
			}
			break
		}
	}
	return outcomes, err
}
