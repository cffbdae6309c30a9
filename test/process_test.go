package test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

// exitTimeout only bounds a test that is already failing. A first run may install packages.
const exitTimeout = 5 * time.Minute

type buffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// process is one of the programs, which ends with its test.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

func launch(t *testing.T, dir string, env []string, program string, args ...string) *process {
	t.Helper()
	if !filepath.IsAbs(program) {
		program = filepath.Join(binDir, program)
	}
	p := &process{t: t, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = dir, append(os.Environ(), env...), &p.stdout, &p.stderr
	p.cmd.WaitDelay = time.Second
	noError(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if t.Failed() && (!p.hasExited() || strings.Contains(p.stderr.String(), "\ngoroutine ")) {
			t.Log(p)
		}
		p.kill()
	})
	return p
}

func (p *process) String() string {
	return strings.Join(p.cmd.Args, " ") + "\n--- stdout\n" + p.stdout.String() + "--- stderr\n" + p.stderr.String()
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// terminate stops each program in turn with SIGTERM, and expects a clean exit.
func terminate(programs ...*process) {
	for _, p := range programs {
		p.t.Helper()
		p.signal(syscall.SIGTERM)
		p.expectExit(0)
	}
}

// interrupt presses Ctrl-C, and expects a clean exit.
func (p *process) interrupt() {
	p.t.Helper()
	p.signal(syscall.SIGINT)
	p.expectExit(0)
}

// succeeded waits for the process, and reports whether its status was 0.
func (p *process) succeeded() bool {
	<-p.exited
	return p.cmd.ProcessState.Success()
}

// expectExit waits for the process, and checks its status.
func (p *process) expectExit(status int) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(exitTimeout):
		p.signal(syscall.SIGQUIT)
		<-p.exited
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("exit status %d, want %d: %s", got, status, p)
	}
	return p
}

func (p *process) says(parts ...string) *process {
	p.t.Helper()
	contains(p.t, p.stdout.String()+p.stderr.String(), parts...)
	return p
}

func (p *process) awaitOutput(part string) {
	p.t.Helper()
	testenv.Eventually(p.t, "the process prints "+part, func() bool {
		return p.hasExited() || strings.Contains(p.stdout.String()+p.stderr.String(), part)
	})
	p.says(part)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

// children lists the process's own children that run the named program.
func children(t *testing.T, p *process, program string) (pids []int) {
	t.Helper()
	for line := range strings.Lines(string(must(exec.Command("ps", "-A", "-o", "pid=,ppid=,comm=").Output()))) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[1] == strconv.Itoa(p.cmd.Process.Pid) && filepath.Base(fields[2]) == program {
			pids = append(pids, must(strconv.Atoi(fields[0])))
		}
	}
	return pids
}
