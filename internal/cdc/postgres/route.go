package postgres

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/internal/cdc"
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
	mayBeExcluded := excludedNames(t, source, now)
	for _, column := range source.Columns {
		a, _ := now.attribute(column.Name)
		if !mayBeExcluded[column.Name] && !m.ExcludesColumn(source.Namespace, source.RelationName, column.Name) {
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

// resetRoutes is for when the members' tables have changed.
func (st *stream) resetRoutes() {
	st.followers, st.untyped = map[uint32][]route{}, nil
	for _, m := range st.Served() {
		if m.Mirror == nil && !m.OneTable && !m.HasEachTable() {
			st.untyped = append(st.untyped, m)
		}
		for _, t := range m.Tables {
			oid := t.Known.OID
			if now := st.tables[t]; now != nil && m.Mirror == nil {
				oid = now.OID
			}
			st.followers[oid] = append(st.followers[oid], route{member: m, to: t})
		}
	}
	for _, table := range st.relations {
		table.routes = nil
	}
}
