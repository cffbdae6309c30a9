package kinds

import (
	"strings"

	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// Postgres is the kind whose batches hold changes instead of records.
const Postgres = "postgres"

func init() {
	// Only a file that has passed Check reaches the others.
	checked := func(file triggers.Spec) postgres.Trigger {
		trigger, _ := postgres.Parse(file)
		return trigger
	}
	All[Postgres] = Kind{
		ResourceField: "postgres_resource_path",
		Keys:          keysOf[postgres.Trigger](),
		Check: func(file triggers.Spec) error {
			_, err := postgres.Parse(file)
			return err
		},
		Share: func(file triggers.Spec) string {
			trigger := checked(file)
			return strings.TrimPrefix(trigger.Resource, "$res:") + ":" + trigger.Slot
		},
		WhileStopped: func(file triggers.Spec) *diagnostic.Diagnostic {
			slot := checked(file).Slot
			return diagnostic.TriggerError.Errorf("Postgres keeps its log for the slot %s until that is read again, which can fill its disk", slot).
				WithFixf("if nothing will read it, remove its triggers and run %s, or run SELECT pg_drop_replication_slot('%s')", diagnostic.DropSlot.On(slot), slot)
		},
		Open: openPostgres,
	}
}

func openPostgres(members []Member, resource triggers.Spec) (Opened, error) {
	subscribers := make([]postgres.Subscriber, len(members))
	for i, m := range members {
		trigger, err := postgres.Parse(m.File)
		if err != nil {
			return Opened{}, err
		}
		subscribers[i] = postgres.Subscriber{Trigger: trigger, Path: m.Path, Limits: m.Limits, PerMessage: m.PerMessage, OneTable: m.Typed, Mirror: m.Mirror, Broken: m.Broken}
	}
	source, err := postgres.New(subscribers, resource)
	if err != nil {
		return Opened{}, err
	}
	source.Confirming = func(confirm func() error) error {
		faults.Pass(faults.BeforeAck)
		defer faults.Pass(faults.AfterAck)
		return confirm()
	}
	return Opened{Source: source, Hosts: source.Hosts()}, nil
}

// SlotOf gives the resource and the slot that a source's name stands for. Both are empty for a source of another kind.
func SlotOf(source string) (resource, slot string) {
	shared, isPostgres := strings.CutPrefix(source, Postgres+":")
	if i := strings.LastIndexByte(shared, ':'); isPostgres && i >= 0 {
		return shared[:i], shared[i+1:]
	}
	return "", ""
}
