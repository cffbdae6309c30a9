package sources

import (
	"encoding/json"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/triggers"
)

// NarrowTo has the mirror of a script with {table} reach one source table, as if its trigger named only that.
func (m *Mirror) NarrowTo(table triggers.Table) (err error) {
	var file map[string]any
	if err := json.Unmarshal(m.subscriber.File, &file); err != nil {
		return err
	}
	file["tables"] = []string{sqltext.QuoteName(table.Schema, table.Name)}
	query := *m.subscriber.Mirror
	query.Key = table.Key
	m.subscriber.Script = cdc.Script{OneTable: true, Mirror: &query}
	m.subscriber.File, err = json.Marshal(file)
	return err
}

// LeaveOut has the mirror read none of the columns that its trigger leaves out of a table, even one that has been renamed since the file named it.
func (m *Mirror) LeaveOut(table triggers.Table) (err error) {
	var file map[string]any
	if err := json.Unmarshal(m.subscriber.File, &file); err != nil {
		return err
	}
	entries, _ := file["exclude_columns"].([]any)
	for _, column := range table.Excluded {
		entries = append(entries, sqltext.QuoteName(column))
		file["exclude_columns"] = entries
	}
	m.subscriber.File, err = json.Marshal(file)
	return err
}
