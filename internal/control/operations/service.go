// Package operations carries out what a user can ask of a workspace: deploy, run, backfill, replay, restore, query and so on.
// It knows nothing of HTTP or tokens. An operation that starts work builds a plan with a pure function, adds
// what it observes of the stores, and submits the result to the leader as one event.
package operations

import (
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// leaderTimeout covers a change of leader.
const leaderTimeout = 20 * time.Second

// Host is the local process that the operations run in.
type Host interface {
	// Admit calls submit, and then lets work start for as long as the command that ctx belongs to
	// stays connected. adopt says that no other command is running work.
	Admit(ctx context.Context, submit func(adopt bool) error) error
	// Prepare readies the worker for scripts that are about to be requested.
	Prepare(d *deploy.Deployment, scripts []*deploy.Script)
	// Own comes before any change. It makes the host the writer of the stores, or says why it may not be.
	Own(ctx context.Context) error
	// Owns reports whether it is.
	Owns() bool
	// Root is the folder of the workspace.
	Root() string
}

// Service holds the operations on one workspace.
type Service struct {
	Storage     landing.Storage
	Deployments *deploystore.Store
	Values      values.Store
	History     *history.History
	Leader      *leader.Client
	Engines     *pool.Pool
	Lakes       *ownership.Lakes
	// Confined runs the queries of all but the commands of this machine.
	Confined *pool.Pool
	// ServeObjects lets an engine reach a view of the storages, until stop is called.
	ServeObjects func(ctx context.Context, view *landing.View) (objects engine.Objects, stop func())
	// AwaitCheckSlot waits until the caller may have SQL parsed, which needs one of a few engines.
	AwaitCheckSlot func(ctx context.Context) (release func(), err error)
	// Host is nil in a fleet.
	Host Host
	// Halted ends, with the cause, when the host can log nothing more. It is nil in a fleet.
	Halted context.Context

	// saving keeps two editors from both finding a file unchanged.
	saving sync.Mutex
}

// call asks the leader, and gives up if there is none for too long.
func (s *Service) call(ctx context.Context, call leader.Call) (leader.Reply, error) {
	timeout := leaderTimeout
	if call.Watch != nil {
		timeout += call.Watch.Wait
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if s.Halted == nil {
		return s.Leader.Call(ctx, call)
	}
	defer context.AfterFunc(s.Halted, cancel)()
	reply, err := s.Leader.Call(ctx, call)
	if err != nil && s.Halted.Err() != nil {
		return reply, diagnostic.Unavailable.Wrap(context.Cause(s.Halted))
	}
	return reply, err
}

// Own comes before a request's first change. A local command starts by only reading stores that another may share.
func (s *Service) Own(ctx context.Context) error {
	if s.Host == nil {
		return nil
	}
	err := s.Host.Own(ctx)
	if ownership.IsRefusal(err) {
		return diagnostic.Conflict.Wrap(err)
	}
	return err
}

func (s *Service) submit(ctx context.Context, event events.Event) error {
	_, err := s.call(ctx, leader.Call{Event: &event})
	return err
}

// syncHistory waits as asked, and returns once history is up to date.
func (s *Service) syncHistory(ctx context.Context, watch leader.Watch) (*leader.Overview, error) {
	reply, err := s.call(ctx, leader.Call{Watch: &watch})
	return reply.Overview, err
}

// Fleet says which workers serve which tags, and how much each tag has to do.
func (s *Service) Fleet(ctx context.Context) (*leader.Fleet, error) {
	reply, err := s.call(ctx, leader.Call{Fleet: true})
	return reply.Fleet, err
}
