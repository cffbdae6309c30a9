package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/internal/cdc"
)

// catalogTimeout is how long the server may take to answer before it counts as gone.
const catalogTimeout = time.Minute

// catalog is the ordinary connection, which the stream and its watcher share.
type catalog struct {
	mu   sync.Mutex
	conn *pgx.Conn
}

// query reads the JSON that a query gives, and reports whether it gave any.
func (c *catalog) query(ctx context.Context, into any, query string, args ...any) (found bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	if err = c.conn.QueryRow(ctx, query, args...).Scan(into); errors.Is(err, pgx.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// server is what the server says of itself and of the slot.
type server struct {
	Version            int
	WALLevel, Database string
	End                pglogrepl.LSN
	Standby            bool
	// SlotTimeout is idle_replication_slot_timeout, in seconds.
	SlotTimeout int
	Slot        *slot
}

type slot struct {
	Plugin, Database   string
	Confirmed, Restart pglogrepl.LSN
	Lost               bool
	// Reader is the process that holds it, or 0.
	Reader int
}

func (c *catalog) server(ctx context.Context, slotName string) (s server, err error) {
	_, err = c.query(ctx, &s, `SELECT json_build_object(
		'Version', current_setting('server_version_num')::int / 10000, 'WALLevel', current_setting('wal_level'), 'Database', current_database(),
		'Standby', pg_is_in_recovery(), 'End', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0',
		'SlotTimeout', (SELECT setting::int FROM pg_settings WHERE name = 'idle_replication_slot_timeout'),
		'Slot', (SELECT json_build_object('Plugin', plugin, 'Reader', active_pid, 'Database', database, 'Confirmed', confirmed_flush_lsn - '0/0', 'Restart', restart_lsn - '0/0',
				'Lost', wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL)
			FROM pg_replication_slots s WHERE slot_name = $1))`, slotName)
	return s, err
}

type publication struct {
	Insert, Update, Delete, Truncate, ViaRoot, Owned, Generated bool
	Tables                                                      []publishedTable
}

// publishedTable is a table's place in a publication.
type publishedTable struct {
	OID uint32
	// Entry is the oid of its pg_publication_rel row, or else the publication's. It changes if the table is taken out and put back.
	Entry   string
	Columns []string
	Filter  string
	// Stored says that the table has a stored generated column.
	Stored bool
}

func (p *publication) find(oid uint32) (publishedTable, bool) {
	if p == nil {
		return publishedTable{}, false
	}
	i := slices.IndexFunc(p.Tables, func(t publishedTable) bool { return t.OID == oid })
	if i < 0 {
		return publishedTable{}, false
	}
	return p.Tables[i], true
}

// publication gives nil if there is none. Column lists and filters came with Postgres 15.
func (c *catalog) publication(ctx context.Context, name string) (p *publication, err error) {
	_, err = c.query(ctx, &p, `SELECT json_build_object(
		'Insert', pubinsert, 'Update', pubupdate, 'Delete', pubdelete, 'Truncate', pubtruncate, 'ViaRoot', pubviaroot, 'Owned', pg_has_role(pubowner, 'USAGE'),
		'Generated', to_jsonb(p) ->> 'pubgencols' = 's',
		'Tables', (SELECT json_agg(json_build_object('OID', c.oid::bigint, 'Columns', to_jsonb(t) -> 'attnames', 'Filter', to_jsonb(t) -> 'rowfilter',
				'Stored', EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 's' AND NOT attisdropped),
				'Entry', coalesce((SELECT r.oid FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = c.oid), p.oid)) ORDER BY c.oid)
			FROM pg_publication_tables t JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
			WHERE t.pubname = p.pubname))
		FROM pg_publication p WHERE pubname = $1`, name)
	return p, err
}

// findTable takes a name as it is spelled, or else as SQL would. It gives 0 if there is no such table.
func (c *catalog) findTable(ctx context.Context, name string) (oid uint32, err error) {
	_, err = c.query(ctx, &oid, `SELECT coalesce(
		(SELECT min(c.oid) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2),
		to_regclass($3)::oid, 0)`, schemaOf(name), strings.TrimPrefix(name, schemaOf(name)+"."), name)
	return oid, err
}

func schemaOf(name string) string {
	if schema, _, qualified := strings.Cut(name, "."); qualified {
		return schema
	}
	return "public"
}

// relation is a table as the catalog has it now.
type relation struct {
	OID          uint32
	Schema, Name string
	Kind         string
	// Rights are those of the user that bear on publishing the table.
	Rights     []bool
	Attributes []attribute
	// Leaves hold the rows: the table itself, or its partitions.
	Leaves []leaf
	// Unique holds the sets of columns that are never NULL and never repeat, not even within a statement. The primary key is first.
	Unique [][]string
}

type attribute struct {
	Name                 string
	Number, Dimensions   int
	Type                 uint32
	Modifier             int32
	Generated, Toastable bool
	Readable             bool
	// Altered is the transaction that last changed the column's definition.
	Altered string
	// Missing is an array of the one value that rows older than the column have.
	Missing *string
}

type leaf struct {
	OID, File uint32
	Name      string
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

// relationQuery reads only catalogs, so that it waits for no lock on the table. %[1]s stands for the table's oid.
const relationQuery = `
	WITH RECURSIVE tree AS (
		SELECT oid FROM pg_class WHERE oid = %[1]s
		UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid AND relispartition),
	leaves AS (SELECT c.* FROM tree JOIN pg_class c USING (oid) WHERE relkind <> 'p'),
	keys AS (
		SELECT indrelid, indisprimary, indexrelid, json_agg(attname ORDER BY attnum) AS names
		FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
		WHERE indrelid IN (SELECT oid FROM tree) AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL
		GROUP BY 1, 2, 3 HAVING bool_and(attnotnull))
	SELECT json_build_object('OID', c.oid::bigint, 'Schema', nspname, 'Name', relname, 'Kind', relkind,
		'Rights', ARRAY[pg_has_role(relowner, 'USAGE'), has_database_privilege(current_database(), 'CREATE')],
		'Unique', (SELECT json_agg(names ORDER BY NOT indisprimary, indexrelid) FROM keys WHERE indrelid = c.oid),
		'Leaves', (SELECT json_agg(json_build_object('OID', l.oid::bigint, 'File', l.relfilenode::bigint, 'Name', l.oid::regclass) ORDER BY l.oid) FROM leaves l),
		'Attributes', (SELECT json_agg(json_build_object('Name', attname, 'Number', attnum, 'Type', atttypid::bigint, 'Modifier', atttypmod,
				'Dimensions', attndims, 'Generated', attgenerated <> '', 'Altered', a.xmin::text,
				'Readable', has_column_privilege(attrelid, attnum, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AND NOT row_security_active(attrelid),
				'Toastable', attstorage IN ('x', 'e') AND NOT (atttypid IN ('varchar'::regtype, 'bpchar'::regtype) AND atttypmod BETWEEN 0 AND 504),
				'Missing', (SELECT min(m.attmissingval::text) FROM leaves l JOIN pg_attribute m ON m.attrelid = l.oid WHERE m.attname = a.attname AND m.atthasmissing)) ORDER BY attnum)
			FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped))
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = %[1]s`

// relation gives nil if the table is gone.
func (c *catalog) relation(ctx context.Context, oid uint32) (r *relation, err error) {
	_, err = c.query(ctx, &r, strings.ReplaceAll(relationQuery, "%[1]s", "$1::oid"), oid)
	return r, err
}

// typeOf gives the DuckDB type of a column. It sees through domains.
func (c *catalog) typeOf(ctx context.Context, oid uint32, modifier int32, dimensions int) (string, error) {
	if oid == moneyOID {
		// The server's lc_monetary says how many digits follow the point.
		var scale int
		_, err := c.query(ctx, &scale, "SELECT to_json(scale(0::money::numeric))")
		return cdc.Money(scale), err
	}
	if kind := scalarType(oid, modifier); kind != text {
		return kind, nil
	}
	var t struct {
		Base, Element uint32
		Modifier      int32
		Dimensions    int
	}
	_, err := c.query(ctx, &t, `SELECT json_build_object('Base', typbasetype::bigint, 'Modifier', typtypmod, 'Dimensions', typndims,
		'Element', CASE WHEN typinput = 'array_in'::regproc AND typdelim = ',' THEN typelem::bigint END) FROM pg_type WHERE oid = $1`, oid)
	switch {
	case err != nil:
		return "", err
	case t.Base != 0:
		return c.typeOf(ctx, t.Base, t.Modifier, t.Dimensions)
	case t.Element == 0 || dimensions > 1:
		return text, nil
	}
	element, err := c.typeOf(ctx, t.Element, modifier, 0)
	if strings.HasSuffix(element, "[]") {
		element = text
	}
	return element + "[]", err
}
