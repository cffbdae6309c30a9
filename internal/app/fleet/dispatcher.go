package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/control/dispatcher"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/engine/sandbox"
	"github.com/millrace/millrace/internal/httpapi"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

const (
	// querySlots is the most engines that answer `query`. They share what reservedMemory leaves.
	querySlots = 4
	// reservedMemory is for the dispatcher itself, with the bodies in flight, and for the engines that check SQL.
	reservedMemory = 800<<20 + sandbox.Engines*sandbox.EngineMemory
	startPause     = time.Second
)

var errStarting = errors.New("the dispatcher is waiting for its database or its storage")

// DispatcherOptions are the flags of the dispatcher.
type DispatcherOptions struct {
	Options
	listen, metricsListen    string
	token                    string
	certificate, key         string
	acceptEmptyLog, takeOver bool
	lostAfter                time.Duration
}

// Register adds the flags.
func (o *DispatcherOptions) Register(flags *pflag.FlagSet) {
	o.Options.Register(flags)
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the address of the API, the web UI and the probes")
	flags.StringVar(&o.metricsListen, "metrics-listen", "", "an address of their own, without TLS, for /metrics and /demand; /healthz and /readyz are on both")
	flags.StringVar(&o.token, "token", "", "the token that may do everything; needed off loopback, and for other users")
	flags.StringVar(&o.certificate, "tls-cert", "", "a PEM file with the certificate of the API and of mail; it is read again when it changes")
	flags.StringVar(&o.key, "tls-key", "", "the PEM file of its key")
	flags.BoolVar(&o.acceptEmptyLog, "accept-empty-log", false, "start on an empty event log although the lake has tables")
	flags.BoolVar(&o.takeOver, "take-over", false, "become the owner of the storage and the lakes, whichever fleet, checkout or catalog had them")
	flags.DurationVar(&o.lostAfter, "lost-after", queue.DefaultLostAfter, "how long a worker may be silent before its jobs count as lost")
}

// RunDispatcher serves the API, and leads when it can, until the context ends.
func RunDispatcher(ctx context.Context, o DispatcherOptions) (err error) {
	if o.token == "" && !httpapi.IsLoopback(o.listen) {
		return program.Usagef("%s can be reached from other machines, so the API needs a token", o.listen).WithFix("pass --token, or set MILLRACE_TOKEN")
	}
	if o.lostAfter < time.Second {
		return program.Usagef("--lost-after must be at least 1s")
	}
	p, err := start(ctx, o.Options, "dispatcher", querySlots, reservedMemory)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.close()) }()
	secure, err := serverTLS(o.certificate, o.key, p.Logger)
	if err != nil {
		return err
	}
	// The probes answer from the start, so that a wait for the database does not look like a hang.
	api := p.NewServer(nil, nil, o.token)
	var started atomic.Bool
	stopServing, err := p.listen(o, secure, api, &started)
	if err != nil {
		return err
	}
	defer stopServing()
	if api.History = p.awaitStores(ctx, o.takeOver || o.acceptEmptyLog); api.History == nil {
		return nil
	}
	defer func() { err = errors.Join(err, api.History.Close()) }()
	started.Store(true)
	stopMail, err := api.ReceiveMail(secure)
	if err != nil {
		return err
	}
	defer stopMail()

	config := p.DispatcherConfig(api.History)
	config.Mode, config.Metrics = status.Mode{Start: true, Schedules: true, Remote: true}, dispatcher.NewMetrics(p.metrics)
	config.AcceptEmptyLog, config.TakeOver, config.Queue.LostAfter = o.acceptEmptyLog, o.takeOver, o.lostAfter
	config.OnWait = func(holder string) {
		p.Logger.Info("waiting for the lease on the storage to lapse", zap.String("holder", holder))
	}
	p.metrics.MustRegister(&lakeMetrics{process: p})
	config.Engines = p.Confined // These fit in the dispatcher's memory.
	d := dispatcher.New(config)
	go func() {
		select {
		case <-d.Leading():
			p.retry(ctx, "an interrupted query may have changed tables without cascading yet", api.RecoverManualWrites)
		case <-ctx.Done():
		}
	}()
	defer stopServing()
	return d.Run(ctx)
}

// awaitStores waits out an outage. It returns no history if the context ends first.
func (p *process) awaitStores(ctx context.Context, replace bool) (past *history.History) {
	p.retry(ctx, "cannot start yet; will try again", func(ctx context.Context) (err error) {
		if err = p.EnsureLakes(ctx, replace); err == nil {
			past, err = history.Open(ctx, p.Settings.History, p.Settings.Workspace)
		}
		return err
	})
	return past
}

// retry repeats a step until it succeeds or the context ends.
func (p *process) retry(ctx context.Context, warning string, step func(context.Context) error) {
	for err := step(ctx); err != nil && ctx.Err() == nil; err = step(ctx) {
		p.Logger.Warn(warning, zap.Error(err))
		if smithytime.SleepWithContext(ctx, startPause) != nil {
			return
		}
	}
}

func (p *process) listen(o DispatcherOptions, secure *tls.Config, api *httpapi.Server, started *atomic.Bool) (stop func(), err error) {
	ready := func(ctx context.Context) error {
		if !started.Load() {
			return errStarting
		}
		_, err := p.Leader.Overview(ctx)
		return err
	}
	routes, public, private := http.NewServeMux(), http.NewServeMux(), http.NewServeMux()
	api.Register(routes)
	guarded := api.KeepPrivate(routes)
	public.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if started.Load() {
			guarded.ServeHTTP(w, r)
		} else {
			http.Error(w, errStarting.Error(), http.StatusServiceUnavailable)
		}
	})
	httpapi.RegisterProbes(public, ready)
	stopPrivate := func() {}
	if o.metricsListen == "" {
		private = public
	} else {
		httpapi.RegisterProbes(private, ready)
		listener, err := net.Listen("tcp", o.metricsListen)
		if err != nil {
			return nil, err
		}
		stopPrivate = p.serve(listener, private)
	}
	httpapi.RegisterMetrics(private, p.metrics)
	api.RegisterDemand(private)
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		stopPrivate()
		return nil, err
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	stopPublic := p.serve(listener, public)
	return func() { stopPublic(); stopPrivate() }, nil
}

// rereadAfter is how soon a certificate that has been renewed on disk is taken up.
const rereadAfter = time.Second

// serverTLS is nil if no certificate is named.
func serverTLS(certificateFile, keyFile string, logger *zap.Logger) (*tls.Config, error) {
	if certificateFile == "" && keyFile == "" {
		return nil, nil
	}
	current, err := tls.LoadX509KeyPair(certificateFile, keyFile)
	if err != nil {
		return nil, program.Usagef("--tls-cert and --tls-key must name a certificate and its key, in PEM: %w", err)
	}
	var mu sync.Mutex
	read := time.Now()
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(read) > rereadAfter {
			read = time.Now()
			if renewed, err := tls.LoadX509KeyPair(certificateFile, keyFile); err == nil {
				current = renewed
			} else {
				logger.Warn("the certificate's files cannot be read, so the last good one is served", zap.Error(err))
			}
		}
		return new(current), nil
	}}, nil
}
