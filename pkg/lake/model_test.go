package lake_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// null stands for NULL in the model, and sorts before every other value, as it does for order_by.
const null = -1

// record is a row of the columns a, b, seen, x and y. Its key is a and b.
type record [5]int

func (r record) key() [2]int { return [2]int{r[0], r[1]} }

func (r record) String() string {
	return strings.ReplaceAll(fmt.Sprintf("%d,%d,%d,%d,%d", r[0], r[1], r[2], r[3], r[4]), "-1", "NULL")
}

// model is a table as the manual describes it.
type model struct {
	strategy assets.Strategy
	rules    lake.Rules
	exists   bool
	// current holds each partition's rows, and closed a history table's old versions.
	current map[string][]record
	closed  []record
	loaded  map[string]bool
}

// apply gives the counts of a write, or false if it must be refused.
func (m *model) apply(l load, batch []record) (rows jobs.Rows, ok bool) {
	keyed := m.strategy == assets.Merge || m.strategy == assets.History
	if keyed {
		if batch, ok = m.latest(batch); !ok {
			return rows, false
		}
	}
	if m.loaded[l.Partition+l.Input] && !l.Force {
		return rows, true
	}
	before := m.current[l.Partition]
	after := slices.Clone(batch)
	switch {
	case keyed:
		after, rows = m.merge(before, batch)
	case m.strategy == assets.Append:
		after, rows.Inserted = slices.Concat(before, batch), int64(len(batch))
	case lines(before, "") != lines(batch, ""):
		rows = jobs.Rows{Inserted: int64(len(batch)), Deleted: int64(len(before))}
	}
	m.current[l.Partition], m.loaded[l.Partition+l.Input], m.exists = after, true, true
	return rows, true
}

func (m *model) latest(batch []record) (kept []record, ok bool) {
	for _, r := range batch {
		switch i := slices.IndexFunc(kept, func(k record) bool { return k.key() == r.key() }); {
		case i < 0:
			kept = append(kept, r)
		case m.rules.OrderBy == "":
			return nil, false
		case r[2] >= kept[i][2]:
			kept[i] = r
		}
	}
	return kept, true
}

func (m *model) merge(before, batch []record) (after []record, rows jobs.Rows) {
	for _, old := range before {
		i := slices.IndexFunc(batch, func(r record) bool { return r.key() == old.key() })
		switch {
		case i < 0 && m.rules.CloseDeletes:
			rows.Deleted, m.closed = rows.Deleted+1, append(m.closed, old)
		case i < 0, batch[i] == old, m.rules.Track != nil && batch[i][3] == old[3], m.rules.OrderBy != "" && batch[i][2] < old[2]:
			after = append(after, old)
		default:
			rows.Updated, m.closed, after = rows.Updated+1, append(m.closed, old), append(after, batch[i])
		}
	}
	for _, r := range batch {
		if !slices.ContainsFunc(before, func(old record) bool { return old.key() == r.key() }) {
			rows.Inserted, after = rows.Inserted+1, append(after, r)
		}
	}
	return after, rows
}

// text is the whole table, with the partition or is_current last.
func (m *model) text() string {
	var all []string
	for partition, rows := range m.current {
		suffix := strings.TrimSuffix(","+partition, ",")
		if m.strategy == assets.History {
			suffix, all = ",true", strings.Fields(lines(m.closed, ",false"))
		}
		all = append(all, strings.Fields(lines(rows, suffix))...)
	}
	return strings.Join(slices.Sorted(slices.Values(all)), " ")
}

func lines(rows []record, suffix string) string {
	var all []string
	for _, r := range rows {
		all = append(all, r.String()+suffix)
	}
	return strings.Join(slices.Sorted(slices.Values(all)), " ")
}

func queryOf(batch []record) string {
	values := []string{"(0,0,0,0,0,false)"}
	for _, r := range batch {
		values = append(values, "("+r.String()+",true)")
	}
	return "SELECT a, b, seen, x, y FROM (VALUES " + strings.Join(values, ", ") + ") v(a, b, seen, x, y, wanted) WHERE wanted"
}

