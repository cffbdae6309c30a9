package streams_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/testenv/awkward"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

func TestAnyTextIsOneTokenOfASubjectOfItsOwn(t *testing.T) {
	conn := testenv.ConnectJetStream(t, testenv.NATS(t)).Conn()
	texts := awkward.Texts(200)
	var subscriptions []*nats.Subscription
	for _, text := range texts {
		subscriptions = append(subscriptions, testenv.Must(conn.SubscribeSync(streams.Subject(text, text))))
	}
	all := testenv.Must(conn.SubscribeSync("millrace.*.*"))
	for _, text := range texts {
		testenv.Check(t, conn.Publish(streams.Subject(text, text), []byte(text)))
		testenv.Must(all.NextMsg(time.Minute))
	}
	testenv.Check(t, conn.Flush())
	for i, subscription := range subscriptions {
		if count, _, _ := subscription.Pending(); count != 1 || string(testenv.Must(subscription.NextMsg(time.Minute)).Data) != texts[i] {
			t.Errorf("%s has %d messages, want only its own", subscription.Subject, count)
		}
	}
}

func TestTheQueueTakesAnEighthOfAStrictAccountAndKeepsWhatAnOperatorSets(t *testing.T) {
	ctx, js := t.Context(), testenv.StrictJetStream(t, "64MB")
	open := func() jetstream.StreamConfig {
		testenv.Must(queue.Open(ctx, js, queue.Config{Workspace: "w"}))
		return testenv.Must(js.Stream(ctx, streams.Name("w", "jobs"))).CachedInfo().Config
	}
	config := open()
	if config.MaxBytes != 8<<20 {
		t.Errorf("max_bytes is %d", config.MaxBytes)
	}
	config.MaxBytes = 20 << 20
	if testenv.Must(js.UpdateStream(ctx, config)); open().MaxBytes != 20<<20 {
		t.Error("the operator's max_bytes was not kept")
	}
}

func TestAServerThatIsTooOldIsRefusedByItsVersion(t *testing.T) {
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		conn := testenv.Must(listener.Accept())
		defer conn.Close()
		fmt.Fprint(conn, `INFO {"server_id": "old", "version": "2.9.25", "headers": true, "max_payload": 1048576}`+"\r\n")
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(conn, "PONG\r\n")
			}
		}
	}()
	_, err := streams.OpenBucket(t.Context(), testenv.ConnectJetStream(t, "nats://"+listener.Addr().String()), jetstream.KeyValueConfig{Bucket: "b"})
	if !strings.Contains(fmt.Sprint(err), "version 2.9.25, and Millrace needs 2.10 or later") {
		t.Errorf("the error is %v", err)
	}
}
