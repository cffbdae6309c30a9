package pool

import (
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/pkg/jobs"
)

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
	WarmLake   string
	Probe      *instance.Probe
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
