package lake

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// rebuildTable makes the table anew. It gets a new id, and so forgets its inputs.
func rebuildTable(ctx context.Context, t *target, b batch) (done effect, err error) {
	before, _, err := measure(ctx, t.conn, t.sql(), false)
	if err == nil && before > 0 && !t.request.Force {
		err = t.refuseLoss(ctx, b, before)
	}
	if err != nil {
		return effect{}, err
	}
	done, err = t.create(ctx, "CREATE OR REPLACE TABLE", b)
	done.rows.Deleted = before
	return done, err
}

// refuseLoss fails if a rebuild would discard what its query cannot give back.
func (t *target) refuseLoss(ctx context.Context, b batch, rows int64) error {
	refusal := func(format string, args ...any) error {
		return diagnostic.InvalidData.New("a full refresh would " + fmt.Sprintf(format, args...)).WithFix("add --force if that is meant").WithoutRetry()
	}
	switch {
	case b.size == 0:
		return refusal("leave %s empty: it has %s, and the query gave none", t.shortName(), counted(rows, "row"))
	case t.keepsHistory() && slices.ContainsFunc(t.columns, isHistoryColumn):
		return refusal("discard the history in %s, which has %s", t.shortName(), counted(rows, "version"))
	case t.request.Partition == "" || !t.has(catalog.PartitionColumn):
		return nil
	}
	others, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf("SELECT count(DISTINCT %s), count(*) FROM %s WHERE (%s) IS NOT true", catalog.Identifier(catalog.PartitionColumn), t.sql(), t.inScope()))
	if err != nil || others.Int(1) == 0 {
		return err
	}
	return refusal("keep only the partition %s of %s, and discard %s in %s",
		t.request.Partition, t.shortName(), counted(others.Int(1), "row"), counted(others.Int(0), "other partition"))
}
