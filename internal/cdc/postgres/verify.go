package postgres

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// walPage and walPageHeader are the size of a page of WAL, and the most that its header takes.
	walPage       = 8192
	walPageHeader = 40
	// peekLimit bounds the changes that the server decodes to tell whether a table has any.
	peekLimit = 10_000
)

// withTable calls do in a session that has an ordinary connection alone, and the mirror's table as the catalog has it.
func withTable(ctx context.Context, mirror cdc.Subscriber, resource triggers.Spec, do func(*session, *member) error) error {
	t, err := Parse(mirror.File)
	if err != nil {
		return err
	}
	conn, err := connectTo(ctx, resource)
	if err != nil {
		return err
	}
	defer disconnect(conn)
	s, m := &session{source: &source{slot: t.Slot}, catalog: &catalog{conn: conn}}, &member{subscriber: subscriber{mirror, t}}
	if s.server, err = s.catalog.server(ctx, t.Slot); err != nil {
		return err
	}
	if m.inspection, err = s.inspect(ctx, m.subscriber); err != nil {
		return err
	}
	if fault := cmp.Or(m.fault, m.copyError); fault != nil {
		return fault
	} else if m.publication == nil {
		return fmt.Errorf("the publication %s is gone", t.Publication)
	}
	return explain(do(s, m))
}

// CopyTable implements cdc.Adapter. A row's version is its xmin.
func (Adapter) CopyTable(ctx context.Context, mirror cdc.Subscriber, resource triggers.Spec, store triggers.Store) (copied cdc.TableCopy, err error) {
	err = withTable(ctx, mirror, resource, func(s *session, m *member) error {
		table, columns, from, err := s.publishedRows(ctx, m, m.tables[0])
		if err != nil {
			return err
		}
		w := m.newWriter(store)
		w.Declare(table)
		if err := copyVersions(ctx, s.catalog.conn.PgConn(), fmt.Sprintf("SELECT xmin, %s FROM %s", columns, from), table, w); err != nil {
			return err
		}
		// A commit can be seen before its WAL is written, so the point of insertion is the one that counts.
		if _, err := s.catalog.query(ctx, &copied.Position, "SELECT to_json(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0')"); err != nil {
			return err
		}
		// A stream stands at the end of a record, and so never reaches the end of an empty page's header.
		if offset := copied.Position % walPage; offset <= walPageHeader {
			copied.Position -= offset
		}
		batch, err := w.Finish(ctx)
		copied.Parts, copied.KeepsRemoved = batch.Parts, !m.publication.Delete || !m.publication.Truncate
		return err
	})
	return copied, err
}

// copyVersions writes the rows of a query whose first column is their version.
func copyVersions(ctx context.Context, conn *pgconn.PgConn, query string, table *cdc.Table, w *cdc.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, row, in := conn.ExecParams(ctx, query, nil, nil, nil, nil), make([]cdc.Cell, len(table.Columns)), &cdc.Transaction{At: time.Now()}
	var err error
	for err == nil && rows.NextRow() {
		for i, value := range rows.Values()[1:] {
			row[i].Text = value
		}
		if in.LSN, err = strconv.ParseUint(string(rows.Values()[0]), 10, 64); err == nil {
			err = w.Write(ctx, in, cdc.Copy, cdc.KeyedTable{Table: table}, row, nil)
		}
	}
	if err != nil {
		cancel()
	}
	_, closed := rows.Close()
	return cmp.Or(err, closed)
}

// HasUnread implements cdc.Adapter. The server describes a table, in a message R, before its first change.
func (Adapter) HasUnread(ctx context.Context, mirror cdc.Subscriber, resource triggers.Spec) (unread bool, err error) {
	err = withTable(ctx, mirror, resource, func(s *session, m *member) error {
		_, err := s.catalog.query(ctx, &unread, `SELECT count(*) >= $3::int OR coalesce(bool_or(substr(data, 1, 5) = 'R'::bytea || oidsend($4::oid)), false)
			FROM pg_logical_slot_peek_binary_changes($1, NULL, $3::int, 'proto_version', '1', 'publication_names', $2::text)`,
			s.slot, quoteName(m.Publication), peekLimit, m.tables[0].OID)
		return err
	})
	return unread, err
}
