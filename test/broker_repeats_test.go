package test

import (
	"fmt"
	"path/filepath"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

func TestAMessageIsRecognisedAfterARestartAndMoreThanTheLogHolds(t *testing.T) {
	t.Parallel()
	const count = 13_000
	c := amqpChannel(t, true)
	w := newWorkspace(t, c.loaderFiles("events", "SELECT id FROM trigger_events"))
	conn := must(testenv.RabbitMQ(t).Dial())
	defer conn.Close()
	channel := must(conn.Channel())
	send := func(n int) {
		noError(t, channel.Publish("", c.name, false, false, amqp.Publishing{MessageId: fmt.Sprint(n)}))
	}
	h := w.startDev()
	h.awaitState("events", api.TriggerRunning)
	for n := range count {
		send(n)
	}
	h.awaitValue("SELECT count(*) FROM events", fmt.Sprint(count))
	h.kill()
	if segments := must(filepath.Glob(w.path(".millrace/storage/_millrace/message-ids/*/*/*"))); len(segments) != 1 {
		t.Fatalf("the segments are %q", segments)
	}
	send(0)
	send(count)
	w.startDev().awaitValue(fmt.Sprintf("SELECT count(*) FROM events HAVING max(id::INT) = %d", count), fmt.Sprint(count+1))
}
