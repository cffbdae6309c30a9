package values

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/pkg/triggers"
)

// registryTimeout keeps an unreachable schema registry from holding up a check or a run.
const registryTimeout = 5 * time.Second

// RegisteredType is what schema registries say of the column value of a script's trigger_events.
type RegisteredType struct {
	// Type is nil if none of the script's triggers has a registry.
	Type *triggers.ValueType
	// Guessed is set if the records may have other fields, and Err if that is because a registry could not be asked.
	Guessed bool
	Err     error
}

// MayHaveRegistry reports whether a script reads trigger_events from a kind of trigger that may have a schema registry.
func MayHaveRegistry(d *deploy.Deployment, script *deploy.Script) bool {
	for _, t := range d.Triggers {
		if t.Script == script.Path && kinds.All[t.Kind].ValueType != nil {
			return script.UsesTriggerEvents
		}
	}
	return false
}

// RegisteredType asks the registries of a script's triggers. messages are the Protobuf messages that its records are known to be.
func (v View) RegisteredType(ctx context.Context, script string, messages []string) (all RegisteredType) {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	v.Mask = new(secrets.Mask)
	for _, t := range v.Deployment.Triggers {
		if t.Script != script || kinds.All[t.Kind].ValueType == nil {
			continue
		}
		valueType, guessed, err := v.registeredType(ctx, t, messages)
		if err != nil && valueType == nil && bytes.Contains(v.Deployment.Resources[t.Resource].Value, []byte(`"schema_registry"`)) {
			valueType, guessed = &triggers.ValueType{Name: triggers.NullType}, true
		}
		if all.Type, all.Guessed = all.Type.Widened(valueType), all.Guessed || guessed; err != nil && valueType != nil {
			all.Err = errors.New(v.Mask.Text(err.Error()))
		}
	}
	return all
}

func (v View) registeredType(ctx context.Context, t deploy.Trigger, messages []string) (_ *triggers.ValueType, guessed bool, _ error) {
	resource, err := v.Resource(ctx, t.Resource)
	if err != nil {
		return nil, false, err
	}
	file, err := v.Resolve(ctx, t.Spec)
	if err != nil {
		return nil, false, err
	}
	return kinds.All[t.Kind].ValueType(ctx, file, resource, messages)
}
