package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// runDeferredTests runs a managed script's tests on its table as it is, or as it was.
func (s *session) runDeferredTests(ctx context.Context) (result engine.Result, err error) {
	if err := s.prepare(ctx, nil); err != nil {
		return result, err
	}
	lakeName, schema, table := s.Managed.Target.Table()
	target, err := s.databases.open(lakeName)
	if err != nil {
		return result, err
	}
	scope := s.databases.names.Scope
	scope.Substitutes = map[assets.Asset]string{}
	for table, snapshot := range s.DeferredTests.Snapshots {
		name, schema, tableName := table.Table()
		scope.Substitutes[table] = fmt.Sprintf("FROM ducklake.%s AT (VERSION => %d)", sqltext.QuoteName(name, schema, tableName), snapshot)
	}
	for i, test := range s.Managed.Tests {
		if s.Managed.Tests[i].SQL, err = scope.Substitute(rewrite.WithPartition(s.Partition, test.SQL)); err != nil {
			return result, err
		}
	}
	write := lake.Write{Table: lake.Table{Schema: schema, Name: table}, Partition: s.partitionKey(), Strategy: s.Managed.Strategy}
	if write.Tests, err = s.prepareTests(ctx); err != nil {
		return result, err
	}
	for i, test := range write.Tests {
		if snapshot := s.DeferredTests.Snapshots[s.Partition.Resolve(test.To.Asset)]; snapshot > 0 {
			write.Tests[i].SQL = fmt.Sprintf("(FROM %s AT (VERSION => %d))", test.SQL, snapshot)
		}
	}
	failure := catalog.RetryOnBusy(ctx, func() error {
		return s.inTransaction(ctx, "BEGIN READ ONLY", "ROLLBACK", func(ctx context.Context) (err error) {
			result.Tests, err = target.Writer().RunTests(ctx, s.conn, write, s.DeferredTests.Snapshots[s.Managed.Target])
			return err
		})
	})
	if failure != nil && result.Tests == nil {
		return result, s.failureIn(sqltext.Statement{}, failure)
	}
	result.Value, err = json.Marshal([]rejection{{Partition: s.partitionKey(), Tests: result.Tests}})
	return result, cmp.Or(failure, err)
}
