package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/testenv"
)

// emptyJobs compares jobs that do nothing with the least that JetStream can do for one.
func emptyJobs(ctx context.Context, w workspace, table io.Writer) error {
	raw, closeRaw, err := rawQueue(ctx)
	if err != nil {
		return err
	}
	defer closeRaw()
	counted := func(work func(context.Context) (time.Duration, error)) func(*trial) (string, error) {
		return func(t *trial) (_ string, err error) {
			t.took, err = work(ctx)
			return "all ran", err
		}
	}
	return withFleet(ctx, w, 0, func(l *inProcessFleet) error {
		return comparison{name: fmt.Sprint(scripts, " jobs that do nothing"), contenders: []*contender{
			{name: "Millrace", work: counted(l.runAll)}, {name: "raw JetStream", maxSlowdown: 3, work: counted(raw)},
		}}.run(table)
	})
}

// rawQueue times as many jobs on as many slots. Each is published, pulled, reported to a log and acknowledged.
func rawQueue(ctx context.Context) (round func(context.Context) (time.Duration, error), stop func(), err error) {
	server, err := testenv.NewNATS("jetstream: {sync_interval: always}")
	if err != nil {
		return nil, nil, err
	}
	conn, err := nats.Connect(server.Address)
	if err != nil {
		return nil, nil, err
	}
	js, _ := jetstream.New(conn) // It fails only for an option.
	_, logErr := js.CreateStream(ctx, jetstream.StreamConfig{Name: "log"})
	_, queueErr := js.CreateStream(ctx, jetstream.StreamConfig{Name: "jobs", Retention: jetstream.WorkQueuePolicy})
	consumer, err := js.CreateConsumer(ctx, "jobs", jetstream.ConsumerConfig{Durable: "all"})
	body := make([]byte, 256)
	return func(ctx context.Context) (time.Duration, error) {
		began := time.Now()
		var taken atomic.Int64
		var tasks errgroup.Group
		for range slots {
			tasks.Go(func() error {
				for taken.Add(1) <= scripts {
					job, err := consumer.Next(jetstream.FetchMaxWait(time.Minute))
					if err == nil {
						_, err = js.Publish(ctx, "log", body)
					}
					if err == nil {
						err = job.Ack()
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		}
		var err error
		for n := 0; n < scripts && err == nil; n++ {
			_, err = js.PublishAsync("jobs", body)
		}
		err = errors.Join(err, tasks.Wait())
		return time.Since(began), err
	}, conn.Close, errors.Join(err, logErr, queueErr)
}
