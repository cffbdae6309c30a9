// Package fleet runs a dispatcher or a worker as a process of its own, against an external NATS server.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapio"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/httpapi"
)

const httpGrace = 2 * time.Second

// Options are the flags of both programs.
type Options struct {
	nats     natsOptions
	Config   string
	WorkDir  string
	LogLevel string
}

// Register adds the flags.
func (o *Options) Register(flags *pflag.FlagSet) {
	o.nats.register(flags)
	flags.StringVar(&o.Config, "config", "", "the installation's settings (default ./millrace.yaml)")
	flags.StringVar(&o.WorkDir, "work-dir", filepath.Join(os.TempDir(), fmt.Sprintf("millrace-%d", os.Getuid())), "where runs keep their scratch files")
	flags.StringVar(&o.LogLevel, "log-level", "info", "debug, info, warn or error")
}

// process is a fleet program's shared parts.
type process struct {
	*service.Parts
	conn    *nats.Conn
	metrics *prometheus.Registry
}

func start(ctx context.Context, o Options, name string, slots int, reserved int64) (*process, error) {
	logger, err := program.NewLogger(os.Stderr, o.LogLevel, !program.IsTerminal(os.Stderr))
	if err != nil {
		return nil, err
	}
	root, err := filepath.Abs(filepath.Dir(o.Config))
	if err != nil {
		return nil, err
	}
	config, err := settings.Load(root, o.Config)
	if err != nil {
		return nil, err
	}
	workDir, err := filepath.Abs(o.WorkDir)
	if err == nil {
		err = os.MkdirAll(workDir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	conn, err := o.nats.connect(name, logger)
	if err != nil {
		return nil, err
	}
	parts, err := service.Open(ctx, service.Options{
		Settings: config, WorkDir: workDir, Slots: slots, Reserved: reserved, Logger: logger, Progress: &zapio.Writer{Log: logger},
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	p := &process{Parts: parts, conn: conn, metrics: prometheus.NewRegistry()}
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if err := parts.Connect(conn); err != nil {
		return nil, errors.Join(err, p.close())
	}
	return p, nil
}

func (p *process) close() error {
	// The flush sends the last acknowledgements; without them, a job comes again and is dropped as stale.
	_ = p.conn.FlushTimeout(time.Second)
	p.conn.Close()
	return p.Close()
}

// serve answers HTTP until the returned function is called.
func (p *process) serve(listener net.Listener, handler http.Handler) (stop func()) {
	p.Logger.Info("listening", zap.Stringer("address", listener.Addr()))
	web := httpapi.NewHTTPServer(handler)
	web.ErrorLog = zap.NewStdLog(p.Logger)
	go func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			p.Logger.Error("no longer listening", zap.Error(err))
		}
	}()
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), httpGrace)
		defer cancel()
		if web.Shutdown(ctx) != nil {
			_ = web.Close()
		}
	}
}
