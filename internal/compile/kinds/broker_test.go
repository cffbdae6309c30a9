package kinds

import (
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// brokerFiles are sound, and lack their closing brace. A key that is added again replaces the first.
var brokerFiles = map[string]string{
	"kafka": `{"kafka_resource_path": "f/r", "group_id": "g", "topics": ["t"], "auto_commit": false, "labels": null`,
	"sqs":   `{"aws_resource_path": "f/r", "queue_url": "https://sqs.eu-west-1.amazonaws.com/1/q", "message_attributes": null`,
	"nats":  `{"nats_resource_path": "f/r", "subjects": ["a.*", "b.>"], "stream_name": null`,
	"mqtt":  `{"mqtt_resource_path": "f/r", "subscribe_topics": [{"topic": "a/#", "qos": "qos2"}], "client_id": null`,
	"amqp":  `{"amqp_resource_path": "f/r", "queue_name": "q", "exchange": null, "options": null`,
	"gcp":   `{"gcp_resource_path": "f/r", "subscription_id": "s", "delivery_config": null`,
}

func TestAFaultyBrokerFileNamesItsKeyAndTheFix(t *testing.T) {
	for _, c := range []struct{ kind, change, field, says string }{
		{"kafka", `"group_id": ""`, "group_id", "missing"},
		{"kafka", `"group_id": 7`, "group_id", "in quotes"},
		{"kafka", `"topics": "orders"`, "topics", "a list"},
		{"kafka", `"topics": ["orders.*"]`, "topics", "not a topic's name"},
		{"kafka", `"auto_offset_reset": "first"`, "auto_offset_reset", "latest or earliest"},
		{"kafka", `"filter_logic": "xor"`, "filter_logic", "and or or"},
		{"kafka", `"filters": [{"key": "a"}]`, "filters", "incomplete"},
		{"kafka", `"filters": [{"any_of": [{"key": "a", "path": "b", "value": 1}]}]`, "filters", "mixes"},
		{"kafka", `"filters": {"key": "a"}`, "filters", "a list"},
		{"sqs", `"queue_url": "orders"`, "queue_url", "not a queue's URL"},
		{"sqs", `"aws_auth_resource_type": "role"`, "aws_auth_resource_type", "credentials or oidc"},
		{"nats", `"subjects": ["a.>.b"]`, "subjects", "not a subject"},
		{"nats", `"subjects": ["a 1\r\nPUB b"]`, "subjects", "not a subject"},
		{"nats", `"use_jetstream": true, "consumer_name": "c"`, "stream_name", "missing"},
		{"nats", `"use_jetstream": true, "stream_name": "s", "consumer_name": "a.b"`, "consumer_name", "letters"},
		{"nats", `"use_jetstream": "often"`, "use_jetstream", "true or false"},
		{"mqtt", `"subscribe_topics": []`, "subscribe_topics", "missing"},
		{"mqtt", `"subscribe_topics": [{"topic": "a/#/b"}]`, "subscribe_topics", "only at the end"},
		{"mqtt", `"subscribe_topics": [{"topic": "a", "qos": "3"}]`, "subscribe_topics", "qos0, qos1 or qos2"},
		{"mqtt", `"client_version": "v4"`, "client_version", "v3 or v5"},
		{"amqp", `"options": {"prefetch_count": 70000}`, "options", "0 to 65535"},
		{"amqp", `"exchange": {"routing_keys": ["a"]}`, "exchange", "no exchange_name"},
		{"amqp", `"queue_name": "` + strings.Repeat("q", 256) + `"`, "queue_name", "255"},
		{"gcp", `"delivery_type": "poll"`, "delivery_type", "pull or push"},
		{"gcp", `"subscription_mode": "create_update"`, "topic_id", "missing"},
		{"gcp", `"delivery_config": {"endpoint": "here"}`, "delivery_config", "not a URL"},
	} {
		err := All[c.kind].Check([]byte(brokerFiles[c.kind] + ", " + c.change + "}"))
		if fault, ok := diagnostic.As(err, diagnostic.TriggerError, diagnostic.NeedsResync); !ok || fault.Field != c.field || fault.Fix == "" || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s with %s: %#v", c.kind, c.change, err)
		}
	}
}

