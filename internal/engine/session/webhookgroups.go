package session

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// webhookGroup is what a session knows of a write of several webhooks.
type webhookGroup struct {
	write      *lake.Write
	dependence batches.Dependence
}

// writeGroup loads several webhooks in one commit. It fails unless the table ends with all of them, as it would one at a time.
func (s *session) writeGroup(ctx context.Context, target *instance.Lake, write *lake.Write) (engine.Result, error) {
	s.group, write.Group = &webhookGroup{write: write}, lake.DistinctKeys
	all := *write
	all.Objects = s.Events.Identities()
	result, err := s.writeQuery(ctx, target, write)
	if result.Ungroupable = s.group.dependence == batches.Unproven; err != nil {
		return result, err
	} else if result.Write == nil {
		return engine.Result{Ungroupable: true}, errors.New("the query reads objects that must be loaded in order, so the requests are loaded one at a time")
	}
	// A receipt that this run left with fewer requests, or before its id was used again, has the write do nothing.
	lacking, _, err := target.Writer().Unloaded(ctx, all)
	if err == nil && len(lacking) > 0 {
		err = diagnostic.InvalidData.New("the run's earlier commit lacks some of these requests")
	}
	// Rows cannot be traced to their requests, but as many rows as requests can only be one each.
	count := int64(len(all.Objects))
	if rows := result.Write.Rows; s.group.dependence == batches.OneRowEach && slices.Contains([]jobs.Rows{{Inserted: count}, {Updated: count}}, rows) {
		result.Write.GroupRows = jobs.Rows{Inserted: rows.Inserted / count, Updated: rows.Updated / count}
		result.Write.Rows = result.Write.GroupRows
	}
	return result, err
}

// checkGroup refuses a query that is not proven to give several webhooks the rows that it gives each alone.
func (s *session) checkGroup(ctx context.Context, query string) error {
	if s.group == nil {
		return nil
	}
	var plan string
	if err := s.conn.QueryRowContext(ctx, "SELECT json_serialize_plan(?::VARCHAR, optimize := false, skip_null := true, skip_empty := true)::VARCHAR", query).Scan(&plan); err != nil {
		return err
	}
	write := s.group.write
	dependence, err := batches.Judge(plan, write.Table.Name, write.Table.Quarantine().Name)
	if err != nil && catalog.IsBusy(err) {
		return err
	}
	if s.group.dependence = dependence; dependence == batches.Unproven {
		return errors.Join(errors.New("the query may give other rows for several requests than for each alone, so they are loaded one at a time"), err)
	}
	// A key that holds the time would differ from one run to the next.
	if dependence == batches.OneRowEach && !s.Managed.Provenance.Unversioned {
		write.Group = lake.OneRowEach
	}
	return nil
}
