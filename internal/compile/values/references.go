package values

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/secrets"
)

// Resource returns a resource's value. References are resolved only if the
// workspace's authors wrote it: what a script stored may have come from outside.
func (v View) Resource(ctx context.Context, path string) (json.RawMessage, error) {
	return v.resource(ctx, path, nil)
}

// Resolve replaces each string that is a $var: or $res: reference. Call it only on what authors wrote.
func (v View) Resolve(ctx context.Context, authored json.RawMessage) (json.RawMessage, error) {
	return v.resolve(ctx, authored, nil)
}

func (v View) resource(ctx context.Context, path string, within []string) (json.RawMessage, error) {
	if slices.Contains(within, path) {
		return nil, fmt.Errorf("resources refer to each other in a cycle: %s -> %s", strings.Join(within, " -> "), path)
	}
	resource, isAuthored, err := v.RawResource(ctx, path)
	if err != nil || !isAuthored {
		return resource.Value, err
	}
	resolved, err := v.resolve(ctx, resource.Value, append(within, path))
	if err != nil {
		// Not wrapped: the clients take "not found" to mean that this resource is absent.
		return nil, fmt.Errorf("resource %s: %s", path, err.Error())
	}
	// A password is one even if it comes from a variable that is not marked as secret.
	v.Mask.Add(secrets.InResource(resolved)...)
	return resolved, nil
}

// resolve splices values into the text, which keeps the order of keys and every digit.
func (v View) resolve(ctx context.Context, text json.RawMessage, within []string) (json.RawMessage, error) {
	var resolved []byte
	copied := 0
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for {
		from := int(decoder.InputOffset())
		token, err := decoder.Token()
		if err != nil {
			return append(resolved, text[copied:]...), nil
		}
		to := int(decoder.InputOffset())
		reference, _ := token.(string)
		if isKey := bytes.HasPrefix(bytes.TrimSpace(text[to:]), []byte(":")); isKey {
			continue
		}
		value, err := v.lookUp(ctx, reference, within)
		if err != nil {
			return nil, err
		}
		if value != nil {
			start := from + bytes.IndexByte(text[from:], '"')
			resolved, copied = append(append(resolved, text[copied:start]...), value...), to
		}
	}
}

// lookUp returns nil for text that is not a reference.
func (v View) lookUp(ctx context.Context, reference string, within []string) (json.RawMessage, error) {
	if path, ok := strings.CutPrefix(reference, "$res:"); ok {
		return v.resource(ctx, path, within)
	}
	path, ok := strings.CutPrefix(reference, "$var:")
	if !ok {
		return nil, nil
	}
	variable, err := v.Variable(ctx, path)
	if err != nil {
		return nil, err
	}
	return json.Marshal(variable.Value)
}
