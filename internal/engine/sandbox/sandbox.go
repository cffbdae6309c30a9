// Package sandbox runs users' SQL in an engine that holds no data and can reach no file, to parse it or bind it.
// DuckDB evaluates constant expressions even then, and can crash, hang or run out of memory, so each engine is a child process.
package sandbox

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// ErrDied says that an engine ended in the middle of a statement.
var ErrDied = errors.New("the DuckDB engine died")

// request is one statement. Both ends are the same binary, so the messages need no version.
type request struct {
	SQL  string
	Args []string
	// Reconnect first drops the connection, with its temporary objects.
	Reconnect bool
}

// response has each value as text. Error is DuckDB's message.
type response struct {
	Rows  [][]string
	Error string
}

const (
	// Engines is how many a process has at once, for parsing and binding together.
	Engines = 2
	// EngineMemory is the most that each has, where the system can enforce that.
	EngineMemory = 256 << 20
)

var slots = make(chan struct{}, Engines)

// Engine is a DuckDB for one goroutine. Its process starts with the first statement, and again after it has died.
type Engine struct {
	reconnect bool

	cmd       *exec.Cmd
	requests  *gob.Encoder
	responses *gob.Decoder
}

// Open waits for a free slot, which Close gives back.
func Open(ctx context.Context) (*Engine, error) {
	select {
	case slots <- struct{}{}:
		return &Engine{}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close stops the engine.
func (e *Engine) Close() {
	e.stop()
	<-slots
}

// Reconnect has the next statement run on a new connection.
func (e *Engine) Reconnect() { e.reconnect = true }

// Running is false before the first statement, and after the engine has died or been killed.
func (e *Engine) Running() bool { return e.cmd != nil }

// Query runs a statement. The end of ctx kills the engine, since DuckDB cannot be interrupted while it binds.
func (e *Engine) Query(ctx context.Context, sql string, args ...string) ([][]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if e.cmd == nil {
		if err := e.start(); err != nil {
			return nil, fmt.Errorf("%w: it could not be started: %w", ErrDied, err)
		}
	}
	process := e.cmd.Process
	cancelKill := context.AfterFunc(ctx, func() { _ = process.Kill() })
	var answer response
	err := e.requests.Encode(request{SQL: sql, Args: args, Reconnect: e.reconnect})
	if e.reconnect = false; err == nil {
		err = e.responses.Decode(&answer)
	}
	switch {
	case !cancelKill():
		e.stop()
		return nil, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("%w (%s)", ErrDied, e.stop())
	case answer.Error != "":
		return nil, errors.New(answer.Error)
	}
	return answer.Rows, nil
}

func (e *Engine) start() error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(binary, childArgument)
	// Each thread's stack counts against the memory limit.
	cmd.Env = []string{"TZ=UTC", "GOMAXPROCS=2", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")}
	cmd.Dir = "/"
	// Ctrl-C at a terminal goes to the parent, which decides what is cancelled.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var requests io.Writer
	var responses io.Reader
	if requests, err = cmd.StdinPipe(); err == nil {
		responses, err = cmd.StdoutPipe()
	}
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		e.cmd, e.requests, e.responses = cmd, gob.NewEncoder(requests), gob.NewDecoder(responses)
	}
	return err
}

func (e *Engine) stop() *os.ProcessState {
	cmd := e.cmd
	if e.cmd = nil; cmd == nil {
		return nil
	}
	_ = cmd.Process.Kill() // It fails only if the process is gone.
	_ = cmd.Wait()
	return cmd.ProcessState
}
