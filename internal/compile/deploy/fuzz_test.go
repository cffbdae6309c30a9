package deploy_test

import (
	"encoding/json"
	"testing"
)

// FuzzTriggerFiles reaches each adapter's reader of its file.
func FuzzTriggerFiles(f *testing.F) {
	seeds := []struct{ kind, text string }{
		{"amqp", "amqp_resource_path: f/p/r\nqueue_name: q\nexchange: {exchange_name: e, routing_keys: [a]}\noptions: {prefetch_count: 5}"},
		{"email", "local_part: in\nworkspaced_local_part: true"},
		{"gcp", "gcp_resource_path: f/p/r\ntopic_id: t\nsubscription_id: s\ndelivery_type: push\ndelivery_config: {authenticate: true, endpoint: 'https://a.example/b'}"},
		{"http", "route_path: a/:b/*c\nhttp_method: post\nauthentication_method: none\nallowed_origins: ['*']"},
		{"kafka", "kafka_resource_path: f/p/r\ngroup_id: g\ntopics: [t]\nfilters: [{any_of: [{path: a.b, value: [1]}]}]\nbatch: {max_bytes: 1MB, max_wait: 1s}"},
		{"mqtt", "mqtt_resource_path: f/p/r\nclient_id: c\nsubscribe_topics: [{topic: a/+/#, qos: qos1}]\nv5_config: {session_expiry_interval: 5}"},
		{"nats", "nats_resource_path: f/p/r\nsubjects: [a.*.>]\nuse_jetstream: true\nstream_name: s\nconsumer_name: c"},
		{"postgres", "postgres_resource_path: f/p/r\nreplication_slot_name: s\npublication_name: p\ntables: [a.b, '\"c.d\"']"},
		{"sqs", "aws_resource_path: f/p/r\nqueue_url: https://sqs.example/1/q.fifo\nmessage_attributes: [a]"},
	}
	for i, seed := range seeds {
		f.Add(uint8(i), seed.text)
	}
	f.Fuzz(func(t *testing.T, kind uint8, text string) {
		d := compile(t, files{
			"f/p/s.py": "def main(trigger_events): pass", "f/p/r.resource.yaml": "value: {}",
			"f/p/s." + seeds[int(kind)%len(seeds)].kind + "_trigger.yaml": "script_path: f/p/s\nis_flow: false\n" + text,
		})
		if _, err := json.Marshal(d); err != nil {
			t.Fatalf("the deployment cannot be stored: %v", err)
		}
		for _, p := range d.Problems {
			if p.File == "" || p.Line < 1 || p.Message == "" || p.Fix == "" {
				t.Fatalf("%+v", p)
			}
		}
	})
}
