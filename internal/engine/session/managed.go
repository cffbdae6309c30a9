package session

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/engine/confine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// stagingTable holds a managed query's rows between its one evaluation and their write.
const stagingTable = "_millrace_staged"

// runManaged stages the script's query, and has the lake write the rows.
func (s *session) runManaged(ctx context.Context) (engine.Result, error) {
	if _, err := sqltext.SplitManaged(s.SQL); err != nil {
		return engine.Result{}, err
	}
	if s.ReadOnly {
		return engine.Result{}, confine.ReadOnlyRefusal()
	}
	lakeName, schema, table := s.Managed.Target.Table()
	if s.Managed.Target.Kind != assets.Lake || table == "" {
		return engine.Result{}, diagnostic.ScriptError.Errorf("%s is not a table of a lake", s.Managed.Target).WithFix("materialize ducklake://<lake>/<table>")
	}
	target, err := s.databases.open(lakeName)
	if err != nil {
		return engine.Result{}, err
	}
	write := lake.Write{
		Origin: s.origin(), Table: lake.Table{Schema: schema, Name: table}, Partition: s.partitionKey(), Staged: stagingTable,
		Strategy: s.Managed.Strategy, Keys: s.Managed.Keys, Rules: s.Managed.Rules, Input: s.Managed.Input, Versions: s.Managed.Versions,
		Quarantine: s.newQuarantine(),
	}
	if e := s.Events; e != nil && e.Changes && len(e.Batches) > 1 && write.Strategy.Properties().Keyed && s.Managed.Shadow == nil {
		// A blocked mirror is tried again with later batches, for which no receipt of an earlier attempt may stand.
		write.Input = "run:" + s.RunID + " " + e.Batches[len(e.Batches)-1].Identity()
	}
	if s.Fault == faults.NoReceiptCheck {
		write.Input, s.Managed.Equivalents = rand.Text(), nil // No receipt names it.
	}
	switch shadow := s.Managed.Shadow; {
	case s.Managed.Target.IsForEachTable():
		return s.writeEachTable(ctx, target, write)
	case s.Managed.Grouped:
		return s.writeGroup(ctx, target, &write)
	case shadow == nil:
		return s.writeQuery(ctx, target, &write)
	case shadow.Publish:
		return s.publishShadow(ctx, target, write)
	}
	return s.loadPage(ctx, write)
}

// writeQuery completes the write with what the query reads, and makes it in the given lake.
func (s *session) writeQuery(ctx context.Context, target *instance.Lake, write *lake.Write) (engine.Result, error) {
	// An earlier attempt may have committed, and its source need not be there any more.
	if s.Attempt > 1 && !s.Managed.InputSnapshots {
		if outcome, done, err := target.Writer().Written(ctx, s.conn, *write); err != nil || done {
			return s.finishWrite(s.Managed.Target, outcome, nil, err)
		}
	}
	if err := s.redirectOwnTable(ctx, target, write.Table); err != nil {
		return engine.Result{}, err
	}
	if s.Events != nil && s.Events.Changes && write.Strategy.Properties().Keyed {
		return s.writeMirror(ctx, target, write)
	}
	choice, err := s.selectGlobObjects(ctx, target, write)
	if choice.order != nil {
		return engine.Result{Order: choice.order}, nil
	}
	var body sqltext.Managed
	if err == nil {
		body, err = sqltext.SplitManaged(s.SQL)
	}
	defer os.RemoveAll(s.partsDir())
	loaded := choice.loaded
	if err == nil && !loaded {
		loaded, err = s.planEvents(ctx, target.Writer(), body.Query, write)
	}
	if err != nil && !errors.Is(err, errNothingToLoad) {
		return engine.Result{}, err
	} else if err != nil || loaded {
		outcome, err := target.Writer().Unchanged(ctx, s.conn, *write)
		outcome.AlreadyLoaded = loaded
		return s.finishWrite(s.Managed.Target, outcome, nil, err)
	}
	s.files.targets = &fileTargets{session: s, lake: target, table: write.Table, body: body}
	s.beginRefresh(target)
	read, err := s.stage(ctx, body, s.stageQuery)
	if err = s.orRebuild(ctx, err); err == nil && choice.noRows {
		write.CloseDeletes = false
		_, err = s.conn.ExecContext(ctx, "DELETE FROM "+stagingTable)
	}
	if err == nil {
		err = s.fitEmptyBatch(ctx, body, write, choice.noRows)
	}
	if err == nil {
		err = s.keepColumns(ctx, body.Query)
	}
	if err = s.addBadRows(ctx, write, body.Query, err); errors.Is(err, errNothingToLoad) {
		outcome, err := target.Writer().Unchanged(ctx, s.conn, *write)
		return s.finishWrite(s.Managed.Target, outcome, nil, err)
	} else if err != nil {
		return engine.Result{}, err
	}
	write.Versions, write.Streams = write.Versions+read.versions, s.streams
	write.Provenance = s.provenanceAt(read.snapshots)
	s.describeRefresh(write, body.Query)
	if err := s.files.targets.describeWrite(ctx, write); err != nil {
		return engine.Result{}, err
	}
	write.LoadedBefore = func(ctx context.Context) (bool, error) { return s.loadedBeforeAppending(ctx, target, *write) }
	if err := s.skipLoadedObjects(ctx, target, write, read.versions, choice.undated); err != nil {
		return engine.Result{}, err
	}
	if write.Tests, err = s.prepareTests(ctx); err != nil {
		return engine.Result{}, err
	}
	s.referToOwnTable(target, write)
	defer s.spareCore()()
	outcome, err := target.Writer().Write(ctx, s.conn, *write)
	if errors.Is(err, lake.ErrSliceOutdated) {
		return engine.Result{}, s.orRebuild(ctx, err)
	} else if err != nil && outcome.Tests == nil {
		err = s.failureIn(body.Query, err)
	}
	return s.finishWrite(s.Managed.Target, outcome, read.snapshots, err)
}

