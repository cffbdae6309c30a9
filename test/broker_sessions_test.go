package test

import (
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

func TestMQTTHoldsMessagesWhileTheTriggerIsDownAndALostSessionIsReported(t *testing.T) {
	t.Parallel()
	server, w := testenv.Mosquitto(t), newWorkspace(t, nil)
	channels := map[string]brokerChannel{"v3": mqttChannel(t, server, "v3", 1), "v5": mqttChannel(t, server, "v5", 1)}
	for version, c := range channels {
		w.write(c.override(jsonMap{"client_id": version}, nil).loaderFiles(version, eventColumns))
	}
	const distinct = "SELECT count(DISTINCT payload) FROM "
	h := w.startDev()
	for version, c := range channels {
		h.awaitState(version, api.TriggerRunning)
		// This is more than Mosquitto sends before it is acknowledged.
		c.publish(numbered(0, 100)...)
		h.awaitValue(distinct+version, "100")
	}
	h.kill()
	for _, c := range channels {
		c.publish(numbered(100, 105)...)
	}
	h = w.startDev()
	for version := range channels {
		h.awaitValue(distinct+version, "105")
		if warnings := h.trigger(version).Warnings; len(warnings) > 0 {
			t.Errorf("%s warns of %q", version, warnings)
		}
	}
	for version := range channels {
		_ = connectMQTT(t, server, version).Disconnect(&paho.Disconnect{}) // The trigger may have taken its id back.
		h.awaitWarning(version, "the broker no longer had the session of "+version)
	}
}

func TestAMQPMessagesWithoutIDsArriveAtLeastOnce(t *testing.T) {
	t.Parallel()
	const prefetch = 4
	// A batch is cut when the broker will send no more, however long it might wait.
	c := amqpChannel(t, false).override(jsonMap{"options": jsonMap{"prefetch_count": prefetch}, "batch": jsonMap{"max_wait": "1h"}}, nil)
	w := newWorkspace(t, c.loaderFiles("events", eventColumns))
	h := w.startDev(faults.Variable + "=" + faults.BeforeAck)
	h.awaitState("events", api.TriggerRunning)
	c.publish(numbered(0, 3*prefetch)...)
	h.awaitKill()
	w.startDev().awaitValue("SELECT count(DISTINCT payload) || ' ' || count(*) FROM events", fmt.Sprint(3*prefetch, 4*prefetch))
}
