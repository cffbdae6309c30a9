package fleet

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/httpapi"
	"github.com/millrace/millrace/internal/worker/outage"
	"github.com/millrace/millrace/pkg/assets"
)

// WorkerOptions are the flags of the worker.
type WorkerOptions struct {
	Options
	Name   string
	Tags   []string
	Slots  int
	Listen string
}

// RunWorker takes jobs until drain ends, and returns when those in hand have
// ended. When abort ends, it stops them, and the planner queues them again.
func RunWorker(drain, abort context.Context, o WorkerOptions) (err error) {
	if o.Slots < 1 || len(o.Tags) == 0 {
		return program.Usagef("a worker needs at least one slot and one tag")
	}
	for i, tag := range o.Tags {
		o.Tags[i] = strings.TrimSpace(tag)
		if err := assets.CheckTag(o.Tags[i]); err != nil {
			return program.Usagef("--tags: %w", err)
		}
	}
	p, err := start(drain, o.Options, o.Name, o.Slots, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.close()) }()
	p.Stores = outage.NewStores(p.Settings, p.Storage.Stores, p.JetStream)
	w := p.NewWorker(o.Name, o.Tags)
	defer context.AfterFunc(abort, w.Abort)()
	defer context.AfterFunc(drain, func() { p.Logger.Info("draining: running jobs will finish; signal again to stop them") })()
	if o.Listen != "" {
		listener, err := net.Listen("tcp", o.Listen)
		if err != nil {
			return err
		}
		mux := http.NewServeMux()
		httpapi.RegisterMetrics(mux, p.metrics)
		httpapi.RegisterProbes(mux, func(context.Context) error { return w.Ready() })
		defer p.serve(listener, mux)()
	}
	return w.Run(drain)
}
