package deploy

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Inputs says how an append, key= or history loader reads keys and globs.
type Inputs struct {
	// Once are those that supply its rows, of which its table takes each object once. All others are read whole.
	Once []assets.Asset
	// Paired are keys whose versions come together with those of an input, so that one which comes alone cannot be loaded.
	Paired []assets.Asset
	// Joined holds the globs of Once that come later in a join, with their roles.
	Joined map[assets.Asset]filters.Role
	// TableLeads says that something other than a file comes first in the query, or in a branch of its union.
	TableLeads bool
	// OnlyLookups says that a followed table does, and that no followed file adds a row.
	OnlyLookups bool
	// Problem is set if taking each input once would repeat rows, or lose some.
	Problem *diagnostic.Diagnostic
}

// Follows reports whether something that the script reads triggers it.
func (s *Script) Follows(read assets.Asset) bool {
	return slices.ContainsFunc(s.Triggers, func(t assets.Asset) bool { return (t.IsPattern() || !read.IsPattern() || read.Kind != assets.Object) && t.Overlaps(read) })
}

func (s *Script) followsTables() bool {
	return slices.ContainsFunc(s.Reads, func(read assets.Asset) bool { return read.Kind != assets.Object && s.Follows(read) })
}

// InputsOf is the one rule for which of a loader's reads are inputs. In each branch of the query they are the followed globs that come first or
// are inner-joined, or else the files that come first. Where nothing that it follows gives rows, as under a macro, each followed glob is one.
func (d *Deployment) InputsOf(s *Script) Inputs {
	in, m := Inputs{Joined: map[assets.Asset]filters.Role{}}, s.Managed()
	followed := only(s.Reads, func(read assets.Asset) bool { return read.Kind == assets.Object && s.Follows(read) })
	if m == nil || m.Strategy.Properties().Replaces || len(followed) == 0 {
		return in
	}
	sources := filters.FindSources(sqltext.WithPartition(d.Source(s), assets.PartitionToken))
	roles, branches := sources.Roles(), sources.Branches()
	for i := range branches {
		b := &branches[i]
		joined := only(followed, func(read assets.Asset) bool { return b.Later[read] >= filters.Joined })
		globs := only(joined, assets.Asset.IsPattern)
		in.TableLeads = in.TableLeads || len(b.First) == 0
		// What the script does not follow is looked up, wherever it stands.
		if len(joined) > 0 && len(globs) == 0 && !s.followsFirst(*b) {
			b.First = joined[:1]
		}
		for _, glob := range globs {
			in.Joined[glob] = max(in.Joined[glob], b.Later[glob])
		}
		if in.Once = append(in.Once, globs...); len(globs) == 0 || slices.ContainsFunc(only(b.First, s.Follows), assets.Asset.IsPattern) {
			in.Once = append(in.Once, only(b.First, func(read assets.Asset) bool { return slices.Contains(s.Reads, read) })...)
		}
	}
	if !slices.ContainsFunc(in.Once, s.Follows) {
		in.Once = nil
	}
	isSupplied := len(in.Once) > 0 || in.TableLeads && s.followsTables()
	in.Once = AssetSet(in.Once, only(followed, func(read assets.Asset) bool {
		untraced := roles[read] == filters.Untraced
		return read.IsPattern() && (untraced || !isSupplied) || untraced && len(s.Reads) == 1 && !s.Unversioned
	}))
	// deletes=close closes the keys that a batch lacks, so no other file may be left out of it.
	if m.CloseDeletes && len(in.Once) > 1 {
		if in.Once = only(in.Once, assets.Asset.IsPattern); len(in.Once) > 1 {
			in.Once = nil
		}
	}
	switch lookups, globs := in.Lookups(s), only(in.Once, s.isGlob); {
	case m.Strategy.Properties().Appends && !s.ReadsOwnTable():
		in.OnlyLookups = isSupplied && !slices.ContainsFunc(followed, func(read assets.Asset) bool { return roles[read] != filters.LookedUp }) && len(in.Once) == 0
		if looked := only(followed, s.isGlob); in.OnlyLookups && len(looked) > 0 {
			in.refuseJoin(s, "a table", looked[0])
		}
		d.checkAppend(s, branches, &in)
	case m.Strategy.Properties().KeepsHistory && m.OrderBy == "" && !m.CloseDeletes && len(lookups) > 0 && len(globs) > 0:
		in.refuse(s, fmt.Sprintf("a change to %s would merge all the files again, and nothing says which row of a key is its latest", lookups[0]),
			fmt.Sprintf("add order_by=<column>, or follow only the files, as with `-- on %s`", globs[0]))
	}
	return in
}

