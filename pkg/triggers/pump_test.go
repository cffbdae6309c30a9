package triggers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

var errCut = errors.New("cut off")

// world is a broker and a sink in memory. The broker sends again whatever it has not had acknowledged.
type world struct {
	waiting, sent []Record
	// perPoll is how many records a poll has, and window how many may be unacknowledged.
	perPoll, window int
	gaps            []string
	// fail is asked at each point at which something may go wrong.
	fail func(point string) bool
	room chan struct{}

	progress Progress
	parts    []string
	batches  []Batch
	steps    []Step
	// story lists the hand-offs and acknowledgements, with their times.
	story []string
	began time.Time
}

func newWorld(records ...Record) *world {
	w := &world{waiting: records, perPoll: 1, window: 1 << 30, fail: func(string) bool { return false }, room: make(chan struct{}), began: time.Now()}
	close(w.room)
	return w
}

func (w *world) Connect(context.Context, Progress) (Conn, error) { return w, nil }
func (w *world) Status(context.Context) Status                   { return Status{} }
func (w *world) Report(Status)                                   {}
func (w *world) Progress(context.Context) (Progress, error)      { return w.progress, nil }

func (w *world) Close() error {
	w.waiting, w.sent = slices.Concat(w.sent, w.waiting), nil
	return nil
}

func (w *world) Receive(ctx context.Context) (poll Poll, err error) {
	if w.fail("receive") {
		return poll, errCut
	}
	if len(w.waiting)+len(w.gaps) == 0 {
		<-ctx.Done()
		return poll, ctx.Err()
	}
	count := min(w.perPoll, len(w.waiting))
	poll.Records, poll.Gaps, w.waiting, w.gaps = slices.Clone(w.waiting[:count]), w.gaps, w.waiting[count:], nil
	w.sent = append(w.sent, poll.Records...)
	poll.Full = len(w.sent) >= w.window
	return poll, nil
}

func (w *world) Ack(ctx context.Context, records []Record) error {
	if ctx.Err() != nil || w.fail("ack") {
		return errCut
	}
	w.sent = w.sent[len(records):]
	w.tell("ack", len(records))
	return nil
}

func (w *world) AwaitRoom(ctx context.Context) error {
	select {
	case <-w.room:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (w *world) Store(_ context.Context, part io.Reader) (string, error) {
	if w.fail("store") {
		return "", errCut
	}
	body, err := io.ReadAll(part)
	w.parts = append(w.parts, string(body))
	return strconv.Itoa(len(w.parts) - 1), err
}

func (w *world) HandOff(ctx context.Context, step Step, batches ...Batch) error {
	if ctx.Err() != nil || w.fail("before the hand-off") {
		return errCut
	}
	w.progress, w.steps, w.batches = w.progress.After(step, time.Now()), append(w.steps, step), append(w.batches, batches...)
	var sizes []int64
	for _, b := range batches {
		sizes = append(sizes, b.Records)
	}
	if w.tell("hand off", sizes); w.fail("after the hand-off") {
		return errCut
	}
	return nil
}

func (w *world) tell(what string, size any) {
	w.story = append(w.story, fmt.Sprintf("%s %v at %s", what, size, time.Since(w.began)))
}

// pump runs one connection for at most a minute of a bubble's time.
func (w *world) pump(limits Limits) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return Pump{Trigger: "f/t", Broker: w, Limits: limits}.Run(ctx, w.progress, w)
}

func (w *world) loaded() (payloads []string) {
	for _, b := range w.batches {
		part, _ := strconv.Atoi(b.Parts[0])
		for r := range ReadRecords(strings.NewReader(w.parts[part])) {
			payloads = append(payloads, string(r.Payload))
		}
	}
	return payloads
}

func (w *world) expectStory(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(w.story, ", "); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

// sized gives records of a stream partition with payloads of these lengths.
func sized(lengths ...int) (records []Record) {
	for i, length := range lengths {
		records = append(records, Record{Payload: bytes.Repeat([]byte("x"), length), Source: "orders", StreamPartition: "l", Offset: new(int64(i))})
	}
	return records
}

func TestBatchesAreCutAndHandedOffBeforeTheyAreAcknowledged(t *testing.T) {
	filtered := sized(1, 1)
	filtered[0].Filtered, filtered[1].Filtered = true, true
	for name, c := range map[string]struct {
		records []Record
		limits  Limits
		prepare func(*world)
		want    string
	}{
		"by count, then time": {sized(1, 1, 1), Limits{MaxRecords: 2, MaxWait: time.Second}, nil, "hand off [2] at 0s, ack 2 at 0s, hand off [1] at 1s, ack 1 at 1s"},
		"by bytes":            {sized(6, 4, 1), Limits{MaxBytes: 10, MaxWait: time.Second}, nil, "hand off [2] at 0s, ack 2 at 0s, hand off [1] at 1s, ack 1 at 1s"},
		"a large record goes alone": {
			sized(1, 99, 1, 1), Limits{MaxBytes: 10}, func(w *world) { w.perPoll = 4 }, "hand off [1 1 2] at 0s, ack 4 at 0s",
		},
		"before a poll that might not fit": {
			sized(make([]int, 26)...), Limits{MaxRecords: 25, MaxWait: time.Second}, func(w *world) { w.perPoll = 2 }, "hand off [24] at 0s, ack 24 at 0s, hand off [2] at 1s, ack 2 at 1s",
		},
		"but not far from the limit": {
			sized(make([]int, 15)...), Limits{MaxRecords: 25, MaxWait: time.Second}, func(w *world) { w.perPoll = 15 }, "hand off [15] at 1s, ack 15 at 1s",
		},
		"when the broker waits":  {sized(1, 1), Limits{MaxWait: time.Second}, func(w *world) { w.window = 2 }, "hand off [2] at 0s, ack 2 at 0s"},
		"when the source stops":  {sized(1, 1), Limits{MaxWait: time.Hour}, nil, "hand off [2] at 1m0s, ack 2 at 1m0s"},
		"filtered ones are none": {filtered, Limits{MaxRecords: 2}, nil, "hand off [] at 0s, ack 2 at 0s"},
		"repeats are only acknowledged": {
			sized(1, 1, 1), Limits{MaxRecords: 2, MaxWait: time.Second}, func(w *world) { w.progress.Offsets = map[string]int64{"l": 1} },
			"ack 2 at 0s, hand off [1] at 1s, ack 1 at 1s",
		},
		"what came before a cut is kept": {
			sized(1, 1), Limits{MaxWait: time.Second}, func(w *world) { w.fail = func(at string) bool { return at == "receive" && len(w.sent) == 1 } }, "hand off [1] at 0s",
		},
		"a failed hand-off is not acknowledged": {
			sized(1), Limits{MaxRecords: 1}, func(w *world) { w.fail = func(at string) bool { return at == "after the hand-off" } }, "hand off [1] at 0s",
		},
		"nothing is read while the inbox is full": {sized(1), Limits{MaxRecords: 1}, func(w *world) {
			w.room = make(chan struct{})
			time.AfterFunc(7*time.Second, func() { close(w.room) })
		}, "hand off [1] at 7s, ack 1 at 7s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(c.records...)
				if c.prepare != nil {
					c.prepare(w)
				}
				if err := w.pump(c.limits); err == nil {
					t.Error("the pump ended with no cause")
				}
				w.expectStory(t, c.want)
			})
		})
	}
}

func TestAGapIsLoggedThoughNoRecordFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.gaps = []string{"40 are gone"}
		_ = w.pump(Limits{MaxWait: time.Hour})
		if w.expectStory(t, "hand off [] at 0s"); len(w.progress.Notices) != 1 || w.progress.Notices[0].Text != "40 are gone" {
			t.Errorf("the notices are %v", w.progress.Notices)
		}
	})
}

// The broker may send the rest of the earlier connection's step much later, so acknowledging part of it confirms nothing.
func TestOnlyAConnectionsOwnStepsAreConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		early, late := Record{ID: "early"}, Record{ID: "late"}
		w := newWorld(early, Record{ID: "1"}, Record{ID: "2"})
		w.progress = w.progress.After(Step{IDs: slices.Concat(early.Digest(), late.Digest())}, time.Now())
		_ = w.pump(Limits{MaxRecords: 1})
		if len(w.steps) != 2 || w.steps[0].Confirms || !w.steps[1].Confirms {
			t.Errorf("the steps are %+v", w.steps)
		}
	})
}

func TestNoFailureLosesOrDoublesARecordThatCanBeRecognised(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var records []Record
		var want []string
		for i := range rapid.IntRange(1, 30).Draw(rt, "records") {
			r := Record{Payload: fmt.Append(nil, i), Filtered: rapid.IntRange(0, 5).Draw(rt, "filter") == 0}
			if r.StreamPartition = rapid.SampledFrom([]string{"", "a", "b"}).Draw(rt, "stream partition"); r.StreamPartition == "" {
				r.ID = "reused"
			} else {
				r.Offset = new(int64(i))
			}
			if records = append(records, r); !r.Filtered {
				want = append(want, string(r.Payload))
			}
		}
		failures := rapid.SliceOfN(rapid.IntRange(0, 4), 0, 80).Draw(rt, "failures")
		// Each connection cuts its batches elsewhere.
		cuts := rapid.SliceOfN(rapid.IntRange(1, 7), 3, 3).Draw(rt, "cuts")
		var got []string
		synctest.Test(t, func(*testing.T) {
			w := newWorld(records...)
			w.fail = func(string) (fails bool) {
				if len(failures) > 0 {
					fails, failures = failures[0] == 0, failures[1:]
				}
				return fails
			}
			for i := 0; len(w.waiting) > 0; i++ {
				w.perPoll = cuts[i%3]
				_ = w.pump(Limits{MaxRecords: cuts[(i+1)%3], MaxWait: time.Second})
			}
			got = w.loaded()
		})
		if !slices.Equal(got, want) {
			rt.Fatalf("loaded %v, want %v", got, want)
		}
	})
}

type sourceFunc func(ctx context.Context, from Progress) error

func (f sourceFunc) Run(ctx context.Context, from Progress, _ Sink) error { return f(ctx, from) }

func TestKeepWaitsLongerAfterEachFailureUntilAConnectionLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		w, ended, reported := newWorld(), time.Now(), 0
		var waits []time.Duration
		Keep(ctx, sourceFunc(func(_ context.Context, from Progress) error {
			if from.Sequence != uint64(len(waits)) {
				t.Errorf("connection %d starts from step %d", len(waits), from.Sequence)
			}
			w.progress.Sequence++
			switch waits = append(waits, time.Since(ended)); len(waits) {
			case 12:
				time.Sleep(time.Minute)
			case 13:
				stop()
			}
			ended = time.Now()
			return errCut
		}), w, func(error) { reported++ })

		if reported != 12 {
			t.Errorf("%d failures were reported; being stopped is none", reported)
		}
		for i, milliseconds := range []time.Duration{0, 100, 200, 400, 800, 1600, 3200, 6400, 12800, 15000, 15000, 15000, 100} {
			if longest := milliseconds * time.Millisecond; waits[i] < longest/2 || waits[i] > longest {
				t.Errorf("wait %d is %s, want half to all of %s", i, waits[i], longest)
			}
		}
	})
}
