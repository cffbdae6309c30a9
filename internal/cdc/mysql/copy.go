package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/millrace/millrace/internal/cdc"
)

// snapshotTries bounds the snapshots that a table may be too busy for.
const snapshotTries = 20

// copyTables joins the trigger if it is new, and copies the tables that need it.
func (s *session) copyTables(ctx context.Context) error {
	defer s.SetActivity("")
	s.SetActivity("starting a copy")
	if err := s.handOff(ctx); err != nil {
		return err
	}
	for try := 0; s.NeedsSnapshot(); try++ {
		connections := s.Copiers()
		if try > 0 {
			// With one, the fewest transactions are in doubt.
			connections = 1
			if err := s.redescribe(try); err != nil {
				return err
			}
		}
		if err := s.copyAtSnapshot(ctx, connections); err != nil {
			return err
		}
	}
	// The stream may have jumped over DDL.
	s.catalog.stale = true
	return s.report()
}

func (s *session) uncopied() (tables []*followed) {
	for _, t := range s.member.SortedTables() {
		if t.NeedsCopy() && !s.member.PerMessage {
			tables = append(tables, t)
		}
	}
	return tables
}

// redescribe is for the tables that a snapshot could not show. It leaves the others alone, since their copies have yet to be handed off.
func (s *session) redescribe(try int) error {
	for _, t := range s.uncopied() {
		f := cdc.Found{Schema: t.Schema, Name: t.Name}
		d, err := s.describeSelected(nameOf(t), t)
		switch {
		case err != nil && !isDenied(err):
			return err
		case d == nil:
			f.Fault = cdc.TablesFault("correct its name, or "+s.grantFix(nameOf(t)), "there is no table %s that the resource's user may read", t)
		case try >= snapshotTries && len(d.Keys) > 0:
			return fmt.Errorf("%s was altered each time that its copy began", t)
		default:
			s.tooBusy[nameOf(t)] = try >= snapshotTries
			d.Cascades = mergeCascades(t.Known.Cascades, d.Cascades)
			s.judge(&f, d, t, false)
			s.catalog.definitions[t.String()], t.Key, t.Excluded = d, f.Key, f.Excluded
		}
		if t.Fault = f.Fault; f.Fault != nil && !s.member.HasEachTable() {
			return f.Fault
		}
	}
	return nil
}

func (s *session) copyAtSnapshot(ctx context.Context, connections int) error {
	end, err := s.binlogEnd(ctx)
	if err != nil {
		return err
	}
	snap, err := s.openSnapshot(ctx, connections, s.uncopied())
	if err != nil {
		return err
	}
	defer snap.close()
	count := snap.position.count()
	if last := s.lsn(); s.member.From == 0 && last > s.state.Base+count {
		s.state.Base = last - count
	}
	later := s.state
	if s.ahead.At.After(later.At) {
		later.At = s.ahead.At
	}
	s.ahead = cdc.Snapshot{Position: s.state.Base + count + 1, At: later.stamp(snap.at)}
	var copiers []cdc.Copier[definition]
	for _, c := range snap.conns {
		copiers = append(copiers, func(ctx context.Context, _ *cdc.Member[definition], t *followed, to *cdc.CopyWriter) error {
			return s.copyTable(ctx, c, t, snap.overlays[t], to)
		})
	}
	if err := s.Copy(ctx, s.ahead, copiers...); err != nil {
		return err
	}
	if s.Earliest() == s.ahead.Position {
		// No table needs anything from before the snapshot.
		s.position, s.Position = snap.position, s.ahead.Position
		s.state.MariaDB, s.state.Server, s.state.Binlog, s.state.Gap = s.conn.mariaDB, s.server.id(), end, ""
	}
	s.reachCopy()
	return nil
}

// reachCopy makes the commits that follow a copy later than it.
func (s *session) reachCopy() {
	if s.ahead.Position != 0 && s.Position >= s.ahead.Position {
		if s.ahead.At.After(s.state.At) {
			s.state.At = s.ahead.At
		}
		s.ahead = cdc.Snapshot{}
	}
}

func (s *source) copyTable(ctx context.Context, c *conn, t *followed, changed *overlay, to *cdc.CopyWriter) error {
	if changed.unusable {
		return cdc.ErrAltered
	}
	// Rolling back to it lets go of the table, so that an ALTER TABLE, and all that queues behind that, waits for no other table's copy.
	if err := c.exec("SAVEPOINT before_table"); err != nil {
		return err
	}
	err := s.holdDefinition(c, t)
	if err == nil {
		err = s.copyRows(ctx, c, t, changed, to)
	}
	if err != nil && !errors.Is(err, cdc.ErrAltered) {
		return err
	}
	return cmp.Or(c.exec("ROLLBACK TO SAVEPOINT before_table"), err)
}

// holdDefinition keeps the table from being altered, and makes sure that it has not been.
func (s *source) holdDefinition(c *conn, t *followed) error {
	err := c.exec("SELECT 1 FROM " + nameOf(t).sql() + " LIMIT 1")
	var now *definition
	if err == nil {
		now, err = c.describe(nameOf(t))
	}
	if err != nil && !isDenied(err) && !hasCode(err, mysql.ER_TABLE_DEF_CHANGED, mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR) {
		return err
	} else if now == nil {
		return cdc.ErrAltered
	}
	if s.leaveOutExcluded(nameOf(t), now); !reflect.DeepEqual(now.Columns, t.Known.Columns) {
		return cdc.ErrAltered
	}
	return nil
}

func (s *source) copyRows(ctx context.Context, c *conn, t *followed, changed *overlay, to *cdc.CopyWriter) error {
	table := s.storedTable(t, &t.Known)
	to.Begin(table)
	places := keyPlaces(t, &t.Known, table)
	var key []byte
	err := c.selectRows(nameOf(t), &t.Known, func(row []cdc.Cell) error {
		if len(changed.rows) > 0 {
			key = appendKey(key[:0], places, row)
			if _, isChanged := changed.rows[string(key)]; isChanged {
				return nil
			}
		}
		return to.Row(ctx, row)
	})
	for _, row := range changed.rows {
		if err == nil && row != nil {
			err = to.Row(ctx, row)
		}
	}
	if hasCode(err, mysql.ER_TABLE_DEF_CHANGED) {
		return fmt.Errorf("a partition of %s was altered as its copy began, so the copy starts again", t)
	}
	return err
}

// selectRows visits each row of a table. After an error the connection is of no more use.
func (c *conn) selectRows(name tableName, d *definition, visit func([]cdc.Cell) error) error {
	var selected []string
	var encoders []encoder[*mysql.FieldValue]
	for _, column := range d.stored() {
		expression, encode := column.copyEncoder()
		selected, encoders = append(selected, expression), append(encoders, encode)
	}
	var row cells
	var failure error
	err := c.ExecuteSelectStreaming("SELECT "+strings.Join(selected, ", ")+" FROM "+name.sql(), &mysql.Result{}, func(values []mysql.FieldValue) error {
		row.reset(len(values))
		for i := range values {
			if values[i].Type != mysql.FieldValueTypeNull {
				row.set(i, encoders[i](row.text, &values[i]))
			}
		}
		failure = visit(row.row)
		return failure
	}, nil)
	return cmp.Or(failure, err)
}
