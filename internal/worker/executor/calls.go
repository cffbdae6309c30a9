package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/worker/pgsql"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/assets"
)

var _ scriptapi.Run = (*attempt)(nil)

// State is served from memory: Python takes any failure to read it for a first run.
func (a *attempt) State() json.RawMessage {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state
}

// Checkpoint logs the cursor and the pending versions as one event, so a crash keeps both or neither.
func (a *attempt) Checkpoint(ctx context.Context, state json.RawMessage) error {
	a.checkpointing.Lock()
	defer a.checkpointing.Unlock()
	if string(state) == "null" {
		state = nil
	}
	a.checkpoints++
	versions := a.session.Objects.Pending()
	event := &events.Checkpointed{Attempt: a.Attempt, Count: a.checkpoints, State: state, Versions: versions, Done: a.done.Load(), Commits: a.commits()}
	if err := a.Leader.Submit(ctx, events.Event{Checkpointed: event}); err != nil {
		// The event may be in the log. Going on could name its versions a second time.
		a.mu.Lock()
		a.checkpointFault = fmt.Errorf("the state was not stored: %w", err)
		a.stop(a.checkpointFault)
		a.mu.Unlock()
		return err
	}
	a.session.Objects.Confirm(len(versions))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.state = state
	return nil
}

// NextCall gives the runner of a script that is called for each record its next call, or null.
func (a *attempt) NextCall(ctx context.Context) (any, error) {
	if a.calls == nil {
		return nil, errors.New("the run has no records")
	}
	return a.calls.next(ctx)
}

// Query runs the SQL of a ducklake() or datatable() call.
func (a *attempt) Query(ctx context.Context, q scriptapi.Query) (json.RawMessage, error) {
	switch deploy.Language(q.Language) {
	case deploy.DuckDB:
		request := engine.Request{SQL: q.Content, Args: q.Args}
		// Otherwise a call's own argument called partition is left to it.
		if strings.Contains(q.Content, assets.PartitionToken) || strings.Contains(q.Content, sqltext.PartitionMacro+"(") {
			request.Partition = a.ownPartition()
		}
		result, err := a.runEngine(ctx, request)
		return result.Value, err
	case deploy.PostgreSQL:
		var database string
		_ = json.Unmarshal(q.Args[infer.DatabaseArgument], &database)
		if !strings.HasPrefix(database, "datatable://") {
			return nil, errors.New("inline PostgreSQL runs only on a data table, such as datatable://main")
		}
		request := pgsql.Request{SQL: q.Content, Args: q.Args}
		if err := a.useDatabase(ctx, database, &request); err != nil {
			return nil, err
		}
		return pgsql.Run(ctx, request)
	}
	return nil, fmt.Errorf("inline scripts must be duckdb or postgresql, not %q", q.Language)
}

// ResourceSet makes the resource one of the run's outputs.
func (a *attempt) ResourceSet(path string) {
	a.noteOutput(events.Output{Asset: assets.Asset{Kind: assets.Resource, Path: path}})
}

// Log adds a line of Millrace's own to the run's log.
func (a *attempt) Log(line string) { a.log.note("millrace: " + line) }
