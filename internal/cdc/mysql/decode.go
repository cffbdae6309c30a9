package mysql

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/millrace/millrace/internal/cdc"
)

// noForeignKeyChecks is a flag of a rows event. Nothing cascades under it.
const noForeignKeyChecks = 2

// receiver takes what transactions do to tables.
type receiver interface {
	// takes reports whether the transaction at hand counts for a table. The other methods are called only if it does.
	takes(t *followed) bool
	write(ctx context.Context, t *followed, op string, table cdc.KeyedTable, row, old []cdc.Cell) error
	alter(t *followed, change alteration)
	// lose is for changes that cannot be read, and drift for those of which the binlog is not meant to have rows.
	lose(t *followed, cause string)
	drift(t *followed, cause string)
}

// decoder turns the events of transactions into calls of a receiver.
type decoder struct {
	*session
	to receiver
	// mappings holds the latest of each table.
	mappings map[*followed]*mapping
	// tableMaps has the bytes of those of the open transaction.
	tableMaps map[*replication.TableMapEvent][]byte
	// touched are the tables that the open transaction has changed.
	touched  map[*followed]bool
	row, old cells
}

func newDecoder(s *session, to receiver) *decoder {
	return &decoder{session: s, to: to, mappings: map[*followed]*mapping{}, tableMaps: map[*replication.TableMapEvent][]byte{}, touched: map[*followed]bool{}}
}

func (d *decoder) decode(ctx context.Context, piece *transaction) (err error) {
	for t := range d.touched {
		if piece.rolledBack && d.to.takes(t) {
			d.to.lose(t, fmt.Sprintf("the binlog has rows of %s that a large transaction then rolled back", t))
		}
	}
	if piece.unknownXA != "" {
		d.each(tableName{}, func(t *followed) {
			d.to.lose(t, "an XA transaction has been committed whose rows the server had purged from its binlog")
		})
	}
	for _, e := range piece.events {
		switch parsed := e.Event.(type) {
		case *replication.TableMapEvent:
			d.tableMaps[parsed] = e.body
		case *replication.RowsEvent:
			err = d.decodeRows(ctx, e, parsed)
			if parsed.Flags&replication.RowsEventStmtEndFlag != 0 {
				clear(d.tableMaps)
			}
		case *replication.QueryEvent:
			err = d.decodeQuery(ctx, piece.id, e, parsed)
		}
		if err != nil {
			return err
		}
	}
	if !piece.continues {
		clear(d.touched)
		clear(d.tableMaps)
	}
	return nil
}

// each visits the tables that take the transaction: one, those of a database if the name has no table, or all if it is empty.
func (d *decoder) each(name tableName, visit func(*followed)) {
	name = d.server.fold(name)
	for other, t := range d.catalog.tables {
		if (name == other || name.Name == "" && (name.Schema == "" || name.Schema == other.Schema)) && d.to.takes(t) {
			visit(t)
		}
	}
}

func (d *decoder) decodeQuery(ctx context.Context, id gtid, e event, query *replication.QueryEvent) (err error) {
	mode, collation := sessionOf(query.StatusVars)
	text, database := query.Query, string(query.Schema)
	if collation != 0 {
		set, err := d.charsets.find(d.conn, collation)
		if err != nil {
			return err
		}
		if text = set.appendUTF8(nil, text); set.err != nil {
			return set.err
		}
	}
	all := tokenize(string(text), mode, d.conn.mariaDB)
	s := parseStatement(all, database)
	if s.definesTables && !d.catalog.stale && !d.catalog.before.has(id) {
		d.catalog.stale = d.catalog.awaitsGrant || d.maySelectFrom(database) ||
			slices.ContainsFunc(all, func(t token) bool { return t.kind != symbol && d.maySelectFrom(t.text) })
	}
	for _, written := range s.written {
		if written == "" {
			continue
		}
		d.each(tableName{Schema: written}, func(t *followed) {
			d.to.lose(t, fmt.Sprintf("a session whose binlog_format is not ROW has written to the database %s, and the binlog has its statement and not its rows", written))
		})
	}
	for _, name := range s.removed {
		d.each(name, func(t *followed) {
			d.to.drift(t, fmt.Sprintf("%s has been dropped, renamed or replaced by another table", t))
		})
	}
	for _, name := range s.truncated {
		d.each(name, func(t *followed) {
			err = d.to.write(ctx, t, cdc.Truncate, cdc.KeyedTable{Table: d.tableOf(t, d.declared(t))}, nil, nil)
		})
	}
	if len(s.clauses) > 0 {
		d.each(s.altered, func(t *followed) {
			delete(d.mappings, t)
			d.to.alter(t, alteration{
				statement: s, table: nameOf(t), database: s.altered.Schema, mode: mode, began: time.Unix(int64(e.header.Timestamp), 0),
				excludes: func(column string) bool { return d.excludes(nameOf(t), column) },
			})
		})
	}
	return err
}

