package executor

import (
	"context"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/pkg/triggers"
)

// registeredTypeFor is how long a registry's answer is used. Only a new deployment can read a new field, and that asks again, as does a retry.
const registeredTypeFor = 10 * time.Minute

// registeredType is a schema registry's answer about one script.
type registeredType struct {
	// question tells it from the answer for another deployment, or about other messages.
	question  string
	at        time.Time
	valueType *triggers.ValueType
}

// typeEvents gives trigger_events the type of its batches' values, with the fields that have been registered since they were stored.
// A batch has all that its own records need, so a registry that does not answer stops no run.
func (a *attempt) typeEvents(ctx context.Context, events *batches.Events) error {
	if events == nil || events.Changes {
		return nil
	}
	if err := events.ReadTypes(); err != nil || !values.MayHaveRegistry(a.deployment, a.script) {
		return err
	}
	var messages []string
	if events.Value != nil {
		messages = events.Value.Messages
	}
	found, _ := a.registeredTypes.Load(a.script.Path)
	last, _ := found.(registeredType)
	question := a.Deployment + " " + strings.Join(messages, " ")
	if last.question != question || time.Since(last.at) > registeredTypeFor || a.Number > 1 || len(events.Batches) == 0 {
		answer := values.View{Store: a.Values, Deployment: a.deployment}.RegisteredType(ctx, a.script.Path, messages)
		if answer.Err != nil {
			a.Log("value may lack the latest fields: " + answer.Err.Error())
			answer.Type = answer.Type.Filled(last.valueType)
		}
		last = registeredType{question, time.Now(), answer.Type}
		a.registeredTypes.Store(a.script.Path, last)
	}
	events.Value = events.Value.Filled(last.valueType)
	return nil
}

// hasTypedEvents reports whether the script gets CDC changes or the column value, whose integers may have 64 bits.
func (a *attempt) hasTypedEvents() bool {
	if len(a.batches) > 0 && a.batches[0].adapter() != nil {
		return true
	}
	// A batch that cannot be read fails the run when its records are.
	events := a.eventsTable()
	return events != nil && events.ReadTypes() == nil && events.Value != nil
}
