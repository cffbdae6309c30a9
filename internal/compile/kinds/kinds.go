// Package kinds ties each kind of trigger file to its adapter, and holds all that differs between the kinds.
package kinds

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/cdc/mysql"
	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/email"
	"github.com/millrace/millrace/internal/protocol/webhook"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/amqp"
	"github.com/millrace/millrace/pkg/triggers/gcp"
	"github.com/millrace/millrace/pkg/triggers/kafka"
	"github.com/millrace/millrace/pkg/triggers/mqtt"
	"github.com/millrace/millrace/pkg/triggers/nats"
	"github.com/millrace/millrace/pkg/triggers/sqs"
)

// HTTP is the one kind of file that has no `on` line of its own.
const HTTP = "http"

// All holds the kinds by the name that their files have.
var All = map[string]Kind{
	assets.OnAMQP:     brokerKind(amqp.ResourceField, amqp.Parse, amqp.New, ByteList, nil),
	assets.OnGCP:      brokerKind(gcp.ResourceField, gcp.Parse, gcp.New, Base64, nil),
	assets.OnKafka:    kafkaKind(),
	assets.OnMQTT:     withSession(brokerKind(mqtt.ResourceField, mqtt.Parse, mqtt.New, ByteList, nil)),
	assets.OnNATS:     brokerKind(nats.ResourceField, nats.Parse, nats.New, Base64OrText, func(t nats.Trigger) bool { return t.JetStream }),
	assets.OnSQS:      brokerKind(sqs.ResourceField, sqs.Parse, sqs.New, Text, nil),
	assets.OnPostgres: cdcKind(postgres.ResourceField, postgres.Parse, postgres.Adapter{}),
	assets.OnMySQL:    cdcKind(mysql.ResourceField, mysql.Parse, mysql.Adapter{}),
	assets.OnEmail:    pushedKind("", email.Parse, func(m email.Mailbox) string { return "the address " + m.Name("<workspace>") }),
	HTTP:              pushedKind(webhook.ResourceField, webhook.Parse, webhook.Route.Shape),
}

// Names lists the kinds in order.
func Names() []string { return slices.Sorted(maps.Keys(All)) }

// Kind is one kind of trigger file.
type Kind struct {
	// ResourceField is the key that names the resource to connect with.
	ResourceField string
	// Keys are the file's own. One that nearly matches is warned of, since an unknown key is ignored.
	Keys []string
	// Check reads a trigger file without any I/O. Its error is a *diagnostic.Diagnostic, or several joined.
	Check func(file triggers.Spec) error
	// Open is nil for a kind that is only ever sent to Millrace. It connects to nothing.
	// It is given one trigger, or all those of a CDC slot. resource has its references resolved.
	Open func(subscribers []cdc.Subscriber, resource triggers.Spec) (Opened, error)
	// Address, if set, names where senders reach the trigger. No two triggers may have the same.
	Address func(file triggers.Spec) string
	// CanReplay reports whether a broker can send again what has been acknowledged.
	CanReplay func(file triggers.Spec) bool
	Payload   PayloadForm
	// ValueType is set for a kind that may have a schema registry, and asks that. It is kafka.Broker's.
	ValueType func(ctx context.Context, file, resource triggers.Spec, messages []string) (_ *triggers.ValueType, guessed bool, _ error)
	// CDC is set for a kind whose batches hold a database's changes instead of records.
	CDC cdc.Adapter
	// Slots is set too if that database has slots.
	Slots cdc.Slots
}

// PayloadForm is how Windmill passes a broker's message to a script.
type PayloadForm int

const (
	// Base64 is the argument payload, in base64.
	Base64 PayloadForm = iota
	// Base64OrText adds the argument msg, as text, for a script that takes it.
	Base64OrText
	// Text is the argument msg.
	Text
	// ByteList is as Base64, but a list of numbers for a parameter of that type.
	ByteList
)

// Opened is a source that has not been run.
type Opened struct {
	// Source is nil if the records are pushed to the API.
	Source triggers.Source
	// Hosts are the names or addresses that it connects to, with or without ports.
	Hosts []string
}

// fileKind has what all kinds have. The keys are the JSON names of T's fields.
func fileKind[T any](resourceField string, parse func(triggers.Spec) (T, error)) Kind {
	kind := Kind{ResourceField: resourceField, CanReplay: func(triggers.Spec) bool { return false }}
	kind.Check = func(file triggers.Spec) error {
		_, err := parse(file)
		return err
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			kind.Keys = append(kind.Keys, key)
		}
	}
	return kind
}

// pushedKind is a kind whose senders come to Millrace, each to an address of its own.
func pushedKind[T any](resourceField string, parse func(triggers.Spec) (T, error), address func(T) string) Kind {
	kind := fileKind(resourceField, parse)
	kind.Address = func(file triggers.Spec) string {
		parsed, _ := parse(file) // Check has passed.
		return address(parsed)
	}
	return kind
}