// provenanceAt completes the write's provenance with the snapshots that its query saw.
func (s *session) provenanceAt(snapshots map[string]int64) *provenance.Record {
	if s.Managed.Provenance == nil {
		return nil
	}
	record := *s.Managed.Provenance
	record.Tables = map[assets.Asset]int64{}
	for _, input := range slices.Concat(s.Managed.Reads, s.Managed.Follows, s.beyondViews) {
		name, _, _ := input.Table()
		if snapshot, read := snapshots[name]; read && input.Kind == assets.Lake && !s.isOwnTable(input) {
			record.Tables[input] = snapshot
		}
	}
	return &record
}

// planEvents fits the write to the trigger's batches or its one record, and reports whether the table has loaded all of that.
func (s *session) planEvents(ctx context.Context, target *lake.Lake, query sqltext.Statement, write *lake.Write) (loaded bool, err error) {
	if s.Events == nil || len(s.Events.Batches) == 0 {
		return batches.PositionLoaded(ctx, target, write, s.Managed.Position)
	}
	if s.Events.Changes {
		s.Events.SetDestination(batches.NewDestination(target, write, query))
	}
	skipped, err := s.Events.SkipLoaded(ctx, target, write, s.partsDir())
	s.noteSkipped(skipped)
	return len(s.Events.Batches) == 0, err
}

// partsDir holds the files that are made of a run's batches.
func (s *session) partsDir() string { return filepath.Join(s.Config.Dir, "spill", "narrowed") }

func (s *session) noteSkipped(records int) {
	if records > 0 {
		s.note(fmt.Sprintf("records left out because the table takes each position once: %d", records))
	}
}

// inputs says what a managed query saw of the lakes.
type inputs struct {
	// snapshots has an entry for each lake that the script names.
	snapshots map[string]int64
	// versions identifies the tables read, if that is wanted.
	versions string
}

// stage runs the setup, and then stageQuery, in one transaction, so that all their reads
// of a lake see one snapshot.
func (s *session) stage(ctx context.Context, body sqltext.Managed, stageQuery func(context.Context, sqltext.Statement, map[string]int64) error) (read inputs, err error) {
	body = s.withOwnMacros(body)
	if err := s.prepare(ctx, append(slices.Clone(body.Setup), body.Query)); err != nil {
		return read, err
	}
	if err := s.checkSelectionsUsed(); err != nil {
		return read, engine.AtLine(body.Query.Line, err)
	}
	steps, err := s.attachFirst(ctx, stepsOf(body.Setup))
	if err == nil {
		err = s.defineOwnTable(ctx, steps, body.Query)
	}
	if err != nil {
		return read, err
	}
	tracked, err := s.trackedReads()
	if err == nil {
		s.beyondViews, err = s.followViews(ctx)
	}
	if err != nil {
		return read, err
	}
	evaluate := func(ctx context.Context) error {
		if err := s.executeAll(ctx, steps); err != nil {
			return err
		}
		return stageQuery(ctx, body.Query, read.snapshots)
	}
	err = s.stageGoodRows(ctx, evaluate, func(ctx context.Context) (err error) {
		if read.snapshots, err = s.databases.pinSnapshots(ctx); err != nil {
			return err
		}
		if read.versions, err = s.versionsOf(ctx, tracked); err != nil {
			return err
		}
		return evaluate(ctx)
	})
	if err = s.orNothingToLoad(body, err); err != nil && !errors.Is(err, errNothingToLoad) && s.group == nil {
		failure := engine.AsFailure(s.failureIn(body.Query, err))
		failure.Record = s.Events.FailingRecord(ctx, s.conn, evaluate)
		return read, failure
	}
	return read, err
}

