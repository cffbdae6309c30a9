package runner

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// minWarmPools is how many environments stay warm on a worker with few slots.
	minWarmPools = 8
	// maxIdle is how many processes wait in each.
	maxIdle = 2
)

// launcher starts the processes of one environment, and installs it on first need.
type launcher interface {
	// launch starts a process in a group of its own. The function waits for it to end.
	launch(ctx context.Context, folder runFolder, pipes childPipes) (pid int, wait func() exit, err error)
	close()
}

// warmPool holds the idle processes of one environment.
type warmPool struct {
	key      string
	launcher launcher
	work     *workDir
	// users is guarded by the Runners' lock. A pool that is in use is not closed.
	users   int
	filling atomic.Bool

	mu   sync.Mutex
	idle []*process
}

func environmentKey(script *deploy.Script) string {
	return fmt.Sprintf("%s %q %q", script.Language, script.PythonVersion, script.Packages)
}

func (r *Runners) poolLimit() int { return max(minWarmPools, r.config.Slots) }

// acquire gives the pool for a script, and keeps it and the Runners open until it is released.
func (r *Runners) acquire(script *deploy.Script) (*warmPool, error) {
	if !slices.Contains([]deploy.Language{deploy.Python, deploy.TypeScript, deploy.Bash}, script.Language) {
		message, fix := script.Language.Unsupported()
		return nil, diagnostic.ScriptError.New(cmp.Or(message, "an SQL script has no interpreter")).WithFile(script.File).WithFix(fix).WithoutRetry()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lifetime.Err() != nil {
		return nil, errClosed
	}
	if r.work == nil {
		work, err := openWorkDir(r.config.WorkDir)
		if err != nil {
			return nil, err
		}
		r.work = work
	}

	pool := &warmPool{key: environmentKey(script), work: r.work}
	if i := slices.IndexFunc(r.pools, func(other *warmPool) bool { return other.key == pool.key }); i >= 0 {
		pool = r.pools[i]
		r.pools = slices.Delete(r.pools, i, i+1)
	} else {
		pool.launcher = r.newLauncher(script)
	}
	r.pools = append(r.pools, pool)
	pool.users++
	r.busy.Add(1)
	return pool, nil
}

func (r *Runners) newLauncher(script *deploy.Script) launcher {
	switch script.Language {
	case deploy.Python:
		return &pythonLauncher{toolchain: r.toolchain, work: r.work, version: script.PythonVersion, requirements: script.Packages}
	case deploy.TypeScript:
		return &bunLauncher{toolchain: r.toolchain, work: r.work, packages: script.Packages}
	default:
		// Bash has no idle processes, and each of its runs brings a launcher of its own.
		return &bashLauncher{}
	}
}

// release also closes the pools that have gone unused longest, if there are too many.
func (r *Runners) release(pool *warmPool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.busy.Done()
	pool.users--
	for i := len(r.pools) - r.poolLimit() - 1; i >= 0; i-- {
		if old := r.pools[i]; old.users == 0 {
			r.pools = slices.Delete(r.pools, i, i+1)
			r.busy.Go(old.close)
		}
	}
}

// background does work for a pool that the caller has acquired, and keeps it open meanwhile.
func (r *Runners) background(pool *warmPool, work func()) {
	r.mu.Lock()
	pool.users++
	r.busy.Add(1)
	r.mu.Unlock()
	go func() {
		defer r.release(pool)
		work()
	}()
}

func (r *Runners) refill(pool *warmPool) {
	if pool.filling.Swap(true) {
		return
	}
	r.background(pool, func() {
		defer pool.filling.Store(false)
		if err := pool.fill(r.lifetime); err != nil {
			r.config.Logger.Debug("no process was started ahead of need", zap.String("environment", pool.key), zap.Error(err))
		}
	})
}

func (pool *warmPool) fill(ctx context.Context) error {
	for ctx.Err() == nil && pool.idleCount() < maxIdle {
		p, err := startProcess(ctx, pool.launcher, pool.work)
		if err != nil {
			return err
		}
		pool.mu.Lock()
		pool.idle = append(pool.idle, p)
		pool.mu.Unlock()
	}
	return nil
}

func (pool *warmPool) idleCount() int {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	return len(pool.idle)
}

// take gives the idle process that has had longest to get ready, or else a new process.
func (pool *warmPool) take(ctx context.Context) (*process, error) {
	pool.mu.Lock()
	if len(pool.idle) == 0 {
		pool.mu.Unlock()
		return startProcess(ctx, pool.launcher, pool.work)
	}
	defer pool.mu.Unlock()
	p := pool.idle[0]
	pool.idle = slices.Delete(pool.idle, 0, 1)
	return p, nil
}

// close is called once nobody uses the pool.
func (pool *warmPool) close() {
	for _, p := range pool.idle {
		p.discard()
	}
	pool.launcher.close()
}
