// Package assets names the things that scripts read and write, parses the
// annotations that wire scripts together, and orders scripts into a graph.
// It does no I/O.
package assets

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Kind is a family of assets. The values are Windmill's.
type Kind string

// The kinds of asset.
const (
	Object    Kind = "s3object"
	Lake      Kind = "ducklake"
	DataTable Kind = "datatable"
	Resource  Kind = "resource"
	Volume    Kind = "volume"
	Relation  Kind = "dbt"
)

// Names that stand in for one that is left out.
const (
	// DefaultStorage is the storage of s3:///key.
	DefaultStorage = "default"
	// DefaultStore is the lake or data table of a script that names none.
	DefaultStore = "main"
)

// Asset is something that scripts read and write. Values made by this package are canonical,
// so == tells whether two spellings mean the same thing.
type Asset struct {
	Kind Kind
	// Path is as in Windmill's graph: /key in the default storage, storage/key in another,
	// store/table or store/schema.table for a table, and just the store for all of it.
	Path string
}

var prefixes = []struct {
	text string
	kind Kind
}{
	{"s3://", Object},
	{"ducklake://", Lake},
	{"datatable://", DataTable},
	{"$res:", Resource},
	{"res://", Resource},
	{"volume://", Volume},
	{"dbt://", Relation},
}

// IsURI reports whether s starts like the URI of an asset.
func IsURI(s string) bool {
	kind, _ := cutPrefix(s)
	return kind != ""
}

func cutPrefix(uri string) (Kind, string) {
	for _, prefix := range prefixes {
		if path, ok := strings.CutPrefix(uri, prefix.text); ok {
			return prefix.kind, path
		}
	}
	return "", uri
}

// Parse reads an asset's URI, such as s3:///in/a.csv or ducklake://main/orders.
func Parse(uri string) (Asset, error) {
	kind, path := cutPrefix(uri)
	if kind == "" {
		return Asset{}, fmt.Errorf("%q is not an asset: it must start with ducklake://, s3://, datatable://, $res:, volume:// or dbt://", uri)
	}
	asset, err := parsePath(kind, path)
	if err != nil {
		return Asset{}, fmt.Errorf("%s %w", uri, err)
	}
	return asset, nil
}

func parsePath(kind Kind, path string) (Asset, error) {
	switch kind {
	case Object:
		storage, key, slash := strings.Cut(path, "/")
		if !slash && storage != "" {
			return Asset{}, fmt.Errorf("names a storage but no key; the default storage takes three slashes: s3:///%s", storage)
		}
		if key == "" {
			return Asset{}, errors.New("has no key")
		}
		return NewObject(storage, key), nil
	case Lake, DataTable:
		return parseTable(kind, path)
	case Relation:
		parts := strings.Split(path, "/")
		if len(parts) != 3 || parts[0] == "" || parts[1] == "" || parts[2] == "" {
			return Asset{}, errors.New("must have three parts: dbt://<warehouse>/<schema>/<name>")
		}
		return Asset{kind, parts[0] + "/" + foldName(strings.ReplaceAll(parts[1]+"/"+parts[2], `"`, ""))}, nil
	default:
		if path == "" {
			return Asset{}, errors.New("has no name")
		}
		return Asset{kind, path}, nil
	}
}

// String returns the asset's URI, or nothing for the zero Asset.
func (a Asset) String() string {
	for _, prefix := range prefixes {
		if prefix.kind == a.Kind {
			return prefix.text + a.Path
		}
	}
	return a.Path
}

// MarshalText writes the URI, which lets an Asset be the key of a JSON object.
func (a Asset) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText is the exact inverse of MarshalText. Use Parse for what people write.
func (a *Asset) UnmarshalText(text []byte) error {
	kind, path := cutPrefix(string(text))
	if kind == "" && path != "" {
		return fmt.Errorf("%q is not the URI of an asset", text)
	}
	*a = Asset{kind, path}
	return nil
}

// Compare orders assets by kind, then by path.
func Compare(a, b Asset) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Path, b.Path))
}

// NewObject returns the object at key. An empty storage, "default" and "_default_" all mean the default one.
func NewObject(storage, key string) Asset {
	if storage == DefaultStorage || storage == "_default_" {
		storage = ""
	}
	return Asset{Object, storage + "/" + key}
}

// Object returns an object's storage, which is never empty, and its key.
func (a Asset) Object() (storage, key string) {
	storage, key, _ = strings.Cut(a.Path, "/")
	return cmp.Or(storage, DefaultStorage), key
}

// PartitionToken stands for the partition that a run works on.
const PartitionToken = "{partition}"

// IsPattern reports whether the asset stands for many: it holds a glob (*, **, ? or [a-z]), {partition} or {table}.
func (a Asset) IsPattern() bool {
	// The ? in a resource's path introduces a table.
	return strings.Contains(a.Path, PartitionToken) || a.IsForEachTable() || a.Kind != Resource && strings.ContainsAny(a.Path, "*?[")
}

// Matches reports whether concrete is the asset, or one of those that it stands for.
// Only ** crosses a slash. For a target with {table}, see MayName.
func (a Asset) Matches(concrete Asset) bool {
	if a == concrete {
		return true
	}
	if a.Kind != concrete.Kind || !a.IsPattern() {
		return false
	}
	// A pattern that is malformed as a glob is an ordinary name with a bracket in it.
	matched, err := doublestar.Match(toGlob.Replace(a.Path), concrete.Path)
	return matched && err == nil
}

// Overlaps reports whether some asset may be matched by both. Two patterns are
// taken to overlap if one matches the other, or covers the whole folder that it is in.
func (a Asset) Overlaps(b Asset) bool {
	covers := func(a, b Asset) bool {
		folder, whole := strings.CutSuffix(a.Path, "**")
		return a.Matches(b) || whole && a.Kind == b.Kind && strings.HasPrefix(b.Path, folder)
	}
	return covers(a, b) || covers(b, a)
}

// toGlob also escapes what doublestar treats as special and DuckDB does not.
var toGlob = strings.NewReplacer(PartitionToken, "?*", "{", `\{`, "}", `\}`, `\`, `\\`)
