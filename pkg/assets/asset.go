package assets

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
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
