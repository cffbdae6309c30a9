package pool

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/confine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/storageproxy"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// keptOutput is how much of what an engine prints is kept, to explain a crash.
const keptOutput = 4 << 10

// inheritedVariables and instance.NetworkVariables are all that an engine gets of the user's environment.
var inheritedVariables = []string{"LD_LIBRARY_PATH", "GOCOVERDIR"}

// process is the pool's end of one engine.
type process struct {
	cmd        *exec.Cmd
	dir        string
	ordersPipe *os.File
	orders     *gob.Encoder
	// reports is closed when the engine has died, just after exited.
	reports chan report
	exited  chan struct{}
	output  headBuffer
	proxies storageproxy.Set
	// discard marks an engine that must not be used again.
	discard bool
}

func startProcess(s instance.Config) (*process, error) {
	p, err := spawn(s.Dir)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start an engine: %w", err), os.RemoveAll(s.Dir))
	}
	p.send(order{Setup: &s})
	return p, nil
}

func spawn(dir string) (*process, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	theirOrders, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirOrders.Close()
	reports, theirReports, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, orders.Close())
	}
	defer theirReports.Close()

	p := &process{
		cmd: exec.Command(binary, childArgument), dir: dir,
		ordersPipe: orders, orders: gob.NewEncoder(orders),
		reports: make(chan report), exited: make(chan struct{}), proxies: storageproxy.Set{},
	}
	p.cmd.Dir = dir
	p.cmd.Env = environment(dir)
	p.cmd.Stderr = &p.output
	p.cmd.ExtraFiles = []*os.File{theirOrders, theirReports}
	// Ctrl-C at a terminal goes to the pool's process, which decides what is cancelled.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, orders.Close(), reports.Close())
	}
	go p.listen(reports)
	return p, nil
}

func environment(dir string) []string {
	env := append(instance.NetworkVariables(), "TZ=UTC", "HOME="+dir, "TMPDIR="+dir, "PGSERVICEFILE="+filepath.Join(dir, confine.ServiceFile))
	for _, name := range inheritedVariables {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func (p *process) listen(pipe *os.File) {
	defer close(p.reports)
	defer close(p.exited)
	defer pipe.Close()
	decoder := gob.NewDecoder(pipe)
	for {
		var r report
		if decoder.Decode(&r) != nil {
			break
		}
		p.reports <- r
	}
	p.kill()
	_ = p.cmd.Wait() // crash reads the exit status.
}

// send needs no result, because an engine that cannot be written to is dead and
// its reports say so.
func (p *process) send(o order) {
	if p.orders.Encode(o) != nil {
		p.kill()
	}
}

func (p *process) alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It fails only if the process is gone.
}

// stop ends the engine and removes its folder. An engine holds nothing that is
// worth a gentle stop.
func (p *process) stop() {
	_ = p.ordersPipe.Close()
	p.kill()
	for range p.reports { //nolint:revive // The channel closes when the process has been reaped.
	}
	p.proxies.Close()
	_ = os.RemoveAll(p.dir) // What is left goes with the pool's own folder.
}

// crash describes the death of an engine that has exited.
func (p *process) crash() *jobs.Failure {
	failure := jobs.NewFailure(diagnostic.ScriptError.Errorf("the DuckDB engine died (%s)", p.cmd.ProcessState))
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signal() == syscall.SIGKILL {
		failure.Fix = "if the system killed it for lack of memory, run fewer slots or give the worker more memory"
	}
	failure.Stack = strings.TrimSpace(string(p.output))
	return failure
}

// headBuffer keeps the start of what is written to it, which is where a crash gives its cause.
// It is read only after the process has been waited for, so it needs no lock.
type headBuffer []byte

func (h *headBuffer) Write(b []byte) (int, error) {
	*h = append(*h, b[:min(len(b), keptOutput-len(*h))]...)
	return len(b), nil
}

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
		a.Database, a.Passwords, err = pgclient.WithEnvironment(q.Database, func() (string, error) { return instance.CABundle(child.dir) })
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
