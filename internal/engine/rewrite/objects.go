package rewrite

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// DefaultBucket stands for the default storage, since DuckDB needs a bucket's name.
	DefaultBucket = "_default_"
	// privatePrefix is where Millrace keeps its own objects, of which scripts may read the uploads.
	privatePrefix = "_millrace/"
	uploadsPrefix = privatePrefix + "uploads/"
	// GlobCharacters make a path a pattern.
	GlobCharacters = "*?["
)

// Objects rewrites the s3:// URIs of one run, to files where DuckDB can read those, and otherwise to the run's S3 endpoint.
type Objects struct {
	Settings  *settings.Settings
	Arguments Arguments
	// Pinned maps an object to the one that holds the version to read.
	Pinned map[assets.Asset]assets.Asset
	// NoFiles sends every read to the endpoint.
	NoFiles bool
	// AnyPartition has {partition} match every partition, for a loader that has none of its own.
	AnyPartition bool
	// Globs holds the patterns of which only some objects are read.
	Globs     map[assets.Asset]*Selection
	Originals *Originals
	// UseEndpoint is called for each URI that DuckDB will send to the endpoint.
	UseEndpoint func() error
	// Exists reports whether DuckDB finds a file at a path.
	Exists func(path string) (bool, error)
}

// Selection is the objects that are read in the place of a glob.
type Selection struct {
	Objects []assets.Asset
	// Used is set once the glob has been found in a statement.
	Used bool
}

// OwnName gives an upload the name that it was sent under. Any other file keeps its URI or path.
func OwnName(uri string) string {
	if _, key := resolve.ObjectOf(uri).Object(); strings.HasPrefix(uri, engine.ObjectScheme) && strings.HasPrefix(key, uploadsPrefix) {
		return key[strings.LastIndexByte(key, '/')+1:]
	}
	return uri
}

// Edits rewrites the s3:// URIs that DuckDB may open, whether they are
// literals or arguments. A URI that is only data stays as it is.
func (o *Objects) Edits(statement sqltext.Statement) ([]sqltext.Edit, error) {
	var edits []sqltext.Edit
	for i, token := range statement.Tokens {
		uri := o.Arguments.URI(token)
		if uri == "" {
			continue
		}
		use := useOf(statement, i)
		if use == asData {
			continue
		}
		text, err := o.filesFor(statement, i, uri, use)
		if err != nil {
			return nil, engine.AtLine(token.Line, err)
		}
		edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: text})
	}
	return edits, nil
}

func (o *Objects) pathFor(uri string, use objectUse) (string, error) {
	storageName, key, whole := strings.Cut(strings.TrimPrefix(uri, engine.ObjectScheme), "/")
	object := assets.NewObject(storageName, key)
	// The start of a name that is put together at run time cannot be checked.
	if !whole && use != asPlainRead {
		return uri, o.UseEndpoint()
	}
	if err := o.Settings.Check(object); err != nil {
		return "", err
	}
	if use == asPlainRead && !o.NoFiles {
		if path, ok := o.directPath(object, uri); ok {
			return path, nil
		}
	}
	if err := checkRequestKey(key); err != nil {
		return "", err
	}
	if name, _ := object.Object(); name == assets.DefaultStorage {
		uri = engine.ObjectScheme + DefaultBucket + "/" + key
	}
	return uri, o.UseEndpoint()
}

// directPath gives the file behind an object of a folder storage, where reading
// it gives the same rows as the endpoint would.
func (o *Objects) directPath(object assets.Asset, uri string) (string, bool) {
	source, pinned := o.Pinned[object]
	if !pinned {
		source = object
	}
	name, key := source.Object()
	storage, err := o.Settings.Storage(name)
	// DuckDB would take a pattern in the folder's own path for a glob, and a=b for a partition.
	if err != nil || storage.Path == "" || strings.ContainsAny(storage.Path, GlobCharacters+`=\`) || strings.Contains(key, `\`) {
		return "", false
	}
	if slices.ContainsFunc(strings.Split(key, "/"), func(part string) bool { return part == "" || part == "." || part == ".." }) {
		return "", false
	}
	if _, asked := object.Object(); pinned && (strings.ContainsAny(key, GlobCharacters) || strings.Contains(asked+key, "=")) {
		return "", false
	}
	if !pinned && !o.isOpenToScripts(name, key) {
		return "", false
	}
	path := filepath.Join(storage.Path, filepath.FromSlash(key))
	o.Originals.Add(path, uri, storage.Path+string(os.PathSeparator), assets.NewObject(name, "").String())
	return path, true
}

// isOpenToScripts is false for a key or a glob that may take in Millrace's own
// objects, or an object that must be read at a pinned version.
func (o *Objects) isOpenToScripts(storage, key string) bool {
	fixed := key
	if i := strings.IndexAny(key, GlobCharacters); i >= 0 {
		fixed = key[:i]
		for object := range o.Pinned {
			if name, pinnedKey := object.Object(); name == storage && strings.HasPrefix(pinnedKey, fixed) {
				return false
			}
		}
		if entersFolders := strings.Contains(key, "/") || strings.Contains(key, "**"); entersFolders && strings.HasPrefix(privatePrefix, fixed) {
			return false
		}
	}
	return !strings.HasPrefix(strings.ToLower(fixed), privatePrefix) || strings.HasPrefix(fixed, uploadsPrefix)
}

// filesFor gives the SQL that takes the place of the URI at token i.
func (o *Objects) filesFor(statement sqltext.Statement, i int, uri string, use objectUse) (string, error) {
	uris := []string{uri}
	chosen := o.Globs[resolve.ObjectOf(uri)]
	if chosen != nil {
		uris, chosen.Used = nil, true
		for _, object := range chosen.Objects {
			uris = append(uris, object.String())
		}
	} else if o.AnyPartition {
		uris[0] = strings.ReplaceAll(uri, assets.PartitionToken, "*")
	}
	files := make([]string, len(uris))
	for n, uri := range uris {
		file, err := o.pathFor(uri, use)
		if err == nil && use != asPath && (chosen != nil || statement.Tokens[i].Kind == sqltext.Param) {
			file, err = o.literalPath(file, chosen == nil)
		}
		if err != nil {
			return "", err
		}
		files[n] = sqltext.QuoteString(file)
	}
	list, tokens := strings.Join(files, ", "), statement.Tokens
	switch {
	case len(files) == 1, tokens.At(tokens.Enclosing(i)).Is("["):
		return list, nil
	case IsTableName(tokens, i):
		return cmp.Or(intake.ReaderOf(uris[0]), "read_csv") + "([" + list + "])", nil
	}
	return "[" + list + "]", nil
}

// checkRequestKey refuses a key that DuckDB's HTTP client would take for another.
func checkRequestKey(key string) error {
	if slices.ContainsFunc(strings.Split(key, "/"), func(part string) bool { return part == "." || part == ".." }) {
		return diagnostic.ScriptError.New(storage.CheckKey(key).Error()).WithFix("choose a plainer key")
	}
	if strings.Contains(key, "?") {
		return diagnostic.ScriptError.Errorf("DuckDB cannot open %q, since it takes what follows ? for options", key).WithFix("choose a key without ?, and in a pattern write *")
	}
	return nil
}

// literalPath keeps the name of one object from being read as a pattern. A name that
// may be meant as a pattern stays one, unless there is an object of just that name.
func (o *Objects) literalPath(path string, mayBePattern bool) (string, error) {
	literal := sqltext.LiteralPath(path)
	if literal != path && mayBePattern {
		if exists, err := o.Exists(literal); !exists {
			return path, err
		}
	}
	return literal, nil
}
