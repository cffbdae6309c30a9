package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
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

// exec runs statements as one transaction. If into is set, it takes the JSON that the last one gives.
func (c *catalog) exec(ctx context.Context, into any, statements string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	results, err := c.conn.PgConn().Exec(ctx, statements).ReadAll()
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(results[len(results)-1].Rows[0][0], into)
}

// inOneSnapshot has all the queries of read see the catalog as of one moment. After an error the connection is of no more use.
func (c *catalog) inOneSnapshot(ctx context.Context, read func(*catalog) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	own := &catalog{conn: c.conn}
	if err := own.exec(ctx, nil, beginSnapshot); err != nil {
		return err
	}
	if err := read(own); err != nil {
		return err
	}
	return own.exec(ctx, nil, "COMMIT")
}

// schemasSince is the first version in which a publication can have whole schemas, row filters and column lists.
const schemasSince = 15

// server is what the server says of itself and of the slot.
type server struct {
	Version            int
	WALLevel, Database string
	End                pglogrepl.LSN
	Standby            bool
	// SlotTimeout is idle_replication_slot_timeout, in seconds.
	SlotTimeout int
	Slot        *slot
	// Snapshot is that of the query.
	Snapshot visibility
	// Digest changes with the catalog. It is empty unless it was asked for.
	Digest string
}

type slot struct {
	Plugin, Database   string
	Confirmed, Restart pglogrepl.LSN
	Lost               bool
	// Reader is the process that holds it, or 0.
	Reader int
}

const serverFields = `
	'Version', current_setting('server_version_num')::int / 10000, 'WALLevel', current_setting('wal_level'), 'Database', current_database(),
	'Standby', pg_is_in_recovery(), 'End', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0',
	'SlotTimeout', (SELECT setting::int FROM pg_settings WHERE name = 'idle_replication_slot_timeout'), 'Snapshot', pg_current_snapshot(),
	'Slot', (SELECT json_build_object('Plugin', plugin, 'Reader', active_pid, 'Database', database, 'Confirmed', confirmed_flush_lsn - '0/0', 'Restart', restart_lsn - '0/0',
			'Lost', wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL)
		FROM pg_replication_slots s WHERE slot_name = $1)`

func (c *catalog) server(ctx context.Context, slotName string) (s server, err error) {
	_, err = c.query(ctx, &s, "SELECT json_build_object("+serverFields+")", slotName)
	return s, err
}

// check is the one query that a slot costs while nothing happens. Its digest covers every table, and the columns and indexes
// of the watched ones. DDL gives a catalog's row another xmin, even if it is undone, and VACUUM and ANALYZE do not.
func (c *catalog) check(ctx context.Context, slotName string, version int, watched []uint32) (s server, err error) {
	schemas := ""
	if version >= schemasSince {
		schemas = "UNION ALL SELECT xmin FROM pg_publication_namespace"
	}
	_, err = c.query(ctx, &s, "SELECT json_build_object("+serverFields+`, 'Digest', (
		SELECT concat_ws(' ', count(*), sum(version::text::bigint), has_database_privilege(current_database(), 'CREATE'),
			(SELECT (rolsuper, rolinherit, rolbypassrls) FROM pg_roles WHERE rolname = current_user))
		FROM (SELECT xmin FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
			UNION ALL SELECT xmin FROM pg_namespace WHERE nspname !~ '^pg_'
			UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY ($2::oid[]) AND attnum > 0
			UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ANY ($2::oid[])
			UNION ALL SELECT xmin FROM pg_inherits UNION ALL SELECT xmin FROM pg_enum UNION ALL SELECT xmin FROM pg_auth_members
			UNION ALL SELECT xmin FROM pg_publication UNION ALL SELECT xmin FROM pg_publication_rel `+schemas+`) AS rows (version)))`, slotName, watched)
	return s, err
}

// position gives one that is after every commit that can be seen, and that the stream will reach.
func (c *catalog) position(ctx context.Context, standby bool) (position uint64, err error) {
	// A commit can be seen before its WAL is written, so the point of insertion is the one that counts.
	// The server writes its WAL out after a transaction that has an id.
	query := "SELECT to_json(pg_current_wal_insert_lsn() - '0/0') WHERE pg_current_xact_id() IS NOT NULL"
	if standby {
		query = "SELECT to_json(pg_last_wal_replay_lsn() - '0/0')"
	}
	_, err = c.query(ctx, &position, query)
	// A stream stands at the end of a record, and so never reaches the end of an empty page's header.
	const walPage, walPageHeader = 8192, 40
	if offset := position % walPage; offset <= walPageHeader {
		position -= offset
	}
	return position, err
}

// visibility is a pg_snapshot, which tells the transactions that a query saw from those that it did not.
type visibility struct {
	// oldest is an id below which all had ended, and next one from which none had.
	oldest, next uint64
	open         []uint32
}

// UnmarshalText reads xmin:xmax:xip_list.
func (v *visibility) UnmarshalText(text []byte) error {
	*v = visibility{}
	for i, field := range strings.FieldsFunc(string(text), func(r rune) bool { return r == ':' || r == ',' }) {
		switch id, err := strconv.ParseUint(field, 10, 64); {
		case err != nil:
			return err
		case i == 0:
			v.oldest = id
		case i == 1:
			v.next = id
		default:
			v.open = append(v.open, uint32(id)) //nolint:gosec // The stream and the rows have ids without their epoch.
		}
	}
	return nil
}

func (v visibility) sees(xid uint32) bool {
	return precedes(xid, uint32(v.next)) && !slices.Contains(v.open, xid) //nolint:gosec // As above.
}

// precedes compares transaction ids, which wrap around.
func precedes(a, b uint32) bool { return a-b >= 1<<31 }

// parseXID reads a transaction id that the catalog has given.
func parseXID(text string) uint32 {
	id, _ := strconv.ParseUint(text, 10, 32)
	return uint32(id)
}
