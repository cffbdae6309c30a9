package session

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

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
	s.objects.Globs = map[assets.Asset]*rewrite.Selection{}
	for _, glob := range s.Managed.Globs {
		chosen := &rewrite.Selection{}
		for _, object := range glob.Objects {
			if !wanted(object) {
				continue
			}
			if chosen.Objects = append(chosen.Objects, object.Asset); appends {
				write.Objects = append(write.Objects, object.Identity())
			}
		}
		// A glob with nothing new is read whole, as something to look up in.
		if len(chosen.Objects) > 0 {
			s.objects.Globs[glob.Pattern], loaded = chosen, false
		}
	}
	return loaded, nil
}

// checkNarrowed refuses an append whose glob was not found in the text, since it would load every object again.
func (s *session) checkNarrowed() error {
	for pattern, chosen := range s.objects.Globs {
		if !chosen.Used && pattern.IsPattern() && s.Managed.Strategy.Properties().Appends {
			return diagnostic.ScriptError.Errorf("%s is put together from parts, so its new objects cannot be read alone", pattern).
				WithFix("write the URI as one string, in which {partition} may stand").WithoutRetry()
		}
	}
	return nil
}
