package postgres

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/internal/cdc"
)

const (
	// A commit is in the log a moment before other sessions see it, so the catalog may have to wait for it.
	catalogTries = 20
	catalogPause = 100 * time.Millisecond
	// identityFlag marks a column that is sent with updates and deletes.
	identityFlag = 1
)

// streamedTable is a table as it was at some point of the stream. The server says nothing else of DDL.
type streamedTable struct {
	*pglogrepl.RelationMessage
	// partitions are those that the server has described along with it, until a change has been delivered.
	partitions []uint32
	// routes is nil until a change needs it.
	routes []*route
}

// route is how one trigger takes the changes of one table, until the server describes the table again or the catalog changes.
type route struct {
	member *member
	to     *followed
	// Table is nil until the trigger takes a change.
	cdc.KeyedTable
	// picks holds the place in the server's row of each of Table's columns. It is nil if those are all.
	picks []int
	// enums holds a mirror's columns that are of an enum.
	enums []enumColumn
}

type enumColumn struct {
	index   int
	isArray bool
	labels  map[string]bool
}

func (t *streamedTable) identityColumns() (names []string) {
	for _, column := range t.Columns {
		if column.Flags&identityFlag != 0 {
			names = append(names, column.Name)
		}
	}
	return names
}

// routesOf gives a route for each served trigger that follows a table.
func (st *stream) routesOf(ctx context.Context, source *streamedTable) (routes []*route, err error) {
	routes = []*route{}
	for _, r := range st.followers[source.RelationID] {
		routes = append(routes, &r)
	}
	for _, m := range st.untyped {
		if slices.ContainsFunc(routes, func(r *route) bool { return r.member == m }) {
			continue
		}
		if takes, err := st.takesUnlisted(ctx, m, source); err != nil {
			return nil, err
		} else if takes {
			t := &followed{Schema: source.Namespace, Name: source.RelationName}
			t.From, routes = m.From, append(routes, &route{member: m, to: t})
		}
	}
	return routes, nil
}

// takesUnlisted is for a script that has no lake table. It gets the changes of a table that has been dropped since, or that is newer than the catalog's view.
func (st *stream) takesUnlisted(ctx context.Context, m *member, source *streamedTable) (bool, error) {
	oid := source.RelationID
	if !m.Selects(source.Namespace, source.RelationName) {
		return false, nil
	}
	if len(m.Selection.Tables) == 0 && len(st.needed) == 1 {
		return true, nil
	}
	v, err := st.catalog.view(ctx, st.slot, st.server.Version, []subscriber{st.subscriberOf(m)})
	if err != nil {
		return false, err
	}
	_, isPublished := v.publications[m.Publication].find(oid)
	return isPublished && !m.CopiesNewTables() && v.relations[oid] != nil || v.classes[oid] == nil && len(m.Selection.Tables) > 0, nil
}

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
	sent := 0
	for _, column := range source.Columns {
		a, exists := t.attribute(column.Name)
		if !exists || a.Type != column.DataType || a.Modifier != column.TypeModifier {
			return false
		} else if !t.excludes(a.Name) {
			sent++
		}
	}
	return sent == len(t.columns)
}

