// Package pool starts engines, keeps them warm between runs, and answers what they ask.
package pool

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/workdir"
	"github.com/millrace/millrace/pkg/jobs"
)

// ErrClosed is returned by a pool that has been closed.
var ErrClosed = errors.New("the engine pool is closed")

// Config describes a pool.
type Config struct {
	Settings *settings.Settings
	// WorkDir holds the engines' private folders. Pools may share it, and each
	// removes what dead ones left there.
	WorkDir string
	// Slots is how many scripts may run at once. They share the machine's memory and cores.
	Slots int
	// MemoryLimit is each engine's limit in bytes. Zero means its share of the machine.
	MemoryLimit int64
	// Threads is the most that each engine has. Zero means one for each core.
	Threads int
	// Reserved is memory that is kept for other uses. If it is set, Slots and MemoryLimit are lowered to fit in the rest.
	Reserved int64
	// CreateLakes has a lake created when a script first uses it. A fleet leaves that to its dispatcher.
	CreateLakes bool
	// Confined keeps queries from all but the lakes and the storages.
	Confined bool
	// Logger may be nil.
	Logger *zap.Logger
	// Progress is told of extension installs. It may be nil.
	Progress io.Writer
}

// Pool keeps engines warm between runs. Its methods may be called concurrently.
type Pool struct {
	*catalogs.Set
	config     Config
	extensions *extensions.Store
	stores     *storage.Set
	// lifetime ends with Close, which then waits for tasks.
	lifetime context.Context
	end      context.CancelFunc
	tasks    sync.WaitGroup

	// running has a token for each script or query that has an engine.
	running chan struct{}

	mu      sync.Mutex
	workDir *workdir.Dir
	// idle ends with the engine that was used last, whose caches are warmest.
	idle []*process
	// warming is closed when the engine that Warm started is idle. It is nil
	// when there is none, or a task is waiting for it already.
	warming chan struct{}
}

// New starts nothing. Engines start when they are needed.
func New(config Config) *Pool {
	if config.Logger == nil {
		config.Logger = zap.NewNop()
	}
	config.Slots = max(config.Slots, 1)
	if config.Reserved > 0 {
		config.Slots, config.MemoryLimit = Fit(instance.MachineMemory()-config.Reserved, config.Slots, config.MemoryLimit)
	}
	p := &Pool{Set: &catalogs.Set{Settings: config.Settings}, config: config, extensions: extensions.FromEnvironment(config.Progress), stores: storage.NewSet(config.Settings)}
	// Beside the slots' own scripts there are their inline calls, and queries.
	p.running = make(chan struct{}, 2*config.Slots)
	p.lifetime, p.end = context.WithCancel(context.Background())
	return p
}

// Slots is how many engines share the machine's memory.
func (p *Pool) Slots() int { return p.config.Slots }

// Run runs a script in an idle engine, or else in a new one. It waits while
// twice as many as there are slots are running. Cancelling ctx
// interrupts the engine, and kills it if that does not stop it.
//
// A fault of the script is a *jobs.Failure, and so is the death of its engine.
func (p *Pool) Run(ctx context.Context, request engine.Request) (engine.Result, error) {
	if p.config.CreateLakes && request.Managed != nil && !request.NoNewLakes {
		// Left to the engine's own question, this would need a second engine.
		name, _, _ := request.Managed.Target.Table()
		if err := p.EnsureLake(ctx, name); err != nil {
			return engine.Result{}, err
		}
	}
	result, err := p.perform(ctx, task{Run: &request})
	if failure := new(jobs.Failure); errors.As(err, &failure) && failure.File == "" {
		failure.File = request.File
	}
	return result, err
}

// EnsureLake creates a lake unless it exists. Nothing else does, and any number
// of processes may call it at once.
func (p *Pool) EnsureLake(ctx context.Context, name string) error {
	return p.Ensure(ctx, name, func(ctx context.Context) error {
		_, err := p.perform(ctx, task{CreateLake: name})
		return err
	})
}

