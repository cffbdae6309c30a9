package test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

const numbersQuery = "-- pipeline\n-- on nats\n-- materialize ducklake://main/numbers append\nSELECT payload::INTEGER AS n FROM trigger_events"

// numbers is a JetStream stream that feeds the script f/p/numbers. It stands for any source.
type numbers struct {
	*site
	js jetstream.JetStream
}

func numbersTrigger(batch string) string {
	return "script_path: f/p/numbers\nis_flow: false\nnats_resource_path: f/p/nats\nsubjects: [numbers]\nuse_jetstream: true\n" +
		"stream_name: numbers\nconsumer_name: lake\nbatch: {" + batch + "}\n"
}

func newNumbers(t *testing.T, batch string, content files) *numbers {
	t.Parallel()
	url := testenv.NATS(t)
	n := &numbers{js: testenv.ConnectJetStream(t, url)}
	must(n.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "numbers", Subjects: []string{"numbers"}}))
	w := newWorkspace(t, files{
		"f/p/nats.resource.yaml": fmt.Sprintf("resource_type: nats\nvalue: {servers: [%q]}", url), "f/p/numbers.nats_trigger.yaml": numbersTrigger(batch),
	})
	w.write(content)
	n.site = w.serve()
	n.awaitTrigger("f/p/numbers", inState(api.TriggerRunning))
	return n
}

func (n *numbers) publish(payloads string) {
	for payload := range strings.FieldsSeq(payloads) {
		must(n.js.Publish(n.t.Context(), "numbers", []byte(payload)))
	}
}

func (n *numbers) awaitNumbers(want string) {
	n.t.Helper()
	n.awaitCell("SELECT string_agg(n::TEXT, ' ' ORDER BY n) FROM numbers", want)
}

func TestAFailedBatchHoldsItsTriggerUntilItIsRetriedOrSkippedAndCanBeReplayed(t *testing.T) {
	n := newNumbers(t, "max_records: 1, inbox_bytes: 500", files{
		"f/p/numbers.sql": numbersQuery, "f/p/page.py": "def main(error: dict, trigger_path: str):\n    return [trigger_path, 'two' in error['message']]",
		"f/p/numbers.nats_trigger.yaml": numbersTrigger("max_records: 1, inbox_bytes: 500") + "error_handler_path: f/p/page\n",
	})
	n.publish("1 two 3 4 5 6 7 8 9 10")
	n.awaitTrigger("f/p/numbers", func(t api.Trigger) bool { return t.State == api.TriggerBlocked && t.Waiting > 4 })
	n.publish("11 12 13 14 15 16 17 18 19 20")
	held := n.awaitTrigger("f/p/numbers", func(t api.Trigger) bool { return t.State == api.TriggerBlocked && t.Lag != nil && *t.Lag >= 10 })
	contains(t, n.ok("triggers", "list"), "held", "record: numbers offset 2", "'two'", "millrace runs skip "+held.BlockedBy[:8])
	n.await("page", "succeeded").expectResult(t, `["f/p/numbers.nats", true]`)
	n.awaitNumbers("1")
	n.exits(1, "runs", "retry", held.BlockedBy).says("'two'")
	n.ok("runs", "skip", held.BlockedBy)
	n.awaitCell("SELECT count(*) || ' ' || sum(n) FROM numbers", "19 208")

	n.write(files{"f/p/numbers.sql": strings.Replace(numbersQuery, "payload::", "replace(payload, 'two', '2')::", 1)})
	n.ok("pipeline", "replay", "numbers", "--since", "2020-01-01")
	n.awaitCell("SELECT count(*) || ' ' || sum(n) FROM numbers", "20 210")
}

func TestAScriptThatIsCalledForEachRecordGoesOnAtTheOneThatFailed(t *testing.T) {
	script := "# pipeline\n# on nats\nimport wmill\n\ndef main(msg: str):\n    wmill.set_state((wmill.get_state() or []) + [int(msg)])"
	n := newNumbers(t, "max_records: 6, max_wait: 1m", files{"f/p/numbers.py": script})
	n.publish("1 2 x 4 five 6")
	held := n.awaitTrigger("f/p/numbers", inState(api.TriggerBlocked))
	contains(t, held.LastError, "f/p/numbers.py:6", "record: numbers offset 3")
	n.ok("runs", "skip", held.BlockedBy)
	n.awaitTrigger("f/p/numbers", func(t api.Trigger) bool {
		return t.State == api.TriggerBlocked && strings.Contains(t.LastError, "offset 5")
	})
	n.write(files{"f/p/numbers.py": strings.Replace(script, "int(msg)", "msg", 1)})
	n.awaitTrigger("f/p/numbers", func(t api.Trigger) bool { return t.State == api.TriggerRunning && t.Waiting == 0 })
	n.ok("runs", "retry", held.BlockedBy)
	contains(t, strings.Join(strings.Fields(n.ok("state", "get", "numbers")), ""), `[1,2,4,"five","6","x"]`)
}

