package sources

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	segmentFormat = 1
	// cachedSegmentBytes bounds the segments that are in memory for one source. It is twice what those take in which every message is looked for.
	cachedSegmentBytes = 16 << 20
	parallelReads      = 8
	digestSize         = len(triggers.MessageDigest{})
)

// storedSegment is the content of a triggers.Segment.
type storedSegment struct {
	Format int
	// IDs are digests laid end to end, in rising order.
	IDs      []byte
	Children []triggers.Segment

	size int
}

func (s *storedSegment) has(digest *triggers.MessageDigest) bool {
	for low, high := 0, len(s.IDs)/digestSize; low < high; {
		middle := (low + high) / 2
		switch order := bytes.Compare(s.IDs[middle*digestSize:][:digestSize], digest[:]); {
		case order == 0:
			return true
		case order < 0:
			low = middle + 1
		default:
			high = middle
		}
	}
	return false
}

// archive stores and searches the ids of one source's messages.
type archive struct {
	folder storage.Folder
	logger *zap.Logger
	// writing is held while segments are stored and logged.
	writing sync.Mutex

	mu          sync.Mutex
	cached      map[string]*storedSegment
	cachedBytes int
}

func (s *Set) archiveOf(source string) *archive {
	found, _ := s.archives.LoadOrStore(source, &archive{folder: s.MessageIDs, logger: s.Logger, cached: map[string]*storedSegment{}})
	return found.(*archive)
}

// Repeats implements triggers.Archive.
func (s *source) Repeats(ctx context.Context, messages []triggers.Message) (map[triggers.MessageDigest]bool, error) {
	return s.set.Repeats(ctx, s.name, messages...)
}

// Repeats gives those of the messages that a source has handed off.
func (s *Set) Repeats(ctx context.Context, source string, messages ...triggers.Message) (map[triggers.MessageDigest]bool, error) {
	var progress triggers.Progress
	if _, err := s.log.Read(func(p *planner.Planner) { progress = p.Progress(source) }); err != nil {
		return nil, err
	}
	return s.archiveOf(source).repeats(ctx, progress, messages, time.Now())
}

// ArchiveIDs moves to the storage the ids that are due to leave the log. After a failure they stay in the log until the next call.
func (s *Set) ArchiveIDs(ctx context.Context, source string) {
	a := s.archiveOf(source)
	if !a.writing.TryLock() {
		return
	}
	defer a.writing.Unlock()
	for {
		var draft triggers.SegmentDraft
		var due bool
		if _, err := s.log.Read(func(p *planner.Planner) { draft, due = p.Progress(source).NextSegment() }); err != nil || !due {
			return
		}
		stored, err := a.write(ctx, draft)
		if err == nil {
			err = s.log.Submit(ctx, events.Event{IDsArchived: &events.IDsArchived{Source: source, Segment: stored, Replaces: draft.Replaces}})
		}
		if err != nil {
			s.Logger.Warn("the ids of messages stay in the event log, because they could not be stored", zap.String("trigger", source), zap.Error(err))
			return
		}
	}
}

// write starts the segment's name with the day on which it expires, which is all that the sweep needs to know.
func (a *archive) write(ctx context.Context, draft triggers.SegmentDraft) (triggers.Segment, error) {
	sorted := bytes.Join(slices.SortedFunc(slices.Chunk(draft.IDs, digestSize), bytes.Compare), nil)
	data, err := msgpack.Marshal(storedSegment{Format: segmentFormat, IDs: sorted, Children: draft.Children})
	if err != nil {
		return triggers.Segment{}, err
	}
	draft.Name = draft.Expires.UTC().Format(time.DateOnly) + "/" + rand.Text()
	return draft.Segment, a.folder.Write(ctx, draft.Name, data)
}

func (a *archive) read(ctx context.Context, name string) (*storedSegment, error) {
	a.mu.Lock()
	segment := a.cached[name]
	a.mu.Unlock()
	if segment != nil {
		return segment, nil
	}
	data, err := a.folder.Get(ctx, name)
	if err != nil && !errors.Is(err, storage.ErrNotFound) {
		return nil, fmt.Errorf("read the ids of earlier messages: %w", err)
	}
	var version struct{ Format int }
	if msgpack.Unmarshal(data, &version) == nil && version.Format > segmentFormat {
		return nil, diagnostic.TriggerError.Errorf("%s has the format %d, which this version does not read", a.folder.Prefix+name, version.Format).WithFix("upgrade Millrace")
	}
	// Nothing could bring the ids back, so to stop the trigger would not help.
	if segment = new(storedSegment); version.Format != segmentFormat || msgpack.Unmarshal(data, segment) != nil {
		a.logger.Warn(a.folder.Prefix + name + " is missing or damaged, so a message that it lists is loaded again if its broker repeats it")
		segment = new(storedSegment)
	}
	segment.size = len(data)
	a.mu.Lock()
	defer a.mu.Unlock()
	// Whichever come first make room. Unlike the least recently used, these are not all the busy ones after a search of many old segments.
	for other, evicted := range a.cached {
		if a.cachedBytes+segment.size <= cachedSegmentBytes {
			break
		}
		a.cachedBytes -= evicted.size
		delete(a.cached, other)
	}
	if a.cached[name] == nil {
		a.cached[name], a.cachedBytes = segment, a.cachedBytes+segment.size
	}
	return segment, nil
}

// repeats looks for each message in the log, in the newest segments, and in those older ones that have messages of its time.
func (a *archive) repeats(ctx context.Context, progress triggers.Progress, messages []triggers.Message, now time.Time) (map[triggers.MessageDigest]bool, error) {
	wanted, found := make(map[triggers.MessageDigest]bool, len(messages)), map[triggers.MessageDigest]bool{}
	for _, m := range messages {
		wanted[m.Digest] = true
	}
	for _, ids := range progress.LoggedIDs() {
		for id := range slices.Chunk(ids, digestSize) {
			if digest := triggers.MessageDigest(id); wanted[digest] {
				found[digest] = true
			}
		}
	}
	var finding sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	var search func(segments []triggers.Segment, messages []triggers.Message, logged bool) error
	search = func(segments []triggers.Segment, messages []triggers.Message, logged bool) error {
		for _, s := range segments {
			some := messages
			if !logged || s.Level > 0 {
				some = sentWithin(s.Span, messages)
			}
			switch {
			case len(some) == 0 || s.Expires.Before(now):
			case s.Level > 0:
				index, err := a.read(ctx, s.Name)
				if err == nil {
					err = search(index.Children, some, false)
				}
				if err != nil {
					return err
				}
			default:
				reads.Go(func() error {
					segment, err := a.read(ctx, s.Name)
					for i := 0; err == nil && i < len(some); i++ {
						if segment.has(&some[i].Digest) {
							finding.Lock()
							found[some[i].Digest] = true
							finding.Unlock()
						}
					}
					return err
				})
			}
		}
		return nil
	}
	err := search(progress.Segments, messages, true)
	return found, errors.Join(err, reads.Wait())
}

func sentWithin(span triggers.Span, messages []triggers.Message) (some []triggers.Message) {
	for _, m := range messages {
		if span.Overlaps(m.Sent) {
			some = append(some, m)
		}
	}
	return some
}