// WithShadow calls use while dir holds the temporary lake of an engine.Shadow.
func (p *Pool) WithShadow(ctx context.Context, dir string, use func() error) error {
	return catalogs.WithShadow(ctx, dir, func(ctx context.Context) error {
		_, err := p.perform(ctx, task{CreateShadow: dir})
		return err
	}, use)
}

// Warm starts an engine in the background unless one is idle, and attaches the
// lake main to it if that exists.
func (p *Pool) Warm() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil || len(p.idle) > 0 || p.warming != nil {
		return
	}
	warming := make(chan struct{})
	p.warming = warming
	p.tasks.Go(func() {
		child, err := p.start()
		if err == nil {
			_, err = p.runOn(p.lifetime, child, task{WarmLake: settings.DefaultLake})
			p.release(child)
		}
		if err != nil {
			// The first run that needs the same thing will report it.
			p.config.Logger.Debug("an engine was not warmed", zap.Error(err))
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.warming == warming {
			p.warming = nil
		}
		close(warming)
	})
}

// Close cancels what is running, stops every engine and removes their folders.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.tasks.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, child := range p.idle {
		child.stop()
	}
	p.Set.Close()
	p.idle = nil
	home := p.workDir
	if p.workDir = nil; home == nil {
		return nil
	}
	return home.Remove()
}

func (p *Pool) perform(ctx context.Context, t task) (engine.Result, error) {
	p.mu.Lock()
	if p.lifetime.Err() != nil {
		p.mu.Unlock()
		return engine.Result{}, ErrClosed
	}
	p.tasks.Add(1)
	p.mu.Unlock()
	defer p.tasks.Done()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.lifetime, cancel)()

	// Other tasks are brief, and a script that is running may be waiting for one.
	if t.Run != nil {
		select {
		case p.running <- struct{}{}:
			defer func() { <-p.running }()
		case <-ctx.Done():
			return engine.Result{}, ctx.Err()
		}
	}
	child, err := p.acquire(ctx)
	if err != nil {
		return engine.Result{}, err
	}
	result, err := p.runOn(ctx, child, t)
	if !p.release(child) {
		p.Warm()
	}
	return result, err
}

// acquire prefers an engine that is warming to a new one, because it has a head start.
func (p *Pool) acquire(ctx context.Context) (*process, error) {
	for ctx.Err() == nil {
		child, warming := p.takeIdle()
		switch {
		case child != nil && child.alive():
			return child, nil
		case child != nil:
			child.stop()
		case warming == nil:
			return p.start()
		default:
			select {
			case <-warming:
			case <-ctx.Done():
			}
		}
	}
	return nil, ctx.Err()
}

func (p *Pool) takeIdle() (child *process, warming <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		child, p.idle = p.idle[last], p.idle[:last]
		return child, nil
	}
	warming, p.warming = p.warming, nil
	return nil, warming
}

// release keeps an engine for the next task, or stops it, and reports which.
func (p *Pool) release(child *process) (kept bool) {
	p.mu.Lock()
	// A script's inline calls need engines too, so there can be more than slots.
	if kept = !child.discard && len(p.idle) <= p.config.Slots; kept {
		p.idle = append(p.idle, child)
	}
	p.mu.Unlock()
	if !kept {
		child.stop()
	}
	return kept
}

func (p *Pool) start() (*process, error) {
	dir, err := p.NewTempDir()
	if err != nil {
		return nil, err
	}
	child, err := startProcess(instance.Config{
		Settings:        p.config.Settings,
		Dir:             dir,
		ExtensionDir:    p.extensions.Cache,
		Limits:          limitsFor(p.config, dir),
		Confined:        p.config.Confined,
		Fault:           faults.Armed(),
		SkipsSignatures: faults.IsTestBuild(),
	})
	if err == nil {
		p.config.Logger.Debug("started an engine", zap.Int("pid", child.cmd.Process.Pid))
	}
	return child, err
}

// NewTempDir makes a folder beside the engines' own, which goes when they do.
func (p *Pool) NewTempDir() (dir string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.workDir == nil {
		if p.workDir, err = workdir.New(p.config.WorkDir, "engines"); err != nil {
			return "", err
		}
	}
	return os.MkdirTemp(p.workDir.Path, "")
}
