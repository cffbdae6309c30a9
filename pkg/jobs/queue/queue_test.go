package queue_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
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
		testenv.Check(t, q.AddTag(t.Context(), tag))
		q.sources[tag] = must(queue.OpenSource(t.Context(), js, "w", tag))
	}
	return q
}

func (q queues) publish(all ...jobs.Job) {
	for _, j := range all {
		testenv.Check(q.t, q.Publish(q.t.Context(), j))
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
	testenv.Check(q.t, q.expect(want).Done())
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
