// Package engine runs DuckDB scripts in warm child processes.
//
// An engine is the running binary started again with a hidden argument. The
// process that holds a Pool never runs a user's SQL, so a crash or a runaway
// query costs one attempt and nothing else.
//
// This package holds a request and its result. Package pool sends a request to an engine, where package
// session runs it on the DuckDB of package instance.
package engine

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/engine/changes"
	"github.com/millrace/millrace/internal/engine/incremental"
	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

// Request is one DuckDB script to run.
type Request struct {
	// RunID and Attempt are recorded in every lake commit that the script makes.
	RunID   string
	Attempt int
	// File names the script in errors. It is empty for inline calls and queries.
	File string
	SQL  string
	// Prelude defines the library macros that the SQL calls.
	Prelude []sqltext.Snippet
	// Args are bound by name to each statement that mentions them.
	Args map[string]json.RawMessage
	// Partition is set for a partitioned script. A managed write then touches only that partition.
	Partition *Partition
	// Managed has the engine write the script's query to a table. With nil the
	// script's statements run as they are.
	Managed *Managed
	// Verification, beside Managed, has the table compared and not written.
	Verification *Verification
	// DeferredTests, beside Managed, has only its tests run.
	DeferredTests *DeferredTests
	// Events is set for a script that names trigger_events.
	Events *batches.Events
	// Restore has the engine restore a table, and run no SQL.
	Restore *Restore
	// Rename has it rename one.
	Rename *Rename
	// Maintenance has it expire and compact a lake, and run no SQL.
	Maintenance *maintenance.Task
	// Scan has it find the partitions that a table's changes touch. SQL then defines what the filters call.
	Scan *changes.Scan
	// Collect is a result_collection mode. Empty means the one that the script
	// names, or else last_statement_all_rows.
	Collect string
	Dialect Dialect
	// Limit, if set, is the most rows that are wanted of a query.
	Limit int
	// ReadOnly refuses any change to lakes, data tables and objects.
	ReadOnly bool
	// NoNewLakes leaves a lake that does not exist uncreated, since its stores may be another's.
	NoNewLakes bool
	// Requires holds, by lake, the snapshots without which nothing may be committed.
	Requires map[string][]jobs.Snapshot
	// UseLake is the lake in which bare table names resolve, if any.
	UseLake string
	// Substitutes holds, for some tables, the query that the script and its macros read in their place, such as
	// FROM ducklake.branch.orders. It should name its tables in full. Writes and data tests still reach the real tables.
	Substitutes map[assets.Asset]string
	// Dir is where relative file names start. Empty means a folder that ends with the run.
	Dir     string
	Objects Objects
	// Resource gives the value of the resource that an ATTACH '$res:…' names.
	Resource func(ctx context.Context, path string) (json.RawMessage, error)
}

// Dialect is a way of writing DuckDB's values as JSON.
type Dialect int

const (
	// WindmillJSON is what the Windmill clients expect: decimals and 128-bit
	// integers are strings, and timestamps have no zone.
	WindmillJSON Dialect = iota
	// ExactJSON writes every number as a JSON number with all its digits, and
	// instants in UTC.
	ExactJSON
)

// Managed describes a write that the engine makes on a script's behalf.
type Managed struct {
	Target     assets.Asset
	Strategy   assets.Strategy
	Keys       []string
	Rules      lake.Rules
	Tests      []Test
	Quarantine Quarantine
	// Globs are those that the query reads, and the keys that are inputs as a glob is.
	Globs []Glob
	// InOrder has a keyed write take only objects that its table lacks, and answer with their Order if there are several.
	// Unlisted says that Globs has only the inbox item's objects.
	InOrder, Unlisted bool
	// MayBeDropped has the write answer with an Order that says so if its table, or its partition, was dropped, since it must then be given all the objects.
	MayBeDropped bool
	// Unfinished marks a step of a merge that must be made again as a whole if it stops halfway, and so names no object.
	Unfinished bool
	// JoinsGlobs says that an append joins one input to another, so that a write may load only one of them.
	JoinsGlobs bool
	// Grouped says that the batches are several webhooks, which must leave the table as they would one at a time.
	Grouped bool
	// MaySkipQuery leaves the table as it is if its provenance names the same definition and objects as Provenance does.
	MaySkipQuery bool
	// Equivalents are other names of the input, under any of which an append may have taken it. Aliases name it or its objects only for later writes.
	Equivalents, Aliases []string
	// Input identifies what is being loaded. Loading it again changes nothing.
	// Empty means the run itself.
	Input string
	// Versions is the rest of that identity, which may differ between the attempts of a run.
	Versions string
	// Position is that of the record for which the script is called, if its source keeps a log.
	Position triggers.Position
	// InputSnapshots makes the last change of each lake table in Reads part of
	// the input's identity.
	InputSnapshots bool
	// TablesAlone says that any earlier load of the same changes stands for this one, whatever objects it joined to them.
	TablesAlone bool
	Reads       []assets.Asset
	// Provenance, if set, is completed with the snapshots of Reads and Follows, and committed with the rows.
	Provenance *provenance.Record
	// Follows are the assets that trigger the script. It may read them by a name that is not among Reads.
	Follows []assets.Asset
	// Refresh is for a replace that has Provenance.
	Refresh incremental.Options
	// Shadow is set in a full refresh of several pages.
	Shadow *Shadow
}

