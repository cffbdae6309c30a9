// Package lineage reports runs to an OpenLineage server.
package lineage

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/control/outbound"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	backlog = 4096
	// shutdownTimeout is how long a process that is stopping goes on sending.
	shutdownTimeout = 3 * time.Second
)

// Config wires an emitter.
type Config struct {
	Settings    *settings.Settings
	Deployments *deploystore.Store
	Logger      *zap.Logger
}

// Emitter sends events in order, and drops those that the server cannot keep up with.
type Emitter struct {
	Config
	runs    chan jobs.Run
	dropped atomic.Int64
	stop    context.CancelFunc
	ended   chan struct{}

	analysed string
	analysis columns.Analysis
}

// Start returns an emitter that must be closed.
func Start(config Config) *Emitter {
	ctx, stop := context.WithCancel(context.Background())
	e := &Emitter{Config: config, runs: make(chan jobs.Run, backlog), stop: stop, ended: make(chan struct{})}
	go e.send(ctx)
	return e
}

// Record takes a change to a run. It never waits.
func (e *Emitter) Record(run jobs.Run) {
	if eventTypes[run.Status] == "" || run.Script == events.MaintenanceScript || run.StartedAt.IsZero() {
		return
	}
	select {
	case e.runs <- run:
	default:
		e.dropped.Add(1)
	}
}

// Close must follow the last Record.
func (e *Emitter) Close() {
	close(e.runs)
	defer time.AfterFunc(shutdownTimeout, e.stop).Stop()
	<-e.ended
	e.stop()
}

func (e *Emitter) send(ctx context.Context) {
	defer close(e.ended)
	target := outbound.New(e.Settings.Lineage.URL, e.Settings.Lineage.APIKey)
	defer target.Close()
	started := map[string]bool{}
	for run := range e.runs {
		if run.Status.Final() {
			delete(started, run.ID)
		} else if started[run.ID] {
			continue
		} else if started[run.ID] = true; len(started) > backlog {
			clear(started)
		}
		d, err := e.Deployments.Load(ctx, run.Deployment)
		if err == nil && d.Scripts[run.Script] != nil {
			err = target.Post(ctx, describer{e.Settings, d, e.analysisOf(ctx, d, run)}.event(run))
		}
		if dropped := e.dropped.Swap(0); err != nil || dropped > 0 {
			e.Logger.Warn("lineage events were dropped", zap.Int64("behind", dropped), zap.Error(err))
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// analysisOf is worked out again when a table is made, since its columns may not have been known.
func (e *Emitter) analysisOf(ctx context.Context, d *deploy.Deployment, run jobs.Run) columns.Analysis {
	if run.Status == jobs.StatusSucceeded && (e.analysed != d.ID || run.NewTable && e.analysis.Lineage[run.Script] == nil) {
		// Without it, an event only lacks its columns' lineage.
		e.analysis, _ = analysis.All(ctx, d, e.Settings)
		e.analysed = d.ID
	}
	return e.analysis
}
