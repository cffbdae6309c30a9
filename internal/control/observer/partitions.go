package observer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/changes"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// MaxReruns bounds the partitions that one change runs unasked.
const MaxReruns = 100

const (
	// scanMinutes bounds the reading of one table's changed rows for one script. Runs and commands wait for it.
	scanMinutes = 5
	scanLimit   = scanMinutes * time.Minute
)

// ownRows is how a partition picks its rows from its own table.
var ownRows = []filters.Step{{Conditions: []string{catalog.PartitionColumn + " = " + assets.PartitionToken}}}

// Engines runs requests in DuckDB.
type Engines interface {
	Run(ctx context.Context, request engine.Request) (engine.Result, error)
}

// Scanner finds the partitions that the changes to their inputs touch.
type Scanner struct {
	Lakes      *ownership.Lakes
	Engines    Engines
	History    *history.History
	Deployment *deploy.Deployment
	// Chains must be read before Tables, so that no commit up to the newest snapshot is missing from those.
	Chains map[string]catalog.Chain
	Tables Tables
	Now    time.Time
}

// ReadChains gives the oldest and the newest snapshot of each lake that exists.
func ReadChains(ctx context.Context, lakes *ownership.Lakes) (map[string]catalog.Chain, error) {
	chains := map[string]catalog.Chain{}
	for _, name := range lakes.Names() {
		err := lakes.ReadCatalog(ctx, name, func(c *catalog.Catalog) (err error) {
			chains[name], err = c.Chain(ctx, nil)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return chains, nil
}

// scriptScan is the scan of one script.
type scriptScan struct {
	Scanner
	planner.Scan
	script *deploy.Script
	// made has each partition that the table holds. One that version 0.1 made has an empty record.
	made map[string]provenance.Stored
}

// Scan looks at each table that a script reads, and at its own.
func (s Scanner) Scan(ctx context.Context, scan planner.Scan) (events.ScannedNode, error) {
	found := events.ScannedNode{Script: scan.Script, Tables: map[assets.Asset]events.ScannedTable{}, Present: true}
	script := s.Deployment.Scripts[scan.Script]
	if script == nil || len(script.ScannedTables()) == 0 {
		return found, nil
	}
	sc := &scriptScan{Scanner: s, Scan: scan, script: script}
	if err := sc.findMade(ctx); err != nil || len(sc.made) == 0 {
		return found, err
	}
	found.Present = false
	for _, table := range script.ScannedTables() {
		before := scan.Progress[table]
		next, anyPartition, err := sc.scanTable(ctx, table, before)
		if err != nil {
			return found, err
		}
		if anyPartition && slices.Contains(script.Triggers, table) && !script.Annotations.Partitioned.IsDynamic() {
			found.Present = true
		}
		if next.Through != before.Through || next.All != before.All || next.Failed != before.Failed || len(next.Rerun)+len(next.Stale)+len(next.Mended) > 0 {
			found.Tables[table] = next
		}
	}
	return found, nil
}

func (s *scriptScan) findMade(ctx context.Context) error {
	target, p := s.script.Managed().Target, s.script.Annotations.Partitioned
	s.made = map[string]provenance.Stored{}
	ran, err := s.History.Partitions(ctx, s.Script)
	for key, partition := range ran {
		if _, exists := s.Tables.LastChange[target]; partition.Status == jobs.StatusSucceeded && (exists || target.IsPattern()) {
			s.made[key] = provenance.Stored{}
		}
	}
	maps.Copy(s.made, s.Tables.MadeAs(target))
	maps.DeleteFunc(s.made, func(key string, _ provenance.Stored) bool { return p.CheckKey(key) != nil })
	return err
}

func (s *scriptScan) seen(key string, table assets.Asset) int64 {
	return s.made[key].Seen(s.script.Managed().Target, table)
}

// scanTable also reports whether the table has changed in a way that may affect any partition.
func (s *scriptScan) scanTable(ctx context.Context, table assets.Asset, before events.TableProgress) (next events.ScannedTable, anyPartition bool, err error) {
	lake, schema, name := table.Table()
	chain := s.Chains[lake]
	next.TableProgress = events.TableProgress{Through: chain.Newest.ID, Whole: before.Whole, All: before.All, Stale: map[string]events.Unread{}}
	s.review(&next, table, before.Stale)
	scan := changes.Scan{Lake: lake, Range: changes.Range{
		Table: catalog.Table{Schema: schema, Name: name}, After: s.start(table, before, chain.Newest.ID), Through: chain.Newest.ID, EachCommit: s.Busy,
	}}
	last := min(s.Tables.LastChange[table], scan.Through)
	if last <= scan.After {
		return next, false, nil
	}
	touched, err := s.findTouched(ctx, table, scan)
	switch {
	case ctx.Err() != nil:
		return next, false, ctx.Err()
	case err != nil:
		next.Through, next.Failed = scan.After, events.Unread{Snapshot: last, Cause: "its changes cannot be read: " + diagnostic.OneLine(err.Error())}
		if last <= before.Failed.Snapshot {
			return next, false, nil
		}
		// The present period runs once for each change, so that a scan which keeps failing does not halt the table.
		s.decide(&next, table, changes.Touched{Unknown: next.Failed.Cause}, last)
		return next, true, nil
	case touched.Unknown != "":
		next.All = events.Unread{Snapshot: last, Cause: touched.Unknown}
	}
	next.Whole, anyPartition = touched.Whole, touched.Whole || touched.Unknown != ""
	s.decide(&next, table, touched, last)
	return next, anyPartition, nil
}

// review finds the stale partitions that have been made again, and those that a new deletes= settles.
func (s *scriptScan) review(next *events.ScannedTable, table assets.Asset, stale map[string]events.Unread) {
	p := s.script.Annotations.Partitioned
	var applied []string
	for _, key := range slices.Sorted(maps.Keys(stale)) {
		switch unread := stale[key]; {
		case s.seen(key, table) >= unread.Snapshot, p.CheckKey(key) != nil, unread.OnlyDeletes && p.Deletes == "ignore":
			next.Mended = append(next.Mended, key)
		case unread.OnlyDeletes && p.Deletes == "apply" && slices.Contains(s.script.Triggers, table):
			applied = append(applied, key)
		}
	}
	if len(applied) <= MaxReruns {
		next.Mended, next.Rerun = append(next.Mended, applied...), applied
	}
}

// start is the snapshot before which no change matters: it has been looked at, or every partition has it.
func (s *scriptScan) start(table assets.Asset, before events.TableProgress, newest int64) int64 {
	oldest := newest
	for key := range s.made {
		switch seen := s.seen(key, table); {
		case seen > 0:
			oldest = min(oldest, seen)
		case before.Through > 0:
			oldest = 0
		case before.FirstChange > 0:
			oldest = min(oldest, before.FirstChange-1)
		}
	}
	return max(oldest, before.Through)
}

func (s *scriptScan) findTouched(ctx context.Context, table assets.Asset, scan changes.Scan) (changes.Touched, error) {
	target, p := s.script.Managed().Target, s.script.Annotations.Partitioned
	request := engine.Request{File: s.script.File, Scan: &scan, Partition: &engine.Partition{Scheme: *p}, NoNewLakes: true}
	if table == target {
		if scan.Reads = ownRows; s.onlyManaged(ctx, scan) {
			return changes.Touched{}, nil
		}
	} else {
		source := s.Deployment.Source(s.script)
		scope := resolve.Scope{Lakes: s.Lakes.Names()}
		scope.Target, _, _ = target.Table()
		found := filters.Find(scope, s.Deployment.Prelude(s.script, source), source)
		if scan.Reads, request.SQL = found.Reads[table], strings.Join(found.Setup, ";\n"); len(scan.Reads) == 0 {
			scan.Reads = []filters.Step{{Unknown: true}}
		}
	}
	scan.OtherKeys = map[assets.Asset][]string{}
	for _, read := range append(slices.Clip(s.script.Reads), table) {
		for _, record := range s.Tables.Made[read] {
			if scan.OtherKeys[read] = record.Shape.Keys; read == table {
				scan.Keys, scan.History = record.Shape.Keys, record.Shape.Strategy.Properties().KeepsHistory
			}
		}
	}
	scan.Seen = s.candidates(table, scan.After)
	for _, seen := range scan.Seen {
		if seen > scan.After && seen < scan.Through && !slices.Contains(scan.Cuts, seen) {
			scan.Cuts = append(scan.Cuts, seen)
		}
	}
	return runScan(ctx, s.Engines, request, scanLimit)
}

// runScan takes a scan that lasts too long for one that may touch any partition. Were it a failure, every command would wait for it again.
func runScan(ctx context.Context, engines Engines, request engine.Request, limit time.Duration) (changes.Touched, error) {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	result, err := engines.Run(limited, request)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return changes.Touched{Unknown: fmt.Sprintf("its changed rows could not be read within %.0f minutes", limit.Minutes())}, nil
	}
	return result.Touched, err
}

// onlyManaged reports whether it is certain that managed writes made all the changes.
func (s *scriptScan) onlyManaged(ctx context.Context, scan changes.Scan) (only bool) {
	// The engine reports a catalog that cannot be read.
	_ = s.Lakes.ReadCatalog(ctx, scan.Lake, func(c *catalog.Catalog) error {
		// What happened in expired snapshots cannot be told, and is far more likely to be the script's own work.
		commits, _, err := c.TableCommits(ctx, scan.Table, scan.After, scan.Through)
		only = err == nil && !slices.ContainsFunc(commits, func(c catalog.TableCommit) bool { return !c.Managed && (c.Inserts || c.Deletes || c.Redefines) })
		return err
	})
	return only
}

// candidates gives what each partition has seen: those that are made, and for an input the other periods from the first of them up to the present.
func (s *scriptScan) candidates(table assets.Asset, start int64) map[string]int64 {
	p, seen, first := s.script.Annotations.Partitioned, map[string]int64{}, s.Now
	for key := range s.made {
		seen[key] = max(s.seen(key, table), start)
		if period, err := p.Period(key); !p.IsDynamic() && err == nil && period.From.Before(first) {
			first = period.From
		}
	}
	if p.IsDynamic() || !slices.Contains(s.script.Triggers, table) {
		return seen
	}
	for _, period := range p.Between(first, s.Now, 10*planner.MaxPartitions) {
		if _, made := seen[period.Key]; !made {
			seen[period.Key] = start
		}
	}
	return seen
}

// decide has each touched partition run, or leaves it stale. last is the snapshot of the latest change.
func (s *scriptScan) decide(next *events.ScannedTable, table assets.Asset, touched changes.Touched, last int64) {
	p, due, isOwn := s.script.Annotations.Partitioned, touched.Changed, table == s.script.Managed().Target
	leave := func(cause string, keys ...string) {
		for _, key := range keys {
			next.Stale[key] = events.Unread{Snapshot: last, Cause: cause}
		}
	}
	present := ""
	if !p.IsDynamic() {
		present = p.KeyAt(s.Now)
	}
	for _, key := range touched.Reduced {
		_, made := s.made[key]
		earlier, isStale := s.Progress[table].Stale[key]
		switch {
		case !made && !s.Busy:
		case isOwn, key == present, p.Deletes == "apply":
			due = append(due, key)
		case p.Deletes == "ignore", isStale && !earlier.OnlyDeletes && !slices.Contains(next.Mended, key):
		default:
			next.Stale[key] = events.Unread{Snapshot: last, OnlyDeletes: true, Cause: "it only lost rows, as in a purge; to have that run or pass unasked, add deletes=apply or deletes=ignore to the partitioned line"}
		}
	}
	switch {
	case isOwn:
		leave("something other than its script wrote or restored it", due...)
		due = nil
	case len(due) > MaxReruns && slices.Contains(s.script.Triggers, table):
		leave(fmt.Sprintf("a change that touches over %d partitions does not run them", MaxReruns), due...)
		due = nil
	}
	if _, made := s.made[present]; made && (touched.Whole || touched.Unknown != "") && !isOwn && s.seen(present, table) < last && !slices.Contains(due, present) {
		due = append(due, present)
	}
	if slices.Contains(s.script.Triggers, table) {
		next.Rerun = append(next.Rerun, due...)
	} else {
		leave("the script reads it and does not follow it", due...)
	}
}
