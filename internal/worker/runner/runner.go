// Package runner runs Python, TypeScript and Bash scripts in child processes.
//
// Each run has a process, a process group and a folder that no other run has used.
// The process is started ahead of need, and waits for its job on a pipe. It answers
// with one line of JSON on another, while a third carries its log. Bash starts on demand,
// and answers with its exit status.
package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/worker/toolchain"
	"github.com/millrace/millrace/pkg/jobs"
)

// Config describes a worker's runners.
type Config struct {
	// WorkDir holds the runs' folders. Workers may share it, and each removes what dead ones left there.
	WorkDir string
	// Slots is how many scripts may run at once.
	Slots  int
	Logger *zap.Logger
	// Progress is told of installs. It may be nil.
	Progress io.Writer
}

// Request is one script to run.
type Request struct {
	Deployment *deploy.Deployment
	Script     *deploy.Script
	Args       jobs.Args
	// Env is added to an otherwise empty environment.
	Env map[string]string
	// Log takes standard output and standard error. Nothing is written to it after Run returns.
	Log io.Writer
	// Mask is applied to a failure before that is cut short. It may be nil.
	Mask *secrets.Mask
	// Mounts may be nil.
	Mounts Mounts
	// FetchesCalls has a Python or TypeScript process ask the script API for each Call, and ignore Args.
	FetchesCalls bool
	// HasRecords says that the argument trigger_events holds a broker's records, and ExactIntegers that TypeScript is to get a bigint for one beyond 2^53.
	HasRecords, ExactIntegers bool
}

// Call is one call of main.
type Call struct {
	Args jobs.Args `json:"args"`
	// Event, if set, holds the arguments of the preprocessor, whose result is added to Args.
	Event json.RawMessage `json:"event,omitempty"`
}

// Mounts are the files of a script's working folder that outlast the run.
type Mounts interface {
	// Restore is called before the script starts.
	Restore(ctx context.Context, home string) error
	// Save is called once it has succeeded.
	Save(ctx context.Context, home string) error
}

var errClosed = errors.New("the worker is stopping")

// Runners keeps interpreters warm between runs. Its methods may be called concurrently.
type Runners struct {
	config    Config
	toolchain *toolchain.Toolchain
	reaper    reaper
	// lifetime ends when Close is called.
	lifetime context.Context
	end      context.CancelFunc
	// busy counts runs and background work. It grows from zero only under mu, before Close.
	busy sync.WaitGroup

	mu   sync.Mutex
	work *workDir
	// pools is in order of use, the latest last.
	pools []*warmPool
}

// New starts nothing.
func New(config Config) *Runners {
	config.Logger = cmp.Or(config.Logger, zap.NewNop())
	r := &Runners{config: config, toolchain: toolchain.FromEnvironment(config.Progress)}
	r.lifetime, r.end = context.WithCancel(context.Background())
	return r
}

// Warm prepares in the background for scripts that are likely to run soon.
func (r *Runners) Warm(scripts []*deploy.Script) {
	warmed := map[string]bool{}
	for _, script := range scripts {
		key := environmentKey(script)
		if warmed[key] || len(warmed) == r.poolLimit() || len(script.Errors) > 0 || script.Language == deploy.Bash {
			continue
		}
		// A script that cannot be warmed says why when it is run.
		if pool, err := r.acquire(script); err == nil {
			warmed[key] = true
			r.refill(pool)
			r.release(pool)
		}
	}
}

// Run returns the script's result. A fault of the script is a *jobs.Failure.
// When ctx ends, the script gets SIGTERM and then SIGKILL, and the error is the context's cause.
func (r *Runners) Run(ctx context.Context, request Request) (json.RawMessage, error) {
	pool, err := r.acquire(request.Script)
	if err != nil {
		return nil, err
	}
	defer r.release(pool)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.lifetime, func() { cancel(errClosed) })()

	result, err := r.run(ctx, pool, request)
	// An idle process may have died, or lost its parent, while it waited.
	for retries := maxIdle + 1; errors.Is(err, errNotStarted) && retries > 0; retries-- {
		result, err = r.run(ctx, pool, request)
	}
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return result, locateFailure(err, request)
}

func (r *Runners) run(ctx context.Context, pool *warmPool, request Request) (json.RawMessage, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if request.Script.Language == deploy.Bash {
		return r.runOnDemand(ctx, pool, request)
	}
	p, err := pool.take(ctx)
	if err != nil {
		return nil, err
	}
	defer r.background(pool, p.discard)
	j, err := stage(p.folder, request)
	if err != nil {
		return nil, err
	}
	// Starting a process slows the run beside it, so that waits until the end unless none is idle.
	if pool.idleCount() == 0 {
		r.refill(pool)
	}
	defer r.refill(pool)
	return r.supervise(ctx, p, request, func(log io.Writer) (json.RawMessage, error) { return p.call(ctx, j, log) })
}

// runOnDemand stages the script before its process starts.
func (r *Runners) runOnDemand(ctx context.Context, pool *warmPool, request Request) (json.RawMessage, error) {
	launcher := &bashLauncher{work: pool.work, request: request}
	p, err := startProcess(ctx, launcher, pool.work)
	if err != nil {
		return nil, err
	}
	defer r.background(pool, p.discard)
	return r.supervise(ctx, p, request, func(log io.Writer) (json.RawMessage, error) { return runBash(ctx, p, launcher.job, log) })
}

// supervise surrounds a run with what every language needs.
func (r *Runners) supervise(ctx context.Context, p *process, request Request, run func(log io.Writer) (json.RawMessage, error)) (json.RawMessage, error) {
	if request.Mounts != nil {
		if err := request.Mounts.Restore(ctx, p.folder.home()); err != nil {
			return nil, err
		}
	}
	// Until it has its job the process runs no user code, and exits by itself if the worker dies.
	if err := r.reaper.watch(p.pid); err != nil {
		return nil, err
	}
	result, err := run(cmp.Or(request.Log, io.Discard))
	r.reaper.forget(p.pid)
	if err == nil && request.Mounts != nil {
		err = request.Mounts.Save(ctx, p.folder.home())
	}
	return result, err
}

// Close stops every child process.
func (r *Runners) Close() error {
	r.mu.Lock()
	r.end()
	r.mu.Unlock()
	r.busy.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pool := range r.pools {
		pool.close()
	}
	r.reaper.close()
	work := r.work
	if r.pools, r.work = nil, nil; work == nil {
		return nil
	}
	return work.Remove()
}
