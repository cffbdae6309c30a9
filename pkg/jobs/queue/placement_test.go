package queue_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

func strictAccount(t *testing.T, storage string) jetstream.JetStream {
	config := "accounts {a {users: [{user: u, password: p}], jetstream {max_bytes_required: true, max_file: " + storage + "}}}\nno_auth_user: u"
	return testenv.ConnectJetStream(t, "nats://"+testenv.NATSBroker(t, config).Address)
}

func TestTheQueueTakesAnEighthOfAStrictAccountAndKeepsWhatAnOperatorSets(t *testing.T) {
	ctx, js := t.Context(), strictAccount(t, "64MB")
	open := func() jetstream.StreamConfig {
		must(queue.Open(ctx, js, queue.Config{Workspace: "w"}))
		return must(js.Stream(ctx, queue.Name("w", "jobs"))).CachedInfo().Config
	}
	config := open()
	if config.MaxBytes != 8<<20 {
		t.Errorf("max_bytes is %d", config.MaxBytes)
	}
	config.MaxBytes = 20 << 20
	if must(js.UpdateStream(ctx, config)); open().MaxBytes != 20<<20 {
		t.Error("the operator's max_bytes was not kept")
	}
}

func TestAFullLogGrowsAsFarAsItsAccountAllowsAndDropsNothing(t *testing.T) {
	ctx, js := t.Context(), strictAccount(t, "1MB")
	log := must(queue.OpenLog(ctx, js, "w", nil))
	record := events.Record{Events: []events.Event{{Called: &events.Called{Script: strings.Repeat("a", 20<<10)}}}}
	var last uint64
	err := log.Append(ctx, record, last)
	for ; err == nil && last < 100; err = log.Append(ctx, record, last) {
		last++
	}
	// Six records fit at first.
	if last < 24 || last == 100 {
		t.Errorf("the log took %d records, and then said %v", last, err)
	}
	if must(log.Last(ctx)) != last || len(must(log.Read(ctx, 1)).Events) != 1 {
		t.Errorf("the log does not hold its %d records", last)
	}
}

func TestAServerThatIsTooOldIsRefusedByItsVersion(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		fmt.Fprint(conn, `INFO {"server_id": "old", "version": "2.9.25", "headers": true, "max_payload": 1048576}`+"\r\n")
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(conn, "PONG\r\n")
			}
		}
	}()
	_, err := queue.OpenBucket(t.Context(), testenv.ConnectJetStream(t, "nats://"+listener.Addr().String()), jetstream.KeyValueConfig{Bucket: "b"})
	if !strings.Contains(fmt.Sprint(err), "version 2.9.25, and Millrace needs 2.10 or later") {
		t.Errorf("the error is %v", err)
	}
}
