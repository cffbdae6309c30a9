package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// guarantee is what docs/brokers.md promises of a kind.
type guarantee struct{ noLoss, noRepeats, inOrder bool }

var (
	onceInOrder = guarantee{noLoss: true, noRepeats: true, inOrder: true}
	exactlyOnce = guarantee{noLoss: true, noRepeats: true}
	atLeastOnce = guarantee{noLoss: true}
	atMostOnce  = guarantee{noRepeats: true, inOrder: true}
)

type contractKind struct {
	guarantee
	open func(*testing.T) brokerChannel
}

func contractKinds() map[string]contractKind {
	mqtt := func(version string, qos byte) func(*testing.T) brokerChannel {
		return func(t *testing.T) brokerChannel { return mqttChannel(t, testenv.Mosquitto(t), version, qos) }
	}
	kinds := map[string]contractKind{
		"kafka":     {onceInOrder, func(t *testing.T) brokerChannel { return kafkaChannel(t, 3) }},
		"sqs":       {exactlyOnce, func(t *testing.T) brokerChannel { return sqsChannel(t, "") }},
		"fifo":      {onceInOrder, func(t *testing.T) brokerChannel { return sqsChannel(t, ".fifo") }},
		"nats":      {atMostOnce, coreChannel},
		"jetstream": {exactlyOnce, jetStreamChannel},
		"mqtt3":     {atLeastOnce, mqtt("v3", 1)},
		"mqtt5":     {atLeastOnce, mqtt("v5", 1)},
		"amqp":      {exactlyOnce, func(t *testing.T) brokerChannel { return amqpChannel(t, true) }},
		"pull":      {exactlyOnce, func(t *testing.T) brokerChannel { c, _ := pullChannel(t); return c }},
		"push":      {exactlyOnce, pushChannel},
	}
	if testenv.Long() {
		kinds["mqtt3qos2"], kinds["mqtt5qos2"] = contractKind{atLeastOnce, mqtt("v3", 2)}, contractKind{atLeastOnce, mqtt("v5", 2)}
	}
	return kinds
}

// This test is not parallel, because it restarts the brokers that the others share.
func TestEveryBrokerKeepsItsGuaranteeThroughKillsAndARestart(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for name, kind := range contractKinds() {
		tests[name] = func(t *testing.T) { keepContract(t, kind.open(t), kind.guarantee) }
	}
	runConcurrently(t, tests)
}

// contractRun is a trigger under trial.
type contractRun struct {
	*workspace
	brokerChannel
	promised guarantee
	sent     []brokerMessage
	// required are those that must arrive.
	required []brokerMessage
}

func keepContract(t *testing.T, c brokerChannel, promised guarantee) {
	r := &contractRun{workspace: newWorkspace(t, c.loaderFiles("events", eventColumns)), brokerChannel: c, promised: promised}
	// In this order, each kill finds a record that no earlier process has handed off.
	points := []string{faults.AfterAck, faults.BeforeAck, faults.AfterHandOff, faults.BeforeHandOff}
	for _, point := range points {
		r.killAt(point)
	}
	if testenv.Long() {
		for _, point := range slices.Concat(points, points) {
			h := r.host()
			r.check(h)
			h.interrupt()
			r.killAt(point)
		}
	}
	r.send(0) // Nothing is listening.
	h := r.host()
	r.check(h)

	r.send(0)
	c.disrupt(h)
	got := r.check(h)
	// Without this, a kill that missed its mark would pass for a guarantee that held.
	if !promised.noRepeats && len(slices.Compact(slices.Sorted(slices.Values(got)))) == len(got) {
		t.Error("nothing came twice, so the kills fell after the acknowledgements")
	}
	if !promised.noLoss && len(got) == len(r.sent) {
		t.Error("nothing was lost, so the kills fell after the hand-offs")
	}
}

func (r *contractRun) host(env ...string) *devServer {
	h := r.startDev(env...)
	if r.follow != nil {
		r.follow(h.url, "events")
	}
	testenv.Eventually(r.t, "the trigger runs", func() bool { return h.hasExited() || h.trigger("events").State == api.TriggerRunning })
	return h
}

// waveSize is how many messages are sent at a time.
const waveSize = 6

// send publishes a wave, whose first sure messages must arrive even from a broker that may lose some.
func (r *contractRun) send(sure int) {
	wave := numbered(len(r.sent), len(r.sent)+waveSize)
	r.publish(wave...)
	if r.promised.noLoss {
		sure = len(wave)
	}
	r.sent, r.required = append(r.sent, wave...), append(r.required, wave[:sure]...)
}

func (r *contractRun) killAt(point string) {
	h := r.host(faults.Variable + "=" + point)
	if point == faults.BeforeHandOff {
		r.send(0)
	} else {
		r.send(1)
	}
	h.awaitKill()
}

// check sends a last wave behind whatever the broker sends again, and holds the table to the guarantee.
func (r *contractRun) check(h *devServer) (got []string) {
	r.t.Helper()
	r.send(waveSize)
	if r.drained != nil {
		h.until("the broker is drained", r.drained)
	}
	h.until("all that must arrive has been loaded", func() bool {
		if h.trigger("events").Waiting > 0 {
			return false
		}
		got = strings.Fields(h.value("SELECT string_agg(payload, ' ' ORDER BY rowid) FROM events"))
		return !slices.ContainsFunc(r.required, func(m brokerMessage) bool { return !slices.Contains(got, m.payload) })
	})
	latest := map[byte]string{}
	for i, payload := range got {
		switch {
		case !slices.ContainsFunc(r.sent, func(m brokerMessage) bool { return m.payload == payload }):
			r.t.Fatalf("%s was never sent: %v", payload, got)
		case r.promised.noRepeats && slices.Index(got, payload) < i:
			r.t.Fatalf("%s was loaded twice: %v", payload, got)
		case r.promised.inOrder && payload < latest[payload[0]]:
			r.t.Fatalf("%s was loaded after %s: %v", payload, latest[payload[0]], got)
		}
		latest[payload[0]] = payload
	}
	return got
}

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
