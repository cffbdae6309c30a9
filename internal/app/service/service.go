// Package service assembles dispatchers, workers and API servers from their
// parts. The local host and the two fleet programs all go through it.
package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/control/alerts"
	"github.com/millrace/millrace/internal/control/dispatcher"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/lineage"
	"github.com/millrace/millrace/internal/control/operations"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/httpapi"
	"github.com/millrace/millrace/internal/httpapi/access"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/internal/worker/executor"
	"github.com/millrace/millrace/internal/worker/outage"
	"github.com/millrace/millrace/internal/worker/runner"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

// Options are what every program has.
type Options struct {
	Settings *settings.Settings
	// WorkDir holds what lasts only as long as a run or a process.
	WorkDir string
	// KeyFile is the fallback for MILLRACE_SECRET_KEYS. A fleet has none.
	KeyFile string
	// CreateLakes has each lake created on its first use.
	CreateLakes bool
	Slots       int
	// Reserved is the memory that the confined engines leave to the rest of the program.
	Reserved int64
	Logger   *zap.Logger
	// Progress is told of installs.
	Progress io.Writer
}

// Parts are what a process shares between its services.
type Parts struct {
	Options
	Storage     landing.Storage
	Deployments *deploystore.Store
	Values      values.Store
	Engines     *pool.Pool
	Lakes       *ownership.Lakes
	// Confined answers the queries that come through a server.
	Confined  *pool.Pool
	Runners   *runner.Runners
	ScriptAPI *scriptapi.Server
	// lineage is nil unless a dispatcher reports it.
	lineage *lineage.Emitter

	// Stores are those whose outages a worker waits out.
	Stores outage.Stores

	// Set by Connect.
	JetStream jetstream.JetStream
	Leader    *leader.Client
}

// Open starts no child process, and reaches no server.
func Open(ctx context.Context, o Options) (*Parts, error) {
	keys, err := secrets.Load(o.KeyFile)
	if err != nil {
		return nil, err
	}
	stores := storage.NewSet(o.Settings)
	folders, err := stores.SystemFolders(ctx)
	if err != nil {
		return nil, err
	}
	api, err := scriptapi.Start()
	if err != nil {
		return nil, err
	}
	p := &Parts{
		Options: o, ScriptAPI: api,
		Storage:     landing.Storage{Settings: o.Settings, Stores: stores, Folders: folders},
		Deployments: deploystore.New(folders.Deployments, keys),
		Values:      values.Store{Folder: folders.Values, Keys: keys, Configured: o.Settings.Variables},
		Engines: pool.New(pool.Config{
			Settings: o.Settings, WorkDir: filepath.Join(o.WorkDir, "engines"), CreateLakes: o.CreateLakes,
			Slots: o.Slots, MemoryLimit: o.Settings.Limits.EngineMemory, Logger: o.Logger, Progress: o.Progress,
		}),
		Confined: pool.New(pool.Config{
			Settings: o.Settings, WorkDir: filepath.Join(o.WorkDir, "engines"), Confined: true, Reserved: o.Reserved,
			Slots: o.Slots, MemoryLimit: o.Settings.Limits.EngineMemory, Logger: o.Logger, Progress: o.Progress,
		}),
		Runners: runner.New(runner.Config{WorkDir: filepath.Join(o.WorkDir, "runs"), Slots: o.Slots, Logger: o.Logger, Progress: o.Progress}),
	}
	p.Lakes = &ownership.Lakes{Settings: o.Settings, Stores: stores, Catalogs: p.Engines}
	return p, nil
}

// Connect attaches the parts to NATS. The caller keeps the connection, and closes it.
func (p *Parts) Connect(conn *nats.Conn) (err error) {
	p.Leader = leader.NewClient(conn, p.Settings.Workspace, p.Storage.Folders.Bodies)
	p.JetStream, err = jetstream.New(conn)
	return err
}

// Close stops every child process.
func (p *Parts) Close() error {
	runners := make(chan error, 1)
	go func() { runners <- p.Runners.Close() }()
	if p.lineage != nil {
		p.lineage.Close()
	}
	return errors.Join(p.Engines.Close(), p.Confined.Close(), <-runners, p.ScriptAPI.Close())
}