func TestDeploysAndPausesInMidStreamLoseNoRecord(t *testing.T) {
	n := newNumbers(t, "max_wait: 20ms", files{"f/p/numbers.sql": numbersQuery})
	var sending sync.WaitGroup
	sent, stop := 0, make(chan struct{})
	sending.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(10 * time.Millisecond):
				sent++
				n.publish(fmt.Sprint(sent))
			}
		}
	})
	finish := sync.OnceFunc(func() { close(stop); sending.Wait() })
	defer finish()
	advances := func() {
		from := n.awaitTrigger("f/p/numbers", inState(api.TriggerRunning)).Position
		n.awaitTrigger("f/p/numbers", func(t api.Trigger) bool { return t.Position != from })
	}
	advances()
	n.write(files{"f/p/numbers.nats_trigger.yaml": numbersTrigger("max_records: 7") + "enabled: false"})
	n.awaitTrigger("f/p/numbers", inState(api.TriggerDisabled))
	n.write(files{"f/p/numbers.nats_trigger.yaml": numbersTrigger("max_records: 7"), "f/p/numbers.sql": numbersQuery + " WHERE true"})
	advances()

	contains(t, n.ok("triggers", "pause", "numbers"), "paused")
	n.process.interrupt()
	n.site = n.serve()
	n.awaitTrigger("f/p/numbers", func(t api.Trigger) bool { return t.State == api.TriggerPaused && t.Waiting == 0 })
	before := n.cell("SELECT count(*) FROM numbers")
	n.exits(1, "triggers", "resume", "f/p/nombers").says("did you mean")
	if after := n.cell("SELECT count(*) FROM numbers"); after != before {
		t.Errorf("while paused, the table went from %s rows to %s", before, after)
	}
	n.ok("triggers", "resume", "numbers")
	advances()
	finish()
	n.awaitCell("SELECT count(*) || ' ' || count(DISTINCT n) FROM numbers", fmt.Sprint(sent, " ", sent))
}

func TestDevReadsFromAnotherMachineOnlyWithLive(t *testing.T) {
	n := newNumbers(t, "", files{"f/p/numbers.sql": numbersQuery})
	// The name is this machine's, but not plainly so.
	url := strings.Replace(n.js.Conn().ConnectedUrl(), "127.0.0.1", "LOCALHOST", 1)
	n.write(files{"f/p/nats.resource.yaml": fmt.Sprintf("resource_type: nats\nvalue: {servers: [%q]}", url)})
	contains(t, n.awaitTrigger("f/p/numbers", inState(api.TriggerStopped)).Reason, "--live")
	n.publish("1")
	n.start("pipeline", "dev", "--port", "0", "--live")
	n.awaitNumbers("1")
}

func TestAQueryOnTriggerEventsIsCheckedAgainstItsColumns(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/nats.resource.yaml": "resource_type: nats\nvalue: {servers: [localhost]}", "f/p/numbers.nats_trigger.yaml": numbersTrigger(""), "f/p/numbers.sql": numbersQuery,
	})
	w.ok("pipeline", "check")
	w.write(files{"f/p/numbers.sql": strings.Replace(numbersQuery, "payload", "paylod", 1)})
	w.exits(1, "pipeline", "check").says("f/p/numbers.sql:4", "paylod")
	w.write(files{"f/p/numbers.sql": numbersQuery, "f/p/numbers.nats_trigger.yaml": numbersTrigger("max_record: 1, max_wait: soon")})
	w.exits(1, "pipeline", "check").says("f/p/numbers.nats_trigger.yaml:8", "did you mean max_records?", `max_wait is "soon"`)
	w.write(files{
		"f/p/numbers.http_trigger.yaml":     "script_path: f/p/numbers\nroute_path: n\nhttp_method: post\nauthentication_metod: api_key",
		"f/p/numbers.postgres_trigger.yaml": "script_path: f/p/numbers\ntabels: [public.numbers]",
	})
	w.exits(1, "pipeline", "check").says(`did you mean "authentication_method"?`, `did you mean "tables"?`)
}
