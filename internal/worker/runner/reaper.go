package runner

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

// reaperScript keeps the last whole line that it reads, and kills those groups when its input ends.
const reaperScript = `trap '' HUP INT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done`

// reaper kills the groups of running scripts if the worker dies without doing so. It is a
// process apart because a script that is busy cannot be relied on to notice, and because
// Linux's parent-death signal reaches neither grandchildren nor macOS.
type reaper struct {
	mu     sync.Mutex
	groups []int
	shell  *exec.Cmd
	input  io.WriteCloser
}

func (r *reaper) watch(group int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	groups := append(slices.Clip(r.groups), group)
	if err := r.send(groups); err != nil {
		return fmt.Errorf("start the shell that cleans up after scripts: %w", err)
	}
	r.groups = groups
	return nil
}

func (r *reaper) forget(group int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.groups = slices.DeleteFunc(r.groups, func(other int) bool { return other == group })
	// On failure there is no shell to remember the group, and the next watch reports why.
	_ = r.send(r.groups)
}

// send starts a shell if there is none, or if the last one was killed.
func (r *reaper) send(groups []int) error {
	var line []byte
	for _, group := range groups {
		line = append(strconv.AppendInt(line, int64(group), 10), ' ')
	}
	line = append(line, '\n')
	if r.shell != nil {
		if _, err := r.input.Write(line); err == nil {
			return nil
		}
		r.stop()
	}
	shell := exec.Command("/bin/sh", "-c", reaperScript, "millrace-reaper")
	shell.Dir, shell.Env, shell.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Setsid: true}
	input, err := shell.StdinPipe()
	if err != nil {
		return err
	}
	if err := shell.Start(); err != nil {
		return err
	}
	r.shell, r.input = shell, input
	_, err = input.Write(line)
	return err
}

func (r *reaper) stop() {
	_ = r.input.Close()
	_ = r.shell.Wait()
	r.shell = nil
}

func (r *reaper) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shell != nil {
		r.stop()
	}
}
