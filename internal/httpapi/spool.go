package httpapi

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// spoolAfter is how much of a body stays in memory while it arrives.
	spoolAfter = 64 << 10
	// spoolStep is the unit in which the disk is counted.
	spoolStep = 1 << 20
	// stallSeconds is how long a sender may send nothing of its body.
	stallSeconds = 60
)

// spool keeps a body on disk while it arrives, so that a slow sender holds no memory and the size is known.
// The first Read waits until the body may be in memory.
type spool struct {
	reservation *reservation
	head        bytes.Buffer
	file        *os.File
	// size is what has been written, and counted what the reservation has taken of the disk.
	size, counted int64
	// err is kept for Read. A sender that is cut off in the middle would not see the answer.
	err    error
	reader io.Reader
}

func (t *reservation) newSpool() io.ReadWriter {
	if t.freeBody != nil {
		// The body is in memory already, and a second wait could be for itself.
		return new(bytes.Buffer)
	}
	return &spool{reservation: t}
}

func (s *spool) Write(p []byte) (int, error) {
	switch s.size += int64(len(p)); {
	case s.size <= spoolAfter:
		s.head.Write(p)
	case s.err == nil:
		s.err = s.writeFile(p)
	}
	return len(p), nil
}

func (s *spool) writeFile(p []byte) (err error) {
	t := s.reservation
	for ; s.counted < s.size; s.counted += spoolStep {
		if !t.take(&t.spooled, t.sender, spoolStep) || !t.take(&t.spooled, everyone, spoolStep) {
			return tooBusy("too many large bodies are waiting on the server's disk")
		}
	}
	if s.file == nil {
		if s.file, err = unnamedFile(); err == nil {
			t.undo = append(t.undo, func() { _ = s.file.Close() })
		}
	}
	if err == nil {
		_, err = s.file.Write(p)
	}
	if err != nil {
		return diagnostic.Unavailable.Errorf("receive the body: %w", err).WithFix("give the server's temporary folder room, or set its TMPDIR")
	}
	return nil
}

func (s *spool) Read(p []byte) (int, error) {
	if s.reader == nil && s.err == nil {
		s.reader, s.err = &s.head, s.reservation.reserveMemory(s.size)
		if s.file != nil {
			s.reader = io.MultiReader(&s.head, io.NewSectionReader(s.file, 0, s.size))
		}
	}
	if s.err != nil {
		return 0, s.err
	}
	return s.reader.Read(p)
}

// unnamedFile is a temporary file that is gone once it is closed, however the process ends.
func unnamedFile() (*os.File, error) {
	file, err := os.CreateTemp("", "millrace-body-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// spooledBody receives up to one byte more than its limit at its first Read, so that a request that is refused sooner sends none.
type spooledBody struct {
	io.Closer
	request *http.Request
	limit   int64
	spool   io.Reader
}

// spooled is how a body that will be held in memory must be read.
func spooled(r *http.Request, limit int64) *spooledBody {
	if received, ok := r.Body.(*spooledBody); ok {
		return received
	}
	// The copy keeps the real body, should the caller replace it with this one.
	return &spooledBody{Closer: r.Body, request: r.WithContext(r.Context()), limit: limit}
}

// receiveBody takes in a whole body of JSON, and leaves it on disk. One that says that it is too large is left for readJSON to refuse.
func receiveBody(r *http.Request) error {
	if r.ContentLength > bodyLimit {
		return nil
	}
	body := spooled(r, bodyLimit)
	r.Body = body
	err := body.receive()
	if err != nil && !isRefusal(err) {
		return diagnostic.InvalidArgument.Errorf("the request's body: %w", err)
	}
	return err
}

func (b *spooledBody) receive() error {
	t := reservationOf(b.request.Context())
	if err := t.setSender(addressOf(b.request)); err != nil {
		return err
	}
	received := t.newSpool()
	if _, err := io.Copy(received, io.LimitReader(b.request.Body, b.limit+1)); err != nil {
		return err
	}
	b.spool = received
	if onDisk, ok := received.(*spool); ok {
		return onDisk.err
	}
	return nil
}

func (b *spooledBody) Read(p []byte) (int, error) {
	if b.spool == nil {
		if err := b.receive(); err != nil {
			return 0, err
		}
	}
	return b.spool.Read(p)
}

// idleTimeoutBody gives up on a sender that has stalled, which would hold its share for good.
type idleTimeoutBody struct {
	io.ReadCloser
	control *http.ResponseController
}

func (b idleTimeoutBody) Read(p []byte) (int, error) {
	_ = b.control.SetReadDeadline(time.Now().Add(stallSeconds * time.Second))
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, diagnostic.Timeout.Errorf("nothing more of the body came for %d seconds", stallSeconds)
	}
	// Left in place, the deadline would cancel a request that waits for its run.
	_ = b.control.SetReadDeadline(time.Time{})
	return n, err
}

func isRefusal(err error) bool {
	_, is := api.AsHTTPError(err)
	return is
}
