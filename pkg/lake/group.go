package lake

import (
	"slices"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Group says that a write's rows are those of several inputs. The write then fails, and changes nothing,
// wherever the table or an input's fate might be other than if each were written by itself.
type Group int

const (
	// DistinctKeys refuses a key that comes twice.
	DistinctKeys Group = iota + 1
	// OneRowEach says that no input has two rows, and that the rows have the inputs' order. A merge then keeps each key's latest.
	OneRowEach
)

// errUngroup is the failure of such a write.
func errUngroup(why string) error {
	return diagnostic.InvalidData.New("these inputs cannot share a commit, since " + why).WithFix("write them one at a time")
}

// allowRepeats reports an error unless a group's later row may take the place of an earlier one with its key.
func (b *batch) allowRepeats(w Write) error {
	// A history table keeps every version, and a test would have to see the rows that are left out.
	if w.Group != OneRowEach || w.Strategy.Properties().KeepsHistory || slices.ContainsFunc(w.Tests, func(test Test) bool { return test.TestsEachRow() }) {
		return errUngroup("a key comes twice")
	}
	b.superseded = true
	return nil
}

// checkSuperseded refuses a batch that has lost rows whose values the table's types might not have taken.
func (t *target) checkSuperseded(b batch) error {
	if b.superseded && slices.ContainsFunc(b.schema(), func(c Column) bool { return !slices.Contains(t.columns, c) }) {
		return errUngroup("a key comes twice, and the rows need casts")
	}
	return nil
}