func stepsOf(statements []sqltext.Statement) []step {
	steps := make([]step, len(statements))
	for i, statement := range statements {
		steps[i].Statement = statement
	}
	return steps
}

func (s *session) stageQuery(ctx context.Context, query sqltext.Statement, snapshots map[string]int64) error {
	text, values, err := s.queryToStage(ctx, query, snapshots)
	if err == nil {
		err = s.checkGroup(ctx, text)
	}
	if err != nil {
		return err
	}
	kind := "TABLE"
	if s.streams = len(values) == 0 && s.mayStream(); s.streams {
		kind = "VIEW"
	}
	_, err = s.conn.ExecContext(ctx, "CREATE TEMP "+kind+" "+stagingTable+" AS "+text, values...)
	return err
}

// trackedReads gives the lake tables whose versions are part of the input, and attaches their lakes.
func (s *session) trackedReads() (tables []assets.Asset, err error) {
	for _, read := range s.Managed.Reads {
		if s.Managed.InputSnapshots && read.Kind == assets.Lake {
			name, _, _ := read.Table()
			if _, err := s.databases.open(name); err != nil {
				return nil, err
			}
			tables = append(tables, read)
		}
	}
	return tables, nil
}

func (s *session) versionsOf(ctx context.Context, tables []assets.Asset) (string, error) {
	byFirstName := map[assets.Asset]int64{}
	for _, table := range tables {
		name, _, _ := table.Table()
		l, err := s.databases.open(name)
		if err != nil {
			return "", err
		}
		snapshot, err := l.Snapshot(ctx, s.conn)
		if err != nil {
			return "", err
		}
		first, version, err := l.Catalog.FirstNameAndVersion(ctx, tableOf(table), s.partitionKey(), snapshot)
		// A script that reads nothing else has only its own writes for input.
		if err == nil && s.isOwnTable(table) && slices.ContainsFunc(s.Managed.Reads, func(read assets.Asset) bool { return !s.isOwnTable(read) }) {
			version, err = s.ownVersion(ctx, l)
		}
		if err != nil {
			return "", err
		}
		byFirstName[engine.TableAsset(name, first)] = version
	}
	var versions []string
	for _, table := range slices.SortedFunc(maps.Keys(byFirstName), assets.Compare) {
		versions = append(versions, fmt.Sprintf("%s@%d", table.Path, byFirstName[table]))
	}
	return strings.Join(versions, ","), nil
}

const (
	// manyChanges is the size of a batch of changes from which its write spills to disk. Only one transaction, or a copy, is ever larger.
	manyChanges = 64 << 20
	// largestBacklog is that for several batches. Only a blocked mirror is given more at once.
	largestBacklog = 5 * manyChanges
)

func loadsManyChanges(r engine.Request) bool {
	if r.Managed == nil || r.Events == nil || !r.Events.Changes {
		return false
	}
	var size int64
	for _, b := range r.Events.Batches {
		for _, file := range b.Files {
			// DuckDB says what is wrong with a file that cannot be read.
			if info, err := os.Stat(file); err == nil {
				size += info.Size()
			}
		}
	}
	if len(r.Events.Batches) > 1 {
		return size > largestBacklog
	}
	return size > manyChanges
}

// runWithLowMemory keeps the engine's memory from growing with the source's transactions, by giving the write as little as one
// thread needs. Rows that are too wide for that get twice as much at each try, since a managed write is safe to repeat.
func runWithLowMemory(ctx context.Context, duck *instance.Instance, request engine.Request, announce func([]engine.Commit)) (engine.Result, error) {
	limit := func(memory int64, threads int) error {
		return duck.DiscardOnError(duck.Exec(fmt.Sprintf("SET threads = %d", threads), fmt.Sprintf("SET memory_limit = '%dB'", memory)))
	}
	for memory := int64(instance.ThreadMemory); memory < duck.Limits.Memory; memory *= 2 {
		if err := limit(memory, 1); err != nil {
			return engine.Result{}, err
		}
		try := request
		try.Events = &batches.Events{Changes: true, Written: request.Events.Written, Batches: slices.Clone(request.Events.Batches)}
		result, err := runSession(ctx, duck, try, announce)
		if limit(duck.Limits.Memory, duck.Limits.Threads) != nil || err == nil || !duckerr.OutOfMemory.In(err.Error()) {
			return result, err
		}
	}
	return runSession(ctx, duck, request, announce)
}
