package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// stagingTable holds a managed query's rows between its one evaluation and their write.
const stagingTable = "_millrace_staged"

// runManaged stages the script's query, and has the lake write the rows.
func (s *session) runManaged(ctx context.Context) (Result, error) {
	body, err := sqltext.SplitManaged(s.SQL)
	if err != nil {
		return Result{}, err
	}
	if s.ReadOnly {
		return Result{}, readOnlyFailure()
	}
	lakeName, schema, table := s.Managed.Target.Table()
	if s.Managed.Target.Kind != assets.Lake || table == "" {
		return Result{}, &jobs.Failure{Message: fmt.Sprintf("%s is not a table of a lake", s.Managed.Target), Fix: "materialize ducklake://<lake>/<table>"}
	}
	target, err := s.reachLake(lakeName)
	if err != nil {
		return Result{}, err
	}
	write := lake.Write{
		Origin: s.origin(), Table: lake.Table{Schema: schema, Name: table}, Partition: s.Partition.key(),
		Strategy: s.Managed.Strategy, Keys: s.Managed.Keys, Staged: stagingTable, Input: s.Managed.Input, Versions: s.Managed.Versions,
	}
	// An earlier attempt may have committed, and its source need not be there any more.
	if s.Attempt > 1 && !s.Managed.InputSnapshots {
		if outcome, done, err := target.Written(ctx, s.conn, write); err != nil || done {
			return s.conclude(outcome, err)
		}
	}
	snapshots, err := s.stage(ctx, body)
	if err != nil {
		return Result{}, err
	}
	write.Versions += snapshots
	outcome, err := target.Write(ctx, s.conn, write)
	if err != nil {
		err = s.failureIn(body.Query, err)
	}
	return s.conclude(outcome, err)
}

// stage runs the setup and the query in one transaction, so that all their reads
// of a lake see one snapshot. It returns the versions of the tables read, if wanted.
func (s *session) stage(ctx context.Context, body sqltext.Managed) (versions string, err error) {
	if err := s.prepare(ctx, append(slices.Clone(body.Setup), body.Query)); err != nil {
		return "", err
	}
	steps := make([]step, len(body.Setup))
	for i, statement := range body.Setup {
		steps[i].Statement = statement
	}
	if steps, err = s.attachFirst(ctx, steps); err != nil {
		return "", err
	}
	tracked, err := s.trackedReads()
	if err != nil {
		return "", err
	}
	err = s.persistently(ctx, func() error {
		return s.within(ctx, "BEGIN", "COMMIT", func(ctx context.Context) (err error) {
			if versions, err = s.versionsOf(ctx, tracked); err != nil {
				return err
			}
			if err := s.bodyOf(steps)(ctx); err != nil {
				return err
			}
			return s.stageQuery(ctx, body.Query)
		})
	})
	if err != nil {
		return "", s.failureIn(body.Query, err)
	}
	return versions, nil
}

func (s *session) stageQuery(ctx context.Context, query sqltext.Statement) error {
	s.noteTraces(query)
	text, values, err := s.translate(query)
	if err != nil {
		return err
	}
	_, err = s.conn.ExecContext(ctx, "CREATE TEMP TABLE "+stagingTable+" AS "+text, values...)
	return err
}

// trackedReads gives the lake tables whose versions are part of the input, and attaches their lakes.
func (s *session) trackedReads() (tables []assets.Asset, err error) {
	for _, read := range s.Managed.Reads {
		if s.Managed.InputSnapshots && read.Kind == assets.Lake {
			name, _, _ := read.Table()
			if _, err := s.reachLake(name); err != nil {
				return nil, err
			}
			tables = append(tables, read)
		}
	}
	slices.SortFunc(tables, assets.Compare)
	return slices.Compact(tables), nil
}

func (s *session) versionsOf(ctx context.Context, tables []assets.Asset) (string, error) {
	versions := make([]string, len(tables))
	for i, table := range tables {
		name, schema, tableName := table.Table()
		l, err := s.reachLake(name)
		if err != nil {
			return "", err
		}
		snapshot, err := l.Snapshot(ctx, s.conn)
		if err != nil {
			return "", err
		}
		version, err := l.Catalog.Version(ctx, lake.Table{Schema: schema, Name: tableName}, snapshot)
		if err != nil {
			return "", err
		}
		versions[i] = fmt.Sprintf("%s@%d", table.Path, version)
	}
	return strings.Join(versions, ","), nil
}

// summary is the one row of a managed run's result, as Windmill has it.
type summary struct {
	Materialized string        `json:"materialized"`
	Partition    string        `json:"partition,omitempty"`
	Rows         int64         `json:"rows"`
	Snapshot     int64         `json:"snapshot_id"`
	Schema       []lake.Column `json:"output_schema"`
}

func (s *session) conclude(outcome lake.Outcome, err error) (Result, error) {
	if err != nil {
		return Result{}, err
	}
	if outcome.Snapshot != 0 {
		s.announce([]Commit{{Table: s.Managed.Target, Snapshot: outcome.Snapshot}})
	}
	value, err := json.Marshal([]summary{{
		Materialized: s.Managed.Target.String(),
		Partition:    s.Partition.key(),
		Rows:         outcome.Size,
		Snapshot:     cmp.Or(outcome.Snapshot, outcome.LastChange),
		Schema:       outcome.Columns,
	}})
	return Result{
		Value: value,
		Write: &WriteOutcome{Rows: outcome.Rows, Changed: outcome.Snapshot != 0, AlreadyLoaded: outcome.AlreadyLoaded, LastChange: outcome.LastChange},
	}, err
}