func TestStrategiesMatchAModel(t *testing.T) {
	t.Parallel()
	records := rapid.Custom(func(t *rapid.T) (r record) {
		for i, most := range []int{1, 0, 2, 1, 0} {
			r[i] = rapid.IntRange(null, most).Draw(t, "value")
		}
		return r
	})
	batches := rapid.OneOf(rapid.SliceOfN(records, 0, 5), rapid.SliceOfNDistinct(records, 1, 5, record.key))
	for _, strategy := range []assets.Strategy{assets.Replace, assets.Append, assets.Merge, assets.History} {
		t.Run(string(strategy), func(t *testing.T) {
			t.Parallel()
			w, tables := newSite(t, false).writer(), 0
			rapid.Check(t, func(t *rapid.T) {
				m := &model{strategy: strategy, current: map[string][]record{}, loaded: map[string]bool{}}
				maybe := func(option string, applies bool) bool { return applies && rapid.Bool().Draw(t, option) }
				history, partitions := strategy == assets.History, []string{""}
				if maybe("partitioned", !history) {
					partitions = []string{"p", "q"}
				}
				if maybe("order_by", history || strategy == assets.Merge) {
					m.rules.OrderBy = "seen"
				}
				if maybe("track", history) {
					m.rules.Track = []string{"x"}
				}
				m.rules.CloseDeletes = maybe("deletes", history)
				tables++
				name, columns := fmt.Sprint("t", tables), "*"
				if history {
					columns = "* EXCLUDE (valid_from, valid_to)"
				}
				var past []load
				var sources [][]record
				for step := range 8 {
					// An earlier input comes again as a retry of its run, in another run, or by force.
					how := rapid.SampledFrom([]string{"new", "new", "new", "retry", "again", "force"}).Draw(t, "how")
					batch := batches.Draw(t, "batch")
					l := newLoad(strategy, name, queryOf(batch), "a", "b").of(fmt.Sprint(step)).in(rapid.SampledFrom(partitions).Draw(t, "partition"))
					l.Rules = m.rules
					if how != "new" && len(past) > 0 {
						i := rapid.IntRange(0, len(past)-1).Draw(t, "which")
						batch, l.query, l.Input, l.Force = sources[i], past[i].query, past[i].Input, how == "force"
						if how == "retry" {
							l.Partition, l.Origin = past[i].Partition, lake.Origin{Run: past[i].Origin.Run, Attempt: 2}
						}
					}
					existed, snapshot := m.exists, w.snapshots()
					want, ok := m.apply(l, batch)
					outcome, err := w.try(l)
					if changed := want != (jobs.Rows{}) || m.exists != existed; (err == nil) != ok || (w.snapshots() != snapshot) != changed {
						t.Fatalf("step %d gave %+v and %v, want %+v and success = %t", step, outcome, err, want, ok)
					}
					if !ok {
						continue
					}
					past, sources = append(past, l), append(sources, batch)
					if l.Origin.Attempt == 1 && outcome.Rows != want {
						t.Fatalf("step %d counted %+v, want %+v", step, outcome.Rows, want)
					}
					size := len(m.current[l.Partition])
					if history {
						size += len(m.closed)
					}
					if got := w.text("SELECT " + columns + " FROM lake." + name); got != m.text() || outcome.Size != int64(size) {
						t.Fatalf("after step %d, with a size of %d:\n got %s\nwant %s", step, outcome.Size, got, m.text())
					}
				}
				if history && m.exists {
					// A key's versions never overlap, and leave a gap only where it was closed.
					overlaps := w.text(`SELECT a, b FROM lake.` + name + ` WINDOW w AS (PARTITION BY a, b ORDER BY valid_from)
						QUALIFY is_current <> (valid_to IS NULL) OR valid_to <= valid_from OR lead(valid_from) OVER w < coalesce(valid_to, 'infinity')
							OR lead(valid_from) OVER w > valid_to AND NOT ` + fmt.Sprint(m.rules.CloseDeletes))
					if overlaps != "" {
						t.Fatalf("the versions of %s do not follow each other", overlaps)
					}
				}
			})
		})
	}
}
