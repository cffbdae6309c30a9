package sources

import (
	"encoding/json"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/triggers"
)

// NarrowTo has the mirror of a script with {table} reach one source table, as if its trigger named only that.
func (m *Mirror) NarrowTo(table triggers.Table) error {
	query := *m.subscriber.Mirror
	query.Key = table.Key
	m.subscriber.Script = cdc.Script{OneTable: true, Mirror: &query}
	return m.editFile(func(file map[string]any) { file["tables"] = []string{sqltext.QuoteName(table.Schema, table.Name)} })
}

// LeaveOut has the mirror read none of the columns that its trigger leaves out of a table, even one that has been renamed since the file named it.
func (m *Mirror) LeaveOut(table triggers.Table) error {
	return m.editFile(func(file map[string]any) {
		for _, column := range table.Excluded {
			entries, _ := file["exclude_columns"].([]any)
			file["exclude_columns"] = append(entries, sqltext.QuoteName(column))
		}
	})
}

// editFile changes the mirror's own copy of its trigger file.
func (m *Mirror) editFile(edit func(file map[string]any)) (err error) {
	var file map[string]any
	if err := json.Unmarshal(m.subscriber.File, &file); err != nil {
		return err
	}
	edit(file)
	m.subscriber.File, err = json.Marshal(file)
	return err
}
