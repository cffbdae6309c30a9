package pool

import (
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/pkg/jobs"
)

// interruptGrace is how long a cancelled engine has to stop before it is killed.
const interruptGrace = 2 * time.Second

// runOn gives an engine a task and answers its questions until it is done or dead.
func (p *Pool) runOn(ctx context.Context, child *process, t task) (engine.Result, error) {
	// The kill has a goroutine of its own, because a frozen engine can block this one by not reading.
	finished := make(chan struct{})
	defer close(finished)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(interruptGrace):
			child.kill()
		}
	})()

	child.send(order{Task: &t})
	var commits []engine.Commit
	cancelled := ctx.Done()
	for {
		select {
		case <-cancelled:
			cancelled = nil
			child.send(order{Cancel: true})
		case r, alive := <-child.reports:
			commits = append(commits, r.Commits...)
			switch {
			case !alive:
				child.discard = true
				return engine.Result{Commits: commits}, unlessCancelled(ctx, child.crash())
			case r.Question != nil:
				child.send(order{Answer: p.answer(ctx, child, t, *r.Question)})
			case r.Done != nil:
				// A cancelled engine may be killed at any moment from here on.
				child.discard = r.Done.Discard || ctx.Err() != nil
				r.Done.Result.Commits = commits
				child.proxies.EndTask(r.Done.Failure)
				if r.Done.Failure != nil {
					return r.Done.Result, unlessCancelled(ctx, r.Done.Failure)
				}
				return r.Done.Result, nil
			}
		}
	}
}

func unlessCancelled(ctx context.Context, failure *jobs.Failure) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return failure
}

func (p *Pool) answer(ctx context.Context, child *process, t task, q instance.Question) *instance.Answer {
	var a instance.Answer
	var err error
	switch {
	case len(q.Extensions) > 0:
		a.Paths, err = p.extensions.Ensure(ctx, q.Extensions...)
	case q.Lake != "" && p.config.CreateLakes && t.Run != nil && !t.Run.NoNewLakes:
		err = p.EnsureLake(ctx, q.Lake)
	case q.Lake != "":
		err = p.Require(ctx, q.Lake)
	case q.ProxyFor != "":
		a.Proxy, err = child.proxies.AddressOf(ctx, p.config.Settings, p.stores, q.ProxyFor)
	case q.Database != "":
		a.Database, a.Passwords, err = pgclient.Standalone(q.Database, func() (string, error) { return instance.CABundle(child.dir) })
	case t.Run != nil && t.Run.Resource != nil:
		a.Resource, err = t.Run.Resource(ctx, q.Resource)
	default:
		err = errors.New("resources cannot be used here")
	}
	if err != nil {
		a.Failure = engine.AsFailure(err)
	}
	return &a
}
