// Package executor runs one claimed attempt: it sets up what the script may
// reach, starts it in its language, and works out what it wrote.
package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/disk"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/internal/worker/outage"
	"github.com/millrace/millrace/internal/worker/runner"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// resultLimit keeps the log and history small.
const resultLimit = 4 << 20

// Executor is what all of a worker's attempts share.
type Executor struct {
	Storage     landing.Storage
	Deployments *deploystore.Store
	Values      values.Store
	Engines     *pool.Pool
	Runners     *runner.Runners
	API         *scriptapi.Server
	Leader      *leader.Client
	JetStream   jetstream.JetStream
	Logger      *zap.Logger
	// Stores are those whose outages are waited out. A local command has none, and fails at once.
	Stores outage.Stores
	// BatchDir holds the copies of batches that are not in a folder of this machine.
	BatchDir string

	cleanUpOnce   sync.Once
	subscriptions subscriptions
	// checkedEdits holds, by script, the hash that checkEdits last passed.
	checkedEdits sync.Map
	// registeredTypes holds a registeredType by script.
	registeredTypes sync.Map
}

// attempt is one script, running.
type attempt struct {
	*Executor
	events.Assignment
	deployment *deploy.Deployment
	script     *deploy.Script
	session    *scriptapi.Session
	log        *runLog
	// mask learns each secret that the attempt reads.
	mask secrets.Mask
	// inputs are the versions that the script is pinned to.
	inputs map[assets.Asset]currentObject
	// listed holds what the leader has said of keys and globs.
	listed  map[assets.Asset][]leader.Object
	stop    context.CancelCauseFunc
	batches []batch
	// calls is set while the script is called for each record, and done counts those that it has got through.
	calls *calls
	done  atomic.Int64

	// shadow is set while a full refresh loads its pages.
	shadow *shadow

	// checkpointing keeps checkpoints in order, and guards their count.
	checkpointing sync.Mutex
	checkpoints   int

	mu      sync.Mutex
	state   json.RawMessage
	outcome events.Finished
	// assumedWrites are the writes of SQL that was sent to Postgres, which count if the attempt succeeds.
	assumedWrites []assets.Asset
	// unreportedCommits is set when an engine may have committed more than it reported.
	unreportedCommits bool
	// checkpointFault fails the attempt even if the script ignored it.
	checkpointFault error
}

// Execute runs an attempt to its end.
func (e *Executor) Execute(ctx context.Context, assignment events.Assignment) events.Finished {
	a := &attempt{Executor: e, Assignment: assignment, state: assignment.State, unreportedCommits: assignment.Number > 1}
	a.outcome.Attempt = assignment.Attempt
	if a.Call != nil {
		// A webhook's stored request holds all its arguments. They come from outside, so no reference in them may be resolved.
		a.Args = nil
	}
	watch := outage.Watch{}
	defer watch.Close()
	watch.Add(e.Stores.Storages[settings.DefaultStorage])
	if err := a.load(ctx); err != nil {
		a.outcome.Failure = a.failure(err)
	} else {
		a.watchStores(watch)
		a.execute(ctx)
	}
	a.markInfrastructureFailure(ctx, watch)
	return a.outcome
}

