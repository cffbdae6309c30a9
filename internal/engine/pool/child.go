package pool

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/session"
	"github.com/millrace/millrace/pkg/jobs"
)

// RunIfChild must be the first call of every main and TestMain that uses a Pool.
// If this process was started as an engine, it serves its pool and never returns.
func RunIfChild() {
	if len(os.Args) != 2 || os.Args[1] != childArgument {
		return
	}
	// A service manager signals every process of a service. The pool may want to finish its runs first.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM)
	link := &poolLink{
		reports: gob.NewEncoder(os.NewFile(reportsFD, "reports")),
		setups:  make(chan instance.Config, 1),
		tasks:   make(chan assignment, 1),
		answers: make(chan instance.Answer, 1),
	}
	go func() {
		link.listen(os.NewFile(ordersFD, "orders"))
		// The pool is gone, so nobody wants what is running. DuckDB cannot always be interrupted.
		os.Exit(0)
	}()
	link.serve()
}

// poolLink is an engine's end of its pipes.
type poolLink struct {
	reports *gob.Encoder
	setups  chan instance.Config
	tasks   chan assignment
	answers chan instance.Answer
	// performed counts the tasks that are done.
	performed int
}

// assignment is a task with the context that the pool can cancel.
type assignment struct {
	task
	ctx context.Context
}

func (l *poolLink) listen(pipe io.Reader) {
	decoder := gob.NewDecoder(pipe)
	cancelTask := func() {}
	for {
		var o order
		if decoder.Decode(&o) != nil {
			cancelTask()
			return
		}
		switch {
		case o.Setup != nil:
			l.setups <- *o.Setup
		case o.Task != nil:
			cancelTask()
			ctx, cancel := context.WithCancel(context.Background())
			cancelTask = cancel
			l.tasks <- assignment{*o.Task, ctx}
		case o.Answer != nil:
			l.answers <- *o.Answer
		case o.Cancel:
			cancelTask()
		}
	}
}

func (l *poolLink) serve() {
	duck, err := instance.Open(<-l.setups, l.ask)
	for a := range l.tasks {
		if err != nil {
			l.report(report{Done: &outcome{Failure: engine.AsFailure(err), Discard: true}})
			continue
		}
		l.report(report{Done: l.perform(a.ctx, duck, a.task)})
	}
}

// ask waits for the answer, which the pool gives even to a cancelled task.
func (l *poolLink) ask(q instance.Question) (instance.Answer, error) {
	l.report(report{Question: &q})
	a := <-l.answers
	if a.Failure != nil {
		return a, a.Failure
	}
	return a, nil
}

func (l *poolLink) report(r report) {
	if err := l.reports.Encode(r); errors.Is(err, syscall.EPIPE) {
		os.Exit(0)
	} else if err != nil {
		panic(err)
	}
}

const (
	// retainedMemory is how much an idle engine may hold. DuckDB gives some memory
	// back only when its process ends.
	retainedMemory = 768 << 20
	// mostTasks is how many an engine does. Each commit leaves something in DuckDB's caches and in the heap, and a stream would fill them.
	mostTasks = 500
)

func (l *poolLink) perform(ctx context.Context, duck *instance.Instance, t task) *outcome {
	var done outcome
	var err error
	switch {
	case t.Run != nil:
		done.Result, err = session.Run(ctx, duck, *t.Run, func(commits []engine.Commit) { l.report(report{Commits: commits}) })
	case t.CreateLake != "":
		err = duck.CreateLake(t.CreateLake)
	case t.CreateShadow != "":
		_, err = duck.AttachShadow(t.CreateShadow)
		err = errors.Join(err, duck.DiscardOnError(duck.ResetDatabases()))
	case t.Probe != nil:
		err = duck.Probe(*t.Probe)
	default:
		err = duck.Warm(t.WarmLake)
	}
	if err != nil {
		done.Failure = engine.AsFailure(err)
		done.Failure.Message = duck.MaskPasswords(done.Failure.Message)
		// A fatal error leaves DuckDB refusing every statement.
		duck.Discard = duck.Discard || duck.Exec("SELECT 1") != nil
	}
	l.performed++
	done.Discard = duck.Discard || l.performed >= mostTasks || instance.ResidentMemory() > retainedMemory
	return &done
}

// The pool and an engine talk over two pipes of their own, so that nothing
// which a script prints can disturb them. Both ends are the same binary, so the
// messages need no version. Each pipe is written by one goroutine at a time.
const (
	childArgument = "__millrace-engine"
	ordersFD      = 3
	reportsFD     = 4
)

// order is a message from the pool. One field is set.
type order struct {
	Setup  *instance.Config
	Task   *task
	Answer *instance.Answer
	Cancel bool
}

// task is one piece of work. One field is set.
type task struct {
	Run        *engine.Request
	CreateLake string
	// CreateShadow is the folder of a temporary lake.
	CreateShadow string
	WarmLake     string
	Probe        *instance.Probe
}

// report is a message from an engine. One field is set.
type report struct {
	Question *instance.Question
	// Commits are sent as they happen, so that a crash does not hide them.
	Commits []engine.Commit
	Done    *outcome
}

// outcome ends a task.
type outcome struct {
	Result  engine.Result
	Failure *jobs.Failure
	// Discard says that the engine could not be reset, and must not be used again.
	Discard bool
}
