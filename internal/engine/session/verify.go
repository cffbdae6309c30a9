package session

import (
	"context"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

// verify stages the script's query, and compares the rows with its table's.
func (s *session) verify(ctx context.Context) (result engine.Result, err error) {
	body, err := sqltext.SplitManaged(s.SQL)
	if err != nil {
		return result, err
	}
	lakeName, schema, table := s.Managed.Target.Table()
	target, err := s.databases.open(lakeName)
	if err != nil {
		return result, err
	}
	comparison := lake.Comparison{
		Write: lake.Write{
			Table: lake.Table{Schema: schema, Name: table}, Partition: s.partitionKey(), Staged: stagingTable, Strategy: s.Managed.Strategy, Keys: s.Managed.Keys, Rules: s.Managed.Rules,
			Origin: s.origin(), Quarantine: s.newQuarantine(),
		},
		Snapshot: s.Verification.Snapshot, Since: s.Verification.Since, KeepsRemoved: s.Verification.KeepsRemoved,
	}
	if len(s.Verification.Copies) > 0 {
		copies, err := s.linkCopies()
		if err == nil {
			comparison.Ignored, result.InFlight, err = batches.DefineCopies(ctx, s.conn, batches.NewDestination(target.Writer(), &comparison.Write, body.Query), copies)
		}
		if err != nil {
			return result, err
		}
	}
	if _, err := s.selectGlobObjects(ctx, target, &comparison.Write); err != nil {
		return result, err
	}
	s.files.targets = &fileTargets{session: s, lake: target, table: comparison.Table, body: body}
	if _, err = s.stage(ctx, body, s.stageQuery); err == nil {
		err = s.keepColumns(ctx, body.Query)
	}
	if err == nil {
		err = s.addBadRows(ctx, &comparison.Write, body.Query, nil)
	}
	if err == nil {
		comparison.Tests, err = s.prepareTests(ctx)
	}
	if err != nil {
		return result, err
	}
	err = catalog.RetryOnBusy(ctx, func() (err error) {
		result.Difference, err = target.Writer().Compare(ctx, s.conn, comparison)
		return err
	})
	if err != nil {
		return result, s.failureIn(body.Query, err)
	}
	return result, nil
}

// linkCopies brings the parts into the one folder that a confined engine may read.
func (s *session) linkCopies() (copies [][]string, err error) {
	dir := s.files.copiesDir()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for _, parts := range s.Verification.Copies {
		links := make([]string, len(parts))
		for i, part := range parts {
			links[i] = filepath.Join(dir, filepath.Base(part))
			if err := os.Link(part, links[i]); err != nil {
				return nil, err
			}
		}
		copies = append(copies, links)
	}
	return copies, nil
}
