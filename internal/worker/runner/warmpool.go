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
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// minStocks is how many environments stay warm on a worker with few slots.
	minStocks = 8
	// maxSpares is how many processes wait in each.
	maxSpares = 2
)

// launcher starts the processes of one environment, and installs it on first need.
type launcher interface {
	// launch starts a process in a group of its own. The function waits for it to end.
	launch(ctx context.Context, folder runFolder, ends childEnds) (pid int, wait func() exit, err error)
	close()
}

// stock is one environment's supply of processes.
type stock struct {
	key      string
	launcher launcher
	work     *workDir
	// holders is guarded by the Runners' lock. A stock that is held is not retired.
	holders int
	filling atomic.Bool

	mu     sync.Mutex
	spares []*process
}

func environmentKey(script *deploy.Script) string {
	return fmt.Sprintf("%s %q %q", script.Language, script.PythonVersion, script.Packages)
}

func (r *Runners) stockLimit() int { return max(minStocks, r.config.Slots) }

// hold gives the stock for a script, and keeps it and the Runners open until it is released.
func (r *Runners) hold(script *deploy.Script) (*stock, error) {
	if !slices.Contains([]deploy.Language{deploy.Python, deploy.TypeScript, deploy.Bash}, script.Language) {
		message, fix := script.Language.Refusal()
		return nil, &jobs.Failure{File: script.File, Message: cmp.Or(message, "an SQL script has no interpreter"), Fix: fix, Permanent: true}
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

	s := &stock{key: environmentKey(script), work: r.work}
	if i := slices.IndexFunc(r.stocks, func(other *stock) bool { return other.key == s.key }); i >= 0 {
		s = r.stocks[i]
		r.stocks = slices.Delete(r.stocks, i, i+1)
	} else {
		s.launcher = r.newLauncher(script)
	}
	r.stocks = append(r.stocks, s)
	s.holders++
	r.busy.Add(1)
	return s, nil
}

func (r *Runners) newLauncher(script *deploy.Script) launcher {
	switch script.Language {
	case deploy.Python:
		return newPythonLauncher(r.toolchain, r.work, script)
	case deploy.TypeScript:
		return &bunLauncher{toolchain: r.toolchain, work: r.work, packages: script.Packages}
	default:
		// Bash has no spares, and each of its runs brings a launcher of its own.
		return &bashLauncher{}
	}
}

// release also retires the stocks that have gone unused longest, if there are too many.
func (r *Runners) release(s *stock) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.busy.Done()
	s.holders--
	for i := len(r.stocks) - r.stockLimit() - 1; i >= 0; i-- {
		if old := r.stocks[i]; old.holders == 0 {
			r.stocks = slices.Delete(r.stocks, i, i+1)
			r.busy.Go(old.close)
		}
	}
}

// background does work for a stock that the caller holds, and holds it meanwhile.
func (r *Runners) background(s *stock, work func()) {
	r.mu.Lock()
	s.holders++
	r.busy.Add(1)
	r.mu.Unlock()
	go func() {
		defer r.release(s)
		work()
	}()
}

func (r *Runners) refill(s *stock) {
	if s.filling.Swap(true) {
		return
	}
	r.background(s, func() {
		defer s.filling.Store(false)
		if err := s.fill(r.lifetime); err != nil {
			r.config.Logger.Debug("no process was started ahead of need", zap.String("environment", s.key), zap.Error(err))
		}
	})
}

func (s *stock) fill(ctx context.Context) error {
	for ctx.Err() == nil && s.spareCount() < maxSpares {
		p, err := startProcess(ctx, s.launcher, s.work)
		if err != nil {
			return err
		}
		s.mu.Lock()
		s.spares = append(s.spares, p)
		s.mu.Unlock()
	}
	return nil
}

func (s *stock) spareCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.spares)
}

// take gives the spare that has had longest to get ready, or else a new process.
func (s *stock) take(ctx context.Context) (*process, error) {
	s.mu.Lock()
	if len(s.spares) == 0 {
		s.mu.Unlock()
		return startProcess(ctx, s.launcher, s.work)
	}
	defer s.mu.Unlock()
	p := s.spares[0]
	s.spares = slices.Delete(s.spares, 0, 1)
	return p, nil
}

// close is called once nobody holds the stock.
func (s *stock) close() {
	for _, p := range s.spares {
		p.discard()
	}
	s.launcher.close()
}
