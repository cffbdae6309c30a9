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
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// selectGlobObjects chooses the objects to read, and notes them in the write.
// It reports whether there is none that the table has not loaded already.
func (s *session) selectGlobObjects(ctx context.Context, target *instance.Lake, write *lake.Write) (loaded bool, err error) {
	if s.Managed.MaySkipQuery {
		if same, err := s.isMadeFromSameObjects(ctx, target, write.Table); err != nil {
			return false, err
		} else if same {
			return false, errNothingToLoad
		}
	}
	strategy := write.Strategy.Properties()
	write.Aliases, s.objects.Globs = slices.Clip(s.Managed.Aliases), map[assets.Asset]*rewrite.Selection{}
	wanted := func(engine.GlobObject) bool { return true }
	passedOver := 0
	if !write.Reloads() && (strategy.Appends && s.Managed.ReadsSome() || s.Managed.OnlyGlobs) {
		unloaded, begun, err := s.unloadedObjects(ctx, target, *write)
		if err != nil {
			return false, err
		}
		loaded, wanted = begun, func(object engine.GlobObject) bool {
			lacked := unloaded(object)
			if lacked && object.ViaInbox && begun {
				passedOver++
				return false
			}
			return lacked
		}
	}
	var emptied assets.Asset
	for _, glob := range s.Managed.Globs {
		chosen := slices.DeleteFunc(slices.Clone(glob.Objects), func(object engine.GlobObject) bool { return !wanted(object) })
		if len(chosen) > 0 && (!glob.Whole || !strategy.Appends) {
			loaded = false
		}
		switch {
		case len(chosen) > 0 && !glob.Whole:
			noteObjects(write, chosen)
		case !glob.Partial:
			// A glob with nothing new is read whole too, as something to look up in.
			continue
		case len(glob.Objects) == 0:
			emptied = glob.Pattern
		default:
			chosen = glob.Objects
		}
		s.objects.Globs[glob.Pattern] = &rewrite.Selection{}
		for _, object := range chosen {
			s.objects.Globs[glob.Pattern].Objects = append(s.objects.Globs[glob.Pattern].Objects, object.Asset)
		}
	}
	switch {
	case loaded && passedOver > 0:
		s.note(fmt.Sprintf("the table lacks %d of the objects, which load only from its inbox; if a restore discarded them, `pipeline replay` loads them again", passedOver))
		return false, errNothingToLoad
	case loaded || emptied.Kind == "":
		return loaded, nil
	case !replaces(s.Managed) && len(s.Managed.Globs) == 1:
		return false, errNothingToLoad
	}
	return false, diagnostic.ScriptError.Errorf("%s matches only objects that have not landed: temporary or unfinished files, or those of a run that neither set its state nor succeeded", emptied).
		WithFix("run the pipeline again once one has")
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

// unloadedObjects tells the objects of the globs that the table has not taken. begun says that it has taken any object at all.
func (s *session) unloadedObjects(ctx context.Context, target *instance.Lake, write lake.Write) (lacks func(engine.GlobObject) bool, begun bool, err error) {
	for _, glob := range s.Managed.Globs {
		for _, object := range glob.Objects {
			write.Objects = append(write.Objects, object.Equivalents()...)
		}
	}
	unloaded, begun, err := target.Writer().Unloaded(ctx, write)
	slices.Sort(unloaded)
	return func(object engine.GlobObject) bool {
		return !slices.ContainsFunc(object.Equivalents(), func(identity string) bool {
			_, found := slices.BinarySearch(unloaded, identity)
			return !found
		})
	}, begun, err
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
// If another strategy filled the table and named no object, it leaves out of the staged rows those that are there.
func (s *session) skipLoadedObjects(ctx context.Context, target *instance.Lake, write *lake.Write, tables string) error {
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
	if err != nil || begun {
		write.Loaded = len(unloaded) < len(check.Objects)
		return err
	}
	before, err := target.Catalog.PartitionRecord(ctx, write.Table, write.Partition)
	if err != nil || before.Shape.Strategy == "" || before.Shape.Strategy.Properties().Appends || write.Input == engine.SourcesInput {
		return err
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
	s.note("rows that the table has are left out, since the strategy that wrote them named no objects")
	return err
}
