package runner

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/millrace/millrace/internal/storage/workdir"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// gracePeriod is how long a cancelled script has between SIGTERM and SIGKILL.
	gracePeriod = 2 * time.Second
	// reportLimit bounds the memory that a result takes in the worker.
	reportLimit = 256 << 20
)

// errNotStarted says that no user code has run, so another process may take the job.
var errNotStarted = errors.New("the interpreter stopped before it took the script")

// exit is how a process ended.
type exit struct {
	status syscall.WaitStatus
	// known is false when the process's parent died first. The process itself may still be running.
	known bool
}

// childPipes are the process's own ends of its pipes.
type childPipes struct{ job, report, log *os.File }

// process is an interpreter that serves one run.
type process struct {
	pid    int
	folder runFolder
	job    *os.File
	report *output
	log    *output
	// exited is closed once exit is set.
	exited chan struct{}
	exit   exit
}

func startProcess(ctx context.Context, l launcher, work *workDir) (_ *process, err error) {
	p := &process{report: &output{}, log: &output{}, exited: make(chan struct{})}
	if p.folder, err = work.newRunFolder(); err != nil {
		return nil, fmt.Errorf("make the run's folder: %w", err)
	}
	var pipes childPipes
	defer func() {
		closeAll(pipes.job, pipes.report, pipes.log)
		if err != nil {
			p.release()
		}
	}()
	var jobErr, reportErr, logErr error
	pipes.job, p.job, jobErr = os.Pipe()
	p.report.pipe, pipes.report, reportErr = os.Pipe()
	p.log.pipe, pipes.log, logErr = os.Pipe()
	if err := errors.Join(jobErr, reportErr, logErr); err != nil {
		return nil, err
	}
	var wait func() exit
	if p.pid, wait, err = l.launch(ctx, p.folder, pipes); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		p.exit = wait()
	}()
	return p, nil
}

// startCommand starts an interpreter in a session of its own. The function waits for it to end.
func startCommand(cmd *exec.Cmd, folder runFolder, pipes childPipes) (int, func() exit, error) {
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = folder.home(), pipes.log, pipes.log, []*os.File{pipes.job, pipes.report}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return 0, nil, fmt.Errorf("start %s: %w", filepath.Base(cmd.Path), err)
	}
	return cmd.Process.Pid, func() exit {
		if _ = cmd.Wait(); cmd.ProcessState == nil {
			return exit{}
		}
		status, known := cmd.ProcessState.Sys().(syscall.WaitStatus)
		return exit{status: status, known: known}
	}, nil
}

// call runs a script whose interpreter reports its outcome.
func (p *process) call(ctx context.Context, j job, log io.Writer) (json.RawMessage, error) {
	encoded, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	switch report, err := p.run(ctx, encoded, log); {
	case err != nil:
		return nil, err
	case report == nil:
		return nil, crashFailure(p.exit)
	default:
		return parseReport(report)
	}
}

// run sends the job and returns the report, if there is one. By then the whole group has been sent SIGKILL.
func (p *process) run(ctx context.Context, job []byte, log io.Writer) ([]byte, error) {
	logged, reported := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(logged)
		if _, err := io.Copy(log, p.log); err != nil {
			// A log that fails must not block the script.
			_, _ = io.Copy(io.Discard, p.log)
		}
	}()
	defer func() {
		p.log.finish()
		<-logged
	}()
	if err := p.send(ctx, job); err != nil {
		return nil, err
	}

	var line []byte
	complete := make(chan struct{})
	go func() {
		defer close(reported)
		var err error
		line, err = bufio.NewReader(io.LimitReader(p.report, reportLimit)).ReadBytes('\n')
		if err == nil || len(line) == reportLimit {
			close(complete)
		}
	}()
	ended := p.await(ctx.Done(), complete, reported)
	if !ended {
		p.signal(syscall.SIGTERM)
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), gracePeriod)
		p.await(grace.Done(), complete, reported)
		cancel()
	}
	p.signal(syscall.SIGKILL)
	p.report.finish()
	<-reported
	if !ended {
		return nil, ctx.Err()
	}
	select {
	case <-complete:
		return line, nil
	default:
		return nil, nil
	}
}

func (p *process) send(ctx context.Context, job []byte) error {
	if p.hasExited() {
		return errNotStarted
	}
	defer context.AfterFunc(ctx, func() { _ = p.job.SetWriteDeadline(time.Now()) })()
	if _, err := p.job.Write(job); err != nil {
		return errNotStarted
	}
	return p.job.Close()
}

// await reports whether the script ended before stop was closed. A complete report counts
// as the end, which saves each run the time that its interpreter takes to exit.
func (p *process) await(stop, complete, reportClosed <-chan struct{}) bool {
	select {
	case <-stop:
		return false
	case <-complete:
		return true
	case <-p.exited:
		if p.exit.known {
			return true
		}
	}
	// With the parent gone, only the pipe tells when the process is.
	select {
	case <-stop:
		return false
	case <-reportClosed:
		return true
	}
}

func errLargeResult() error {
	return diagnostic.ScriptError.Errorf("the result is over %d MiB", reportLimit>>20).WithFix("write the data to an object, and return its name")
}

func parseReport(line []byte) (json.RawMessage, error) {
	if len(line) == reportLimit {
		return nil, errLargeResult()
	}
	var report struct {
		Result  json.RawMessage `json:"result"`
		Failure *jobs.Failure   `json:"failure"`
	}
	if err := json.Unmarshal(line, &report); err != nil {
		return nil, diagnostic.ScriptError.New("the script's result cannot be read: " + err.Error())
	}
	if report.Failure != nil {
		return nil, report.Failure
	}
	return report.Result, nil
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// signal reaches the whole group. It fails only when there is nobody left in it.
func (p *process) signal(signal syscall.Signal) { _ = syscall.Kill(-p.pid, signal) }

// discard ends the process, used or not, and removes what it leaves.
func (p *process) discard() {
	// The id of an idle process that died long ago may belong to another process by now.
	if !p.hasExited() {
		p.signal(syscall.SIGKILL)
	}
	<-p.exited
	p.release()
}

func (p *process) release() {
	closeAll(p.job, p.report.pipe, p.log.pipe)
	// What cannot be removed now goes with the work folder.
	_ = workdir.RemoveAll(string(p.folder))
}

// closeAll accepts files that are nil or already closed.
func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// pipeCapacity is the most that a pipe can hold.
const pipeCapacity = 1 << 20

// output reads a pipe from a process. It can end without the pipe doing so, since a
// descendant that has left the process group may hold it open, and go on writing, for ever.
type output struct {
	pipe *os.File
	// drained counts what was read after finish.
	drained int
}

// finish makes Read return what the pipe holds, and then io.EOF.
func (o *output) finish() { _ = o.pipe.SetReadDeadline(time.Now()) }

func (o *output) Read(p []byte) (int, error) {
	n, err := o.pipe.Read(p)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	raw, err := o.pipe.SyscallConn()
	if err != nil {
		return 0, err
	}
	// The descriptor does not block, so this fails as soon as the pipe is empty.
	if err := raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), p) }); err != nil {
		return 0, err
	}
	if n <= 0 || o.drained >= pipeCapacity {
		return 0, io.EOF
	}
	o.drained += n
	return n, nil
}
