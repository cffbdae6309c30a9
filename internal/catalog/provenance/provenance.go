// Package provenance says what a managed table's rows were made from, and how that differs from the present. It does no I/O.
package provenance

import (
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Record is committed with the rows of a table, or of one partition.
type Record struct {
	Script    string `json:"script"`
	Partition string `json:"partition,omitempty"`
	// Definition is a hash of the query and its macros, and Arguments one of the run's arguments.
	Definition string `json:"definition"`
	Arguments  string `json:"arguments,omitempty"`
	// Inputs is a hash of the names of what the script follows and reads, but for its own table. It is empty if there are none.
	Inputs string `json:"inputs,omitempty"`
	// ByHand says that the arguments were not those of the script or of a schedule.
	ByHand bool  `json:"by_hand,omitempty"`
	Shape  Shape `json:"shape"`
	// Tables holds, for each table that was read, the snapshot of its lake that the query saw.
	Tables map[assets.Asset]int64 `json:"tables,omitempty"`
	// Objects identifies the content of each object or glob that was read.
	Objects map[assets.Asset]string `json:"contents,omitempty"`
	// Lookups identifies what a keyed loader follows besides its fixed keys, or besides the globs that it joins to a table, as of the last time that all its rows were merged with that.
	Lookups string `json:"lookups,omitempty"`
	// Upload names what a replace read through its arguments, as an append's receipt would.
	Upload string `json:"upload,omitempty"`
	// Plan is set if the next run may compute only the rows that its inputs' changes reach.
	Plan *Plan `json:"plan,omitempty"`
	// Unversioned says that the query also read something with no version, such as a data table or the clock.
	Unversioned bool `json:"unversioned,omitempty"`
	// Declared names the table's columns whose types someone chose, and which therefore never widen. It is kept where files are read.
	Declared []string `json:"declared,omitempty"`
	// FileTypes has the types of the files' columns that the query computes with or takes apart, and that so have none in the table. A key is a read's number and a name.
	FileTypes map[string]string `json:"file_types,omitempty"`
	// Streamed says that the rows came from a broker or by CDC.
	Streamed bool `json:"streamed,omitempty"`
	// Mirror says that the table follows a source table by CDC, and TablePerPartition that its script's target holds {partition}.
	Mirror            bool `json:"mirror,omitempty"`
	TablePerPartition bool `json:"table_per_partition,omitempty"`
	// Source names the table's source table, as schema.table, if its script's target holds {table}.
	Source string `json:"source,omitempty"`
	// MergedBy are the keys by which earlier rows were merged, if this write has none.
	MergedBy []string `json:"merged_by,omitempty"`
	// Unmerged says that a write with keys has left some of them in several rows, which another strategy had loaded.
	Unmerged bool `json:"unmerged,omitempty"`
	// Discarded is what the table's partitions covered before a full refresh gave it others. For rows that had no partition, From is their earliest date, if known.
	Discarded Span `json:"discarded,omitzero"`
	// Assumed marks the record of a write by version 0.1, which has only what the run history told of its script and its shape.
	Assumed bool `json:"assumed,omitempty"`
}

// Plan is what an incremental refresh starts from.
type Plan struct {
	// Hash is that of the query's plan, with its views and macros expanded.
	Hash string `json:"hash"`
	// Lakes holds the snapshot in which each was read. That of another lake than the table's has its time, since a restored catalog uses its ids again.
	Lakes map[string]jobs.Snapshot `json:"lakes"`
}

// Stored is a record as a catalog holds it.
type Stored struct {
	Record
	Run string
	// Snapshot is one of the table's own lake, in which it had these rows.
	Snapshot int64
}

// Shape is what gives the stored rows their meaning.
type Shape struct {
	Strategy assets.Strategy `json:"strategy"`
	// Keys and Track are sorted, and in lower case.
	Keys         []string   `json:"keys,omitempty"`
	OrderBy      string     `json:"order_by,omitempty"`
	Track        []string   `json:"track,omitempty"`
	CloseDeletes bool       `json:"close_deletes,omitempty"`
	Partitions   Partitions `json:"partitions,omitzero"`
}

// Partitions is how keys are made. It is zero for a table without partitions.
type Partitions struct {
	Grain  string `json:"grain"`
	Zone   string `json:"zone,omitempty"`
	Format string `json:"format,omitempty"`
}

// ShapeOf gives the shape that a managed script declares. Two spellings of one shape are equal.
func ShapeOf(m assets.Materialize, p *assets.Partitioned) Shape {
	shape := Shape{Strategy: m.Strategy, Keys: columnSet(m.Keys), OrderBy: strings.ToLower(m.OrderBy), Track: columnSet(m.Track), CloseDeletes: m.CloseDeletes}
	if p == nil {
		return shape
	}
	if shape.Partitions.Grain = p.Kind; !p.IsDynamic() {
		shape.Partitions.Format = p.Layout()
		if p.Timezone != "UTC" {
			shape.Partitions.Zone = p.Timezone
		}
	}
	return shape
}

func columnSet(names []string) (set []string) {
	for _, name := range names {
		set = append(set, strings.ToLower(name))
	}
	slices.Sort(set)
	return set
}

func (s Shape) equal(other Shape) bool {
	return s.Strategy == other.Strategy && s.OrderBy == other.OrderBy && s.CloseDeletes == other.CloseDeletes && s.Partitions == other.Partitions &&
		slices.Equal(s.Keys, other.Keys) && slices.Equal(s.Track, other.Track)
}

// Present is a script and its inputs as they are now.
type Present struct {
	Definition string
	// Arguments holds the hash of each set of arguments with which the script runs unasked.
	Arguments []string
	Shape     Shape
	// LastChange holds the snapshot that last changed each table. One that it lacks is taken as unchanged.
	LastChange map[assets.Asset]int64
	// Objects is as in a Record. One that it lacks is taken as unchanged.
	Objects map[assets.Asset]string
}

// Differences is how the present departs from what a table was made from.
type Differences struct {
	Definition, Arguments, Shape bool
	// Inputs are the tables and objects that have changed, in order.
	Inputs []assets.Asset
	// Overwritten says that something else has written the table since. It is never set for a partition, whose neighbours do that.
	Overwritten bool
}

// Compare is the one test of whether a table, or one of its partitions, still follows from its script and its inputs.
func Compare(table assets.Asset, made Stored, now Present) Differences {
	d := Differences{
		Definition:  made.Definition != now.Definition,
		Arguments:   !slices.Contains(now.Arguments, made.Arguments),
		Shape:       !made.Shape.equal(now.Shape),
		Overwritten: made.Partition == "" && now.LastChange[table] > made.Snapshot,
	}
	for _, input := range slices.SortedFunc(maps.Keys(made.Tables), assets.Compare) {
		if now.LastChange[input] > made.Tables[input] {
			d.Inputs = append(d.Inputs, input)
		}
	}
	for _, input := range slices.SortedFunc(maps.Keys(made.Objects), assets.Compare) {
		if content, known := now.Objects[input]; known && content != made.Objects[input] {
			d.Inputs = append(d.Inputs, input)
		}
	}
	return d
}