func TestAVariableMayNameWhatABrokersTriggerReads(t *testing.T) {
	for kind, change := range map[string]string{
		"kafka": `"topics": ["$var:f/v"]`, "sqs": `"queue_url": "$var:f/v"`, "gcp": `"delivery_config": {"endpoint": "$var:f/v"}`,
		"nats": `"use_jetstream": true, "stream_name": "$var:f/v", "consumer_name": "$var:f/v"`,
	} {
		if err := All[kind].Check([]byte(brokerFiles[kind] + ", " + change + "}")); err != nil {
			t.Errorf("%s with %s: %v", kind, change, err)
		}
	}
}

// Opening connects to nothing.
func TestABrokersResourceGivesItsHostsOrAFaultWithoutItsSecrets(t *testing.T) {
	t.Setenv("PUBSUB_EMULATOR_HOST", "")
	for _, c := range []struct{ kind, resource, want string }{
		{"kafka", `{"brokers": "a.example:1, b.example:2"}`, "a.example:1 b.example:2"},
		{"kafka", `{"brokers": []}`, "brokers are missing"},
		{"kafka", `{"brokers": ["a.example:1"], "security": {"password": "hush"}}`, "label is missing"},
		{"kafka", `{"brokers": ["a.example:1"], "security": {"label": "SASL_SSL", "mechanism": "GSSAPI", "username": "u", "password": "hush"}}`, "Kerberos"},
		{"kafka", `{"brokers": ["a.example:1"], "security": {"label": "SSL", "ca": "hush"}}`, "not in PEM"},
		{"kafka", `{"brokers": ["a.example:1"], "security": {"label": "SSL", "key": "hush"}}`, "not a pair"},
		{"kafka", `"hush"`, "not a map"},
		{"sqs", `{"accessKeyId": "k", "secretAccessKey": "hush"}`, "sqs.eu-west-1.amazonaws.com"},
		{"sqs", `{"awsSecretAccessKey": "hush"}`, "lacks a key"},
		{"nats", `{"servers": ["nats://u:hush@a.example:1", "b.example"]}`, "a.example:1 b.example"},
		{"nats", `{"servers": ["a.example"], "auth": {"label": "NKEY", "seed": "hush"}}`, "not an NKey's seed"},
		{"nats", `{"servers": ["a.example"], "auth": {"label": "hush"}}`, "label is unknown"},
		{"mqtt", `{"broker": "a.example", "port": "1884"}`, "a.example:1884"},
		{"mqtt", `{"host": "a.example", "tls": true}`, "a.example:8883"},
		{"mqtt", `{"broker": "mqtt://u:hush@a.example"}`, "is a URL"},
		{"mqtt", `{"broker": "a.example", "port": "hush"}`, "port has the wrong type"},
		{"amqp", `{"host": "::1", "tls": true}`, "[::1]:5671"},
		{"amqp", `{"host": "a.example", "password": ["hush"]}`, "password has the wrong type"},
		{"gcp", `{"project_id": "p", "client_email": "e", "private_key": "hush"}`, "pubsub.googleapis.com:443"},
		{"gcp", `{"client_email": "e", "private_key": "hush"}`, "no project_id"},
		{"gcp", `{"project_id": "p"}`, "no client_email"},
	} {
		opened, err := All[c.kind].Open([]cdc.Subscriber{{Path: "f/t", File: []byte(brokerFiles[c.kind] + "}")}}, []byte(c.resource))
		if err == nil && strings.Join(opened.Hosts, " ") != c.want || err != nil && (!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hush")) {
			t.Errorf("%s with %s has the hosts %q (%v)", c.kind, c.resource, opened.Hosts, err)
		}
	}
}

func TestTheMachinesOwnAWSCredentialsAreForAmazonAlone(t *testing.T) {
	for host, allowed := range map[string]bool{"sqs.eu-west-1.amazonaws.com": true, "amazonaws.com.example": false, "127.0.0.1:9324": false} {
		file := `{"aws_resource_path": "f/r", "queue_url": "https://` + host + `/1/q"}`
		if _, err := All["sqs"].Open([]cdc.Subscriber{{File: []byte(file)}}, []byte(`{}`)); (err == nil) != allowed {
			t.Errorf("%s without keys: %v", host, err)
		}
	}
}

func TestEachKindOfAnOnLineThatHasAFileHasAnAdapter(t *testing.T) {
	want := slices.Sorted(slices.Values(append(assets.TriggerKinds(), HTTP)))
	if !slices.Equal(Names(), want) {
		t.Errorf("the adapters are %v, and the kinds %v", Names(), want)
	}
}