// cdcKind is the kind of a database whose changes are captured.
func cdcKind[T any](resourceField string, parse func(triggers.Spec) (T, error), adapter cdc.Adapter) Kind {
	kind := fileKind(resourceField, parse)
	kind.CDC = adapter
	kind.Slots, _ = adapter.(cdc.Slots)
	kind.Open = func(subscribers []cdc.Subscriber, resource triggers.Spec) (Opened, error) {
		source, err := adapter.Open(subscribers, resource)
		if err != nil {
			return Opened{}, err
		}
		host, err := adapter.Host(resource)
		return Opened{Source: source, Hosts: []string{host}}, err
	}
	return kind
}

// SourceName names the source of a trigger with a valid file. The CDC triggers of one slot have the same, and so one connection and one position.
func SourceName(kind, trigger string, file triggers.Spec) string {
	if All[kind].Slots == nil {
		return trigger
	}
	resource, slot := All[kind].Slots.SlotName(file)
	return kind + ":" + strings.TrimPrefix(resource, "$res:") + ":" + slot
}

// SlotOf takes apart the name of a source that reads a slot. All three are empty for any other source.
func SlotOf(source string) (kind, resource, slot string) {
	kind, rest, _ := strings.Cut(source, ":")
	if i := strings.LastIndexByte(rest, ':'); All[kind].Slots != nil && i >= 0 {
		return kind, rest[:i], rest[i+1:]
	}
	return "", "", ""
}

type hostedBroker interface {
	triggers.Broker
	// Hosts is empty if there is nothing to connect to.
	Hosts() []string
}

// brokerKind is the kind of a message broker. canReplay is nil for one that never can.
func brokerKind[T any, B hostedBroker](resourceField string, parse func(triggers.Spec) (T, error), open func(string, T, triggers.Spec) (B, error),
	payload PayloadForm, canReplay func(T) bool, moreKeys ...string,
) Kind {
	kind := fileKind(resourceField, parse)
	kind.Keys, kind.Payload = append(kind.Keys, moreKeys...), payload
	kind.CanReplay = func(file triggers.Spec) bool {
		trigger, _ := parse(file) // Check has passed.
		return canReplay != nil && canReplay(trigger)
	}
	kind.Open = func(subscribers []cdc.Subscriber, resource triggers.Spec) (Opened, error) {
		only := subscribers[0]
		trigger, err := parse(only.File)
		if err != nil {
			return Opened{}, err
		}
		broker, err := open(only.Path, trigger, resource)
		if err != nil || len(broker.Hosts()) == 0 {
			return Opened{}, err
		}
		return Opened{Source: triggers.Pump{Trigger: only.Path, Broker: faultBroker{broker}, Limits: only.Limits}, Hosts: broker.Hosts()}, nil
	}
	return kind
}

func kafkaKind() Kind {
	kind := brokerKind(kafka.ResourceField, kafka.Parse, kafka.New, Base64OrText, func(kafka.Trigger) bool { return true }, "filters", "filter_logic")
	kind.ValueType = func(ctx context.Context, file, resource triggers.Spec, messages []string) (*triggers.ValueType, bool, error) {
		trigger, err := kafka.Parse(file)
		if err != nil {
			return nil, false, err
		}
		broker, err := kafka.New("", trigger, resource)
		if err != nil {
			return nil, false, err
		}
		return broker.ValueType(ctx, messages)
	}
	return kind
}

// withSession is for a broker that keeps messages under a name made from the trigger's, which a rename must not change.
func withSession(kind Kind) Kind {
	open := kind.Open
	kind.Open = func(subscribers []cdc.Subscriber, resource triggers.Spec) (Opened, error) {
		first := subscribers[0]
		first.Path = cmp.Or(first.FirstName, first.Path)
		opened, err := open([]cdc.Subscriber{first}, resource)
		if pump, ok := opened.Source.(triggers.Pump); ok {
			pump.Trigger = subscribers[0].Path
			opened.Source = pump
		}
		return opened, err
	}
	return kind
}

// faultBroker lets a test build die on either side of an acknowledgement.
type faultBroker struct{ triggers.Broker }

func (k faultBroker) Connect(ctx context.Context, from triggers.Progress) (triggers.Conn, error) {
	conn, err := k.Broker.Connect(ctx, from)
	return faultConn{conn}, err
}

type faultConn struct{ triggers.Conn }

func (k faultConn) Ack(ctx context.Context, records []triggers.Record) error {
	// An acknowledgement counts only if some record in it is for a script.
	if slices.ContainsFunc(records, func(r triggers.Record) bool { return !r.Filtered }) {
		faults.Pass(faults.BeforeAck)
		defer faults.Pass(faults.AfterAck)
	}
	return k.Conn.Ack(ctx, records)
}
