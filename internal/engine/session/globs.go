package session

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// objectChoice is what a write does about its globs, other than load the objects that it has selected.
type objectChoice struct {
	// loaded says that the table has them all. With noRows the write is made all the same, without the query's rows.
	loaded, noRows bool
	// undated is as in takenObjects.
	undated bool
	order   *engine.LoadOrder
}

// selectGlobObjects chooses the objects to read, and notes them in the write.
func (s *session) selectGlobObjects(ctx context.Context, target *instance.Lake, write *lake.Write) (choice objectChoice, err error) {
	m := s.Managed
	if m.MaySkipQuery {
		if same, err := s.isMadeFromSameObjects(ctx, target, write.Table); err != nil {
			return choice, err
		} else if same {
			return choice, errNothingToLoad
		}
	}
	write.Aliases, s.objects.Globs = slices.Clip(m.Aliases), map[assets.Asset]*rewrite.Selection{}
	taken, err := s.takenObjects(ctx, target, *write)
	if err != nil {
		return choice, err
	}
	if m.MayBeDropped && m.Shadow == nil && !taken.begun {
		if dropped, err := target.Catalog.WasDropped(ctx, write.Table, write.Partition); err != nil {
			return choice, err
		} else if dropped {
			return objectChoice{order: &engine.LoadOrder{Dropped: true}}, nil
		}
	}
	if m.InOrder {
		order := s.loadOrder(taken)
		if order.NeedsListing || order.Again || len(order.Objects) > 1 {
			return objectChoice{order: &order}, nil
		}
	}
	write.Aliases = append(write.Aliases, taken.unnamed(m.Globs)...)
	choice.undated = taken.undated
	chosen, supplies := s.newObjects(taken)
	unread, joined := s.narrowQuery(supplies)
	if len(chosen) == 0 && taken.begun {
		if m.InOrder && !slices.ContainsFunc(m.Globs, func(glob engine.Glob) bool { return !glob.Whole && len(glob.Objects) == 0 }) {
			choice.noRows, err = s.hasOtherProvenance(ctx, target, *write)
		}
		if err != nil {
			return choice, err
		} else if !choice.noRows {
			return s.nothingNew(taken)
		}
	}
	var emptied assets.Asset
	for _, glob := range m.Globs {
		objects := chosen[glob.Pattern]
		switch {
		case len(objects) > 0:
			noteObjects(write, objects)
		case !glob.Whole && len(glob.Objects) > 0 && (unread[glob.Pattern] || choice.noRows):
			objects = []engine.GlobObject{sampleOf(glob.Objects, taken)}
		case supplies[glob.Pattern] == filters.Spent && m.JoinsGlobs && joined[glob.Pattern] && len(glob.Objects) > 0:
			// An object that no run is coming for is joined in this write, and so is taken by it.
			objects = joinable(glob, taken)
			for _, object := range objects {
				if !taken.has(object) {
					write.Aliases = append(write.Aliases, object.Identities()...)
				}
			}
		case !glob.Partial:
			continue
		case len(glob.Objects) == 0:
			emptied = glob.Pattern
		default:
			objects = glob.Objects
		}
		selection := &rewrite.Selection{Used: unread[glob.Pattern]}
		for _, object := range objects {
			selection.Objects = append(selection.Objects, object.Asset)
		}
		s.objects.Globs[glob.Pattern] = selection
	}
	if m.Unfinished {
		write.Aliases = nil
	}
	switch {
	case emptied.Kind == "":
		return choice, nil
	case !replaces(m) && len(m.Globs) == 1:
		return choice, errNothingToLoad
	}
	return choice, diagnostic.ScriptError.Errorf("%s matches only objects that have not landed: temporary or unfinished files, or those of a run that neither set its state nor succeeded", emptied).
		WithFix("run the pipeline again once one has")
}

// nothingNew ends a write that has no object to load. It calls the input loaded only if the table lacks none.
func (s *session) nothingNew(taken takenObjects) (objectChoice, error) {
	passedOver, unpaired := 0, assets.Asset{}
	for _, glob := range s.Managed.Globs {
		for _, object := range glob.Objects {
			switch {
			case taken.has(object):
			case glob.Paired && object.Given:
				unpaired = object.Asset
			case !glob.Whole && !glob.Waits && !object.Waits:
				passedOver++
			}
		}
	}
	if unpaired.Kind != "" && passedOver == 0 {
		return objectChoice{}, unpairedError(unpaired)
	}
	// Another step of a join may load them.
	if passedOver == 0 || s.Managed.JoinsGlobs {
		return objectChoice{loaded: true}, nil
	}
	s.note(fmt.Sprintf("the table lacks %d of the objects, which load only from its inbox; if a restore discarded them, `pipeline replay` loads them again", passedOver))
	return objectChoice{}, errNothingToLoad
}