func (a *attempt) execute(ctx context.Context) {
	ctx, a.stop = context.WithCancelCause(ctx)
	defer a.stop(nil)
	if limit := a.script.Annotations.Timeout; limit.Value > 0 {
		defer time.AfterFunc(limit.Value, func() { a.stop(a.timedOut(limit)) }).Stop()
	}
	a.log = &runLog{
		folder: a.Storage.Folders.Logs, name: storage.LogName(a.Run, a.Number), printed: secrets.Stream{Mask: &a.mask}, logger: a.Logger, onOverflow: a.stop,
	}
	a.session = a.API.Open(ctx, scriptapi.Scope{
		Objects: a.Storage.Open(a.isFollowed), Values: values.View{Store: a.Values, Deployment: a.deployment, Mask: &a.mask},
		Run: a, Jobs: runClient{a, worker.SlotOf(ctx)}, StatePath: a.Script + "/user", Partition: a.Partition,
	})

	result, err := a.runScript(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	a.session.Close()
	a.log.endPrinting()
	if a.checkpointFault != nil {
		err = a.checkpointFault
	}
	if err == nil && len(result) > resultLimit {
		a.outcome.Note, result = fmt.Sprintf("the result was over %d MiB, and was not kept", resultLimit>>20), nil
	}
	a.gatherOutputs(context.WithoutCancel(ctx), err == nil || a.done.Load() > 0)
	if err != nil {
		failure := a.failure(err)
		failure.LogTail, a.outcome.Failure = a.log.lastLines(), failure
		// The run's record keeps only the last attempt's failure.
		a.Log(strings.TrimSpace("failed: " + failure.Error() + "\n" + failure.Stack))
	} else {
		a.outcome.Result = a.mask.JSON(result)
	}
	a.log.save()
}

// load finds the script, and refuses one that cannot run.
func (a *attempt) load(ctx context.Context) (err error) {
	if a.deployment, err = a.Deployments.Load(ctx, a.Deployment); err != nil {
		return err
	}
	if a.Script == events.MaintenanceScript {
		a.script = &deploy.Script{Path: a.Script}
		return nil
	}
	if a.script = a.deployment.Scripts[a.Script]; a.script == nil {
		return diagnostic.ScriptError.New(a.Script + " is not in its deployment").WithoutRetry()
	}
	if problems := a.deployment.BlockingErrors(a.script); len(problems) > 0 {
		return jobs.NewFailure(problems[0].WithoutRetry())
	}
	return nil
}

func (a *attempt) timedOut(limit assets.Duration) *diagnostic.Diagnostic {
	fix := "make the script faster, or raise the limit on this line"
	if limit.Line == 0 {
		fix = "make the script faster, or raise timeout in " + a.Script + ".script.yaml"
	}
	return diagnostic.ScriptError.New("timed out after " + cmp.Or(limit.Text, limit.Value.String())).WithFile(a.script.File).WithLine(limit.Line).WithFix(fix)
}

// unexplainedWrite is what the Python client raises, whatever the reason that it was given.
const unexplainedWrite = "Could not write file to S3"

func (a *attempt) failure(err error) *jobs.Failure {
	failure := jobs.NewFailure(diagnostic.From(err, diagnostic.ScriptError))
	if known, ok := jobs.AsFailure(err); ok {
		*failure = *known
	}
	// An interpreter's report has no code.
	failure.Code = cmp.Or(failure.Code, diagnostic.ScriptError)
	if failure.File == "" && a.script != nil {
		failure.File, failure.Line = a.script.File, 0
	}
	if a.session != nil && strings.Contains(failure.Message, unexplainedWrite) && a.session.LastWriteError() != nil {
		failure.Message += ": " + a.session.LastWriteError().Error()
	}
	if disk.IsFull(failure.Message, a.Storage.Settings) {
		failure.Code, failure.Fix, failure.Action = diagnostic.DiskFull, disk.Fix, diagnostic.Action{}
	}
	failure.Record = a.mask.Text(failure.Record)
	failure.Message, failure.Fix, failure.Stack = a.mask.Text(failure.Message), a.mask.Text(failure.Fix), a.mask.Text(failure.Stack)
	return failure
}

func (a *attempt) runScript(ctx context.Context) (json.RawMessage, error) {
	if a.Script == events.MaintenanceScript {
		return a.runMaintenance(ctx)
	}
	if len(a.Pages()) > 0 {
		return a.runPages(ctx)
	}
	return a.runInput(ctx)
}

// runInput runs the script on the attempt's inputs, which in a full refresh are those of one page.
func (a *attempt) runInput(ctx context.Context) (json.RawMessage, error) {
	if err := a.pinInputs(ctx); err != nil {
		return nil, err
	}
	args, err := a.arguments(ctx)
	if err != nil {
		return nil, err
	}
	release, err := a.fetchBatches(ctx)
	defer release()
	switch {
	case err != nil:
		return nil, err
	case len(a.batches) > 0:
		return a.runBatches(ctx, args)
	case a.script.UsesTriggerEvents && args[deploy.TriggerEvents] == nil:
		args[deploy.TriggerEvents] = json.RawMessage("[]")
	}
	return a.runOnce(ctx, args, nil)
}

// runOnce starts the script in its language. If calls is set, the process fetches the arguments of each call, and args is not used for one.
func (a *attempt) runOnce(ctx context.Context, args jobs.Args, calls *calls) (json.RawMessage, error) {
	switch a.script.Language {
	case deploy.DuckDB:
		return a.runSQL(ctx, args)
	case deploy.DBT:
		return a.runDBT(ctx, args)
	case deploy.PostgreSQL:
		return a.runPostgreSQL(ctx, args)
	}
	mounts, err := a.mount(ctx, args)
	defer mounts.release(ctx)
	if err != nil {
		return nil, err
	}
	return a.Runners.Run(ctx, runner.Request{
		Deployment: a.deployment, Script: a.script, Args: args, Env: a.environment(), Log: a.log, Mask: &a.mask, Mounts: mounts,
		FetchesCalls: calls != nil, HasRecords: len(a.batches) > 0 && triggers.HoldsRecords(a.batches[0].Shape),
		ExactIntegers: a.script.Language == deploy.TypeScript && a.hasTypedEvents(),
	})
}

// isFollowed reports whether a change to an asset triggers a script, or is kept for a table.
func (a *attempt) isFollowed(asset assets.Asset) bool {
	return a.subscriptions.of(a.deployment)(asset) || slices.ContainsFunc(a.KeptTriggers, func(t assets.Asset) bool { return t.Matches(asset) })
}

// subscriptions remembers the triggers of the deployment last asked about.
type subscriptions struct {
	mu         sync.Mutex
	deployment string
	matches    func(assets.Asset) bool
}

func (s *subscriptions) of(d *deploy.Deployment) func(assets.Asset) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deployment != d.ID {
		s.deployment, s.matches = d.ID, d.Subscriptions()
	}
	return s.matches
}
