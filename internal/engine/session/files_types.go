package session

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

// loadTypes reads the types that earlier writes have settled. A full refresh starts from none,
// unless there is a quarantine: the values that it has set aside would then turn their columns to text.
func (t *fileTargets) loadTypes(ctx context.Context) (err error) {
	m := t.session.Managed
	var last *provenance.Record
	if !m.Rules.Rebuild {
		t.columns, t.declared, last, err = t.storedIn(ctx, t.lake)
	}
	if t.recorded = last != nil; t.replacesTable() {
		t.declared = nil
	}
	if err == nil && t.columns == nil && (m.Rules.Rebuild || m.Shadow != nil) && m.Quarantine.Limit.IsSet() {
		name, _, _ := m.Target.Table()
		var own *instance.Lake
		if own, err = t.session.databases.open(name); err == nil {
			t.rebuilt, _, last, err = t.storedIn(ctx, own)
		}
		// Text makes no row bad, and JSON may stand for no type yet.
		t.rebuilt = slices.DeleteFunc(t.rebuilt, func(c lake.Column) bool { return c.Type == "VARCHAR" || strings.Contains(c.Type, "JSON") })
	}
	t.fileTypes, t.untargeted = map[string]string{}, map[string]*intake.Column{}
	if last != nil && m.Provenance != nil {
		// After an edit, such as one that adds nullstr, text may prove to be numbers.
		keepsText := t.columns != nil && last.Definition == m.Provenance.Definition
		for key, text := range last.FileTypes {
			if keepsText || !strings.Contains(text, "VARCHAR") {
				t.fileTypes[key] = text
			}
		}
	}
	return err
}

// storedIn describes the script's table in a lake. It gives no columns if there is none.
func (t *fileTargets) storedIn(ctx context.Context, l *instance.Lake) (columns []lake.Column, declared []string, last *provenance.Record, err error) {
	// DuckDB takes a missing table that is named csv or json for a file, which ends the transaction.
	if intake.ReaderOf("."+t.table.Name) != "" {
		if kind, err := l.Catalog.KindOf(ctx, t.table); err != nil || kind == "" {
			return nil, nil, nil, err
		}
	}
	if columns, err = t.session.files.describe(ctx, sqltext.QuoteName(l.Alias, t.table.Schema, t.table.Name)); isDuckDBError(err, duckdb.ErrorTypeCatalog) {
		return nil, nil, nil, nil
	} else if err == nil {
		declared, last, err = l.Catalog.DeclaredColumns(ctx, t.table)
	}
	return columns, declared, last, err
}

// setEarlier tells the columns of a read that have no type in the table which one they had in the last write.
func (t *fileTargets) setEarlier(site callSite, columns []*intake.Column) {
	for _, column := range columns {
		if column.Target.Type.Name != "" {
			continue
		}
		key := strings.TrimPrefix(t.standIns[site].name, standInPrefix) + "." + strings.ToLower(column.Name)
		t.untargeted[key], column.Target.Earlier = column, sqltype.Parse(t.fileTypes[key])
		column.Each(func(c *intake.Column) {
			c.Target.Replaced = c.Target.Replaced || c.Target.Type.Name == "" && (t.replacesTable() || t.columns == nil)
		})
	}
}

// typesToKeep gives the write's FileTypes. A column that had no value keeps its entry.
func (t *fileTargets) typesToKeep() map[string]string {
	types := maps.Clone(t.fileTypes)
	for key, c := range t.untargeted {
		if c.Type != "" && c.Type != "JSON" && !c.Declared && (c.Target.Computed || c.Fields != nil || c.Element != nil) {
			types[key] = c.Type
		}
	}
	return types
}

// hasUntypedList reports whether a read has a list with no element, and no type from the table.
func (t *fileTargets) hasUntypedList() bool {
	for _, c := range t.untargeted {
		if strings.Contains(c.Type, "JSON[]") {
			return true
		}
	}
	return false
}
