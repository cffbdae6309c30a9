package runner

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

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
