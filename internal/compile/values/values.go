// Package values serves variables and resources: those of millrace.yaml, those
// that scripts have set, and those of the workspace's files, in that order.
package values

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// format is the version of a stored value.
const format = 1

// ErrNotFound says that a path names no value.
var ErrNotFound = errors.New("does not exist")

// Store holds what does not depend on the deployment.
type Store struct {
	Folder storage.Folder
	Keys   *secrets.Keyring
	// Configured are the variables of millrace.yaml.
	Configured map[string]string
}

// View is the values as one deployment sees them.
type View struct {
	Store
	Deployment *deploy.Deployment
	// Mask is told of each secret that is read or set. It may be nil.
	Mask *secrets.Mask
}

// stored is a value set at run time.
type stored struct {
	Format int             `json:"format"`
	Path   string          `json:"path"`
	Type   string          `json:"type,omitempty"`
	Secret bool            `json:"secret,omitempty"`
	Value  json.RawMessage `json:"value"`
	// FileHash is a hash of the value that the workspace's file had at the time. Once that file is edited, it wins again.
	FileHash string `json:"over"`
}

func hash(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// name hashes the path, which is a user's text.
func name(kind, path string) string { return kind + "/" + hash([]byte(path)) }

func (s Store) read(ctx context.Context, name string) (*stored, error) {
	data, err := s.Folder.Get(ctx, name)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, nil
	}
	if err == nil {
		data, err = s.Keys.Open(data)
	}
	value := &stored{}
	if err == nil {
		err = jobs.Decode(data, format, value)
	}
	if err != nil {
		return nil, fmt.Errorf("read a stored value: %w", err)
	}
	return value, nil
}

func (s Store) write(ctx context.Context, kind string, value stored) error {
	value.Format = format
	data, err := json.Marshal(value)
	if err == nil && value.Secret {
		data, err = s.Keys.Seal(data)
	}
	if err != nil {
		return err
	}
	return s.Folder.Write(ctx, name(kind, value.Path), data)
}

// Variable returns a variable.
func (v View) Variable(ctx context.Context, path string) (deploy.Variable, error) {
	variable, err := v.variable(ctx, path)
	if variable.Secret {
		v.Mask.Add(variable.Value)
	}
	return variable, err
}

func (v View) variable(ctx context.Context, path string) (deploy.Variable, error) {
	authored, inWorkspace := v.Deployment.Variables[path]
	if value, ok := v.Configured[path]; ok {
		return deploy.Variable{Value: value, Secret: authored.Secret}, nil
	}
	set, err := v.read(ctx, name("variables", path))
	switch {
	case err != nil:
		return deploy.Variable{}, err
	case set != nil && (!inWorkspace || set.FileHash == hash([]byte(authored.Value))):
		variable := deploy.Variable{Secret: set.Secret || authored.Secret}
		err := json.Unmarshal(set.Value, &variable.Value)
		return variable, err
	case !inWorkspace:
		return deploy.Variable{}, fmt.Errorf(
			"variable %s %w; add %[1]s.variable.yaml, or an entry under `variables:` in millrace.yaml, or run `millrace variable set %[1]s`", path, ErrNotFound)
	}
	return authored, nil
}

// SetVariable stores a variable. One that was secret stays so.
func (v View) SetVariable(ctx context.Context, path string, variable deploy.Variable) error {
	if _, ok := v.Configured[path]; ok {
		return diagnostic.Conflict.Errorf("variable %s is fixed by millrace.yaml", path).WithFix("change it there, or remove it from `variables:`")
	}
	// A new secret does not look at the old one, so that it can replace one whose key is lost.
	if !variable.Secret {
		old, err := v.Variable(ctx, path)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		variable.Secret = old.Secret
	}
	if variable.Secret {
		v.Mask.Add(variable.Value)
	}
	text, err := json.Marshal(variable.Value)
	if err != nil {
		return err
	}
	over := hash([]byte(v.Deployment.Variables[path].Value))
	return v.write(ctx, "variables", stored{Path: path, Secret: variable.Secret, Value: text, FileHash: over})
}

// RawResource returns a resource as it is stored, and whether the workspace's authors wrote it.
func (v View) RawResource(ctx context.Context, path string) (resource deploy.Resource, isAuthored bool, err error) {
	authored, inWorkspace := v.Deployment.Resources[path]
	set, err := v.read(ctx, name("resources", path))
	switch {
	case err != nil:
		return resource, false, err
	case set != nil && (!inWorkspace || set.FileHash == hash(authored.Value)):
		v.Mask.Add(secrets.InResource(set.Value)...)
		return deploy.Resource{Type: set.Type, Value: set.Value}, false, nil
	case !inWorkspace:
		return resource, false, fmt.Errorf("resource %s %w; add %s.resource.yaml", path, ErrNotFound, path)
	}
	v.Mask.Add(secrets.InResource(authored.Value)...)
	return authored, true, nil
}

// SetResource stores a resource. An empty type keeps the one that it has.
func (v View) SetResource(ctx context.Context, path string, resource deploy.Resource) error {
	if resource.Type == "" {
		old, _, err := v.RawResource(ctx, path)
		if err != nil {
			return err
		}
		resource.Type = old.Type
	}
	v.Mask.Add(secrets.InResource(resource.Value)...)
	return v.write(ctx, "resources", stored{
		Path: path, Type: resource.Type, Value: resource.Value,
		Secret: secrets.HoldsPassword(resource.Value), FileHash: hash(v.Deployment.Resources[path].Value),
	})
}

// ResourcePaths lists every resource, sorted.
func (v View) ResourcePaths(ctx context.Context) ([]string, error) {
	paths := slices.Collect(maps.Keys(v.Deployment.Resources))
	found, err := v.Folder.List(ctx, "resources/")
	if err != nil {
		return nil, err
	}
	for _, info := range found {
		if set, err := v.read(ctx, info.Key); err != nil {
			return nil, err
		} else if set != nil {
			paths = append(paths, set.Path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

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
