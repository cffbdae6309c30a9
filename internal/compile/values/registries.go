package values

import (
	"bytes"
	"context"
	"errors"
	"slices"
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

// errNotDeployed is why a registry is not asked about files that are only checked.
var errNotDeployed = errors.New("the fleet asks a schema registry only for a trigger and a resource that are deployed")

// RegisteredType asks the registries of a script's triggers. messages are the Protobuf messages that its records are known to be.
func (v View) RegisteredType(ctx context.Context, script string, messages []string) RegisteredType {
	return v.RegisteredTypeIn(ctx, v.Deployment, script, messages)
}

// RegisteredTypeIn is RegisteredType for a script of other files, and asks only for the triggers that the view's deployment has too.
// Anyone who may read can have files checked, and those could otherwise send any secret to any address as a registry's password.
func (v View) RegisteredTypeIn(ctx context.Context, d *deploy.Deployment, script string, messages []string) (all RegisteredType) {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	v.Mask = new(secrets.Mask)
	for _, t := range d.Triggers {
		if t.Script != script || kinds.All[t.Kind].ValueType == nil {
			continue
		}
		resource, inFiles := d.Resources[t.Resource]
		isDeployed := bytes.Equal(resource.Value, v.Deployment.Resources[t.Resource].Value) && slices.ContainsFunc(v.Deployment.Triggers, func(deployed deploy.Trigger) bool {
			return deployed.Kind == t.Kind && deployed.Resource == t.Resource && bytes.Equal(deployed.Spec, t.Spec)
		})
		var valueType *triggers.ValueType
		guessed, err := false, errNotDeployed
		if isDeployed {
			valueType, guessed, err = v.registeredType(ctx, t, messages)
		}
		if err != nil && valueType == nil && (bytes.Contains(resource.Value, []byte(`"schema_registry"`)) || !isDeployed && !inFiles) {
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
