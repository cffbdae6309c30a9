package postgres

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

// peekLimit bounds the changes that the server decodes to tell whether a table has any.
const peekLimit = 10_000

// mirroredTable is a mirror's source table, with an ordinary connection to its database.
type mirroredTable struct {
	*sourceTable
	*inspection
	catalog *catalog
	slot    string
	key     []string
}

func withTable(ctx context.Context, mirror cdc.Subscriber, resource triggers.Spec, do func(mirroredTable) error) error {
	file, err := Parse(mirror.File)
	if err != nil {
		return err
	}
	conn, err := connectTo(ctx, resource)
	if err != nil {
		return err
	}
	defer disconnect(conn)
	c, sub := &catalog{conn: conn}, newSubscriber(mirror, file)
	now, err := c.server(ctx, file.Slot)
	if err != nil {
		return err
	}
	v, err := c.view(ctx, file.Slot, now.Version, []subscriber{sub})
	if err != nil {
		return err
	}
	in, tables := v.inspect(sub), v.selections[sub.Path].tables
	if in.publication == nil {
		return fmt.Errorf("the publication %s is gone", file.Publication)
	} else if fault := in.checkPublication(); fault != nil {
		return fault
	} else if len(tables) != 1 {
		return fmt.Errorf("the database %s has %d tables for the trigger, and a mirror has one", v.Database, len(tables))
	}
	table := in.describe(v.relations[tables[0].OID], nil)
	table.Children = nil // Whether the mirror may have only the table's own rows is for the stream to say.
	found := in.judge(table, nil, true)
	if found.Fault != nil {
		return found.Fault
	}
	return explain(do(mirroredTable{table, in, c, file.Slot, found.Key}))
}

// CopyTable implements cdc.Adapter. A row's version is its xmin.
func (Adapter) CopyTable(ctx context.Context, mirror cdc.Subscriber, resource triggers.Spec, store triggers.Store) (copied cdc.TableCopy, err error) {
	err = withTable(ctx, mirror, resource, func(m mirroredTable) error {
		table, in := cdc.KeyedTable{Table: m.sourceTable.describe(m.types)}, &cdc.Transaction{At: time.Now()}
		w := &cdc.Writer{Adapter: Adapter{}, Store: store, Subscriber: mirror, Key: m.key}
		w.Declare(table.Table)
		if err := readRows(ctx, m.catalog.conn.PgConn(), m.query("xmin"), func(row []cdc.Cell) (err error) {
			if in.LSN, err = strconv.ParseUint(string(row[0].Text), 10, 64); err != nil {
				return err
			}
			return w.Write(ctx, in, cdc.Copy, table, row[1:], nil)
		}); err != nil {
			return err
		}
		if copied.Position, err = m.catalog.position(ctx, m.Standby); err != nil {
			return err
		}
		batch, err := w.Finish(ctx)
		copied.Parts, copied.KeepsRemoved = batch.Parts, m.sourceTable.publication.keepsRemoved()
		return err
	})
	return copied, err
}

// HasUnread implements cdc.Adapter. The server describes a table, in a message R, before its first change.
func (Adapter) HasUnread(ctx context.Context, mirror cdc.Subscriber, resource triggers.Spec) (unread bool, err error) {
	err = withTable(ctx, mirror, resource, func(m mirroredTable) error {
		_, err := m.catalog.query(ctx, &unread, `SELECT count(*) >= $3::int OR coalesce(bool_or(substr(data, 1, 5) = 'R'::bytea || oidsend($4::oid)), false)
			FROM pg_logical_slot_peek_binary_changes($1, NULL, $3::int, 'proto_version', '1', 'publication_names', $2::text)`,
			m.slot, quoteName(m.Publication), peekLimit, m.OID)
		return err
	})
	return unread, err
}
