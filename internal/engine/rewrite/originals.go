// Package rewrite turns what Millrace adds to SQL into plain DuckDB: arguments, {partition} and s3:// URIs.
// It runs no SQL, and keeps each statement's lines, so that DuckDB's errors name the author's.
package rewrite

import (
	"slices"
	"strings"
)

// Originals pairs each text that the engine has put in a script's SQL with what the author wrote.
type Originals struct{ pairs [][]string }

// Add takes pairs of a generated text and its original.
func (o *Originals) Add(texts ...string) {
	o.pairs = slices.AppendSeq(o.pairs, slices.Chunk(texts, 2))
}

// Restore puts the originals back in a message, the longest match first.
func (o *Originals) Restore(message string) string {
	slices.SortStableFunc(o.pairs, func(a, b []string) int { return len(b[0]) - len(a[0]) })
	return strings.NewReplacer(slices.Concat(o.pairs...)...).Replace(message)
}
