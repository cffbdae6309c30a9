package kinds

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/nats"
)

type hostedBroker interface {
	triggers.Broker
	// Hosts is empty if there is nothing to connect to.
	Hosts() []string
}

// keysOf lists the keys that a trigger file's struct is read from.
func keysOf[T any]() (keys []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// brokerKind is the kind of an adapter with the usual two functions.
func brokerKind[T any, B hostedBroker](resourceField string, parse func(triggers.Spec) (T, error), open func(string, T, triggers.Spec) (B, error), moreKeys ...string) Kind {
	return Kind{
		ResourceField: resourceField,
		Keys:          append(keysOf[T](), moreKeys...),
		Check: func(file triggers.Spec) error {
			_, err := parse(file)
			return err
		},
		Open: func(members []Member, resource triggers.Spec) (Opened, error) {
			trigger, err := parse(members[0].File)
			if err != nil {
				return Opened{}, err
			}
			broker, err := open(members[0].Path, trigger, resource)
			if err != nil {
				return Opened{}, err
			}
			opened := Opened{Source: triggers.Pump{Trigger: members[0].Path, Broker: killable{broker}, Limits: members[0].Limits}, Hosts: broker.Hosts()}
			if len(opened.Hosts) == 0 {
				opened.Source = nil
			}
			return opened, nil
		},
	}
}

// KeepsLog reports whether a trigger's broker can send again what has been acknowledged.
func KeepsLog(kind string, file triggers.Spec) bool {
	if kind != "nats" {
		return kind == "kafka"
	}
	t, _ := nats.Parse(file)
	return t.JetStream
}

// killable lets a test build die on either side of an acknowledgement.
type killable struct{ triggers.Broker }

func (k killable) Resume(ctx context.Context, from triggers.Progress) (triggers.Conn, error) {
	conn, err := triggers.Connect(ctx, k.Broker, from)
	return killableConn{conn}, err
}

type killableConn struct{ triggers.Conn }

func (k killableConn) Ack(ctx context.Context, records []triggers.Record) error {
	// As with hand-offs, only those count that concern a script.
	if slices.ContainsFunc(records, func(r triggers.Record) bool { return !r.Filtered }) {
		faults.Pass(faults.BeforeAck)
		defer faults.Pass(faults.AfterAck)
	}
	return k.Conn.Ack(ctx, records)
}
