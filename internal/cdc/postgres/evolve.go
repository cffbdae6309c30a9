package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/internal/cdc"
)

const (
	// A commit is in the log a moment before other sessions see it, so the catalog is asked a few times for a new column.
	catalogTries = 5
	catalogPause = 100 * time.Millisecond
	// identityFlag marks a column that is sent with updates and deletes.
	identityFlag = 1
)

// streamedTable is a table as it was at some point of the stream. The server says nothing else of DDL.
type streamedTable struct {
	*pglogrepl.RelationMessage
	table *cdc.Table
	// now is the table at the time of reading, which may be much later. It is empty if the table is gone.
	now *relation
}

func (t *streamedTable) describe(ctx context.Context, c *catalog) (err error) {
	if t.table != nil {
		return nil
	}
	unknown := func(column *pglogrepl.RelationMessageColumn) bool {
		_, ok := t.now.attribute(column.Name)
		return !ok
	}
	for try := 1; ; try++ {
		if t.now, err = c.relation(ctx, t.RelationID); err != nil {
			return err
		}
		if t.now == nil {
			t.now = &relation{}
			break
		}
		if try == catalogTries || !slices.ContainsFunc(t.Columns, unknown) {
			break
		}
		time.Sleep(catalogPause)
	}
	table := &cdc.Table{Schema: t.Namespace, Name: t.RelationName}
	for _, column := range t.Columns {
		now, _ := t.now.attribute(column.Name)
		kind, err := c.typeOf(ctx, column.DataType, column.TypeModifier, now.Dimensions)
		if err != nil {
			return err
		}
		table.Columns = append(table.Columns, cdc.Column{Name: column.Name, Type: kind})
	}
	t.table = table
	return nil
}

// identity names the columns by which a change log tells rows apart.
func (t *streamedTable) identity() (names []string) {
	if t.ReplicaIdentity == 'f' {
		if len(t.now.Unique) == 0 {
			return nil
		}
		return t.now.Unique[0]
	}
	return t.identityColumns()
}

func (t *streamedTable) identityColumns() (names []string) {
	for _, column := range t.Columns {
		if column.Flags&identityFlag != 0 {
			names = append(names, column.Name)
		}
	}
	return names
}

// tableMapping is how a trigger takes the changes of one table, until the server describes the table again.
type tableMapping struct {
	source *streamedTable
	// Table is nil if the trigger does not follow it.
	cdc.KeyedTable
}

func (st *stream) mapTable(ctx context.Context, m *member, source *streamedTable) (*tableMapping, error) {
	mapping := &tableMapping{source: source}
	if follows, err := st.follows(ctx, m, source.RelationID); err != nil || !follows {
		return mapping, err
	}
	if err := source.describe(ctx, st.catalog); err != nil {
		return nil, err
	}
	table, key := source.table, source.identity()
	if m.Mirror != nil {
		if m.Stopped = m.Mirrored.evolveSchema(source, m.key); m.Stopped != "" {
			m.writer.Discard()
			st.shared.setFault(m.Path, needsResync(m.Stopped))
			st.report("")
			return mapping, nil
		}
		table, key = new(m.Mirrored.Table), m.key
	}
	// The server describes a table again after every truncate and ANALYZE.
	if before := m.mappings[source.RelationID]; before != nil && cdc.Digest(before.Table) == cdc.Digest(table) {
		table = before.Table
	}
	mapping.Table = table
	for _, name := range key {
		if i := table.Index(name); i >= 0 {
			mapping.Key = append(mapping.Key, i)
		}
	}
	return mapping, nil
}

func (st *stream) follows(ctx context.Context, m *member, oid uint32) (bool, error) {
	if len(m.Tables) > 0 || m.OneTable || m.Mirror != nil {
		return slices.ContainsFunc(m.tables, func(t *relation) bool { return t.OID == oid }), nil
	}
	if _, known := m.publication.find(oid); known || !slices.ContainsFunc(st.members, func(other *member) bool { return other.Publication != m.Publication }) {
		return true, nil
	}
	now, err := st.catalog.publication(ctx, m.Publication)
	_, added := now.find(oid)
	return added, err
}

// evolveSchema takes on the table's new columns, or else says what has happened to its rows that the stream does not show.
func (m *mirrored) evolveSchema(source *streamedTable, key []string) (unexplained string) {
	next, now, numbers := *source.table, source.now, maps.Clone(m.Numbers)
	if !now.partitioned() && !isSubset(key, source.identityColumns()) {
		return fmt.Sprintf("the replica identity of %s no longer holds the key", next)
	}
	rewritten := now.filesDigest() != m.Files
	next.Columns = slices.Clone(next.Columns)
	for i, column := range next.Columns {
		current, exists := now.attribute(column.Name)
		if known := m.Table.Index(column.Name); known >= 0 {
			if was := m.Table.Columns[known]; was.Type != column.Type && was.Type != column.TextType() {
				return fmt.Sprintf("the type of %s.%s has changed from %s to %s", next, column.Name, was.Type, column.Type)
			}
			if exists && current.Number != m.Numbers[column.Name] {
				return fmt.Sprintf("%s.%s has been replaced by another column of that name", next, column.Name)
			}
			if exists && rewritten && !m.Definitions[column.Name].matches(current) {
				return fmt.Sprintf("%s was rewritten and its column %s was altered, which may have changed values that were not sent", next, column.Name)
			}
			next.Columns[i] = m.Table.Columns[known]
			continue
		}
		switch {
		case !exists || current.Number <= slices.Max(slices.Collect(maps.Values(m.Numbers))):
			return fmt.Sprintf("a column of %s has been renamed, or newly published, as %s", next, column.Name)
		case m.Numbers[column.Name] != 0:
			return fmt.Sprintf("%s.%s has been dropped and added again", next, column.Name)
		case current.Missing != nil:
			if values, _ := splitArray(*current.Missing); len(values) == 1 && values[0] != nil {
				next.Columns[i].Before = new(string(Adapter{}.Encode(column, []byte(*values[0]))))
			}
		case rewritten || current.Generated:
			return fmt.Sprintf("%s was rewritten as it got the column %s, whose values in the older rows were not sent", next, column.Name)
		}
		numbers[column.Name] = current.Number
	}
	if !slices.ContainsFunc(now.Attributes, func(a attribute) bool { return !a.Generated && numbers[a.Name] != a.Number }) {
		m.Files = now.filesDigest()
	}
	m.Table, m.Numbers, m.Definitions = next, numbers, definitionsOf(now)
	return ""
}
