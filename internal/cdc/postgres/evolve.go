package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/cdc"
)

const (
	// A commit is in the log a moment before other sessions see it, so the catalog may have to wait for it.
	catalogTries = 20
	catalogPause = 100 * time.Millisecond
	// identityFlag marks a column that is sent with updates and deletes.
	identityFlag = 1
)

// reread reads a table from the catalog once that shows the open transaction. It gives nil if the table is gone.
func (st *stream) reread(ctx context.Context, r *route, source *streamedTable) (*sourceTable, error) {
	for try := 1; ; try++ {
		var now visibility
		if _, err := st.catalog.query(ctx, &now, "SELECT to_json(pg_current_snapshot())"); err != nil {
			return nil, err
		}
		if now.sees(st.xid) || try == catalogTries {
			break
		}
		time.Sleep(catalogPause)
	}
	var types []uint32
	for _, column := range source.Columns {
		types = append(types, column.DataType)
	}
	found, err := st.catalog.relations(ctx, source.RelationID)
	if err == nil {
		err = st.view.types.load(ctx, st.catalog, found, types...)
	}
	if err != nil || found[source.RelationID] == nil {
		return nil, err
	}
	now := st.view.inspect(st.subscriberOf(r.member)).describe(found[source.RelationID], r.to.Known.Excluded)
	if st.tables[r.to] != nil {
		st.tables[r.to] = now
	}
	return now, nil
}

// describes reports whether the catalog's view has the table as the stream does, so that it need not be read again.
func (t *sourceTable) describes(source *streamedTable) bool {
	if t == nil {
		return false
	}
	sent, previous := 0, 0
	for _, column := range source.Columns {
		a, exists := t.attribute(column.Name)
		if !exists || a.Number < previous || a.Type != column.DataType || a.Modifier != column.TypeModifier {
			return false
		} else if !t.excludes(a.Name) {
			sent++
		}
		previous = a.Number
	}
	return sent == len(t.columns)
}

// reaudit cannot wait for the next check, since the change in hand depends on the outcome.
func (st *stream) reaudit(ctx context.Context, r *route, source *streamedTable) (*sourceTable, error) {
	for ; ; time.Sleep(catalogPause) {
		now, err := st.reread(ctx, r, source)
		if err == nil && now != nil && r.member.Mirror != nil {
			err = st.audit(ctx, r.member, r.to, now)
		}
		if !errors.Is(err, errLocked) {
			return now, err
		}
	}
}

// evolve has a mirror take on the columns that the stream has, or else says what has happened that the stream does not show.
// It leaves out a column that the audit does not know, which is excluded or has been dropped since.
func (st *stream) evolve(r *route, source *streamedTable, now *sourceTable) (cause string) {
	t, k := r.to, &r.to.Known
	if _, holdsRows := k.leaf(k.OID); holdsRows && !isSubset(t.Key, source.identityColumns()) {
		return fmt.Sprintf("the replica identity of %s no longer holds the key", t)
	}
	if now != nil {
		if cause := k.checkPositions(source, now, st.xid); cause != "" {
			return cause
		}
	}
	var names []string
	for _, column := range source.Columns {
		was, known := k.column(column.Name)
		if !known {
			continue
		}
		if slices.ContainsFunc(k.Pending, func(c pendingColumn) bool {
			return c.Name == column.Name && c.RewrittenBy != 0 && !precedes(c.RewrittenBy, st.xid)
		}) {
			return alteredCause(t, column.Name)
		}
		if definition, defined := k.Definitions[column.Name]; defined && !definition.hasType(column.DataType, column.TypeModifier) && now != nil {
			a, _ := now.attribute(column.Name)
			if kind := st.view.types.typeOf(column.DataType, column.TypeModifier, a.Dimensions); kind != was.Type {
				return fmt.Sprintf("the type of %s.%s has changed from %s to %s", t, column.Name, was.Type, kind)
			}
		}
		names = append(names, column.Name)
	}
	for _, name := range k.columnNames() {
		if !slices.Contains(names, name) && slices.Contains(t.Key, name) {
			return fmt.Sprintf("%s.%s has been renamed for a time", t, name)
		}
	}
	takeColumns(t, names)
	return ""
}

// takeColumns makes some known columns those of the mirror.
func takeColumns(t *followed, names []string) {
	k := &t.Known
	if slices.Equal(names, k.columnNames()) {
		return
	}
	var columns []cdc.Column
	for _, name := range names {
		column, _ := k.column(name)
		columns = append(columns, column)
	}
	k.Table.Columns, k.Pending = columns, slices.DeleteFunc(slices.Clone(k.Pending), func(c pendingColumn) bool { return slices.Contains(names, c.Name) })
	t.Save()
}

func (st *stream) mirrorTable(m *member, t *followed) *cdc.Table {
	table := &cdc.Table{Schema: t.Schema, Name: t.Name, Columns: t.Known.Table.Columns}
	if m.HasEachTable() {
		table.Key = t.Key
	}
	return table
}

// declareColumns gives a mirror the columns that the catalog has, once the stream has passed the moment at which it had them.
// A table whose rows are quiet would otherwise never get them. It must be called between transactions.
func (st *stream) declareColumns(reached uint64) {
	for t, position := range st.columnsDue {
		if reached < position {
			continue
		}
		delete(st.columnsDue, t)
		for _, r := range st.followers[t.Known.OID] {
			if r.to == t && t.Following() && !slices.Equal(t.Known.columnNames(), t.Known.definedNames()) {
				takeColumns(t, t.Known.definedNames())
				r.member.Declare(t, st.intern(t, st.mirrorTable(r.member, t)))
				st.resetRoutes()
			}
		}
	}
}
