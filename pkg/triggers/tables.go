package triggers

import (
	"encoding/json"
	"maps"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// TableState says what a trigger does with a source table.
type TableState string

// The states of a source table.
const (
	// Copying is a table whose copy has not been handed off yet.
	Copying   TableState = "copying"
	Following TableState = "following"
	// Stopped is a table whose changes are not being read. It stops no other.
	Stopped TableState = "stopped"
)

// Table is what the log holds of one source table of a trigger.
type Table struct {
	Schema string     `json:"schema"`
	Name   string     `json:"name"`
	State  TableState `json:"state"`
	// Fault says why it is stopped. Its code is NeedsResync if only a resync helps.
	Fault *diagnostic.Diagnostic `json:"fault,omitempty"`
	// Key is that of a mirror's table.
	Key []string `json:"key,omitempty"`
	// Excluded names the columns that are left out, as they are called now.
	Excluded []string `json:"excluded,omitempty"`
	// Copied says that a copy has been handed off at some time, so that the lake has a table for it, or is about to.
	Copied bool `json:"copied,omitempty"`
	// ResyncRequested is set from a request until the source takes it up.
	ResyncRequested bool `json:"resync_requested,omitempty"`
	// Rows is how many rows the table has at the source's position, if the source counts them.
	Rows *int64 `json:"rows,omitempty"`
	// Detail is the source's own, such as the columns. A step that leaves it out keeps it as it is.
	Detail json.RawMessage `json:"detail,omitempty"`
}

func (t Table) String() string { return t.Schema + "." + t.Name }

// withTables changes none of the maps that it is given.
func withTables(old map[string]map[string]Table, changes map[string]map[string]*Table) map[string]map[string]Table {
	changed := map[string]map[string]Table{}
	for trigger, some := range changes {
		tables := make(map[string]Table, len(old[trigger]))
		maps.Copy(tables, old[trigger])
		for name, t := range some {
			if t == nil {
				delete(tables, name)
				continue
			}
			next := *t
			if next.Detail == nil {
				next.Detail = tables[name].Detail
			}
			tables[name] = next
		}
		changed[trigger] = tables
	}
	return updated(old, changed)
}

// TableResynced returns the progress with a request to copy one table of a trigger again. It reports false if the trigger has no such table.
func (p Progress) TableResynced(trigger, table string) (Progress, bool) {
	t, has := p.Tables[trigger][table]
	if has {
		t.ResyncRequested = true
		p.Sequence, p.TableResyncs, p.Tables = p.Sequence+1, p.TableResyncs+1, withTables(p.Tables, map[string]map[string]*Table{trigger: {table: &t}})
	}
	return p, has
}