// Shadow has a managed write go to a table in a temporary lake, or publish that table.
type Shadow struct {
	// Dir holds the lake.
	Dir string
	// Page tells this write from the run's others.
	Page string
	// Publish tests the table and puts it in the place of the target. The query is not run.
	Publish bool
}

// Quarantine says how many bad rows a managed write may set aside.
type Quarantine struct {
	Limit assets.Quarantine
	// Record is set where the script is called for each record, and is as lake.Quarantine's Source.
	// Records is then the size of the batch, and Earlier counts the bad rows of the earlier calls.
	Record           string
	Records, Earlier int64
	// Secrets are masked in the errors that the quarantine table keeps as reasons.
	Secrets []string
}

// ReadsSome reports whether the query reads only some objects of a glob.
func (m *Managed) ReadsSome() bool {
	return slices.ContainsFunc(m.Globs, func(glob Glob) bool { return !glob.Whole })
}

// Test is a data test, with the text of its script if it is a custom one.
type Test struct {
	assets.DataTest
	SQL string
}

// Restore asks for a table as it was before a run changed it.
type Restore struct {
	Table  assets.Asset
	Before string
}

// Rename asks for a table to have another name in its lake.
type Rename struct {
	From, To assets.Asset
}

// UnfinishedMerge stands for the lookups in the provenance of an Unfinished write, so that the next merges all objects again.
const UnfinishedMerge = "unfinished"

// SourcesInput is the Input of a write that is known by its arguments and by all that it reads.
const SourcesInput = catalog.SourcesInput

// Objects says how a script reaches s3:// assets.
type Objects struct {
	// Endpoint is the host:port of a path-style S3 endpoint without TLS, whose
	// buckets are the storages' names, and _default_ for the default storage.
	Endpoint string
	// AccessKey is the run's token.
	AccessKey string
	// Pinned maps an object to the one that holds the version to read.
	Pinned map[assets.Asset]assets.Asset
}

// Result is what a request did.
type Result struct {
	// Value holds the collected rows, or a managed write's one-row summary, which also comes beside a failed test.
	Value json.RawMessage
	// Columns names the columns of the last statement.
	Columns []string
	// Commits lists the tables that changed, and is valid beside an error too.
	// It includes a managed write that an earlier attempt of the run committed.
	Commits []Commit
	// Write is set by a managed write that succeeded.
	Write *WriteOutcome
	// Tables is set in its place for a target with {table}, and has each table that the batches touch.
	Tables []TableWrite
	// Ungroupable is set beside the failure of a Grouped write whose query must have one webhook at a time.
	Ungroupable bool
	// Order is set by one that wrote nothing, since its objects must be loaded one after another.
	Order *LoadOrder
	// Targets are its table, and then any view of that table's current rows.
	Targets []assets.Asset
	Drift   lake.Drift
	// Tests are the outcomes of a managed write's data tests, whether or not it succeeded.
	Tests []lake.TestOutcome
	// Notes say how files were adjusted for reading, and are valid beside an error too.
	Notes []string
	// Maintained answers Maintenance.
	Maintained api.Maintained
	// Touched answers Scan.
	Touched changes.Touched
	// Difference answers Verification. InFlight counts the keys that it leaves out, since they changed between two copies.
	Difference lake.Difference
	InFlight   int64
}

// Commit is a change to one table in one snapshot.
type Commit struct {
	Table    assets.Asset
	Snapshot int64
}

// WriteOutcome is what a managed write did to its table.
type WriteOutcome struct {
	Rows jobs.Rows
	// GroupRows are those of each webhook of a Grouped write, if that is known. Rows is then the same, and otherwise counts all.
	GroupRows jobs.Rows
	// Changed says that this run, in this attempt or another, left a snapshot.
	Changed bool
	// AlreadyLoaded says that another run had loaded the same input.
	AlreadyLoaded bool
	// Created says that this attempt found no table, and made it.
	Created bool
	// Refresh is set for a replace.
	Refresh Refresh
	// LastChange is the snapshot of the table's newest managed change, whoever made it.
	LastChange int64
	// CommitTime is how long the write took once its rows were staged.
	CommitTime time.Duration
	// Quarantine is the last change of the table's quarantine table, if the write has one. KeptOpen is as in lake.Outcome.
	Quarantine Commit
	KeptOpen   int64
}

// TableWrite is what a managed write did to one table. Targets, Drift and Tests are as in a Result.
type TableWrite struct {
	WriteOutcome
	// Source is the source table, as schema.table, if the target has {table}.
	Source  string
	Targets []assets.Asset
	Drift   lake.Drift
	Tests   []lake.TestOutcome
}

