package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/httpapi"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/disk"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// host is a NATS server, a dispatcher, a worker and the API, in the process of the first command.
type host struct {
	*service.Parts
	leadership
	worker  *worker.Worker
	api     *httpapi.Server
	address address
	// undo stops what has been started, last first.
	undo []func() error

	// halted ends, with the cause, once a full disk keeps the host from recording its work.
	halted context.Context
	halt   context.CancelCauseFunc

	startWorker func()
	commands
}

func startHost(ctx context.Context, o Options) (_ *host, err error) {
	h := &host{commands: commands{roles: map[string]role{}, remote: map[string]bool{}, left: make(chan struct{}, 1)}}
	h.halted, h.halt = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			err = errors.Join(cmp.Or(context.Cause(h.halted), disk.Explain(err, o.Settings)), h.stop())
		}
	}()
	state := o.Settings.StateDir
	h.Parts, err = service.Open(ctx, service.Options{
		Settings: o.Settings, WorkDir: filepath.Join(state, "work"), KeyFile: o.Settings.KeyFile(),
		CreateLakes: true, Slots: o.Slots, Logger: o.Logger, Progress: o.Progress,
	})
	if err != nil {
		return nil, err
	}
	h.undo = append(h.undo, h.Close)
	if o.WarmEngine {
		h.Engines.Warm()
	}
	past, err := history.Open(ctx, o.Settings.History, o.Settings.Workspace)
	if err != nil {
		return nil, err
	}
	h.undo = append(h.undo, past.Close)
	queue, err := startNATS(queueDir(o.Settings), o.Logger, h.haltIfFull)
	if err != nil {
		return nil, err
	}
	h.undo = append(h.undo, func() error { queue.close(); return nil })
	if err := h.Connect(queue.conn); err != nil {
		return nil, err
	}
	h.Leader.OnFault = h.haltIfFull
	// Without this, an append would be tried until its deadline.
	context.AfterFunc(h.halted, queue.conn.Close)
	h.worker = h.NewWorker(leader.LocalWorker, nil)
	metrics := prometheus.NewRegistry()
	if err := h.startLeading(ctx, o, past, metrics); err != nil {
		return nil, err
	}
	h.prepareWorker()
	h.api = h.NewServer(past, h, rand.Text())
	h.api.Halted = h.halted
	h.recoverManualWrites(ctx)
	return h, h.listen(metrics)
}

// haltIfFull gives up on a full disk, because NATS takes no write after one has failed, until it starts again.
func (h *host) haltIfFull(err error) {
	if disk.IsFull(err.Error(), h.Settings) {
		h.halt(diagnostic.DiskFull.Wrap(err).WithFix(disk.Fix))
	}
}

// queueDir gives each default storage a log of its own, since the log names objects in it.
// One workspace can then be run with several settings files.
func queueDir(s *settings.Settings) string {
	storage := s.Storages[settings.DefaultStorage]
	if relative, err := filepath.Rel(s.StateDir, storage.Path); err == nil && filepath.IsLocal(filepath.Join(filepath.Base(s.StateDir), relative)) {
		// A storage inside the workspace moves with it.
		storage.Path = relative
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{storage.Path, storage.Account, storage.URL("")}))
	return filepath.Join(s.StateDir, "queue", fmt.Sprintf("%x", sum[:6]))
}

// prepareWorker leaves the worker stopped until a command asks for work, so that one that only reads resumes nothing.
func (h *host) prepareWorker() {
	ctx, stop := context.WithCancel(h.halted)
	var working sync.WaitGroup
	h.startWorker = sync.OnceFunc(func() {
		working.Go(func() {
			if err := h.worker.Run(ctx); err != nil {
				h.Logger.Error("the worker has stopped", zap.Error(err))
			}
		})
	})
	h.undo = append(h.undo, func() error { stop(); h.worker.Abort(); working.Wait(); return nil })
}

func (h *host) listen(metrics *prometheus.Registry) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	h.address = address{Format: addressFormat, URL: "http://" + listener.Addr().String(), Token: h.api.Token}
	mux := http.NewServeMux()
	h.api.Register(mux)
	h.registerCommands(mux)
	httpapi.RegisterMetrics(mux, metrics)
	httpapi.RegisterProbes(mux, func(context.Context) error { return nil })
	web := httpapi.NewHTTPServer(h.api.KeepPrivate(identifyCommand(mux)))
	go func() { _ = web.Serve(listener) }()
	h.undo = append(h.undo, web.Close, func() error { h.mu.Lock(); defer h.mu.Unlock(); h.closeMailbox(); return nil })
	return nil
}

func (h *host) stop() (err error) {
	for _, undo := range slices.Backward(h.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// Prepare starts the interpreters that the scripts need while the request is being logged.
func (h *host) Prepare(_ *deploy.Deployment, scripts []*deploy.Script) {
	if slices.ContainsFunc(scripts, func(s *deploy.Script) bool { return s.Language == deploy.DuckDB }) {
		h.Engines.Warm()
	}
	h.Runners.Warm(scripts)
}

// Root implements operations.Host.
func (h *host) Root() string { return filepath.Dir(h.Settings.StateDir) }