// EnsureLakes creates the configured lakes that do not exist. Without replace it fails for one that
// did, since its database may be the wrong one, or have been emptied for a restore.
func (p *Parts) EnsureLakes(ctx context.Context, replace bool) error {
	owner, err := ownership.ReadOwner(ctx, p.Storage.Folders.Checkpoints)
	if err != nil && !ownership.IsRefusal(err) {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(p.Settings.Lakes)) {
		if owner != nil && owner.Lakes[name].ID != "" && !replace {
			found, err := p.Lakes.Inspect(ctx, name, nil)
			if err == nil && found.ID == "" {
				return diagnostic.UnusableStore.Errorf("the catalog %s is empty, although the lake %s has had one", found.Catalog, name).
					WithFix("restore it, or correct the settings; to load the kept inputs into a new catalog, start a dispatcher with --take-over")
			}
		}
		if err := p.Engines.EnsureLake(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// DispatcherConfig is the part of a dispatcher's configuration that every program shares.
func (p *Parts) DispatcherConfig(past *history.History) dispatcher.Config {
	config := dispatcher.Config{
		JetStream: p.JetStream, Queue: queue.Config{Workspace: p.Settings.Workspace}, Installation: leader.Describe(p.Settings),
		Folders: p.Storage.Folders, Storage: p.Storage, History: past, Retention: p.Settings.Retention.Runs, Lakes: p.Lakes, Engines: p.Engines,
		Logger: p.Logger.Named("dispatcher"),
		Sources: sources.Config{
			Deployments: p.Deployments, Values: p.Values, Batches: p.Storage.Folders.Batches, MessageIDs: p.Storage.Folders.MessageIDs, Logger: p.Logger.Named("triggers"),
			DataTables: p.Settings.DataTables, Warehouses: p.Settings.Warehouses,
		},
	}
	for _, alert := range p.Settings.Alerts {
		config.Alerts = append(config.Alerts, alerts.Receiver{Alert: alert, Workspace: p.Settings.Workspace, Logger: p.Logger.Named("alerts")})
	}
	if p.Settings.Lineage.URL != "" {
		p.lineage = lineage.Start(lineage.Config{Settings: p.Settings, Deployments: p.Deployments, Logger: p.Logger.Named("lineage")})
		config.OnRun = p.lineage.Record
	}
	return config
}

// NewServer returns the API. host is nil in a fleet.
func (p *Parts) NewServer(past *history.History, host operations.Host, token string) *httpapi.Server {
	return &httpapi.Server{
		Service: operations.Service{
			Storage: p.Storage, Deployments: p.Deployments, Values: p.Values, History: past, Leader: p.Leader, Lakes: p.Lakes,
			Engines: p.Engines, Confined: p.Confined, ServeObjects: p.serveObjects, AwaitCheckSlot: httpapi.AwaitCheckSlot, Host: host,
		},
		Logger: p.Logger.Named("api"), Token: token, Tokens: &access.Tokens{Folder: p.Storage.Folders.Tokens},
	}
}

func (p *Parts) serveObjects(ctx context.Context, view *landing.View) (engine.Objects, func()) {
	session := p.ScriptAPI.Open(ctx, scriptapi.Scope{Objects: view})
	return engine.Objects{Endpoint: p.ScriptAPI.Address(), AccessKey: session.Token}, session.Close
}

// NewWorker returns a worker that has not started.
func (p *Parts) NewWorker(name string, tags []string) *worker.Worker {
	logger := p.Logger.Named("worker")
	return worker.New(worker.Config{
		Name: name, Workspace: p.Settings.Workspace, Tags: tags, Slots: p.Slots,
		JetStream: p.JetStream, Leader: p.Leader, Installation: leader.Describe(p.Settings), Logger: logger,
		Executor: &executor.Executor{
			Storage: p.Storage, Deployments: p.Deployments, Values: p.Values, Engines: p.Engines, Runners: p.Runners,
			API: p.ScriptAPI, Leader: p.Leader, JetStream: p.JetStream, Stores: p.Stores, Logger: logger, BatchDir: filepath.Join(p.WorkDir, "batches"),
		},
	})
}

// WorkerName names this process among the workers.
func WorkerName() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s-%d", host, os.Getpid())
}

// DefaultSlots is one for each core, and at least four, since extractors mostly wait.
func DefaultSlots() int { return max(4, runtime.GOMAXPROCS(0)) }
