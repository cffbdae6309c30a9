package lake

import (
	"context"
	"database/sql"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
)

// evaluatedTable holds the rows of a staged view that would otherwise be read more than once.
const evaluatedTable = "_millrace_evaluated"

// uncounted is the size of a batch that is streamed.
const uncounted = -1

// stageUnlessStreamed leaves a view to be read once, by the INSERT, if that is all that the write has to do with its rows.
func (l *Lake) stageUnlessStreamed(ctx context.Context, conn *sql.Conn, w Write) (Write, error) {
	view := catalog.Identifier("temp", "main", w.Staged)
	staged, err := describe(ctx, conn, view)
	if err != nil {
		return w, err
	}
	stored, _ := describe(ctx, conn, l.target(conn, w, catalog.TableState{}).sql()) // There may be no such table.
	if w.Strategy.Properties().Appends && w.Quarantine == nil && !w.Rebuild && slices.Equal(staged, slices.DeleteFunc(stored, isPartitionColumn)) {
		return w, nil
	}
	w.Staged, w.Streams = evaluatedTable, false
	_, err = conn.ExecContext(ctx, "CREATE TEMP TABLE "+evaluatedTable+" AS FROM "+view)
	return w, err
}
