package maintenance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
)

// expiryStep bounds the snapshots that one transaction removes.
const expiryStep = 20_000

// Expire removes the snapshots before the one that was current at the time floor, and before each that is needed. It returns how many there were.
//
// The floor must lie before the start of every open transaction. A writer whose next snapshot
// has come and gone would commit into the past, and its deletes would be lost.
func Expire(ctx context.Context, l *commit.Lake, conn *sql.Conn, origin catalog.Origin, floor time.Time, needed ...int64) (expired int64, err error) {
	// Snapshots are named by number, because on SQLite DuckLake compares times as text.
	oldest, err := l.Catalog.SnapshotAt(ctx, floor)
	if err != nil {
		return 0, err
	}
	if oldest, err = l.Catalog.LastKept(ctx, slices.Min(append(needed, oldest))); err != nil {
		return 0, err
	}
	ids, err := l.Catalog.SnapshotsBelow(ctx, oldest)
	if err == nil && len(ids) > 0 {
		err = l.Catalog.RecordVersions(ctx, oldest)
	}
	if err == nil {
		expired, err = expireSnapshots(ctx, l, conn, origin, ids)
	}
	if err != nil {
		return expired, err
	}
	return expired, errors.Join(l.Catalog.PruneProvenance(ctx), l.Catalog.MergePositions(ctx))
}

func expireSnapshots(ctx context.Context, l *commit.Lake, conn *sql.Conn, origin catalog.Origin, ids []int64) (expired int64, err error) {
	for some := range slices.Chunk(ids, expiryStep) {
		versions := make([]string, len(some))
		for i, id := range some {
			versions[i] = strconv.FormatInt(id, 10)
		}
		// Expiry writes no file, so there is no folder to search for new ones.
		lake := *l
		lake.Folder = ""
		_, err = commit.Transaction{Origin: origin, Lakes: []*commit.Lake{&lake}, Repeatable: true, Body: func(ctx context.Context) error {
			_, err := conn.ExecContext(ctx, fmt.Sprintf("CALL ducklake_expire_snapshots(%s, versions => [%s])", catalog.Literal(l.Alias), strings.Join(versions, ", ")))
			return err
		}}.Run(ctx, conn)
		if err != nil {
			return expired, fmt.Errorf("expire snapshots: %w", err)
		}
		expired += int64(len(some))
	}
	return expired, nil
}
