package assets

import "cmp"

// Strategy is how a managed query's rows reach their table. The zero Strategy is Replace.
type Strategy string

// The strategies, by Windmill's names.
const (
	Replace Strategy = "replace"
	Append  Strategy = "append"
	Merge   Strategy = "merge"
	History Strategy = "scd2"
)

// StrategyProperties is all that the rest of Millrace knows of a strategy. Only the
// parser of the materialize line and the writer in pkg/lake tell strategies apart by name.
type StrategyProperties struct {
	// Option is the word that selects it on a materialize line, if it has one.
	Option string
	// Replaces says that a write discards all earlier rows of the table, or of its partition.
	Replaces bool
	// Appends says that a write adds every row, whatever the table holds.
	Appends bool
	// Keyed says that rows are matched by the columns of key=.
	Keyed bool
	// Upserts says that the table holds one row for each key.
	Upserts bool
	// KeepsHistory says that the table keeps old versions of rows (SCD type 2), and has a view of the current ones.
	KeepsHistory bool
	// Idempotent says that writing the same inputs again, in order, leaves the same table.
	Idempotent bool
	// Partitionable says that the table may have partitions.
	Partitionable bool
}

var strategies = map[Strategy]StrategyProperties{
	Replace: {Replaces: true, Idempotent: true, Partitionable: true},
	Append:  {Option: "append", Appends: true, Partitionable: true},
	Merge:   {Keyed: true, Upserts: true, Idempotent: true, Partitionable: true},
	History: {Option: "history", Keyed: true, KeepsHistory: true},
}

// Properties describes the strategy. An unknown one has none.
func (s Strategy) Properties() StrategyProperties { return strategies[cmp.Or(s, Replace)] }