// Refresh says how much of its table a replace computed, and why.
type Refresh struct {
	// Mode is Incremental or Full.
	Mode   string `json:"mode"`
	Reason string `json:"reason"`
}

// The modes of a refresh.
const (
	Incremental = "incremental"
	Full        = "full"
)

// Glob is a pattern that a query reads, and the objects that may stand in its place.
// An append skips those that its table has loaded.
type Glob struct {
	Pattern assets.Asset
	Objects []GlobObject
	// Whole has the query read all of them, whatever the table has loaded.
	Whole bool
	// Partial says that the pattern also matches objects that must not be read.
	Partial bool
	// Unfollowed says that its objects do not start the script.
	Unfollowed bool
	// Waits says that another write loads its new objects.
	Waits bool
	// Paired says that the write is refused if it loads nothing, and so leaves a given object of this one unused.
	Paired bool
}

// LoadOrder is what a keyed table has still to load.
type LoadOrder struct {
	Objects []jobs.Version
	// Again says that it has some of them, whose rows have changed or must come after those of the others.
	Again bool
	// Indivisible says that a later run could not tell where a load of them had stopped, and so must start again.
	Indivisible bool
	// Unnamed identifies the objects that the table has taken without naming them.
	Unnamed []string
	// NeedsListing says that the order depends on other objects too, so the write must come again with all of its globs.
	NeedsListing bool
	// Dropped answers MayBeDropped.
	Dropped bool
}

// GlobObject is one version of an object.
type GlobObject struct {
	jobs.Version
	// ViaInbox marks a landed object, which gets a run of its own. The glob reads it only when the table is first filled.
	ViaInbox bool
	// Given marks an object of the run's inbox item, and Queued one that is in the inbox or about to be.
	Given, Queued bool
	// Waits leaves it to the inbox even when the table is first filled.
	Waits bool
}

// StampIdentity is how a table's receipts name one version.
func StampIdentity(v jobs.Version) string { return v.Asset.String() + " " + v.Stamp }

// ContentIdentity is how they name all the versions of an object that have the same bytes.
func ContentIdentity(v jobs.Version) string { return v.Asset.String() + " sha256:" + v.Content }

// Identities are the names that receipts give the version, the one that it is known by first.
func (o GlobObject) Identities() []string {
	switch {
	case o.Content == "":
		return []string{StampIdentity(o.Version)}
	case o.Outside:
		return []string{ContentIdentity(o.Version), StampIdentity(o.Version)}
	}
	return []string{StampIdentity(o.Version), ContentIdentity(o.Version)}
}

// Equivalents are those that show that it has been loaded. A run may land the same bytes twice, and means both.
func (o GlobObject) Equivalents() []string {
	if o.Outside {
		return o.Identities()
	}
	return o.Identities()[:1]
}

// Partition is the slice that a partitioned script makes.
type Partition struct {
	Key    string
	Scheme assets.Partitioned
}

// Resolve puts the key in the place of each {partition} in an asset's name.
func (p *Partition) Resolve(asset assets.Asset) assets.Asset {
	switch {
	case p == nil || !strings.Contains(asset.Path, assets.PartitionToken):
		return asset
	case asset.Kind != assets.Lake && asset.Kind != assets.DataTable:
		return asset.WithPartition(p.Key)
	}
	// The name is taken apart first, since a key may hold a dot or a slash.
	store, schema, table := asset.Table()
	fill := strings.NewReplacer(assets.PartitionToken, p.Key).Replace
	return assets.NewTable(asset.Kind, store, fill(schema), fill(table))
}

// TableAsset names a table of a lake.
func TableAsset(lakeName string, table lake.Table) assets.Asset {
	return assets.NewTable(assets.Lake, lakeName, table.Schema, table.Name)
}

// CommitsIn names the tables that changed in a lake.
func CommitsIn(lakeName string, changed []catalog.Change) []Commit {
	var commits []Commit
	for _, change := range changed {
		commits = append(commits, Commit{Table: TableAsset(lakeName, change.Table), Snapshot: change.Snapshot})
	}
	return commits
}

// ObjectScheme begins the URI of an object in any storage.
const ObjectScheme = "s3://"

// Mask stands for a password in a message.
const Mask = "***"

// AsFailure gives the place and the fix of any error that has them.
func AsFailure(err error) *jobs.Failure {
	if failure, ok := jobs.AsFailure(err); ok {
		return failure
	}
	if d, ok := diagnostic.As(err, diagnostic.InvalidSQL, diagnostic.NotConfigured); ok {
		return jobs.NewFailure(d)
	}
	return jobs.NewFailure(diagnostic.From(err, diagnostic.ScriptError))
}

// AtLine places an error on a line of the script.
func AtLine(line int, err error) error {
	failure := AsFailure(err)
	failure.Line = line
	return failure
}
