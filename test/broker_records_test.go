package test

import (
	"crypto/md5"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

const (
	jsonPayload   = `{"name": "Zoë", "note": "$var:f/p/secret"}`
	binaryPayload = "\xff\x00\xfe caf\xe9"
)

// awkwardPayloads leaves out what SQS itself refuses: an empty body, bytes that are not text, and more than a megabyte.
func awkwardPayloads(kind string, large bool) []string {
	payloads, size := []string{jsonPayload, "not JSON {'); DROP TABLE events; --\n\t\\", binaryPayload, ""}, 10_000_000
	if kind == "sqs" {
		payloads, size = payloads[:2], 250_000
	}
	if large {
		payloads = append(payloads, strings.Repeat("0123456789", size/10))
	}
	return payloads
}

func fingerprint(payload string) string {
	return fmt.Sprintf("%d:%x", len(payload), md5.Sum([]byte(payload)))
}

// recordShape is how a kind's first message looks. NAME stands for the channel's name, and … for any text.
type recordShape struct {
	// columns are key, headers, source, partition, offset and id.
	columns string
	// argument is main's parameter, and decoding a Python expression that gives its bytes.
	argument, decoding string
	// event is the preprocessor's, with its keys in order.
	event string
}

const (
	jsonInBase64 = "eyJuYW1lIjogIlpvw6siLCAibm90ZSI6ICIkdmFyOmYvcC9zZWNyZXQifQ=="
	fromBase64   = "base64.b64decode(payload)"
	natsEvent    = `{"description":null,"headers":{"trace":["t1"]},"kind":"nats","length":43,"payload":"` + jsonInBase64 + `","servers":["127.0.0.1:…"],"status":null,"subject":"NAME"}`
	mqttEvent    = `{"kind":"mqtt","payload":"` + jsonInBase64 + `","pkid":1,"qos":1,"retain":false,"topic":"NAME","v5":`
	sqsEvent     = `{"attributes":{…"SentTimestamp":"…"…},"kind":"sqs","message_attributes":{"trace":{"data_type":"String","string_value":"t1"}},"message_id":"…-…",` +
		`"msg":"{\"name\": \"Zoë\", \"note\": \"$var:f/p/secret\"}","queue_url":"http://127.0.0.1:…/NAME","receipt_handle":"…"}`
	pubsubEventEnd = `"kind":"gcp","message_id":"m0","ordering_key":"a","payload":"` + jsonInBase64 + `","publish_time":"2…Z","subscription":"NAME"}`
)

var recordShapes = map[string]recordShape{
	"kafka": {"a|{trace=t1}|NAME|0|0|NULL", "payload", fromBase64,
		`{"brokers":["127.0.0.1:…"],"group_id":"NAME","kind":"kafka","payload":"` + jsonInBase64 + `","topic":"NAME"}`},
	"sqs":       {"NULL|{trace=t1}|NAME|NULL|NULL|…-…", "msg", "msg.encode()", sqsEvent},
	"fifo":      {"a|{trace=t1}|NAME|NULL|NULL|…-…", "msg", "msg.encode()", sqsEvent},
	"nats":      {"NULL|{trace=t1}|NAME|NULL|NULL|NULL", "msg", "msg.encode(errors='surrogateescape')", natsEvent},
	"jetstream": {"NULL|{trace=t1}|NAME|NULL|1|1@…", "payload", fromBase64, natsEvent},
	"mqtt3":     {"NULL|{}|NAME|NULL|NULL|NULL", "payload", fromBase64, mqttEvent + "null}"},
	"mqtt5": {"NULL|{trace=t1}|NAME|NULL|NULL|NULL", "payload", fromBase64, mqttEvent + `{"content_type":"","correlation_data":null,"payload_format_indicator":null,` +
		`"response_topic":"","subscription_identifiers":[],"topic_alias":null,"user_properties":[["trace","t1"]]}}`},
	"amqp": {"NAME.a|{trace=t1}|NAME|NULL|NULL|…", "payload", fromBase64,
		`{"delivery_tag":1,"exchange":"amq.topic","kind":"amqp","payload":"` + jsonInBase64 + `","queue_name":"NAME","redelivered":false,"routing_key":"NAME.a"}`},
	"pull": {"a|{trace=t1}|NAME|NULL|NULL|m0", "payload", fromBase64, `{"attributes":{"trace":"t1"},"delivery_type":"pull",` + pubsubEventEnd},
	"push": {"a|{trace=t1}|NAME|NULL|NULL|m0", "payload", fromBase64,
		`{"attributes":{"trace":"t1"},"delivery_type":"push","headers":{…"content-type":"application/json"…},` + pubsubEventEnd},
}

func expectLike(t *testing.T, got, pattern, name string) {
	t.Helper()
	want := strings.ReplaceAll(pattern, "NAME", name)
	if !regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + "$").MatchString(got) {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

// callLog is a file to which a script adds a line at each call.
type callLog string

func newCallLog(t *testing.T) callLog { return callLog(filepath.Join(t.TempDir(), "calls")) }

// python is a statement that adds the value of an expression.
func (l callLog) python(expression string) string {
	return fmt.Sprintf("with open(%q, 'a', encoding='utf-8') as log: print(%s, file=log)\n", l, expression)
}

func (l callLog) await(h *devServer, count int) (lines []string) {
	h.t.Helper()
	h.until(fmt.Sprint("the script has had ", count, " calls"), func() bool {
		text, _ := os.ReadFile(string(l))
		lines = strings.Split(string(text), "\n")
		return len(lines) > count
	})
	return lines[:len(lines)-1]
}

const pythonJSON = "json.dumps(%s, sort_keys=True, ensure_ascii=False, separators=(',', ':'))"

func expectSame(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

// One process reads three channels of each kind: into trigger_events, into main's arguments, and into a preprocessor.
func TestEveryBrokersRecordsReachScriptsIntactInEachForm(t *testing.T) {
	t.Parallel()
	w, kinds, checks := newWorkspace(t, files{"f/p/secret.variable.yaml": "value: never resolved"}), contractKinds(), map[string]func(*testing.T){}
	var h *devServer
	var sends []func()
	for name, kind := range kinds {
		shape, described := recordShapes[name]
		if !described {
			continue
		}
		whole, each, first, calls, events := kind.open(t), kind.open(t), kind.open(t), newCallLog(t), newCallLog(t)
		w.write(whole.loaderFiles(name, `SELECT * EXCLUDE (payload, payload_bytes), octet_length(payload_bytes) || ':' || md5(payload_bytes) AS bytes,
			strlen(payload) || ':' || md5(payload) AS text FROM trigger_events`))
		w.write(each.triggerFiles(name+"_each", name+"_each"))
		w.write(first.triggerFiles(name+"_first", name+"_first"))
		w.write(files{
			"f/p/" + name + "_each.py": fmt.Sprintf("import base64, hashlib\ndef main(%s: str):\n    got = %s\n    ", shape.argument, shape.decoding) +
				calls.python("f'{len(got)}:{hashlib.md5(got).hexdigest()}'"),
			"f/p/" + name + "_first.py": "import json\ndef preprocessor(event: dict):\n    return {'seen': event}\ndef main(seen: dict):\n    " +
				events.python(fmt.Sprintf(pythonJSON, "seen")),
		})
		send := func(c brokerChannel, trigger string, payloads ...string) (prints []string) {
			sends = append(sends, func() {
				h.awaitState(trigger, api.TriggerRunning)
				if c.follow != nil {
					c.follow(h.url, trigger)
				}
				for _, payload := range payloads {
					c.publish(brokerMessage{"a", payload})
				}
			})
			for _, payload := range payloads {
				prints = append(prints, fingerprint(payload))
			}
			return prints
		}
		rows := send(whole, name, awkwardPayloads(whole.kind, true)...)
		// The way from a batch to a call is the same for all kinds, and 10 MB are slow on it.
		arguments := send(each, name+"_each", awkwardPayloads(whole.kind, name == "kafka" || testenv.Long())...)
		send(first, name+"_first", jsonPayload)
		checks[name] = func(t *testing.T) {
			h := h.within(t)
			expectLike(t, events.await(h, 1)[0], shape.event, first.name)
			expectSame(t, calls.await(h, len(arguments)), arguments)
			h.awaitValue("SELECT count(*) FROM "+name, fmt.Sprint(len(rows)))
			expectSame(t, strings.Fields(h.value("SELECT string_agg(bytes, ' ') FROM "+name)), rows)
			expectSame(t, strings.Fields(h.value("SELECT string_agg(text, ' ') FROM "+name)),
				slices.DeleteFunc(rows, func(row string) bool { return row == fingerprint(binaryPayload) }))
			expectLike(t, h.value(fmt.Sprintf(`SELECT concat_ws('|', *COLUMNS(*)) FROM (SELECT coalesce(COLUMNS(*)::TEXT, 'NULL') FROM (
				SELECT key, headers, source, "partition", "offset", id, abs(epoch("time" - now())) < 600 FROM %s WHERE bytes = '%s'))`, name, fingerprint(jsonPayload))),
				shape.columns+"|true", whole.name)
		}
	}
	h = w.startDev()
	for _, send := range sends {
		send()
	}
	for name, check := range checks {
		t.Run(name, check)
	}
}

func TestABrokersRecordsTakeTheFormThatTheSignatureAsksFor(t *testing.T) {
	t.Parallel()
	typescript := func(params, value string) string {
		return "import { appendFileSync } from 'node:fs'\nexport function main(" + params + ") { appendFileSync(LOG, JSON.stringify(" + value + ") + '\\n') }"
	}
	python := func(params, value string) string {
		return "import json\ndef main(" + params + "):\n    " + callLog("LOG").python(value)
	}
	older := func(field string) string {
		return python("seen: list", fmt.Sprintf(pythonJSON, "seen")) +
			"def preprocessor(" + field + ", wm_trigger: dict):\n    return {'seen': [" + field + ", wm_trigger['kind'], wm_trigger[wm_trigger['kind']]['topic']]}"
	}
	kafka, mqtt := func() brokerChannel { return kafkaChannel(t, 1) }, func() brokerChannel { return mqttChannel(t, testenv.Mosquitto(t), "v5", 1) }
	cases := []struct {
		c                           brokerChannel
		file, script, payload, want string
	}{
		{kafka(), "text.py", python("msg: str", "msg"), "Zoë", "Zoë"},
		{kafka(), "raw.py", python("msg: bytes", "msg"), "\xff!", `b'\xff!'`},
		{kafka(), "shell.sh", "msg=\"$1\"\necho \"$msg\" >> \"LOG\"", "$(false) 'x'", "$(false) 'x'"},
		{kafka(), "rows.py", python("trigger_events: list", "[(r['payload'], r['payload_bytes'], r['key'], r['offset']) for r in trigger_events]"), "\xff!", `[(None, b'\xff!', 'a', 0)]`},
		{kafka(), "list.ts", typescript("trigger_events: any[]", "trigger_events.map(r => [r.payload, [...r.payload_bytes], r.headers])"), "é", `[["é",[195,169],{"trace":"t1"}]]`},
		{kafka(), "older_text.py", older("msg"), "Zoë", `["Zoë","kafka","NAME"]`},
		{mqtt(), "older_bytes.py", older("payload"), "\xff!", `[[255,33],"mqtt","NAME"]`},
		{mqtt(), "numbers.ts", typescript("payload: number[]", "payload"), "\xff!", "[255,33]"},
	}
	w, logs := newWorkspace(t, nil), map[string]callLog{}
	for _, c := range cases {
		name := strings.TrimSuffix(c.file, filepath.Ext(c.file))
		logs[c.file] = newCallLog(t)
		quoted := asJSON(logs[c.file])
		w.write(c.c.triggerFiles(name, name))
		w.write(files{"f/p/" + c.file: strings.NewReplacer(`"LOG"`, quoted, "LOG", quoted).Replace(c.script)})
	}
	h := w.startDev()
	for _, c := range cases {
		h.awaitState(strings.TrimSuffix(c.file, filepath.Ext(c.file)), api.TriggerRunning)
		c.c.publish(brokerMessage{"a", c.payload})
	}
	for _, c := range cases {
		expectLike(t, logs[c.file].await(h, 1)[0], c.want, c.c.name)
	}
}
