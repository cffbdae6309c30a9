package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/dispatcher"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/storage/ownership"
)

const leasePoll = 500 * time.Millisecond

// leadership is the host's dispatcher. Where another may share the stores, it only reads them until a command has something to change.
type leadership struct {
	config dispatcher.Config
	owns   atomic.Bool

	// changing is held while one dispatcher gives way to the next.
	changing sync.Mutex
	// dispatcher is replaced under the lock of the commands, which set its mode.
	dispatcher  *dispatcher.Dispatcher
	stopLeading func()
}

// access is what a dispatcher may do to the stores.
type access int

const (
	readOnly access = iota
	owning
	takingOver
)

func (h *host) startLeading(ctx context.Context, o Options, past *history.History, metrics *prometheus.Registry) error {
	config := h.DispatcherConfig(past)
	config.SingleProcess, config.Queue.InMemory, config.AcceptEmptyLog = true, true, true
	config.OnTag, config.Metrics = h.worker.AddTag, dispatcher.NewMetrics(metrics)
	// The one worker cannot die apart from the dispatcher, and a laptop's sleep must not look like a loss.
	config.Queue.LostAfter = 30 * 24 * time.Hour
	if ownership.SharesStorage(o.Settings) {
		config.CheckoutLease = ownership.CheckoutLease(o.Settings, config.Folders.Checkpoints)
		config.OnWait = func(holder string) {
			fmt.Fprintf(o.Progress, "Waiting for %s, which is writing the same storage\n", holder)
		}
	}
	h.config, h.stopLeading = config, func() {}
	h.undo = append(h.undo, func() error {
		h.changing.Lock()
		defer h.changing.Unlock()
		h.stopLeading()
		return nil
	})
	if o.Writes && h.otherCheckout(ctx) == "" || ownership.SelfContained(o.Settings) {
		// A refusal is given again when the command comes to its first change, which it may never.
		if err := h.lead(ctx, owning); !ownership.IsRefusal(err) {
			return err
		}
	}
	return h.lead(ctx, readOnly)
}

// lead replaces the dispatcher, and returns once the new one takes calls.
func (h *host) lead(ctx context.Context, how access) error {
	h.stopLeading()
	h.owns.Store(false)
	config := h.config
	config.ReadOnly, config.TakeOver = how == readOnly, how == takingOver
	d := dispatcher.New(config)

	leading, stop := context.WithCancel(h.halted)
	var fault error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		fault = d.Run(leading)
		select {
		case <-d.Leading():
			if fault != nil {
				h.halt(fault)
			}
		default:
		}
	}()
	h.stopLeading = func() { stop(); <-ended }
	select {
	case <-d.Leading():
	case <-ended:
		return cmp.Or(fault, context.Cause(h.halted))
	case <-ctx.Done():
		return ctx.Err()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dispatcher = d
	h.owns.Store(how != readOnly)
	h.applyRoles()
	return nil
}

// Owns implements operations.Host.
func (h *host) Owns() bool { return h.owns.Load() }

// Own implements operations.Host.
func (h *host) Own(ctx context.Context) error { return h.changeAccess(ctx, owning) }

func (h *host) takeOver(_ http.ResponseWriter, r *http.Request) error {
	return h.changeAccess(r.Context(), takingOver)
}

func (h *host) changeAccess(ctx context.Context, how access) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	if h.Owns() && how == owning {
		return nil
	}
	// The commands that only read are answered for as long as this one waits.
	for told := false; how == owning; told = true {
		holder := h.otherCheckout(ctx)
		if holder == "" {
			break
		} else if !told {
			h.config.OnWait(holder)
		}
		if err := smithytime.SleepWithContext(ctx, leasePoll); err != nil {
			return err
		}
	}
	if err := h.lead(ctx, how); err != nil {
		// The other commands go on reading.
		return errors.Join(err, h.lead(context.WithoutCancel(ctx), readOnly))
	}
	h.recoverManualWrites(ctx)
	return nil
}

// otherCheckout describes the checkout that has the storage's lease, if any. A storage that cannot be read is left for the dispatcher to report.
func (h *host) otherCheckout(ctx context.Context) (holder string) {
	if h.config.CheckoutLease != nil {
		holder, _ = h.config.CheckoutLease.OtherCheckout(ctx)
	}
	return holder
}

func (h *host) recoverManualWrites(ctx context.Context) {
	if !h.Owns() {
		return
	}
	if err := h.api.RecoverManualWrites(ctx); err != nil {
		h.Logger.Warn("an interrupted query may have changed tables without cascading", zap.Error(err))
	}
}