// sessionOf reads the sql_mode and the client's character set, which are among the first of a query's variables.
func sessionOf(variables []byte) (mode sqlMode, collation uint64) {
	const flags, modeCode, autoIncrement, charsetCode, catalogName = 0, 1, 3, 4, 6
	for len(variables) > 2 {
		code, size := variables[0], 4
		switch value := variables[1:]; code {
		case flags, autoIncrement:
		case modeCode:
			if size = 8; len(value) >= size {
				mode = sqlMode(binary.LittleEndian.Uint64(value))
			}
		case catalogName:
			size = 1 + int(value[0])
		case charsetCode:
			return mode, uint64(binary.LittleEndian.Uint16(value))
		default:
			return mode, 0
		}
		variables = variables[min(1+size, len(variables)):]
	}
	return mode, 0
}

// declared is the definition that says what a table map cannot. Only a mirror's is kept up with the stream.
func (d *decoder) declared(t *followed) *definition {
	if now := d.catalog.definitions[t.String()]; now != nil && d.trigger.Mirror == nil {
		return now
	}
	return &t.Known
}

var operations = map[replication.EnumRowsEventType]string{
	replication.EnumRowsEventTypeInsert: cdc.Insert, replication.EnumRowsEventTypeUpdate: cdc.Update, replication.EnumRowsEventTypeDelete: cdc.Delete,
}

func (d *decoder) decodeRows(ctx context.Context, e event, rows *replication.RowsEvent) error {
	name, op := d.server.fold(tableName{string(rows.Table.Schema), string(rows.Table.Table)}), operations[rows.Type()]
	if op != cdc.Insert && rows.Flags&noForeignKeyChecks == 0 {
		for _, c := range d.childrenOf(name) {
			if d.to.takes(c.table) && (op == cdc.Delete && c.OnDelete != "" || op != cdc.Delete && c.OnUpdate != "" && mayUpdate(*rows, e.body, c.Referenced)) {
				d.to.drift(c.table, fmt.Sprintf("a change of %s may have cascaded to %s by a foreign key", c.Parent, c.table))
			}
		}
	}
	t := d.catalog.tables[name]
	if t == nil || !d.to.takes(t) {
		return nil
	}
	m, err := d.mappingOf(t, rows.Table)
	if err != nil {
		return err
	}
	cause := m.fault
	if cause == "" {
		cause, err = d.writeRows(ctx, t, op, m, e)
	}
	if cause != "" {
		d.to.lose(t, cause)
	}
	return err
}

// writeRows gives a cause if it cannot read them all.
func (d *decoder) writeRows(ctx context.Context, t *followed, op string, m *mapping, e event) (cause string, err error) {
	rows, data := e.Event.(*replication.RowsEvent), e.body
	if op == "" {
		return fmt.Sprintf("a session with binlog_row_value_options has logged only part of a JSON value of %s", t), nil
	}
	fields, whole := m.fieldsOf(rows.ColumnBitmap1)
	oldFields := fields
	if op == cdc.Update && whole {
		fields, whole = m.fieldsOf(rows.ColumnBitmap2)
	}
	if !whole || len(fields) == 0 {
		return fmt.Sprintf("a session whose binlog_row_image is not FULL has logged only part of a row of %s", t), nil
	}
	if kind := e.header.EventType; replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1 <= kind && kind <= replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1 {
		if data, err = mysql.DecompressMariadbData(data); err != nil {
			return "", err
		}
	}
	d.touched[t] = true
	for ok := true; len(data) > 0 && err == nil; {
		var old []cdc.Cell
		if op == cdc.Update {
			data, ok = d.old.read(rows, len(m.Columns), oldFields, data)
			old = d.old.row
		}
		if ok {
			data, ok = d.row.read(rows, len(m.Columns), fields, data)
		}
		if !ok {
			return fmt.Sprintf("the binlog has a row of %s that cannot be read", t), nil
		}
		for _, set := range m.charsets {
			if set.err != nil {
				return "", set.err
			}
		}
		err = d.to.write(ctx, t, op, m.KeyedTable, d.row.row, old)
	}
	return "", err
}

// mayUpdate reports whether an update changes any of some columns, or cannot be read.
func mayUpdate(rows replication.RowsEvent, body []byte, columns []string) bool {
	names := rows.Table.ColumnNameString()
	if len(names) == 0 || rows.DecodeData(0, body) != nil {
		return true
	}
	for i, name := range names {
		for n := 0; containsFold(columns, name) && hasBit(rows.ColumnBitmap2, i) && n+1 < len(rows.Rows); n += 2 {
			if !reflect.DeepEqual(rows.Rows[n][i], rows.Rows[n+1][i]) {
				return true
			}
		}
	}
	return false
}

// mappingOf reuses the last one unless the table map differs, since one comes with every statement.
func (d *decoder) mappingOf(t *followed, tableMap *replication.TableMapEvent) (m *mapping, err error) {
	body := d.tableMaps[tableMap]
	if m = d.mappings[t]; m == nil || body == nil || !bytes.Equal(m.body, body) {
		if m, err = d.newMapping(t, tableMap); err != nil {
			return nil, err
		}
		m.body, d.mappings[t] = body, m
	}
	return m, nil
}
