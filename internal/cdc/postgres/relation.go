package postgres

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
)

// relation is a table as the catalog has it now.
type relation struct {
	OID          uint32
	Schema, Name string
	Kind         string
	// Owned says that the user may publish it.
	Owned      bool
	Attributes []attribute
	// Dropped are the numbers of the columns that it has had.
	Dropped []int
	// DroppedBy gives the transaction that dropped each, unless its id is too old to compare.
	DroppedBy map[int]uint32
	// Leaves hold the rows: the table itself, or its partitions.
	Leaves []leaf
	// Children are the tables that inherit from it, and are no partitions.
	Children []string
	// Unique holds the sets of columns that are never NULL and never repeat, not even within a statement. The primary key is first.
	Unique [][]string
}

type attribute struct {
	Name               string
	Number, Dimensions int
	Type               uint32
	Modifier           int32
	// Generated is s for a stored column, and v for a virtual one.
	Generated           string
	Toastable, Readable bool
	// Altered is the transaction that last changed the column's definition.
	Altered string
	// Missing is an array of the one value that rows older than the column have.
	Missing *string
}

type leaf struct {
	OID, File uint32
	Name      string
	// Created, Attached and Reindexed are the transactions that made it, made it a partition, and last gave it new indexes, as any rewrite does.
	Created, Attached, Reindexed string
}

func (r *relation) String() string    { return r.Schema + "." + r.Name }
func (r *relation) sql() string       { return quoteName(r.Schema, r.Name) }
func (r *relation) partitioned() bool { return r.Kind == "p" }

func (r *relation) attribute(name string) (attribute, bool) {
	i := slices.IndexFunc(r.Attributes, func(a attribute) bool { return a.Name == name })
	if i < 0 {
		return attribute{}, false
	}
	return r.Attributes[i], true
}

// filesDigest changes whenever the table is truncated or rewritten.
func (r *relation) filesDigest() string {
	var files []uint32
	for _, l := range r.Leaves {
		files = append(files, l.File)
	}
	return cdc.Digest(files)
}

// relationsQuery reads only catalogs, so that it waits for no lock on a table.
const relationsQuery = `
	SELECT json_object_agg(c.oid, (
		WITH RECURSIVE tree (oid, attached) AS (
			SELECT c.oid, NULL::xid
			UNION ALL SELECT inhrelid, CASE WHEN age(attached) < age(i.xmin) THEN attached ELSE i.xmin END
			FROM tree JOIN pg_inherits i ON inhparent = tree.oid WHERE (SELECT relispartition FROM pg_class WHERE oid = inhrelid)),
		leaves AS (SELECT l.oid, l.relfilenode, l.reltype, attached FROM tree JOIN pg_class l USING (oid) WHERE l.relkind <> 'p'),
		keys AS (
			SELECT indisprimary, indexrelid, json_agg(attname ORDER BY attnum) AS names
			FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
			WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL
			GROUP BY 1, 2 HAVING bool_and(attnotnull))
		SELECT json_build_object('OID', c.oid::bigint, 'Schema', nspname, 'Name', c.relname, 'Kind', c.relkind, 'Owned', pg_has_role(c.relowner, 'USAGE'),
			'Unique', (SELECT json_agg(names ORDER BY NOT indisprimary, indexrelid) FROM keys),
			'Children', (SELECT json_agg(k.oid::regclass ORDER BY k.oid) FROM pg_inherits JOIN pg_class k ON k.oid = inhrelid
				WHERE inhparent = c.oid AND NOT k.relispartition AND k.relpersistence <> 't'),
			'Leaves', (SELECT json_agg(json_build_object('OID', l.oid::bigint, 'File', l.relfilenode::bigint, 'Name', l.oid::regclass, 'Attached', attached::text,
					'Created', (SELECT xmin::text FROM pg_type WHERE oid = l.reltype),
					'Reindexed', (SELECT x.xmin::text FROM pg_index JOIN pg_class x ON x.oid = indexrelid WHERE indrelid = l.oid ORDER BY age(x.xmin) DESC LIMIT 1)) ORDER BY l.oid)
				FROM leaves l),
			'Dropped', (SELECT json_agg(attnum) FROM pg_attribute WHERE attrelid = c.oid AND attisdropped),
			'DroppedBy', (SELECT json_object_agg(attnum, xmin::text::bigint) FROM pg_attribute WHERE attrelid = c.oid AND attisdropped AND age(xmin) BETWEEN 0 AND 1 << 30),
			'Attributes', (SELECT json_agg(json_build_object('Name', attname, 'Number', attnum, 'Type', atttypid::bigint, 'Modifier', atttypmod,
					'Dimensions', attndims, 'Generated', attgenerated::text, 'Altered', a.xmin::text,
					'Readable', has_column_privilege(attrelid, attnum, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AND NOT row_security_active(attrelid),
					'Toastable', attstorage IN ('x', 'e') AND NOT (atttypid IN ('varchar'::regtype, 'bpchar'::regtype) AND atttypmod BETWEEN 0 AND 504),
					'Missing', (SELECT min(m.attmissingval::text) FROM leaves l JOIN pg_attribute m ON m.attrelid = l.oid WHERE m.attname = a.attname AND m.atthasmissing)) ORDER BY attnum)
				FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped))))
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY ($1::oid[]) HAVING count(*) > 0`

// relations leaves out the tables that are gone.
func (c *catalog) relations(ctx context.Context, oids ...uint32) (found map[uint32]*relation, err error) {
	found = map[uint32]*relation{}
	_, err = c.query(ctx, &found, relationsQuery, oids)
	return found, err
}
