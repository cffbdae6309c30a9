package session

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// defaultBucket stands for the default storage, since DuckDB needs a bucket's name.
	defaultBucket = "_default_"
	// privatePrefix is where Millrace keeps its own objects, of which scripts may read the uploads.
	privatePrefix = "_millrace/"
	uploadsPrefix = privatePrefix + "uploads/"
	globMarks     = "*?["
)

// objectEdits rewrites the s3:// URIs that DuckDB may open, whether they are
// literals or arguments. A URI that is only data stays as it is.
func (s *session) objectEdits(statement sqltext.Statement) ([]sqltext.Edit, error) {
	var edits []sqltext.Edit
	for i, token := range statement.Tokens {
		uri := s.uriIn(token)
		if uri == "" {
			continue
		}
		use := useOf(statement, i)
		if use == asData {
			continue
		}
		text, err := s.filesFor(statement, i, uri, use)
		if err != nil {
			return nil, engine.AtLine(token.Line, err)
		}
		edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: text})
	}
	return edits, nil
}

func (s *session) uriIn(token sqltext.Token) string {
	var text string
	switch token.Kind {
	case sqltext.String, sqltext.QuotedName:
		text = token.Value()
	case sqltext.Param:
		text, _ = s.arguments[strings.ToLower(token.Value())].value.(string)
	}
	if !strings.HasPrefix(text, engine.ObjectScheme) {
		return ""
	}
	return text
}

func (s *session) pathFor(uri string, use objectUse) (string, error) {
	storageName, key, whole := strings.Cut(strings.TrimPrefix(uri, engine.ObjectScheme), "/")
	object := assets.NewObject(storageName, key)
	// The start of a name that is put together at run time cannot be checked.
	if !whole && use != asPlainRead {
		return uri, s.Load(extensions.HTTPFS)
	}
	if err := s.Settings.Check(object); err != nil {
		return "", err
	}
	if use == asPlainRead && !s.Confined {
		if path, ok := s.directPath(object, uri); ok {
			return path, nil
		}
	}
	if err := checkRequestKey(key); err != nil {
		return "", err
	}
	if name, _ := object.Object(); name == assets.DefaultStorage {
		uri = engine.ObjectScheme + defaultBucket + "/" + key
	}
	return uri, s.Load(extensions.HTTPFS)
}

// directPath gives the file behind an object of a folder storage, where reading
// it gives the same rows as the endpoint would.
func (s *session) directPath(object assets.Asset, uri string) (string, bool) {
	source, pinned := s.Objects.Pinned[object]
	if !pinned {
		source = object
	}
	name, key := source.Object()
	storage, err := s.Settings.Storage(name)
	// DuckDB would take a pattern in the folder's own path for a glob, and a=b for a partition.
	if err != nil || storage.Path == "" || strings.ContainsAny(storage.Path, globMarks+`=\`) || strings.Contains(key, `\`) {
		return "", false
	}
	if slices.ContainsFunc(strings.Split(key, "/"), func(part string) bool { return part == "" || part == "." || part == ".." }) {
		return "", false
	}
	if _, asked := object.Object(); pinned && (strings.ContainsAny(key, globMarks) || strings.Contains(asked+key, "=")) {
		return "", false
	}
	if !pinned && !s.isOpenToScripts(name, key) {
		return "", false
	}
	path := filepath.Join(storage.Path, filepath.FromSlash(key))
	s.spellings = append(s.spellings, path, uri, storage.Path+string(os.PathSeparator), assets.NewObject(name, "").String())
	return path, true
}

// isOpenToScripts is false for a key or a glob that may take in Millrace's own
// objects, or an object that must be read at a pinned version.
func (s *session) isOpenToScripts(storage, key string) bool {
	fixed := key
	if i := strings.IndexAny(key, globMarks); i >= 0 {
		fixed = key[:i]
		for object := range s.Objects.Pinned {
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

// openObjects sends every s3:// path outside the lakes to this run's endpoint,
// in place of the last run's.
func (s *session) openObjects() (err error) {
	if !s.Has(extensions.HTTPFS) {
		return nil
	}
	endpoint := "http://" + s.Objects.Endpoint
	if s.Objects.Endpoint == "" {
		if endpoint, err = s.RefuserURL(); err != nil {
			return err
		}
	}
	s.spellings = append(s.spellings,
		endpoint+"/"+defaultBucket+"/", engine.ObjectScheme+"/", endpoint+"/", engine.ObjectScheme, engine.ObjectScheme+defaultBucket+"/", engine.ObjectScheme+"/")
	secret := catalogs.S3Secret{
		Name:    "millrace_objects",
		Scope:   engine.ObjectScheme,
		Storage: settings.Storage{Endpoint: endpoint},
		Key:     aws.Credentials{AccessKeyID: cmp.Or(s.Objects.AccessKey, "none"), SecretAccessKey: "unchecked"},
	}
	return s.OrSpent(s.Exec(secret.CreateSQL()))
}
