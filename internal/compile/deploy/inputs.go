package deploy

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Inputs says how an append, key= or history loader reads keys and globs.
type Inputs struct {
	// Once are those that supply its rows, of which its table takes each object once. All others are read whole.
	Once []assets.Asset
	// Paired are keys that may supply rows as well as what they are joined to, so that one which comes alone cannot be loaded.
	Paired []assets.Asset
	// Joined holds the globs of Once that come later in a join, with their roles.
	Joined map[assets.Asset]filters.Role
	// TableLeads says that something other than a file comes first in the query, or in a branch of its union.
	TableLeads bool
	// OnlyLookups says that a followed table does, and that its versions are the inputs, whatever the files hold.
	OnlyLookups bool
	// Problem is set if taking each input once would repeat rows, or lose some.
	Problem *diagnostic.Diagnostic
}

// Follows reports whether something that the script reads triggers it.
func (s *Script) Follows(read assets.Asset) bool {
	return slices.ContainsFunc(s.Triggers, func(t assets.Asset) bool {
		return (t.IsPattern() || !read.IsPattern() || read.Kind != assets.Object) && t.Overlaps(read)
	})
}

func (s *Script) followsTables() bool {
	return slices.ContainsFunc(s.Reads, func(read assets.Asset) bool { return read.Kind != assets.Object && s.Follows(read) })
}