func only(all []assets.Asset, counts func(assets.Asset) bool) []assets.Asset {
	return slices.DeleteFunc(slices.Clone(all), func(asset assets.Asset) bool { return !counts(asset) })
}

// isGlob is false of a name that stands for one object in each of the script's partitions.
func (s *Script) isGlob(read assets.Asset) bool {
	return read.IsPattern() && (s.Annotations.Partitioned == nil || read.WithPartition("key").IsPattern())
}

func (s *Script) followsFirst(b filters.Branch) bool {
	return slices.ContainsFunc(b.First, s.Follows) || len(b.First) == 0 && s.followsTables()
}

// Lookups lists what a loader both reads and follows, and that is no input.
func (in Inputs) Lookups(s *Script) []assets.Asset {
	return only(s.Reads, func(read assets.Asset) bool { return s.Follows(read) && !slices.Contains(in.Once, read) })
}

func (in *Inputs) refuse(s *Script, message, fix string) {
	in.Problem = diagnostic.InvalidDefinition.New(message).WithFile(s.File).WithLine(s.Managed().Line).WithFix(fix).WithoutRetry()
}

func (in *Inputs) refuseJoin(s *Script, first string, later assets.Asset) {
	in.refuse(s, fmt.Sprintf("it follows both %s and %s, and joins them, so a change to one would append the other's rows again", first, later),
		"name in an `on` line only the one whose rows are to be appended; for two keys that come together, add `-- trigger all`")
}

// checkAppend refuses a branch whose rows would come with every load, and a join of which either side may be the one that supplies the rows.
func (d *Deployment) checkAppend(s *Script, branches []filters.Branch, in *Inputs) {
	hasInput := func(b filters.Branch) bool {
		return slices.ContainsFunc(in.Once, func(read assets.Asset) bool { return slices.Contains(b.First, read) || b.Later[read] >= filters.Joined })
	}
	for _, b := range branches {
		if !hasInput(b) && slices.ContainsFunc(branches, hasInput) {
			in.refuse(s, fmt.Sprintf("the rows of the branch at line %d would be appended again with each object of %s", b.Line, in.Once[0]),
				"append the files to a table of their own and make the union in a replace, or use key=")
		}
		firstKey := slices.IndexFunc(b.First, s.Follows)
		if !s.followsFirst(b) || firstKey >= 0 && b.First[firstKey].IsPattern() {
			continue
		}
		for _, later := range s.Reads {
			if b.Later[later] < filters.Joined || !s.Follows(later) || slices.Contains(b.First, later) {
				continue
			}
			first, writers := "a table", []string(nil)
			if firstKey >= 0 {
				first, writers = b.First[firstKey].String(), d.writersOf(b.First[firstKey])
			}
			switch others := d.writersOf(later); {
			case later.IsPattern():
			case firstKey >= 0 && (s.Annotations.TriggerAll || slices.ContainsFunc(others, func(path string) bool { return slices.Contains(writers, path) })):
				in.Paired = append(in.Paired, later)
				continue
			case firstKey < 0 && len(others) > 0, len(writers) > 0 && len(others) == 0:
				continue // What a script lands supplies the rows.
			}
			in.refuseJoin(s, first, later)
		}
	}
}

func (d *Deployment) writersOf(object assets.Asset) (paths []string) {
	for path, s := range d.Scripts {
		if slices.ContainsFunc(s.Writes, object.Overlaps) {
			paths = append(paths, path)
		}
	}
	return paths
}
