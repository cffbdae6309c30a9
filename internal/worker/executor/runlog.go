package executor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// keptAtEachEnd is how much of a long log's start and end is stored.
	keptAtEachEnd = 1 << 20
	// maxLogBytes stops a script that prints without end.
	maxLogBytes   = 256 << 20
	tailLines     = 20
	tailLineBytes = 500
	saveEvery     = time.Second
	saveTimeout   = 30 * time.Second
	// saveFor is how long a log is kept in memory while the storage is unreachable.
	saveFor = 10 * time.Minute
)

// runLog takes what an attempt prints, in bounded memory, and stores it while the attempt runs.
type runLog struct {
	folder     storage.Folder
	name       string
	logger     *zap.Logger
	onOverflow func(error)

	// saving keeps an older copy from being stored over a newer one.
	saving sync.Mutex
	// failingSince is guarded by saving.
	failingSince time.Time

	mu sync.Mutex
	// printed masks before anything is cut, since half of a secret would not be recognised.
	printed    secrets.Stream
	head, tail []byte
	written    int64
	// timer is set while there is something to save.
	timer *time.Timer
}

func (l *runLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keep(l.printed.Next(p))
	return len(p), nil
}

// note adds a line of Millrace's own. It bypasses the script's stream, where it could split a secret and defeat the masking.
func (l *runLog) note(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keep([]byte(l.printed.Mask.Text(line) + "\n"))
}

// endPrinting is called once the script has ended.
func (l *runLog) endPrinting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keep(l.printed.End())
}

func (l *runLog) keep(p []byte) {
	if len(p) == 0 {
		return
	}
	room := min(len(p), keptAtEachEnd-len(l.head))
	l.head, l.tail = append(l.head, p[:room]...), append(l.tail, p[room:]...)
	if len(l.tail) > 2*keptAtEachEnd {
		l.tail = l.tail[:copy(l.tail, l.tail[len(l.tail)-keptAtEachEnd:])]
	}
	if l.written += int64(len(p)); l.written > maxLogBytes {
		l.onOverflow(diagnostic.ScriptError.Errorf("the script printed more than %d MiB of log", maxLogBytes>>20).WithFix("print less, or write the text to an object"))
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(saveEvery, l.save)
	}
}

func (l *runLog) text() []byte {
	tail := l.tail[max(0, len(l.tail)-keptAtEachEnd):]
	var gap []byte
	if dropped := l.written - int64(len(l.head)+len(tail)); dropped > 0 {
		gap = fmt.Appendf(nil, "\nmillrace: %d bytes of log were left out here\n", dropped)
	}
	return slices.Concat(l.head, gap, tail)
}

func (l *runLog) save() {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	if l.timer == nil {
		l.mu.Unlock()
		return
	}
	l.timer.Stop()
	l.timer = nil
	text := l.text()
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), saveTimeout)
	defer cancel()
	switch err := l.folder.Write(ctx, l.name, text); {
	case err == nil:
		l.failingSince = time.Time{}
		return
	case l.failingSince.IsZero():
		l.failingSince = time.Now()
		l.logger.Warn("a run's log is not stored yet", zap.String("log", l.name), zap.Error(err))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer == nil && time.Since(l.failingSince) < saveFor {
		l.timer = time.AfterFunc(saveEvery, l.save)
	}
}

func (l *runLog) lastLines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.TrimRight(string(l.text()), "\n")
	if text == "" {
		return nil
	}
	lines := strings.Split(text, "\n")
	lines = lines[max(0, len(lines)-tailLines):]
	for i, line := range lines {
		if len(line) > tailLineBytes {
			line = line[:tailLineBytes] + "…"
		}
		lines[i] = strings.ToValidUTF8(line, "\uFFFD")
	}
	return lines
}
