package operations

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/config/yamltext"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

type localCommandKey struct{}

// AsLocalCommand marks the caller as a command of the user who hosts the workspace, whose queries may read that user's files.
func AsLocalCommand(ctx context.Context) context.Context {
	return context.WithValue(ctx, localCommandKey{}, true)
}

// TooLarge refuses something that is over a limit in bytes.
func TooLarge(what string, limit int64, fix string) error {
	return diagnostic.LimitExceeded.Errorf("%s is over %s", what, yamltext.SizeText(limit)).WithFix(fix)
}

// Query runs SQL on the lakes.
func (s *Service) Query(ctx context.Context, query api.QueryRequest) (api.QueryResult, error) {
	if query.Write {
		if err := s.Own(ctx); err != nil {
			return api.QueryResult{}, err
		}
	}
	if len(query.SQL) > deploy.MaxScriptBytes {
		return api.QueryResult{}, TooLarge("the query", deploy.MaxScriptBytes, "keep its data in an object, and read that")
	}
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return api.QueryResult{}, err
	}
	return s.runQuery(ctx, d, s.requestFor(d, query), query)
}

func (s *Service) requestFor(d *deploy.Deployment, query api.QueryRequest) engine.Request {
	request := engine.Request{File: "query", SQL: query.SQL, ReadOnly: !query.Write, Prelude: d.Prelude(nil, query.SQL)}
	if _, configured := s.Storage.Settings.Lakes[settings.DefaultLake]; configured {
		request.UseLake = settings.DefaultLake
	}
	return request
}

func (s *Service) runQuery(ctx context.Context, d *deploy.Deployment, request engine.Request, query api.QueryRequest) (api.QueryResult, error) {
	request.RunID, request.Attempt, request.Collect, request.Dialect = uuid.NewString(), 1, "last_statement_all_rows", engine.ExactJSON
	if query.Limit > 0 {
		// One more shows whether there are more.
		request.Limit = query.Limit + 1
	}
	if request.NoNewLakes = s.Host != nil && !s.Host.Owns(); request.NoNewLakes && request.UseLake != "" {
		created := false
		err := s.Engines.ReadCatalog(ctx, request.UseLake, func(*catalog.Catalog) error { created = true; return nil })
		if err == nil && !created {
			request.UseLake = ""
		}
	}
	engines := s.Confined
	switch {
	case s.Host != nil && ctx.Value(localCommandKey{}) != nil:
		request.Dir, engines = query.Dir, s.Engines
	case s.Host != nil && !request.NoNewLakes:
		// A confined engine cannot create a lake.
		for name := range s.Storage.Settings.Lakes {
			_ = s.Engines.EnsureLake(ctx, name) // A query that names it gets the reason.
		}
	}
	var subscribed func(assets.Asset) bool
	if query.Write {
		subscribed = d.Subscriptions()
	}
	view := s.Storage.Open(subscribed)
	objects, stop := s.ServeObjects(ctx, view)
	stop = sync.OnceFunc(stop)
	defer stop()
	request.Objects, request.Resource = objects, values.View{Store: s.Values, Deployment: d}.Resource
	var result engine.Result
	var err error
	if query.Write {
		result, err = s.writeManually(ctx, engines, request, nil, func() []jobs.Version {
			stop()
			return view.Pending()
		})
	} else {
		result, err = engines.Run(ctx, request)
	}
	if err != nil {
		return api.QueryResult{}, refuseFailure(err)
	}
	return inFormat(api.QueryResult{Columns: result.Columns, Rows: result.Value, Notes: result.Notes}, query)
}

// refuseFailure tells a fault of the request from one of the server.
func refuseFailure(err error) error {
	if _, is := jobs.AsFailure(err); is {
		return diagnostic.Unprocessable.Wrap(err)
	}
	return err
}

// Metrics lists the declared measures and dimensions.
func (s *Service) Metrics(ctx context.Context) ([]api.Metrics, error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return nil, err
	}
	return d.Metrics(), nil
}

// QueryMetrics computes declared measures.
func (s *Service) QueryMetrics(ctx context.Context, request api.MetricsRequest) (api.QueryResult, error) {
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return api.QueryResult{}, err
	}
	table, err := lakeTable(request.Table)
	if err != nil {
		return api.QueryResult{}, err
	}
	all := d.Metrics()
	i := slices.IndexFunc(all, func(m api.Metrics) bool { return m.Table == table })
	if i < 0 {
		return api.QueryResult{}, diagnostic.InvalidArgument.Errorf("%s has no measures", table).WithFix("`millrace metrics list` shows the tables that do")
	}
	// A faulty definition must not reach the SQL.
	if err := checkRunnable(d, slices.DeleteFunc(d.NodesIn(""), func(s *deploy.Script) bool { return !slices.Contains(s.Writes, table) })...); err != nil {
		return api.QueryResult{}, err
	}
	sql, err := deploy.MetricsQuery(all[i], request.Measures, request.By, request.Where)
	if err != nil {
		return api.QueryResult{}, diagnostic.InvalidArgument.Wrap(err)
	}
	query := api.QueryRequest{SQL: sql, Limit: request.Limit, Format: request.Format}
	return s.runQuery(ctx, d, s.requestFor(d, query), query)
}

// writeManually runs a request that belongs to no script, and makes due whatever follows the tables and objects that it wrote.
func (s *Service) writeManually(ctx context.Context, engines *pool.Pool, request engine.Request, partitions []jobs.Partition, landed func() []jobs.Version) (engine.Result, error) {
	// The leader's first look at a lake reports nothing, so it must not come after this write.
	_ = s.observe(ctx) // The write reports a catalog that is unreachable.
	if err := s.submit(ctx, events.Event{ManualWriteStarted: &events.ManualWriteStarted{Run: request.RunID}}); err != nil {
		return engine.Result{}, err
	}
	began := time.Now()
	result, err := engines.Run(ctx, request)
	// What was committed must cascade, even if the sender has gone.
	ctx = context.WithoutCancel(ctx)
	var unread error
	if err != nil {
		result.Commits, unread = s.Engines.CommitsOf(ctx, request.RunID, began)
	}
	if unread == nil {
		unread = s.reportManualWrite(ctx, events.ManualWriteFinished{Run: request.RunID, Versions: landed(), Partitions: partitions}, result.Commits)
	}
	if _ = s.observe(ctx); unread != nil { // The next look finds what this one misses.
		err = errors.Join(err, fmt.Errorf("what was written cascades when the dispatcher next starts: %w", unread))
	}
	return result, err
}

// RecoverManualWrites cascades the commits of each manual write that was killed before it could report them.
func (s *Service) RecoverManualWrites(ctx context.Context) error {
	overview, err := s.Leader.Overview(ctx)
	if err != nil {
		return err
	}
	for id, began := range overview.ManualWrites {
		commits, err := s.Engines.CommitsOf(ctx, id, began)
		if err == nil {
			err = s.reportManualWrite(ctx, events.ManualWriteFinished{Run: id}, commits)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) reportManualWrite(ctx context.Context, wrote events.ManualWriteFinished, commits []engine.Commit) error {
	wrote.ID = uuid.NewString()
	for _, commit := range commits {
		wrote.Outputs = append(wrote.Outputs, events.Output{Asset: commit.Table, Snapshot: commit.Snapshot})
	}
	return s.submit(ctx, events.Event{ManualWriteFinished: &wrote})
}