// prepare sets a route up for the table's columns, or stops the table.
func (st *stream) prepare(ctx context.Context, r *route, source *streamedTable) (err error) {
	m, t, now := r.member, r.to, st.tables[r.to]
	if t.Gone && (t.Schema != source.Namespace || t.Name != source.RelationName) {
		m.Stop(t, fmt.Sprintf("%s has been renamed", t))
		return nil
	}
	if !now.describes(source) || st.postponed && m.Mirror != nil {
		if now, err = st.reaudit(ctx, r, source); err != nil || !t.Following() {
			return err
		}
	}
	var key []string
	var table *cdc.Table
	if m.Mirror == nil {
		table, key = st.logColumns(r, source, now)
	} else if cause := st.evolve(r, source, now); cause != "" {
		m.Stop(t, cause)
		return nil
	} else {
		table, key = st.mirrorTable(m, t), t.Key
	}
	// The server describes a table again after every truncate and ANALYZE.
	r.Table, r.Key, r.picks = st.intern(t, table), nil, nil
	for _, name := range key {
		if i := table.Index(name); i >= 0 {
			r.Key = append(r.Key, i)
		}
	}
	if len(table.Columns) != len(source.Columns) {
		r.picks = []int{}
		for _, c := range table.Columns {
			r.picks = append(r.picks, slices.IndexFunc(source.Columns, func(sent *pglogrepl.RelationMessageColumn) bool { return sent.Name == c.Name }))
		}
	}
	if m.Mirror != nil {
		st.watchEnums(r)
		for _, oid := range source.partitions {
			st.notePartition(t, oid)
		}
	}
	return nil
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

// intern gives the same pointer for as long as a table is described alike.
func (st *stream) intern(t *followed, table *cdc.Table) *cdc.Table {
	if before := st.described[t]; before != nil && reflect.DeepEqual(before, table) {
		return before
	}
	st.described[t] = table
	return table
}

// logColumns describes a table for a change log, and names the columns by which that tells rows apart.
func (st *stream) logColumns(r *route, source *streamedTable, now *sourceTable) (table *cdc.Table, key []string) {
	m, t := r.member, r.to
	if table = (&cdc.Table{Schema: source.Namespace, Name: source.RelationName}); m.HasEachTable() {
		table.Schema, table.Name = t.Schema, t.Name
	}
	if now == nil {
		now = &sourceTable{relation: &relation{}}
	}
	for _, column := range source.Columns {
		a, exists := now.attribute(column.Name)
		// A name that the table does not have may be one that an excluded column had for a time.
		mayBeExcluded := !exists && len(t.Known.Excluded)+len(now.excluded) > 0
		if !mayBeExcluded && !now.excludes(column.Name) && !m.ExcludesColumn(source.Namespace, source.RelationName, column.Name) {
			table.Columns = append(table.Columns, st.view.types.column(attribute{Name: column.Name, Type: column.DataType, Modifier: column.TypeModifier, Dimensions: a.Dimensions}))
		}
	}
	if source.ReplicaIdentity != 'f' {
		return table, source.identityColumns()
	} else if len(now.Unique) > 0 {
		return table, now.Unique[0]
	}
	return table, nil
}

// evolve has a mirror take on the columns that the stream has, or else says what has happened that the stream does not show.
// It leaves out a column that the audit does not know, which is excluded or has been dropped since.
func (st *stream) evolve(r *route, source *streamedTable, now *sourceTable) (cause string) {
	t, k := r.to, &r.to.Known
	if _, holdsRows := k.leaf(k.OID); holdsRows && !isSubset(t.Key, source.identityColumns()) {
		return fmt.Sprintf("the replica identity of %s no longer holds the key", t)
	}
	var names []string
	for _, column := range source.Columns {
		was, known := k.column(column.Name)
		if !known {
			continue
		}
		if slices.ContainsFunc(k.Pending, func(c pendingColumn) bool {
			return c.Name == column.Name && c.NotBefore != 0 && precedes(st.xid, c.NotBefore)
		}) {
			return fmt.Sprintf("%s.%s may have been dropped and added again", t, column.Name)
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
		if _, defined := k.Definitions[name]; !slices.Contains(names, name) && (now != nil && defined || slices.Contains(t.Key, name)) {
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

func (st *stream) watchEnums(r *route) {
	r.enums = nil
	for i, c := range r.Columns {
		oid := r.to.Known.Definitions[c.Name].Type
		if labels := st.view.types.labels(oid); labels != nil {
			r.enums = append(r.enums, enumColumn{i, st.view.types.isArray(oid), labels})
		}
	}
}

// unknownLabel gives a value of an enum that the catalog does not have, if the row holds one.
// The audit cannot see a value that was added, written and renamed between two of its looks.
func (r *route) unknownLabel(row []cdc.Cell) (label string, found bool) {
	for _, e := range r.enums {
		switch value := row[e.index].Text; {
		case value == nil:
		case !e.isArray && !e.labels[string(value)]:
			return string(value), true
		case e.isArray:
			elements, _ := splitArray(string(value))
			if i := slices.IndexFunc(elements, func(label *string) bool { return label != nil && !e.labels[*label] }); i >= 0 {
				return *elements[i], true
			}
		}
	}
	return "", false
}

// checkLabels stops a mirror that is about to get a value which has been renamed since.
func (st *stream) checkLabels(ctx context.Context, r *route, source *streamedTable, row []cdc.Cell) error {
	if _, found := r.unknownLabel(row); !found {
		return nil
	}
	if _, err := st.reaudit(ctx, r, source); err != nil {
		return err
	}
	st.watchEnums(r)
	if label, found := r.unknownLabel(row); found {
		r.member.Stop(r.to, fmt.Sprintf("the enum value %q in %s has been renamed", label, r.to))
	}
	return nil
}

// pick gives the cells of the route's columns, in a buffer.
func (r *route) pick(buffer *[]cdc.Cell, row []cdc.Cell) []cdc.Cell {
	if r.picks == nil || row == nil {
		return row
	}
	*buffer = (*buffer)[:0]
	for _, i := range r.picks {
		*buffer = append(*buffer, row[i])
	}
	return *buffer
}
