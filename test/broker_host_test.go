package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/client"
	"github.com/millrace/millrace/internal/testenv"
)

// jsonMap is a trigger file, or a resource's value.
type jsonMap map[string]any

func (k jsonMap) with(changes jsonMap) jsonMap {
	merged := maps.Clone(k)
	maps.Copy(merged, changes)
	return merged
}

func (k jsonMap) String() string { return string(must(json.MarshalIndent(k, "", "  "))) }

// brokerMessage is what a test publishes. Where it can, it also has the header trace: t1.
type brokerMessage struct{ key, payload string }

// numbered gives messages such as a-007, whose keys a, b and c take turns.
func numbered(from, to int) (messages []brokerMessage) {
	for i := from; i < to; i++ {
		key := string(rune('a' + i%3))
		messages = append(messages, brokerMessage{key, fmt.Sprintf("%s-%03d", key, i)})
	}
	return messages
}

// brokerChannel is a topic or a queue of a real broker, with what a trigger needs to read it.
type brokerChannel struct {
	kind, name     string
	file, resource jsonMap
	// publish returns once the broker has the messages.
	publish func(...brokerMessage)
	// drained says that the broker has nothing more to send, again or anew. It is nil where the broker cannot tell.
	drained func() bool
	// disrupt restarts the broker, or cuts the connection to one that keeps nothing on disk.
	disrupt func(*devServer)
	// follow, if set, is told where each new process listens.
	follow func(url, trigger string)
}

// override gives the channel with some keys of its file and of its resource changed.
func (c brokerChannel) override(file, resource jsonMap) brokerChannel {
	c.file, c.resource = c.file.with(file), c.resource.with(resource)
	return c
}

// triggerFiles gives the files of the trigger f/p/<name>, which starts f/p/<script>.
func (c brokerChannel) triggerFiles(name, script string) files {
	field := strings.Replace(c.kind, "sqs", "aws", 1) + "_resource_path"
	file := jsonMap{"script_path": "f/p/" + script, "is_flow": false, field: "f/p/" + name + "_server", "batch": jsonMap{"max_wait": "50ms"}}
	return files{
		"f/p/" + name + "." + c.kind + "_trigger.yaml": file.with(c.file).String(),
		"f/p/" + name + "_server.resource.yaml":        jsonMap{"resource_type": c.kind, "value": c.resource}.String(),
	}
}

// loaderFiles gives a trigger and a node of the same name, which appends the query's rows to a table of that name.
func (c brokerChannel) loaderFiles(name, query string) files {
	content := c.triggerFiles(name, name)
	content["f/p/"+name+".sql"] = "-- pipeline\n-- on " + c.kind + "\n-- materialize ducklake://main/" + name + " append\n" + query
	return content
}

// eventColumns are those of trigger_events that most tests keep.
const eventColumns = `SELECT payload, source, "partition", "offset" FROM trigger_events`

// devServer is `pipeline dev`. Tests wait on it through its API, which costs less than a command for each look.
type devServer struct {
	*process
	t   *testing.T
	url string
	api *client.Client
}

var listeningAt = regexp.MustCompile(`the API is at (http://[\d.:]+\d)`)

// startDev returns once the API is up, or the process has been killed.
func (w *workspace) startDev(env ...string) *devServer {
	w.t.Helper()
	// The machine's own AWS settings play no part.
	env = append(append(env, w.env...), "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull, "PUBSUB_EMULATOR_HOST=")
	h := &devServer{t: w.t, process: launch(w.t, w.dir, env, "millrace", "pipeline", "dev", "--port", "0")}
	testenv.Eventually(w.t, "the API is up", func() bool {
		if found := listeningAt.FindStringSubmatch(h.stdout.String() + h.stderr.String()); found != nil {
			h.url = found[1]
		}
		return h.url != "" || h.hasExited()
	})
	h.api = client.New(client.Options{URL: h.url, Workspace: "default"})
	w.t.Cleanup(h.api.Close)
	return h
}

// within gives the host to a subtest.
func (h devServer) within(t *testing.T) *devServer {
	h.t = t
	return &h
}

func (h *devServer) until(what string, holds func() bool) {
	h.t.Helper()
	testenv.Eventually(h.t, what, func() bool {
		if h.hasExited() {
			h.t.Fatalf("the process ended before %s: %s", what, h)
		}
		return holds()
	})
}

// trigger is empty if the process does not answer.
func (h *devServer) trigger(name string) api.Trigger {
	list, _ := h.api.Triggers(h.t.Context())
	for _, t := range list.Triggers {
		if path.Base(t.Path) == name {
			return t
		}
	}
	return api.Trigger{}
}

func (h *devServer) awaitState(name string, state api.TriggerState) (found api.Trigger) {
	h.t.Helper()
	h.until(name+" is "+string(state), func() bool { found = h.trigger(name); return found.State == state })
	return found
}

func (h *devServer) awaitWarning(name, part string) {
	h.t.Helper()
	h.until(name+" warns of "+part, func() bool { return strings.Contains(strings.Join(h.trigger(name).Warnings, "\n"), part) })
}

// value gives the one value of a query as text, or the error, as for a table that is not there yet.
func (h *devServer) value(sql string) string {
	result, err := h.api.Query(h.t.Context(), api.QueryRequest{SQL: "SELECT (" + sql + ")::TEXT AS v"})
	var rows []struct{ V string }
	if err != nil || json.Unmarshal(result.Rows, &rows) != nil {
		return fmt.Sprint(err)
	}
	return rows[0].V
}

func (h *devServer) awaitValue(sql, want string) {
	h.t.Helper()
	var got string
	defer func() {
		if got != want {
			h.t.Logf("it is %.2000s", got)
		}
	}()
	h.until(sql+" is "+want, func() bool { got = h.value(sql); return got == want })
}

// awaitLoadedOnce waits until the broker has nothing more, and the table has so many rows with as many payloads.
func (h *devServer) awaitLoadedOnce(table string, c brokerChannel, count int) {
	h.t.Helper()
	h.until("the broker is drained", c.drained)
	h.until("the inbox is empty", func() bool { t := h.trigger(table); return t.Path != "" && t.Waiting == 0 })
	h.awaitRows(table, count, count)
}

func (h *devServer) awaitKill() {
	h.t.Helper()
	testenv.Eventually(h.t, "the process reaches the point at which it is killed", h.hasExited)
	h.expectExit(-1)
}

// runConcurrently runs subtests that mostly wait for a broker, more at once than -parallel would.
func runConcurrently(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}
