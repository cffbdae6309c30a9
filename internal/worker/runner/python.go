package runner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/millrace/millrace/internal/worker/toolchain"
)

// pythonLauncher forks each process from a fork server, which never runs a script itself.
type pythonLauncher struct {
	toolchain    *toolchain.Toolchain
	work         *workDir
	version      string
	requirements []string

	mu     sync.Mutex
	parent *forkServer
}

func (l *pythonLauncher) launch(ctx context.Context, _ runFolder, pipes childPipes) (int, func() exit, error) {
	environment, err := l.toolchain.Python(ctx, l.version, l.requirements)
	if err != nil {
		return 0, nil, err
	}
	parent, err := l.ensureForkServer(environment)
	if err != nil {
		return 0, nil, fmt.Errorf("start Python: %w", err)
	}
	return parent.fork(ctx, pipes)
}

func (l *pythonLauncher) ensureForkServer(environment toolchain.Environment) (_ *forkServer, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.parent != nil {
		select {
		case <-l.parent.exited:
		default:
			return l.parent, nil
		}
	}
	l.parent, err = startForkServer(environment, l.work)
	return l.parent, err
}

func (l *pythonLauncher) close() {
	if l.parent != nil {
		l.parent.stop()
	}
}

// forkServer is a running millrace_runner, whose forking module describes the protocol.
type forkServer struct {
	cmd     *exec.Cmd
	control *net.UnixConn
	// stderr may be read once exited is closed.
	stderr bytes.Buffer
	exited chan struct{}
}

func startForkServer(environment toolchain.Environment, work *workDir) (*forkServer, error) {
	control, theirs, err := controlSocket()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	// Unbuffered output keeps the two streams in order, and loses nothing in a crash.
	cmd := exec.Command(environment.Interpreter, "-u", "-s", "-X", "utf8", "-X", "faulthandler", "-m", "millrace_runner")
	parent := &forkServer{cmd: cmd, control: control, exited: make(chan struct{})}
	cmd.Dir, cmd.Env = work.program("python"), baseVariables(work.Path)
	cmd.Stderr, cmd.ExtraFiles, cmd.WaitDelay = &parent.stderr, []*os.File{theirs}, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, control.Close())
	}
	go func() {
		defer close(parent.exited)
		_ = cmd.Wait()
		_ = control.Close()
	}()
	return parent, nil
}

func controlSocket() (ours *net.UnixConn, theirs *os.File, err error) {
	// macOS cannot make the pair close-on-exec in one step, so no process may start in between.
	syscall.ForkLock.RLock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	file, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

func (s *forkServer) fork(ctx context.Context, pipes childPipes) (pid int, wait func() exit, err error) {
	status, theirs, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	rights := syscall.UnixRights(int(pipes.job.Fd()), int(pipes.report.Fd()), int(pipes.log.Fd()), int(theirs.Fd()))
	_, _, err = s.control.WriteMsgUnix([]byte{0}, rights, nil)
	closeAll(theirs)
	// A fork that comes after a cancel finds its job pipe closed, and exits.
	keepOpen := context.AfterFunc(ctx, func() { closeAll(status) })
	if err == nil {
		_, err = fmt.Fscanln(status, &pid)
	}
	if !keepOpen() {
		return 0, nil, ctx.Err()
	}
	if err != nil {
		closeAll(status)
		s.stop()
		return 0, nil, fmt.Errorf("%w: %s", errNotStarted, strings.TrimSpace(s.cmd.ProcessState.String()+"\n"+s.stderr.String()))
	}
	return pid, func() exit {
		defer status.Close()
		var ended exit
		_, err := fmt.Fscanln(status, &ended.status)
		ended.known = err == nil
		return ended
	}, nil
}

func (s *forkServer) stop() {
	_ = s.cmd.Process.Kill()
	<-s.exited
}
