package operations

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// catalogTimeout keeps an unreachable catalog from holding up a deploy.
const catalogTimeout = 5 * time.Second

// lastWrites gives the latest managed write to each table. It fills in what the catalogs lack, and lists the tables
// for which it did: the script and the shape of a write by version 0.1, and the path of a script that was renamed since.
func (s *Service) lastWrites(ctx context.Context, d *deploy.Deployment) (tables deploy.LastWrites, completed []assets.Asset, err error) {
	tables, unread := catalogs.LastWrites(ctx, s.Storage.Settings)
	d = d.WithTables(d.MadeTables(tables))
	for table, last := range tables {
		stored := last.Script
		if !last.Recorded {
			if last.Record, err = s.assumeRecord(ctx, table, last); err != nil {
				return tables, nil, err
			}
		}
		// A table that was released has a record with no script.
		if !d.Writes(last.Script, table) && (last.Script != "" || !last.Recorded) {
			if writer := d.WriterOf(table); writer != nil && writer.Managed() != nil && (last.Source != "" || !writer.WritesEachTable()) {
				last.Script, last.TablePerPartition = writer.Path, writer.Managed().Target.IsPattern()
			}
		}
		if last.Script != stored {
			tables[table], completed = last, append(completed, table)
		}
	}
	return tables, completed, unread
}

// assumeRecord gives what the run history knows of a write that has no provenance.
func (s *Service) assumeRecord(ctx context.Context, table assets.Asset, last provenance.LastWrite) (provenance.Record, error) {
	record := provenance.Record{Assumed: true, Partition: last.Partition}
	run, err := s.History.Find(ctx, last.Run)
	if errors.Is(err, history.ErrNoRun) {
		return record, nil
	} else if err != nil {
		return record, err
	}
	record.Script = run.Script
	// Without its deployment, the table's columns and receipts still tell something of its shape.
	if d, unread := s.Deployments.Load(ctx, run.Deployment); unread == nil && d.Scripts[run.Script] != nil {
		if script := d.Scripts[run.Script]; script.Managed() != nil && script.Managed().Target.Matches(table) {
			declared := d.Provenance(script, "", nil)
			record.Shape, record.Mirror, record.TablePerPartition = declared.Shape, declared.Mirror, declared.TablePerPartition
			record.Inputs = declared.Inputs
		}
	}
	return record, nil
}

// storeLastWrites stores what lastWrites fills in, so that writes and local checks know it too.
func (s *Service) storeLastWrites(ctx context.Context, d *deploy.Deployment) (deploy.LastWrites, error) {
	tables, completed, err := s.lastWrites(ctx, d)
	for _, table := range completed {
		last := tables[table]
		err = errors.Join(err, s.amend(ctx, table, last))
		last.Recorded = true
		tables[table] = last
	}
	return tables, err
}

func (s *Service) amend(ctx context.Context, table assets.Asset, last provenance.LastWrite) error {
	lake, schema, name := table.Table()
	return s.Lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) error { return c.Amend(ctx, catalog.Table{Schema: schema, Name: name}, last) })
}

// noteMakers records which script makes each table, before one deployment takes the place of another.
// It lets the deploy go on if a catalog is unreachable, since the next one tries again.
func (s *Service) noteMakers(ctx context.Context, before, next *deploy.Deployment) {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	if tables, err := s.storeLastWrites(ctx, before); err == nil && slices.ContainsFunc(slices.Collect(maps.Keys(tables)), func(table assets.Asset) bool {
		return !next.Writes(tables[table].Script, table)
	}) {
		_, _ = s.storeLastWrites(ctx, next)
	}
}

// withConflicts adds to a deployment's problems the conflicts of its scripts, but for those that it has already.
func (s *Service) withConflicts(ctx context.Context, d *deploy.Deployment, problems []diagnostic.Diagnostic) []diagnostic.Diagnostic {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	tables, _, _ := s.lastWrites(ctx, d) // The write checks again.
	for _, conflict := range d.Conflicts(d.NodesIn(""), tables) {
		if !slices.ContainsFunc(problems, func(p diagnostic.Diagnostic) bool { return isConflict(p) && p.Script == conflict.Script }) {
			problems = append(problems, conflict)
		}
	}
	return problems
}

func isConflict(problem diagnostic.Diagnostic) bool { return problem.Code == diagnostic.TableConflict }

// checkEdits refuses a plan with a script that may not write its table, unless the plan is the full refresh which mends that.
func (s *Service) checkEdits(ctx context.Context, p *plan) error {
	if !slices.ContainsFunc(p.scripts, func(script *deploy.Script) bool { return script.Managed() != nil }) {
		return nil
	}
	tables, _, _ := s.lastWrites(ctx, p.deployment) // The write checks again.
	var problems []diagnostic.Diagnostic
	p.conflicts = map[string]*deploy.Conflict{}
	for _, script := range p.scripts {
		c := p.deployment.ConflictOf(script, tables)
		if p.conflicts[script.Path] = c; c != nil && (!p.event.FullRefresh || c.LosesHistory && !p.event.Force) {
			problems = append(problems, c.Problem)
		}
	}
	if len(problems) > 0 {
		return diagnostic.Conflict.New("nothing was run, because of the errors above").WithCause(diagnostic.List(problems))
	}
	return nil
}

// repartitions reports whether the plan's full refresh gives a script's table another kind of partitions.
func (p *plan) repartitions(script *deploy.Script) bool {
	return p.conflicts[script.Path] != nil && p.conflicts[script.Path].Repartitions
}

