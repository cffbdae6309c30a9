package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// summary is the one row of a managed run's result: Windmill's, and the snapshot of each lake that was read.
type summary struct {
	Materialized string             `json:"materialized"`
	Source       string             `json:"source,omitempty"`
	Partition    string             `json:"partition,omitempty"`
	Rows         int64              `json:"rows"`
	Written      jobs.Rows          `json:"written,omitzero"`
	Quarantined  int64              `json:"quarantined,omitempty"`
	Refresh      *refreshSummary    `json:"refresh,omitempty"`
	Snapshot     int64              `json:"snapshot_id"`
	Schema       []lake.Column      `json:"output_schema"`
	Drift        lake.Drift         `json:"schema_drift,omitzero"`
	Tests        []lake.TestOutcome `json:"data_tests,omitempty"`
	Inputs       map[string]int64   `json:"input_snapshots,omitempty"`
	Notes        []string           `json:"notes,omitempty"`
}

type refreshSummary struct {
	engine.Refresh
	Inserted int64 `json:"inserted"`
	Deleted  int64 `json:"deleted"`
}

// rejection is the result of a run whose rows failed a test.
type rejection struct {
	// Table is set if the script writes several.
	Table     string             `json:"materialized,omitempty"`
	Partition string             `json:"partition,omitempty"`
	Tests     []lake.TestOutcome `json:"data_tests"`
	Inputs    map[string]int64   `json:"input_snapshots,omitempty"`
}

// finishWrite announces what a write changed, and describes it.
func (s *session) finishWrite(target assets.Asset, outcome lake.Outcome, inputs map[string]int64, failure error) (engine.Result, error) {
	if failure != nil && outcome.Tests != nil {
		rejected := rejection{Partition: s.partitionKey(), Tests: outcome.Tests, Inputs: inputs}
		if s.Managed != nil && s.Managed.Target.IsForEachTable() {
			rejected.Table = target.String()
		}
		value, err := json.Marshal([]rejection{rejected})
		return engine.Result{Value: value, Tests: outcome.Tests}, cmp.Or(err, failure)
	}
	if failure != nil {
		return engine.Result{}, failure
	}
	written := describeWrite(target, outcome)
	result := engine.Result{Write: &written.WriteOutcome, Targets: written.Targets, Drift: outcome.Drift, Tests: outcome.Tests}
	if result.Write.Changed {
		s.announce(commitsOf(written, outcome.Snapshot))
	}
	s.announceQuarantine(result.Write, target, outcome.QuarantineSnapshot)
	var refreshed *refreshSummary
	if s.refresh != nil {
		if result.Write.Refresh = (engine.Refresh{Mode: engine.Full, Reason: s.refresh.Reason}); s.refresh.Slice != nil {
			result.Write.Refresh.Mode = engine.Incremental
		}
		refreshed = &refreshSummary{result.Write.Refresh, outcome.Rows.Inserted, outcome.Rows.Deleted}
	}
	value, err := json.Marshal([]summary{{
		Quarantined: outcome.Rows.Quarantined, Refresh: refreshed,
		Materialized: target.String(), Partition: s.partitionKey(), Rows: outcome.Size, Snapshot: cmp.Or(outcome.Snapshot, outcome.LastChange),
		Schema: outcome.Columns, Drift: outcome.Drift, Tests: outcome.Tests, Inputs: inputs, Notes: s.shortNotes(),
	}})
	result.Value = value
	return result, err
}

func describeWrite(target assets.Asset, outcome lake.Outcome) engine.TableWrite {
	written := engine.TableWrite{
		WriteOutcome: engine.WriteOutcome{
			Rows: outcome.Rows, Changed: outcome.Snapshot != 0, AlreadyLoaded: outcome.AlreadyLoaded, Created: outcome.Created, LastChange: outcome.LastChange,
			CommitTime: outcome.Took, KeptOpen: outcome.KeptOpen,
		},
		Targets: []assets.Asset{target}, Drift: outcome.Drift, Tests: outcome.Tests,
	}
	if outcome.HasCurrentView {
		written.Targets = append(written.Targets, target.CurrentView())
	}
	return written
}

func commitsOf(written engine.TableWrite, snapshot int64) (commits []engine.Commit) {
	for _, table := range written.Targets {
		commits = append(commits, engine.Commit{Table: table, Snapshot: snapshot})
	}
	return commits
}

// finishEachTable is finishWrite for a script whose target has {table}. Its result has a row for each table that changed, or that a test warns of.
// That is kept with each run, and so has no test that passed.
func (s *session) finishEachTable(tables []*changedTable) (result engine.Result, err error) {
	var commits []engine.Commit
	summaries := []summary{}
	for _, t := range tables {
		written, outcome := describeWrite(t.asset, t.outcome), t.outcome
		written.Source = t.source.String()
		written.Tests = slices.DeleteFunc(written.Tests, func(test lake.TestOutcome) bool { return test.Violating == 0 })
		if result.Tables = append(result.Tables, written); written.Changed {
			commits = append(commits, commitsOf(written, outcome.Snapshot)...)
		}
		if written.Changed || len(written.Tests) > 0 {
			summaries = append(summaries, summary{
				Materialized: t.asset.String(), Source: written.Source, Rows: outcome.Size, Written: outcome.Rows, Snapshot: cmp.Or(outcome.Snapshot, outcome.LastChange),
				Schema: outcome.Columns, Drift: outcome.Drift, Tests: written.Tests,
			})
		}
	}
	if len(commits) > 0 {
		s.announce(commits)
	}
	result.Value, err = json.Marshal(summaries)
	return result, err
}

func (s *session) restore(ctx context.Context) (engine.Result, error) {
	name, schema, table := s.Restore.Table.Table()
	l, err := s.databases.open(name)
	if err != nil {
		return engine.Result{}, err
	}
	outcome, err := l.Writer().Restore(ctx, s.conn, s.origin(), lake.Table{Schema: schema, Name: table}, s.Restore.Before)
	return s.finishWrite(s.Restore.Table, outcome, nil, err)
}

// mostNotes keeps a glob of many files from filling the log.
const mostNotes = 50

func (s *session) shortNotes() []string {
	if more := len(s.notes) - mostNotes; more > 0 {
		return append(s.notes[:mostNotes:mostNotes], fmt.Sprintf("and %d more notes on files", more))
	}
	return s.notes
}

func (s *session) note(notes ...string) { s.notes = append(s.notes, notes...) }