func unpairedError(key assets.Asset) error {
	return diagnostic.ScriptError.Errorf("%s has come alone, and what it is joined to has been appended already", key).
		WithFix("name in an `on` line only the one whose rows are to be appended, or send the other and retry the run").WithoutRetry()
}

// checkPaired refuses a new version of a key that is joined to tables whose rows have been appended.
func (s *session) checkPaired(ctx context.Context, target *instance.Lake, write lake.Write) error {
	for _, glob := range s.Managed.Globs {
		if !glob.Paired || !glob.Objects[0].Given {
			continue
		}
		write.Objects = glob.Objects[0].Equivalents()
		if lacking, _, err := target.Writer().Unloaded(ctx, write); err != nil {
			return err
		} else if len(lacking) == len(write.Objects) {
			return unpairedError(glob.Pattern)
		}
	}
	return nil
}

// newObjects gives the objects to load of each input that has any, and the supply of every input.
func (s *session) newObjects(taken takenObjects) (map[assets.Asset][]engine.GlobObject, map[assets.Asset]filters.Supply) {
	chosen, supplies := map[assets.Asset][]engine.GlobObject{}, map[assets.Asset]filters.Supply{}
	for _, glob := range s.Managed.Globs {
		switch wanted := slices.DeleteFunc(slices.Clone(glob.Objects), func(object engine.GlobObject) bool { return !taken.wants(object) }); {
		case glob.Whole:
		case !glob.Waits && len(wanted) > 0:
			chosen[glob.Pattern], supplies[glob.Pattern] = wanted, filters.New
		case s.Managed.JoinsGlobs && len(glob.Objects) > 0 && len(joinable(glob, taken)) == 0:
			supplies[glob.Pattern] = filters.Empty
		default:
			supplies[glob.Pattern] = filters.Spent
		}
	}
	return chosen, supplies
}

// joinable leaves out the objects that a later write joins to what this one loads.
func joinable(glob engine.Glob, taken takenObjects) []engine.GlobObject {
	return slices.DeleteFunc(slices.Clone(glob.Objects), func(object engine.GlobObject) bool { return object.Queued && taken.begun && !taken.has(object) })
}

// sampleOf gives the one object that is read for a glob's columns alone. One that has been loaded is known to be good.
func sampleOf(objects []engine.GlobObject, taken takenObjects) engine.GlobObject {
	if good := slices.DeleteFunc(slices.Clone(objects), func(object engine.GlobObject) bool { return !taken.has(object) }); len(good) > 0 {
		objects = good
	}
	return slices.MaxFunc(objects, func(a, b engine.GlobObject) int { return a.At.Compare(b.At) })
}

// narrowQuery takes the rows of the inputs that have nothing new out of the script's unions and lists. It gives the inputs
// that are then unread, and those that are still joined.
func (s *session) narrowQuery(supplies map[assets.Asset]filters.Supply) (unread, joined map[assets.Asset]bool) {
	if len(supplies) == 0 {
		return nil, nil
	}
	sources := filters.FindSources(s.SQL)
	before := sources.Roles()
	edits, after := sources.Narrow(supplies)
	s.SQL, unread, joined = sqltext.Apply(s.SQL, edits), map[assets.Asset]bool{}, map[assets.Asset]bool{}
	for input := range supplies {
		unread[input], joined[input] = before[input] != filters.Untraced && after[input] == filters.Untraced, after[input] > filters.LookedUp
	}
	return unread, joined
}

