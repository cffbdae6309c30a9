package session

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// narrowing is the objects that are read in the place of a glob.
type narrowing struct {
	objects []assets.Asset
	used    bool
}

// narrowGlobs chooses the objects to read, and notes an append's in its write.
// It reports whether all have been loaded already.
func (s *session) narrowGlobs(ctx context.Context, target *instance.Lake, write *lake.Write) (loaded bool, err error) {
	appends := write.Strategy.Properties().Appends
	wanted := func(engine.GlobObject) bool { return true }
	if appends && !write.Repeats() && len(s.Managed.Globs) > 0 {
		all := *write
		for _, glob := range s.Managed.Globs {
			for _, object := range glob.Objects {
				all.Objects = append(all.Objects, object.Identity())
			}
		}
		list, begun, err := target.Writer().Unloaded(ctx, all)
		if err != nil {
			return false, err
		}
		slices.Sort(list)
		wanted = func(object engine.GlobObject) bool {
			_, unloaded := slices.BinarySearch(list, object.Identity())
			return unloaded && (!object.ViaInbox || !begun)
		}
		loaded = begun
	}
	s.narrowed = map[assets.Asset]*narrowing{}
	for _, glob := range s.Managed.Globs {
		chosen := &narrowing{}
		for _, object := range glob.Objects {
			if !wanted(object) {
				continue
			}
			if chosen.objects = append(chosen.objects, object.Asset); appends {
				write.Objects = append(write.Objects, object.Identity())
			}
		}
		// A glob with nothing new is read whole, as something to look up in.
		if len(chosen.objects) > 0 {
			s.narrowed[glob.Pattern], loaded = chosen, false
		}
	}
	return loaded, nil
}

// checkNarrowed refuses an append whose glob was not found in the text, since it would load every object again.
func (s *session) checkNarrowed() error {
	for pattern, chosen := range s.narrowed {
		if !chosen.used && pattern.IsPattern() && s.Managed.Strategy.Properties().Appends {
			return diagnostic.ScriptError.Errorf("%s is put together from parts, so its new objects cannot be read alone", pattern).
				WithFix("write the URI as one string, in which {partition} may stand").WithoutRetry()
		}
	}
	return nil
}

// filesFor gives the SQL that takes the place of the URI at token i.
func (s *session) filesFor(statement sqltext.Statement, i int, uri string, use objectUse) (string, error) {
	storage, key, _ := strings.Cut(strings.TrimPrefix(uri, engine.ObjectScheme), "/")
	uris := []string{uri}
	chosen := s.narrowed[assets.NewObject(storage, key)]
	if chosen != nil {
		uris, chosen.used = nil, true
		for _, object := range chosen.objects {
			uris = append(uris, object.String())
		}
	} else if s.Partition == nil && s.Managed != nil {
		// To a loader without partitions, the token stands for any of them.
		uris[0] = strings.ReplaceAll(uri, assets.PartitionToken, "*")
	}
	files := make([]string, len(uris))
	for n, uri := range uris {
		file, err := s.pathFor(uri, use)
		if err == nil && use != asPath && (chosen != nil || statement.Tokens[i].Kind == sqltext.Param) {
			file, err = s.literalPath(file, chosen == nil)
		}
		if err != nil {
			return "", err
		}
		files[n] = sqltext.QuoteString(file)
	}
	list, tokens := strings.Join(files, ", "), statement.Tokens
	switch {
	case len(files) == 1, tokens.At(enclosing(tokens, i)).Is("["):
		return list, nil
	case isTableName(tokens, i):
		return cmp.Or(intake.ReaderOf(uris[0]), "read_csv") + "([" + list + "])", nil
	}
	return "[" + list + "]", nil
}
