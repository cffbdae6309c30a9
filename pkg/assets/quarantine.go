package assets

import (
	"fmt"
	"strconv"
	"strings"
)

// Quarantine is how many bad rows a run may set aside: a number, or a share of its rows. The zero value allows none.
type Quarantine struct {
	Rows    int64   `json:"rows,omitempty"`
	Percent float64 `json:"percent,omitempty"`
}

// IsSet reports whether any row may be set aside.
func (q Quarantine) IsSet() bool { return q != Quarantine{} }

// Allows reports whether so many bad rows among all rows are within the limit.
func (q Quarantine) Allows(bad, all int64) bool {
	// The last term keeps a share that is exactly the limit from being rounded past it.
	return bad <= q.Rows || float64(bad)*100 <= q.Percent*float64(all)+1e-9
}

// String gives the option as a materialize line has it.
func (q Quarantine) String() string {
	if q.Percent > 0 {
		return "quarantine=" + strconv.FormatFloat(q.Percent, 'f', -1, 64) + "%"
	}
	return fmt.Sprint("quarantine=", q.Rows)
}

func (q *Quarantine) parse(text string) (err error) {
	if share, isPercent := strings.CutSuffix(text, "%"); isPercent {
		q.Percent, err = strconv.ParseFloat(share, 64)
	} else {
		q.Rows, err = strconv.ParseInt(text, 10, 64)
	}
	if inRange := q.Rows > 0 || q.Percent > 0 && q.Percent <= 100; err != nil || !inRange {
		return fmt.Errorf("quarantine= takes a number of rows, such as 100, or a share of them, such as 0.5%%, not %q", text)
	}
	return nil
}

// QuarantineTable names the table that holds a lake table's bad rows.
func (a Asset) QuarantineTable() Asset {
	lake, schema, table := a.Table()
	return NewTable(Lake, lake, schema, table+"_quarantine")
}

// TestsEachRow is true of a test that fails a write for a row, whatever the other rows hold.
func (t DataTest) TestsEachRow() bool {
	return !t.Warn && (t.Type == "not_null" || t.Type == "accepted_values" || t.Type == "relationships")
}
