// Package rewrite turns what Millrace adds to SQL into plain DuckDB: arguments, {partition} and s3:// URIs.
// It runs no SQL, and keeps each statement's lines, so that DuckDB's errors name the author's.
package rewrite

import (
	"maps"
	"slices"
	"strings"
)

// Originals pairs each text that the engine has put in a script's SQL with what the author wrote.
type Originals struct {
	pairs map[string]string
	// replacer is kept until the next new pair, since a glob has one for each of its files, and restores each file's name.
	replacer *strings.Replacer
}

// Add takes pairs of a generated text and its original. The first original of a text stands.
func (o *Originals) Add(texts ...string) {
	if o.pairs == nil {
		o.pairs = map[string]string{}
	}
	for pair := range slices.Chunk(texts, 2) {
		if _, known := o.pairs[pair[0]]; !known {
			o.pairs[pair[0]], o.replacer = pair[1], nil
		}
	}
}

// Restore puts the originals back in a message, the longest match first.
func (o *Originals) Restore(message string) string {
	if o.replacer == nil {
		var texts []string
		for _, generated := range slices.SortedFunc(maps.Keys(o.pairs), func(a, b string) int { return len(b) - len(a) }) {
			texts = append(texts, generated, o.pairs[generated])
		}
		o.replacer = strings.NewReplacer(texts...)
	}
	return o.replacer.Replace(message)
}
