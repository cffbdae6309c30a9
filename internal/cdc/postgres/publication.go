package postgres

import (
	"context"
	"fmt"
)

type publication struct {
	OID, Owner                                                       uint32
	All, Insert, Update, Delete, Truncate, ViaRoot, Owned, Generated bool
	// Altered is the transaction that last changed its options, its owner or its name.
	Altered string
	// Entries are keyed by table. Schemas holds the oid of each pg_publication_namespace row, by schema.
	Entries map[uint32]publishedTable
	Schemas map[string]string
	// Tables are those under whose names it sends changes.
	Tables map[uint32]publishedTable
	// hasStored says that one of them has a stored generated column.
	hasStored bool
}

// publishedTable is a table's place in a publication.
type publishedTable struct {
	// Entry is the oid of its pg_publication_rel row, or else the publication's. Via is that of the row for its schema or its parent.
	// One of them changes if the table is taken out and put back, or gets another filter or column list.
	Entry, Via string
	// Columns is its column list, if it has one.
	Columns []string
	Filter  string
}

func (p *publication) find(oid uint32) (entry publishedTable, isPublished bool) {
	if p != nil {
		entry, isPublished = p.Tables[oid]
	}
	return entry, isPublished
}

// keepsRemoved reports whether a mirror keeps rows that the source has removed.
func (p *publication) keepsRemoved() bool { return p != nil && (!p.Delete || !p.Truncate) }

// publications does without pg_publication_tables, which waits for a lock on each table, and so for any VACUUM FULL.
func (c *catalog) publications(ctx context.Context, version int, names []string, classes map[uint32]*class) (found map[string]*publication, err error) {
	entry, schemas := "", "NULL"
	if version >= schemasSince {
		entry = `, 'Filter', pg_get_expr(prqual, prrelid), 'Columns', (SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = prrelid AND attnum = ANY (prattrs))`
		schemas = "(SELECT json_object_agg(nspname, s.oid) FROM pg_publication_namespace s JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = p.oid)"
	}
	_, err = c.query(ctx, &found, fmt.Sprintf(`SELECT json_object_agg(pubname, json_build_object(
		'OID', p.oid::bigint, 'Owner', pubowner::bigint, 'Altered', p.xmin::text, 'All', puballtables, 'Insert', pubinsert, 'Update', pubupdate, 'Delete', pubdelete,
		'Truncate', pubtruncate, 'ViaRoot', pubviaroot, 'Owned', pg_has_role(pubowner, 'USAGE'), 'Generated', to_jsonb(p) ->> 'pubgencols' = 's', 'Schemas', %s,
		'Entries', (SELECT json_object_agg(prrelid, json_build_object('Entry', r.oid%s)) FROM pg_publication_rel r WHERE prpubid = p.oid)))
		FROM pg_publication p WHERE pubname = ANY ($1::text[]) HAVING count(*) > 0`, schemas, entry), names)
	for _, p := range found {
		p.listTables(classes)
	}
	return found, err
}

// listTables follows the server's rules: a partition's changes go under its own name, or with ViaRoot under that of its highest published ancestor.
func (p *publication) listTables(classes map[uint32]*class) {
	p.Tables = map[uint32]publishedTable{}
	for _, c := range classes {
		own, inherited := p.coveringRow(c), p.ancestorsRow(c, classes)
		if !c.publishable() || p.ViaRoot && (own == "" || inherited != "") || !p.ViaRoot && (c.Kind == "p" || own+inherited == "") {
			continue
		}
		entry, listed := p.Entries[c.OID]
		if !listed {
			entry = publishedTable{Entry: fmt.Sprint(p.OID), Via: own + " " + inherited}
		} else if p.Schemas[c.Schema] != "" {
			entry.Filter = "" // The server ignores it.
		}
		p.Tables[c.OID], p.hasStored = entry, p.hasStored || c.Stored
	}
}

// coveringRow identifies what publishes a table, apart from its ancestors. It is empty if nothing does.
func (p *publication) coveringRow(c *class) string {
	if p.All {
		return "all"
	}
	return p.Entries[c.OID].Entry + p.Schemas[c.Schema]
}

func (p *publication) ancestorsRow(c *class, classes map[uint32]*class) (rows string) {
	for parent := classes[c.Parent]; parent != nil; parent = classes[parent.Parent] {
		rows += p.coveringRow(parent)
	}
	return rows
}
