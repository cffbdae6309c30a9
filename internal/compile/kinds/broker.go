package kinds

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/pkg/triggers"
)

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
