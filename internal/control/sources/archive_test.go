package sources

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/triggers"
)

var firstSent = time.Date(2026, 3, 30, 12, 0, 0, 0, time.UTC)

const keptFor = 14 * 24 * time.Hour

// messageOf gives the nth message of those that were sent in one minute.
func messageOf(minute, n int) (m triggers.Message) {
	binary.BigEndian.PutUint64(m.Digest[:], uint64(minute<<32+n+1)*0x9e3779b97f4a7c15)
	sent := firstSent.Unix() + 60*int64(minute)
	m.Sent = triggers.Interval{First: sent, Last: sent}
	return m
}

type archiveFixture struct {
	*testing.T
	folder   storage.Folder
	progress triggers.Progress
}

func newArchiveFixture(t *testing.T) *archiveFixture {
	folders := testenv.Must(storage.NewSet(testenv.Must(settings.Load(t.TempDir(), ""))).SystemFolders(t.Context()))
	return &archiveFixture{T: t, folder: folders.MessageIDs}
}

// open gives an archive that has read nothing, as a new leader's has.
func (f *archiveFixture) open() *archive {
	return (&Set{Config: Config{MessageIDs: f.folder, Logger: zap.NewNop()}}).archiveOf("f/t")
}

// take hands off a minute's messages, and stores what is due.
func (f *archiveFixture) take(minute, count int) {
	var ids []byte
	for n := range count {
		digest := messageOf(minute, n).Digest
		ids = append(ids, digest[:]...)
	}
	now := firstSent.Add(time.Duration(minute) * time.Minute)
	span := triggers.Span{Sent: []triggers.Interval{messageOf(minute, 0).Sent}, Expires: now.Add(keptFor)}
	f.progress = f.progress.After(triggers.Step{IDs: ids, Span: span, Confirms: true}, now)
	for draft, due := f.progress.NextSegment(); due; draft, due = f.progress.NextSegment() {
		f.progress = f.progress.Archived(testenv.Must(f.open().write(f.Context(), draft)), draft.Replaces, now)
	}
}

func (f *archiveFixture) expect(a *archive, after time.Duration, m triggers.Message, want bool) {
	f.Helper()
	if got := testenv.Must(a.repeats(f.Context(), f.progress, []triggers.Message{m}, firstSent.Add(after)))[m.Digest]; got != want {
		f.Errorf("after %s, the message sent at %v is recognised: %t", after, m.Sent, got)
	}
}

func TestAMessageIsRecognisedBehindMillionsAtABoundedCost(t *testing.T) {
	const minutes, each, day = 170, 10_000, 24 * time.Hour
	f := newArchiveFixture(t)
	for minute := range minutes {
		f.take(minute, each)
	}
	checkpoint := testenv.Must(json.Marshal(f.progress))
	if f.progress = (triggers.Progress{}); json.Unmarshal(checkpoint, &f.progress) != nil || len(checkpoint) > 200_000 {
		t.Fatalf("the progress has %d bytes", len(checkpoint))
	}
	a := f.open()
	if f.expect(a, day, messageOf(minutes, 0), false); len(a.cached) > 64 {
		t.Errorf("a new message was looked for in %d segments", len(a.cached))
	}
	for minute := range minutes {
		f.expect(a, 13*day, messageOf(minute, minute*7919%each), true)
		f.expect(a, 13*day, messageOf(minute, each), false)
	}
	if a.cachedBytes > cachedSegmentBytes {
		t.Errorf("%d bytes are in memory", a.cachedBytes)
	}
	// Mail has no time of its own, and a sender that publishes again has another.
	untimed, again := messageOf(0, 0), messageOf(minutes-30, 0)
	untimed.Sent, again.Sent = triggers.Interval{First: 0, Last: firstSent.Add(day).Unix()}, messageOf(minutes, 0).Sent
	f.expect(a, day, untimed, true)
	f.expect(a, day, again, true)

	f.expect(a, 15*day, messageOf(0, 0), false)
	f.take(15*24*60, each)
	if len(f.progress.Segments) > 0 {
		t.Errorf("%d segments outlast their messages", len(f.progress.Segments))
	}
}

func TestIDsOfTheFirstReleaseAreArchivedWithLaterOnes(t *testing.T) {
	f, old := newArchiveFixture(t), messageOf(-500, 0)
	testenv.Check(t, json.Unmarshal([]byte(`{"sequence": 7, "seen": `+string(testenv.Must(json.Marshal(old.Digest[:])))+`}`), &f.progress))
	for minute := range 70 {
		f.take(minute, 10_000)
	}
	if !slices.ContainsFunc(f.progress.Segments, func(s triggers.Segment) bool { return s.Level > 0 }) {
		t.Fatal("no segment is behind an index")
	}
	f.expect(f.open(), time.Hour, old, true)

	// A restored storage may lack a segment.
	testenv.Check(t, f.folder.Delete(t.Context(), f.progress.Segments[0].Name))
	f.expect(f.open(), time.Hour, messageOf(60, 0), true)
}

func TestASegmentOfALaterFormatIsRefused(t *testing.T) {
	f := newArchiveFixture(t)
	f.take(0, 10_000)
	f.take(1, 1)
	testenv.Check(t, f.folder.Write(t.Context(), f.progress.Segments[0].Name, testenv.Must(msgpack.Marshal(map[string]any{"Format": segmentFormat + 1, "IDs": 1}))))
	if _, err := f.open().repeats(t.Context(), f.progress, []triggers.Message{messageOf(0, 0)}, firstSent); err == nil || !strings.Contains(err.Error(), "upgrade Millrace") {
		t.Errorf("the search gave %v", err)
	}
}
