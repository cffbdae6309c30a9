package lake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/assets"
)

// restoring is the strategy of a restore, which no script can ask for.
const restoring assets.Strategy = "restore"

// restoredTable stages the rows that a restore brings back.
const restoredTable = "_millrace_restored"

// Restore gives a table the rows and columns that it had before a run first changed it, in a new commit.
// conn must have no open transaction.
func (l *Lake) Restore(ctx context.Context, conn *sql.Conn, origin Origin, table Table, before string) (Outcome, error) {
	point, err := l.catalog().PointBefore(ctx, table, before)
	if err != nil {
		return Outcome{}, err
	}
	err = catalog.RetryOnBusy(ctx, func() error {
		_, err := conn.ExecContext(ctx, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS FROM %s AT (VERSION => %d)",
			restoredTable, catalog.Identifier(l.Alias, table.Schema, table.Name), point.Snapshot))
		return err
	})
	if err != nil {
		return Outcome{}, err
	}
	return l.Write(ctx, conn, Write{Origin: origin, Table: table, Strategy: restoring, Staged: restoredTable, Rules: Rules{Force: true}, restores: point})
}

func restoreRows(ctx context.Context, t *target, b batch) (effect, error) {
	if slices.Equal(t.columns, b.schema()) && t.size == b.size {
		if same, err := t.sameRows(ctx, b.query(), t.sql()); err != nil || same {
			return effect{}, err
		}
	}
	return rebuildTable(ctx, t, b)
}