// sinceLastCopy leaves out the loads before a mirror's latest copy of its source, which were read for the script as it was before an edit.
func (p *plan) sinceLastCopy(loads []jobs.Run) []jobs.Run {
	for i, load := range slices.Backward(loads) {
		if p.conflicts[load.Script] != nil && load.Version.Batch != nil && load.Version.Batch.Whole {
			// The table has refused the copy, and a full refresh leaves out what has failed.
			loads[i].Status = jobs.StatusSucceeded
			return loads[i:]
		}
	}
	return loads
}

// inOwnPartitions moves each load that ran under other partitions to those of the script that it overlaps.
func inOwnPartitions(script *deploy.Script, loads []jobs.Run) (moved []jobs.Run) {
	p := script.Annotations.Partitioned
	if p == nil || p.IsDynamic() {
		return loads
	}
	for _, load := range loads {
		var ran jobs.Partition
		if len(load.Partitions) > 0 {
			ran = load.Partitions[0]
		}
		if _, err := p.Period(load.Partition); err == nil {
			moved = append(moved, load)
			continue
		}
		periods := planner.Periods(*p, ran, load.QueuedAt)
		if load.Version.Batch != nil {
			// Its records belong to the period in which they came, and to no other.
			periods = planner.Periods(*p, jobs.Partition{}, load.QueuedAt)
		}
		for _, period := range periods {
			load.Partition, load.Partitions = period.Key, []jobs.Partition{planner.PartitionOf(period, true)}
			moved = append(moved, load)
		}
	}
	return moved
}

// editsOf gathers what staleness needs to know of the edits of a script, and of the interventions in its table.
func (s *Service) editsOf(ctx context.Context, d *deploy.Deployment, facts staleness.Facts, tables deploy.LastWrites) (staleness.Edits, error) {
	script := facts.Script
	edits := staleness.Edits{Streamed: d.IsStreamed(script)}
	if script.Managed() == nil {
		return edits, nil
	}
	edits.Conflict, edits.Mirror = d.ConflictOf(script, tables), d.Provenance(script, "", nil).Mirror
	last := tables[script.Managed().Target]
	if edits.Conflict == nil && !edits.Mirror && last.MayRepeatKeys() && len(script.Managed().Keys) > 0 {
		var err error
		if edits.RepeatedKeys, err = s.countRepeatedKeys(ctx, script); err != nil {
			return edits, err
		}
		if last.Unmerged && strings.EqualFold(last.Shape.OrderBy, script.Managed().OrderBy) && script.Managed().Strategy.Properties().Upserts {
			edits.Refresh = d.RefreshAction(script, script.Annotations.Partitioned != nil)
		}
	}
	if edits.Streamed && !edits.Mirror && (facts.Planner.Behind != nil || edits.RepeatedKeys > 0 || slices.Contains(facts.Absent, script.Managed().Target)) {
		loads, err := s.loadsOf(ctx, d, script)
		if edits.NoneKept = len(loads) == 0; err != nil {
			return edits, err
		}
	}
	if edits.Discarded = last.Discarded; facts.Planner.Behind == nil {
		return edits, nil
	}
	run, err := s.History.Find(ctx, facts.Planner.Behind.FirstRun)
	if edits.FirstLost = run.QueuedAt; errors.Is(err, history.ErrNoRun) {
		err = nil
	}
	return edits, err
}

// countRepeatedKeys counts the script's keys that its table has in several rows. It finds none if the table lacks a key column, or a file.
func (s *Service) countRepeatedKeys(ctx context.Context, script *deploy.Script) (int64, error) {
	var keys []string
	for _, key := range script.Managed().Keys {
		keys = append(keys, catalog.Identifier(key))
	}
	if script.Annotations.Partitioned != nil {
		keys = append(keys, catalog.PartitionColumn)
	}
	lake, schema, name := script.Managed().Target.Table()
	result, err := s.Engines.Run(ctx, engine.Request{
		File: "status", RunID: uuid.NewString(), Attempt: 1, ReadOnly: true, NoNewLakes: true, UseLake: lake, Collect: "last_statement_first_row_scalar",
		SQL: fmt.Sprintf("SELECT count(*) FROM (SELECT 1 FROM %s GROUP BY %s HAVING count(*) > 1)", catalog.Identifier(schema, name), strings.Join(keys, ", ")),
	})
	if err == nil {
		return strconv.ParseInt(string(result.Value), 10, 64)
	} else if message := engine.AsFailure(err).Message; duckerr.WrongName.In(message) || duckerr.FileGone.In(message) {
		return 0, nil
	}
	return 0, err
}

// behindBeforeReplay gives the facts that say whether a replay brings its script's table up to its stream.
func (s *Service) behindBeforeReplay(ctx context.Context, p *plan) (facts staleness.Facts, err error) {
	if facts.Script = p.scripts[0]; facts.Script.Managed() == nil || !p.deployment.IsStreamed(facts.Script) {
		return facts, nil
	}
	if err := s.observe(ctx); err != nil {
		return facts, err
	}
	reply, err := s.call(ctx, leader.Call{StatusOf: []string{facts.Script.Path}})
	if facts.Planner = reply.Nodes[facts.Script.Path]; err == nil {
		facts.Edits, err = s.editsOf(ctx, p.deployment, facts, nil)
	}
	return facts, err
}