// InputsOf is the one rule for which of a loader's reads are inputs. In each branch of the query they are the followed globs that come first or
// are inner-joined, or else the files that come first. Where nothing that it follows gives rows, as under a macro, each followed glob is one.
// If that leaves none, the globs that lead the query are inputs, whatever starts the script.
func (d *Deployment) InputsOf(s *Script) Inputs {
	in, m := Inputs{Joined: map[assets.Asset]filters.Role{}}, s.Managed()
	followed := only(s.Reads, func(read assets.Asset) bool { return read.Kind == assets.Object && s.Follows(read) })
	if m == nil || m.Strategy.Properties().Replaces || !slices.ContainsFunc(s.Reads, func(read assets.Asset) bool { return read.Kind == assets.Object }) {
		return in
	}
	appends := m.Strategy.Properties().Appends && !s.ReadsOwnTable()
	sources := filters.FindSources(sqltext.WithPartition(d.Source(s), assets.PartitionToken))
	roles, branches := sources.Roles(), sources.Branches()
	if len(followed) == 0 {
		in.OnlyLookups = appends && s.followsTables() && len(s.Annotations.Events) == 0 && len(branches) > 0 &&
			!slices.ContainsFunc(branches, func(b filters.Branch) bool { return len(b.First) > 0 })
		in.takeLeadingGlobs(s, branches, d.Source(s))
		return in
	}
	for i := range branches {
		b := &branches[i]
		joined := only(followed, func(read assets.Asset) bool { return b.Later[read] >= filters.Joined })
		globs := only(joined, assets.Asset.IsPattern)
		in.TableLeads = in.TableLeads || len(b.First) == 0
		// What the script does not follow is looked up, wherever it stands.
		if len(joined) > 0 && len(globs) == 0 && !s.followsFirst(*b) {
			b.First = joined[:1]
		}
		// So is another program's key that comes before one which a script lands.
		if landed := only(joined, d.isLanded); appends && !s.Annotations.TriggerAll && len(landed) > 0 && len(globs) == 0 && len(b.First) == 1 && !b.First[0].IsPattern() && !d.isLanded(b.First[0]) {
			b.First = landed[:1]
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
	if len(in.Once) == 0 && !slices.ContainsFunc(followed, s.isGlob) && !slices.ContainsFunc(followed, func(read assets.Asset) bool { return roles[read] != filters.LookedUp }) {
		in.takeLeadingGlobs(s, branches, d.Source(s))
	}
	if !appends {
		return in
	}
	// An append takes a followed glob object by object, on whichever side of a join with a table it stands.
	if len(in.Once) == 0 {
		in.Once = only(followed, s.isGlob)
	}
	in.Problem, in.Paired = checkUnion(s, branches, in.Once), d.pairedKeys(s, branches)
	in.OnlyLookups = isSupplied && len(in.Once) == 0 &&
		!slices.ContainsFunc(followed, func(read assets.Asset) bool {
			return roles[read] != filters.LookedUp && !slices.Contains(in.Paired, read)
		})
	return in
}

// takeLeadingGlobs finds the inputs of a loader that follows no file which gives it rows. It finds none where something else may
// supply them, as an upload or a followed table, or where a batch must hold all the files, as under deletes=close or in a full join.
func (in *Inputs) takeLeadingGlobs(s *Script, branches []filters.Branch, source string) {
	if s.Managed().CloseDeletes || s.UsesTriggerEvents || slices.ContainsFunc(s.Params, func(p Param) bool { return p.Object }) {
		return
	}
	var once []assets.Asset
	joined := map[assets.Asset]filters.Role{}
	for _, b := range branches {
		first := only(s.Reads, func(read assets.Asset) bool { return slices.Contains(b.First, read) })
		// A setup statement or a macro may hide the script's only read. One that is put together from parts cannot be narrowed.
		if len(first) == 0 && len(branches) == 1 && len(b.Later) == 0 && len(s.Reads) == 1 && !s.Unversioned && strings.Contains(source, sqltext.QuoteString(s.Reads[0].String())) {
			first = s.Reads
		}
		if len(first) == 0 || b.JoinsOthers && (s.followsTables() || s.Unversioned) {
			return
		}
		once = append(once, first...)
		for _, glob := range only(s.Reads, s.isGlob) {
			if b.Later[glob] == filters.FullyJoined {
				return
			} else if b.Later[glob] == filters.Joined && slices.ContainsFunc(first, s.isGlob) {
				once, joined[glob] = append(once, glob), filters.Joined
			}
		}
	}
	if slices.ContainsFunc(once, s.isGlob) {
		in.Once, in.Joined, in.TableLeads, in.OnlyLookups = AssetSet(once), joined, false, false
	}
}

func only(all []assets.Asset, counts func(assets.Asset) bool) []assets.Asset {
	return slices.DeleteFunc(slices.Clone(all), func(asset assets.Asset) bool { return !counts(asset) })
}

// isGlob is false of a name that stands for one object in each of the script's partitions.
func (s *Script) isGlob(read assets.Asset) bool {
	return read.Kind == assets.Object && read.IsPattern() && (s.Annotations.Partitioned == nil || read.WithPartition("key").IsPattern())
}

func (s *Script) followsFirst(b filters.Branch) bool {
	return slices.ContainsFunc(b.First, s.Follows) || len(b.First) == 0 && s.followsTables()
}

// Lookups lists what a loader both reads and follows, and that is no input.
func (in Inputs) Lookups(s *Script) []assets.Asset {
	return only(s.Reads, func(read assets.Asset) bool { return s.Follows(read) && !slices.Contains(in.Once, read) })
}

// checkUnion refuses a branch of an append whose rows would come with every load.
func checkUnion(s *Script, branches []filters.Branch, inputs []assets.Asset) *diagnostic.Diagnostic {
	hasInput := func(b filters.Branch) bool {
		return slices.ContainsFunc(inputs, func(read assets.Asset) bool { return slices.Contains(b.First, read) || b.Later[read] >= filters.Joined })
	}
	i := slices.IndexFunc(branches, func(b filters.Branch) bool { return !hasInput(b) })
	if i < 0 || !slices.ContainsFunc(branches, hasInput) {
		return nil
	}
	return diagnostic.InvalidDefinition.Errorf("the rows of the branch at line %d would be appended again with each object of %s", branches[i].Line, inputs[0]).
		WithFile(s.File).WithLine(s.Managed().Line).WithFix("append the files to a table of their own and make the union in a replace, or use key=").WithoutRetry()
}

// pairedKeys lists the followed keys that an append joins to a followed key or table, where either side may be the one that supplies the rows.
func (d *Deployment) pairedKeys(s *Script, branches []filters.Branch) (paired []assets.Asset) {
	for _, b := range branches {
		first := only(b.First, s.Follows)
		later := only(s.Reads, func(read assets.Asset) bool {
			return b.Later[read] >= filters.Joined && s.Follows(read) && !slices.Contains(b.First, read)
		})
		switch {
		case !s.followsFirst(b), slices.ContainsFunc(slices.Concat(first, later), assets.Asset.IsPattern):
		case len(first) == 0 && slices.ContainsFunc(later, d.isLanded):
		case len(first) > 0 && d.isLanded(first[0]) && !s.Annotations.TriggerAll:
			paired = append(paired, only(later, d.isLanded)...)
		default:
			paired = append(paired, later...)
		}
	}
	return paired
}

// isLanded reports whether a script is known to write an object.
func (d *Deployment) isLanded(object assets.Asset) bool { return d.WriterOf(object) != nil }

// LoadsOnlyGlobs reports whether a loader takes its rows from globs, and only looks up any key that it follows.
func (d *Deployment) LoadsOnlyGlobs(s *Script) bool {
	inputs := d.InputsOf(s).Once
	return len(inputs) > 0 && len(only(inputs, s.isGlob)) == len(inputs) && !slices.ContainsFunc(s.Triggers, func(t assets.Asset) bool {
		return t.Kind == assets.Object && !t.IsPattern() && !slices.Contains(s.Reads, t)
	})
}