// isMadeFromSameObjects reports whether the table has the provenance that this write would give it, and nothing has written it since.
func (s *session) isMadeFromSameObjects(ctx context.Context, target *instance.Lake, table lake.Table) (bool, error) {
	made, err := target.Catalog.ProvenanceAt(ctx, table, math.MaxInt64)
	next := s.Managed.Provenance
	if err != nil || made.Script != next.Script || len(made.Objects) != len(next.Objects) || len(made.Tables) > 0 {
		return false, err
	}
	changes, err := target.Catalog.LastChanges(ctx)
	now := provenance.Present{
		Definition: next.Definition, Arguments: []string{next.Arguments}, Shape: next.Shape, Objects: next.Objects, LastChange: map[assets.Asset]int64{},
	}
	lakeName, _, _ := s.Managed.Target.Table()
	for _, change := range changes {
		changed := engine.TableAsset(lakeName, change.Table)
		now.LastChange[changed] = max(now.LastChange[changed], change.Snapshot)
	}
	d := provenance.Compare(s.Managed.Target, made, now)
	return err == nil && !d.Definition && !d.Arguments && !d.Shape && !d.Overwritten && len(d.Inputs) == 0, err
}

// noteObjects has an append refuse an object that another run loads first.
func noteObjects(write *lake.Write, objects []engine.GlobObject) {
	for _, object := range objects {
		identities := object.Identities()
		if write.Strategy.Properties().Appends {
			write.Objects, identities = append(write.Objects, identities[0]), identities[1:]
		}
		write.Aliases = append(write.Aliases, identities...)
	}
}

// checkSelectionsUsed refuses an append whose glob was not found in the text, since it would load every object again.
func (s *session) checkSelectionsUsed() error {
	for pattern, chosen := range s.objects.Globs {
		if !chosen.Used && pattern.IsPattern() && s.Managed.Strategy.Properties().Appends {
			return diagnostic.ScriptError.Errorf("%s is put together from parts, so its new objects cannot be read alone", pattern).
				WithFix("write the URI as one string, in which {partition} may stand").WithoutRetry()
		}
	}
	return nil
}

// skipLoadedObjects marks an append as loaded if its table has taken its input under another name. tables identifies the tables that the query read.
// If another strategy filled the table and named no object, or if undated is set, it leaves out of the staged rows those that are there.
func (s *session) skipLoadedObjects(ctx context.Context, target *instance.Lake, write *lake.Write, tables string, undated bool) error {
	check := *write
	check.Objects = nil
	for _, name := range s.Managed.Equivalents {
		check.Objects = append(check.Objects, name+tables)
	}
	write.Aliases = append(write.Aliases, check.Objects...)
	if !write.Strategy.Properties().Appends || write.Reloads() || write.Loaded || len(write.Objects)+len(write.Aliases) == 0 {
		return nil
	}
	unloaded, begun, err := target.Writer().Unloaded(ctx, check)
	if write.Loaded = len(unloaded) < len(check.Objects); err == nil && !begun && s.Managed.TablesAlone {
		// A table of release 0.1 names its inputs only in its receipts.
		write.Loaded, err = target.Catalog.HasLoadedTables(ctx, write.Table, write.Partition, tables)
	}
	switch {
	case err == nil && write.Loaded && !s.Managed.ReadsSome():
		return s.checkPaired(ctx, target, *write)
	case err != nil || begun:
		return err
	}
	before, err := target.Catalog.PartitionRecord(ctx, write.Table, write.Partition)
	if before.Upload != "" {
		write.Aliases = append(write.Aliases, before.Upload)
	}
	if err != nil || write.Input == engine.SourcesInput {
		return err
	}
	if (before.Shape.Strategy == "" || before.Shape.Strategy.Properties().Appends) && !undated {
		return nil
	}
	return s.removeRowsInTable(ctx, sqltext.QuoteName(target.Alias, write.Table.Schema, write.Table.Name), write.Partition)
}

func (s *session) removeRowsInTable(ctx context.Context, table, partition string) error {
	columns, err := s.files.describe(ctx, stagingTable)
	if err != nil {
		return err
	}
	var values []string
	for _, column := range columns {
		values = append(values, fmt.Sprintf("TRY_CAST(%s AS %s)", sqltext.QuoteName(column.Name), column.Type))
	}
	if partition != "" {
		table += fmt.Sprintf(" WHERE %s = %s", sqltext.QuoteName(catalog.PartitionColumn), sqltext.QuoteString(partition))
	}
	err = catalog.RetryOnBusy(ctx, func() error {
		_, err := s.conn.ExecContext(ctx, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS FROM %[1]s EXCEPT ALL SELECT %s FROM %s", stagingTable, strings.Join(values, ", "), table))
		return err
	})
	if isDuckDBError(err, duckdb.ErrorTypeBinder) {
		return nil // The table lacks a column, so its rows are others.
	}
	s.note("rows that the table has are left out, since the writes that added them named no objects")
	return err
}
