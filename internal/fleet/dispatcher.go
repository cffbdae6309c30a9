package fleet

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/dispatcher"
	"github.com/millrace/millrace/internal/history"
	"github.com/millrace/millrace/internal/planner"
	"github.com/millrace/millrace/internal/program"
	"github.com/millrace/millrace/internal/server"
)

// querySlots shares the dispatcher's memory among the engines that answer `query`.
const querySlots = 4

// DispatcherOptions are the flags of the dispatcher.
type DispatcherOptions struct {
	Options
	Listen         string
	Token          string
	AcceptEmptyLog bool
	LostAfter      time.Duration
}

// RunDispatcher serves the API, and leads when it can, until the context ends.
func RunDispatcher(ctx context.Context, o DispatcherOptions) (err error) {
	if o.Token == "" && !server.IsLoopback(o.Listen) {
		return program.Usagef("%s can be reached from other machines, so the API needs a token\n  fix: pass --token, or set MILLRACE_TOKEN", o.Listen)
	}
	if o.LostAfter < time.Second {
		return program.Usagef("--lost-after must be at least 1s")
	}
	p, err := start(ctx, o.Options, "dispatcher", querySlots)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.close()) }()
	past, err := history.Open(ctx, p.Settings.History, p.Settings.Workspace)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, past.Close()) }()
	if err := p.EnsureLakes(ctx); err != nil {
		return err
	}

	config := p.DispatcherConfig(past)
	config.Mode, config.Metrics = planner.Mode{Start: true, Schedules: true, Remote: true}, dispatcher.NewMetrics(p.metrics)
	config.AcceptEmptyLog, config.Queue.LostAfter = o.AcceptEmptyLog, o.LostAfter

	mux := http.NewServeMux()
	api := p.NewServer(past, nil, o.Token)
	api.Register(mux)
	server.RegisterProbes(mux, p.metrics, func(ctx context.Context) error {
		_, err := p.Leader.Overview(ctx)
		return err
	})
	listener, err := net.Listen("tcp", o.Listen)
	if err != nil {
		return err
	}
	defer p.serve(listener, mux)()
	stopMail, err := api.ReceiveMail(nil)
	if err != nil {
		return err
	}
	defer stopMail()
	d := dispatcher.New(config)
	go func() {
		select {
		case <-d.Leading():
			if err := api.SettleWrites(ctx); err != nil {
				p.Logger.Warn("an interrupted query may have changed tables without cascading", zap.Error(err))
			}
		case <-ctx.Done():
		}
	}()
	return d.Run(ctx)
}
