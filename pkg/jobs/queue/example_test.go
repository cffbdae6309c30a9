package queue_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A job goes from a dispatcher's Queue to a worker's Source.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "queue"))
	defer os.RemoveAll(dir)
	broker := must(server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: dir}))
	broker.Start()
	defer broker.Shutdown()
	conn := must(nats.Connect("", nats.InProcessServer(broker)))
	defer conn.Close()
	js := must(jetstream.New(conn))

	dispatcher := must(queue.Open(ctx, js, queue.Config{Workspace: "depot"}))
	check(dispatcher.AddTag(ctx, "heavy"))
	check(dispatcher.Publish(ctx, jobs.Job{Format: jobs.Format, Attempt: jobs.Attempt{Run: "r7", Number: 1}, Tag: "heavy"}))

	worker := must(queue.OpenSource(ctx, js, "depot", "heavy"))
	delivery := must(worker.Next(ctx, time.Minute))
	fmt.Println(delivery.Job, delivery.Redelivered)
	check(delivery.Done())
	// Output: r7.1 false
}
