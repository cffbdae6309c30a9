package maintenance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
)

// expiryStep bounds the snapshots that one transaction removes.
const expiryStep = 20_000

// Expire removes the snapshots before the one that was current at the time floor, and returns how many there were.
//
// The floor must lie before the start of every open transaction. A writer whose next snapshot
// has come and gone would commit into the past, and its deletes would be lost.
func Expire(ctx context.Context, l *commit.Lake, conn *sql.Conn, origin catalog.Origin, floor time.Time) (expired int64, err error) {
	for more := true; more; {
		// Snapshots are named by number, because on SQLite DuckLake compares times as text.
		ids, err := l.Catalog.SnapshotsBefore(ctx, floor, expiryStep)
		if err == nil && len(ids) > 0 && expired == 0 {
			err = l.Catalog.RecordVersions(ctx)
		}
		if err != nil {
			return expired, err
		}
		if len(ids) == 0 {
			break
		}
		_, err = commit.Transaction{Origin: origin, Lakes: []*commit.Lake{l}, Repeatable: true, Body: func(ctx context.Context) error {
			_, err := conn.ExecContext(ctx, fmt.Sprintf("CALL ducklake_expire_snapshots(%s, versions => [%s])", catalog.Literal(l.Alias), strings.Join(ids, ", ")))
			return err
		}}.Run(ctx, conn)
		if err != nil {
			return expired, fmt.Errorf("expire snapshots: %w", err)
		}
		expired, more = expired+int64(len(ids)), len(ids) == expiryStep
	}
	if expired > 0 {
		err = l.Catalog.PruneProvenance(ctx)
	}
	return expired, errors.Join(err, l.Catalog.MergePositions(ctx))
}
