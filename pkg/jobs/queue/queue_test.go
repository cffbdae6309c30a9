package queue_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/testenv/awkward"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func job(run string, attempt int, tag string) jobs.Job {
	return jobs.Job{Format: jobs.Format, Attempt: jobs.Attempt{Run: run, Number: attempt}, Tag: tag}
}

type queues struct {
	*queue.Queue
	t       *testing.T
	sources map[string]*queue.Source
}

func openQueues(t *testing.T, config queue.Config, tags ...string) queues {
	t.Parallel()
	js := testenv.JetStream(t)
	config.Workspace = "w"
	q := queues{must(queue.Open(t.Context(), js, config)), t, map[string]*queue.Source{}}
	for _, tag := range tags {
		if _, err := queue.OpenSource(t.Context(), js, "w", tag); !errors.Is(err, queue.ErrNoTag) {
			t.Fatalf("before the tag is added, got %v", err)
		}
		if err := q.AddTag(t.Context(), tag); err != nil {
			t.Fatal(err)
		}
		q.sources[tag] = must(queue.OpenSource(t.Context(), js, "w", tag))
	}
	return q
}

func (q queues) publish(all ...jobs.Job) {
	for _, j := range all {
		if err := q.Publish(q.t.Context(), j); err != nil {
			q.t.Fatal(err)
		}
	}
}

func (q queues) expect(want jobs.Job) *queue.Delivery {
	q.t.Helper()
	delivery := must(q.sources[want.Tag].Next(q.t.Context(), time.Minute))
	if delivery == nil || delivery.Job != want {
		q.t.Fatalf("got %+v, want %v", delivery, want)
	}
	return delivery
}

func (q queues) finish(want jobs.Job) {
	q.t.Helper()
	if err := q.expect(want).Done(); err != nil {
		q.t.Fatal(err)
	}
}

func TestAnyTagHasAQueueOfItsOwn(t *testing.T) {
	tags := []string{"default", "a.b", "*", ">", "a b/é", "GPU", "gpu", "_2e"}
	q := openQueues(t, queue.Config{}, tags...)
	for i, tag := range tags {
		q.publish(job(fmt.Sprint(i), 1, tag))
	}
	for i := len(tags) - 1; i >= 0; i-- {
		q.finish(job(fmt.Sprint(i), 1, tags[i]))
	}
}

func TestAnyTextIsOneTokenOfASubjectOfItsOwn(t *testing.T) {
	conn := testenv.ConnectJetStream(t, testenv.NATS(t)).Conn()
	texts := awkward.Texts(200)
	var subscriptions []*nats.Subscription
	for _, text := range texts {
		subscriptions = append(subscriptions, must(conn.SubscribeSync(queue.Subject(text, text))))
	}
	all := must(conn.SubscribeSync("millrace.*.*"))
	for _, text := range texts {
		if err := conn.Publish(queue.Subject(text, text), []byte(text)); err != nil {
			t.Fatal(err)
		}
		must(all.NextMsg(time.Minute))
	}
	if err := conn.Flush(); err != nil {
		t.Fatal(err)
	}
	for i, subscription := range subscriptions {
		if count, _, _ := subscription.Pending(); count != 1 || string(must(subscription.NextMsg(time.Minute)).Data) != texts[i] {
			t.Errorf("%s has %d messages, want only its own", subscription.Subject, count)
		}
	}
}

func TestAFullQueueRefusesNewJobsAndKeepsOldOnes(t *testing.T) {
	q := openQueues(t, queue.Config{Capacity: 2}, "t")
	q.publish(job("a", 1, "t"), job("b", 1, "t"))
	if err := q.Publish(t.Context(), job("c", 1, "t")); err == nil {
		t.Fatal("a third job was accepted")
	}
	q.finish(job("a", 1, "t"))
	q.finish(job("b", 1, "t"))
	testenv.Eventually(t, "there is room", func() bool { return q.Publish(t.Context(), job("c", 1, "t")) == nil })
	q.finish(job("c", 1, "t"))
}

func TestAnImmediateRetryIsNotTakenForADuplicate(t *testing.T) {
	q := openQueues(t, queue.Config{}, "t")
	q.publish(job("a", 1, "t"))
	q.finish(job("a", 1, "t"))
	q.publish(job("a", 1, "t"), job("a", 2, "t"))
	q.finish(job("a", 2, "t"))
}

func TestAJobIsDeliveredAgainWithoutLimit(t *testing.T) {
	q := openQueues(t, queue.Config{LostAfter: 20 * time.Millisecond}, "t")
	q.publish(job("a", 1, "t"))
	for i := range 25 {
		if got := q.expect(job("a", 1, "t")); got.Redelivered != (i > 0) || got.Message != 1 {
			t.Fatalf("delivery %d is %+v", i, got)
		}
	}
}

type bodies map[string][]byte

func (b bodies) Put(_ context.Context, body []byte) (string, error) {
	name := fmt.Sprint(len(b))
	b[name] = body
	return name, nil
}

func (b bodies) Get(_ context.Context, name string) ([]byte, error) { return b[name], nil }

func TestTheLogRefusesADeposedWriterAndHoldsLargeRecords(t *testing.T) {
	t.Parallel()
	ctx, js, kept := t.Context(), testenv.JetStream(t), bodies{}
	first, second := must(queue.OpenLog(ctx, js, "w", kept)), must(queue.OpenLog(ctx, js, "w", kept))
	if other := must(queue.OpenLog(ctx, js, "other", kept)); first.ID() != second.ID() || first.ID() == other.ID() {
		t.Error("a log's id must be its own, and last")
	}
	state := json.RawMessage(`"` + strings.Repeat("x", 5<<20) + `"`)
	large := events.Record{Events: []events.Event{{StateSet: &events.StateSet{Value: state}}}}
	if err := errors.Join(first.Append(ctx, events.Record{}, 0), second.Append(ctx, large, 1)); err != nil {
		t.Fatal(err)
	}
	if err := first.Append(ctx, events.Record{}, 1); !errors.Is(err, queue.ErrDeposed) {
		t.Errorf("a stale append gave %v", err)
	}
	if err := errors.Join(first.Trim(ctx, 0), first.Trim(ctx, 2)); err != nil {
		t.Fatal(err)
	}
	if _, err := first.Read(ctx, 1); !errors.Is(err, queue.ErrTrimmed) {
		t.Errorf("a trimmed record gave %v", err)
	}
	if got := must(first.Read(ctx, 2)); string(got.Events[0].StateSet.Value) != string(state) || must(first.Last(ctx)) != 2 {
		t.Error("the large record did not come back whole")
	}
	must(js.Publish(ctx, queue.Subject("w", "log"), []byte(`{"format": 99, "events": "of another shape"}`)))
	if _, err := first.Read(ctx, 3); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format gave %v", err)
	}
}
