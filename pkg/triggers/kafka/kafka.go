// Package kafka reads topics as a member of a consumer group. A record is known by its partition and offset.
package kafka

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "kafka_resource_path"

var topicName = regexp.MustCompile(`^[\w.-]*$`)

// Trigger is a trigger file. auto_commit is not read, since a commit always follows the hand-off.
type Trigger struct {
	Resource string   `json:"kafka_resource_path"`
	Group    string   `json:"group_id"`
	Topics   []string `json:"topics"`
	// StartAt is latest or earliest. It counts only for a topic that neither the log nor the group knows.
	StartAt string `json:"auto_offset_reset"`
	// wanted is nil if there are no filters.
	wanted filter
}

// Parse checks a trigger file.
func Parse(file triggers.Spec) (Trigger, error) {
	var t struct {
		Trigger
		Filters []filterEntry `json:"filters"`
		Logic   string        `json:"filter_logic"`
	}
	// Decoding the two apart keeps the embedded type's name out of errors.
	if err := cmp.Or(triggers.DecodeFile(file, &t.Trigger), triggers.DecodeFile(file, &t)); err != nil {
		return Trigger{}, err
	}
	t.StartAt, t.Logic = cmp.Or(t.StartAt, "latest"), cmp.Or(t.Logic, "and")
	t.Topics = slices.Compact(slices.Sorted(slices.Values(t.Topics)))
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/kafka", t.Resource)
	problems.Require("group_id", "millrace-orders", t.Group)
	problems.Require("topics", "[orders]", t.Topics...)
	for _, topic := range t.Topics {
		if !topicName.MatchString(topic) && !adapter.IsVariable(topic) {
			problems.Add("topics", fmt.Sprintf("%q is not a topic's name", topic), "list each topic in full, with only letters, digits, ., _ and -")
		}
	}
	problems.OneOf("auto_offset_reset", t.StartAt, "latest", "earliest")
	problems.OneOf("filter_logic", t.Logic, "and", "or")
	if filters := compileAll(t.Filters, &problems); len(filters) > 0 && t.Logic == "or" {
		t.wanted = anyOf(filters)
	} else if len(filters) > 0 {
		t.wanted = allOf(filters)
	}
	return t.Trigger, problems.Err()
}

// Broker is a cluster.
type Broker struct {
	name    string
	trigger Trigger
	// instance lets a new process take a dead one's place in the group at once.
	instance string
	seeds    []string
	security []kgo.Opt
	registry *schemaRegistry
	// extras are shared by the records of each topic.
	extras map[string]map[string]any
}

// New connects to nothing. The name is the trigger's, and also makes the group member's instance id.
func New(name string, t Trigger, resource triggers.Spec) (*Broker, error) {
	var r cluster
	if err := triggers.DecodeResource(ResourceField, resource, &r); err != nil {
		return nil, err
	}
	if len(r.Brokers) == 0 || kgo.ValidateOpts(kgo.SeedBrokers(r.Brokers...)) != nil {
		return nil, triggers.BadResource(ResourceField, "its brokers are missing, or are not addresses", "write, for example, brokers: [kafka.example.com:9092]")
	}
	security, err := r.options()
	if err != nil {
		return nil, err
	}
	extras := map[string]map[string]any{}
	for _, topic := range t.Topics {
		extras[topic] = map[string]any{"brokers": r.Brokers, "topic": topic, "group_id": t.Group}
	}
	sum := sha256.Sum256([]byte(name))
	return &Broker{name: name, trigger: t, instance: fmt.Sprintf("millrace-%x", sum[:8]), seeds: r.Brokers, security: security, registry: r.Registry, extras: extras}, nil
}

// Hosts names the brokers that are asked first.
func (b *Broker) Hosts() []string { return b.seeds }
