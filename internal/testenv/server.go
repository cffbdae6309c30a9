package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

const (
	// startTimeout allows for a JVM or an Erlang node on a busy machine.
	startTimeout = 3 * time.Minute
	probeTimeout = 10 * time.Second
	// startTries is for a restart, since the children of a killed server may outlive it for a moment.
	startTries = 3
)

// supervisor runs a server until its own standard input closes, which happens
// however the test process ends. It then signals the server and removes its folder, unless that is marked.
const supervisor = `
dir=$1 signal=$2; shift 2
exec 3<&0
"$@" 3<&- &
server=$!
(read -r _ <&3; kill -s "$signal" "$server") &
watcher=$!
wait "$server"
kill "$watcher" 2>/dev/null
cd / && { [ -e "$dir/` + keepMark + `" ] || rm -rf "$dir"; }
`

// keepMark is a file in the folder of a server that is to be started again.
const keepMark = ".keep"

// Server is a supervised process, such as a broker or a database. It keeps its address and its files over a restart.
type Server struct {
	Address string
	spec    serverSpec
	dir     string
	// pid is the supervisor's.
	pid    int
	stdin  io.Closer
	exited chan struct{}
}

// serverSpec says how to start one kind of server.
type serverSpec struct {
	name string
	// user is nil for the current one.
	user       *syscall.Credential
	env        []string
	stopSignal string
	// command prepares dir and gives the command line.
	command func(dir, port string) ([]string, error)
	ready   func(ctx context.Context, address string) error
}

func start(r serverSpec) (*Server, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "millrace-"+r.name+"-")
	if err != nil {
		return nil, err
	}
	s, err := startIn(r, dir, port)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", r.name, errors.Join(err, os.RemoveAll(dir)))
	}
	mu.Lock()
	defer mu.Unlock()
	running = append(running, s)
	return s, nil
}

func startIn(r serverSpec, dir, port string) (*Server, error) {
	log, err := os.CreateTemp("", "millrace-"+r.name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer os.Remove(log.Name())
	defer log.Close()

	s, err := supervise(r, dir, port, log)
	if err != nil {
		return nil, err
	}
	probe := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		return r.ready(ctx, s.Address)
	}
	if err := s.await(probe); err != nil {
		output, _ := os.ReadFile(log.Name())
		return nil, errors.Join(fmt.Errorf("%w\n%s", err, output), s.Stop())
	}
	return s, nil
}

func supervise(r serverSpec, dir, port string, log *os.File) (*Server, error) {
	if r.user != nil {
		if err := os.Chown(dir, int(r.user.Uid), int(r.user.Gid)); err != nil {
			return nil, err
		}
	}
	line, err := r.command(dir, port)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("/bin/sh", append([]string{"-c", supervisor, "sh", dir, r.stopSignal}, line...)...)
	cmd.Dir = dir
	cmd.Env = append([]string{"PATH=/usr/bin:/bin", "HOME=" + dir, "LC_ALL=C"}, r.env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: r.user}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	s := &Server{spec: r, dir: dir, Address: net.JoinHostPort("127.0.0.1", port), pid: cmd.Process.Pid, stdin: lifeline, exited: exited}
	go func() {
		defer close(exited)
		_ = cmd.Wait() // An early exit is reported by await, with the server's log.
	}()
	return s, nil
}

func (s *Server) await(ready func() error) error {
	deadline := time.After(startTimeout)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-s.exited:
			return errors.New("the server exited")
		case <-deadline:
			return fmt.Errorf("not ready after %s: %w", startTimeout, err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Stop ends the server and removes its files.
func (s *Server) Stop() error {
	_ = s.stdin.Close() // It is closed already if the server has exited.
	select {
	case <-s.exited:
		return nil
	case <-time.After(startTimeout):
		return fmt.Errorf("the server at %s did not stop", s.Address)
	}
}

// findProgram looks on PATH, in the folders that the patterns match, and in the
// repository's .tools folder.
func findProgram(name string, patterns ...string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return filepath.EvalSymlinks(path)
	}
	for _, root := range repositoryRoots() {
		patterns = append(patterns, filepath.Join(root, ".tools", "*", "bin"), filepath.Join(root, ".tools", "*", "sbin"))
	}
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(filepath.Join(pattern, name)); len(found) > 0 {
			return found[len(found)-1], nil
		}
	}
	return "", fmt.Errorf("%s is not installed: `make test` installs it, or put it on PATH", name)
}

// repositoryRoots gives the module folders above this source file and above the
// working folder. A test may have left the second, and -trimpath hides the first.
func repositoryRoots() (roots []string) {
	_, source, _, _ := runtime.Caller(0)
	working, _ := os.Getwd()
	for _, dir := range []string{filepath.Dir(source), working} {
		for ; filepath.IsAbs(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
				roots = append(roots, dir)
				break
			}
		}
	}
	return roots
}
