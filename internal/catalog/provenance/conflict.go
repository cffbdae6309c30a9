package provenance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/assets"
)

// LastWrite is what a catalog knows of the latest managed write to a table, in any partition.
type LastWrite struct {
	// Stored is the write's record. Without one it has only the Run and the Partition of the write's receipt.
	Stored
	Recorded bool
	// HasHistory says that the table has the columns and the view of SCD type 2. It is set only if the shape is not known.
	HasHistory bool
}

// Span is the time from From up to To.
type Span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// Conflict says why a script may not write to its table until a full refresh.
type Conflict struct {
	// Reason continues a sentence that begins with the table's name. It is empty if there is no conflict.
	Reason string
	// LosesHistory and Repartitions say what the full refresh would do.
	LosesHistory, Repartitions bool
}

// KeepsHistory reports whether the table holds SCD type 2 versions.
func (w LastWrite) KeepsHistory() bool {
	return w.HasHistory || w.Shape.Strategy.Properties().KeepsHistory
}

// MayRepeatKeys reports whether the table may have a key in several rows, as a strategy without keys leaves it.
func (r Record) MayRepeatKeys() bool {
	return r.Unmerged || r.Shape.Strategy != "" && !r.Shape.Strategy.Properties().Keyed
}

// keys are the columns by which any of the stored rows were matched.
func (w LastWrite) keys() []string {
	if len(w.Shape.Keys) > 0 {
		return w.Shape.Keys
	}
	return w.MergedBy
}

// ConflictWith is the one test of whether a write would change the meaning of the rows that a table holds.
func (w LastWrite) ConflictWith(next Record) Conflict {
	c, stored, declared := Conflict{LosesHistory: w.KeepsHistory()}, w.Shape.Partitions, next.Shape.Partitions
	switch known := w.Shape.Strategy != ""; {
	case known && stored != declared:
		c.Reason, c.Repartitions = fmt.Sprintf("is %s, and its script is %s", stored.describe(declared), declared.describe(stored)), true
	case !known && w.Partition != "" && (declared.Grain == "" || declared.Scheme().CheckKey(w.Partition) != nil):
		c.Reason, c.Repartitions = fmt.Sprintf("has partitions such as %s, and its script is %s", w.Partition, declared.describe(declared)), true
	case c.LosesHistory && !next.Shape.Strategy.Properties().KeepsHistory:
		c.Reason = "keeps history, and its script does not"
	case next.copiesSource(), next.Source != "": // The source has changed its key, and is copied again.
	case len(w.keys()) > 0 && len(next.Shape.Keys) > 0 && !slices.Equal(w.keys(), next.Shape.Keys):
		c.Reason = fmt.Sprintf("was merged by key=%s, and its script has key=%s", strings.Join(w.keys(), ","), strings.Join(next.Shape.Keys, ","))
	}
	if c.Reason == "" {
		return Conflict{}
	}
	return c
}

// copiesSource is true of a key= mirror, whose whole table is copied again after any edit.
func (r Record) copiesSource() bool { return r.Mirror && r.Shape.Strategy.Properties().Upserts }

// Accumulates reports whether the table is the sum of many runs, so that no one run gives it.
func (r Record) Accumulates() bool {
	return !r.Shape.Strategy.Properties().Replaces && !r.copiesSource() && !r.TablePerPartition
}

// Likeness gives what a script that accumulates rows is known by once both its path and its target have changed:
// first its query with its inputs, then its strategy with its inputs. An empty one matches nothing.
func (r Record) Likeness() (keys [2]string) {
	if r.Accumulates() && r.Definition != "" {
		keys[0] = r.Definition + " " + r.Inputs
	}
	if r.Accumulates() && r.Inputs != "" {
		keys[1] = string(r.Shape.Strategy) + " " + r.Inputs
	}
	return keys
}

// FormerTarget finds the table in which a script has gathered rows, if that is another than the target of its next write.
// formerPath is the path that the script was renamed from, if any.
func FormerTarget[K comparable](tables map[K]LastWrite, target K, next Record, formerPath string) (former K, found bool) {
	if !next.Accumulates() {
		return former, false
	}
	own := func(w LastWrite) bool {
		return w.Script != "" && (w.Script == next.Script || w.Script == formerPath) && w.Source == next.Source
	}
	newest := int64(-1)
	if own(tables[target]) {
		newest = tables[target].Snapshot
	}
	for table, w := range tables {
		if own(w) && w.Accumulates() && w.Snapshot > newest {
			former, found, newest = table, true, w.Snapshot
		}
	}
	return former, found
}

// Following completes the record of a write that keeps some of the table's rows.
func (r Record) Following(last LastWrite) Record {
	if r.Discarded = last.Discarded; len(r.Shape.Keys) == 0 {
		r.MergedBy = last.keys()
	}
	return r
}

// SpanOf is the time that the table's partitions with these keys cover, together with any that it still lacks.
func (w LastWrite) SpanOf(keys []string) Span {
	schemes := []Partitions{w.Shape.Partitions}
	if w.Shape.Strategy == "" {
		schemes = []Partitions{{Grain: "hourly"}, {Grain: "daily"}, {Grain: "weekly"}, {Grain: "monthly"}}
	}
	span := w.Discarded
	for _, p := range schemes {
		for _, key := range keys {
			if p.Grain == "" || p.Scheme().IsDynamic() {
				break
			}
			period, err := p.Scheme().Period(key)
			if err == nil && (span.From.IsZero() || period.From.Before(span.From)) {
				span.From = period.From.UTC()
			}
			if err == nil && period.To.After(span.To) {
				span.To = period.To.UTC()
			}
		}
	}
	return span
}

// Scheme is the annotation that makes such keys.
func (p Partitions) Scheme() assets.Partitioned {
	return assets.Partitioned{Kind: p.Grain, Timezone: p.Zone, Format: p.Format}
}

// describe names the zone and the format only where they tell p from another of its grain.
func (p Partitions) describe(other Partitions) string {
	if p.Grain == "" {
		return "not partitioned"
	}
	text := "partitioned " + p.Grain
	if p.Grain == other.Grain && p.Zone != other.Zone {
		text += " tz=" + cmp.Or(p.Zone, "UTC")
	}
	if p.Grain == other.Grain && p.Format != other.Format {
		text += " format=" + p.Format
	}
	return text
}

// PairByLikeness gives the new path of each script that is gone and that is like one added script, where neither is like any other.
func PairByLikeness(gone, added map[string][2]string) map[string]string {
	paths, taken := map[string]string{}, map[string]bool{}
	for i := range 2 {
		olds, news := map[string][]string{}, map[string][]string{}
		for path, keys := range gone {
			if paths[path] == "" {
				olds[keys[i]] = append(olds[keys[i]], path)
			}
		}
		for path, keys := range added {
			if !taken[path] {
				news[keys[i]] = append(news[keys[i]], path)
			}
		}
		for key, old := range olds {
			if key != "" && len(old) == 1 && len(news[key]) == 1 {
				paths[old[0]], taken[news[key][0]] = news[key][0], true
			}
		}
	}
	return paths
}
