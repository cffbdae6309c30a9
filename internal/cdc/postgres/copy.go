package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

const (
	// failoverSince is the first version in which a slot can follow to a standby.
	failoverSince = 17
	// maxSnapshots bounds how long a table that is altered all the time keeps the others waiting.
	maxSnapshots = 5
)

// join gives each new trigger its starting point, and copies each table that needs it. It makes the slot if there is none.
func (s *session) join(ctx context.Context) error {
	defer s.keepSlotInUse(ctx)()
	if s.NeedsSnapshot() {
		s.state.Made = s.state.Made || s.server.Slot == nil
		if _, err := s.handOff(ctx); err != nil {
			return err
		}
	}
	if slot := s.server.Slot; s.state.Position == 0 && slot != nil {
		if s.state.Position = slot.Confirmed; slot.Confirmed == 0 {
			return fmt.Errorf("the slot %s is still being made", s.slot)
		}
		for _, m := range s.Served() {
			if m.From == 0 && !slices.Contains(s.madePublications, m.Publication) && (m.PerMessage || m.Mirror == nil && !s.state.Made && !m.Resyncing) {
				// It carries on from whoever read the slot before.
				m.Join(uint64(slot.Confirmed))
			}
		}
	}
	for taken := 0; s.NeedsSnapshot() && taken < maxSnapshots; taken++ {
		if err := s.copyInSnapshot(ctx); err != nil {
			return err
		}
		if s.NeedsSnapshot() {
			if err := s.review(ctx); err != nil {
				return err
			}
		}
	}
	if s.state.Evidence == nil {
		if err := s.recordEvidence(ctx, s.state.Position); err != nil {
			return err
		}
	}
	// The next review tries again what is left to copy, and notes the tables of a trigger that has joined another's slot with no copy.
	s.postponed = s.postponed || s.NeedsSnapshot() || !s.state.Made
	s.state.Position = max(s.state.Position, pglogrepl.LSN(s.Earliest()))
	if s.Position = uint64(s.state.Position); s.Holding() {
		s.SetActivity("reading the other tables' changes up to the copy")
		return nil
	}
	_, err := s.handOff(ctx)
	return err
}

func (s *session) copyInSnapshot(ctx context.Context) error {
	s.SetActivity("waiting for the open transactions of the source to end")
	at, name, err := s.openSnapshot(ctx)
	if err != nil {
		return err
	}
	if s.state.Position == 0 {
		s.state.Position = pglogrepl.LSN(at.Position)
	}
	if err := s.recordEvidence(ctx, pglogrepl.LSN(at.Position)); err != nil {
		return err
	}
	copiers := []cdc.Copier[known]{s.copier(s.replication)}
	for len(copiers) < s.Copiers() {
		conn, err := pgconn.ConnectConfig(ctx, &s.config.Config)
		if err != nil {
			break // The server or the role may allow no more, and one is enough.
		}
		defer disconnect(conn)
		if err := conn.Exec(ctx, beginSnapshot+"; SET TRANSACTION SNAPSHOT "+sqltext.QuoteString(name)).Close(); err != nil {
			return err
		}
		copiers = append(copiers, s.copier(conn))
	}
	if err := s.Copy(ctx, at, copiers...); err != nil {
		return err
	}
	return s.replication.Exec(ctx, "COMMIT").Close()
}

const beginSnapshot = "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ"

// openSnapshot begins a transaction on the replication connection, and gives the name by which others can share its snapshot.
// Only a new slot gives a snapshot, so a later copy makes a temporary one.
func (s *session) openSnapshot(ctx context.Context) (at cdc.Snapshot, shared string, err error) {
	name, options := "millrace_copy_"+strings.ToLower(rand.Text()), "TEMPORARY LOGICAL pgoutput USE_SNAPSHOT"
	if s.server.Slot == nil {
		name, options = s.slot, "LOGICAL pgoutput USE_SNAPSHOT"
		if s.server.Version >= failoverSince && !s.server.Standby {
			options = "LOGICAL pgoutput (SNAPSHOT 'use', FAILOVER true)"
		}
	}
	if err := s.replication.Exec(ctx, beginSnapshot).Close(); err != nil {
		return at, "", err
	}
	made, err := pglogrepl.ParseCreateReplicationSlot(s.replication.Exec(ctx, "CREATE_REPLICATION_SLOT "+quoteName(name)+" "+options))
	if err != nil {
		return at, "", err
	}
	point, err := pglogrepl.ParseLSN(made.ConsistentPoint)
	if err != nil {
		return at, "", err
	}
	// The snapshot outlasts the slot, whose invalidation during a long copy would end the connection.
	if name != s.slot {
		if err := pglogrepl.DropReplicationSlot(ctx, s.replication, name, pglogrepl.DropReplicationSlotOptions{}); err != nil {
			return at, "", err
		}
	}
	results, err := s.replication.Exec(ctx, "SELECT to_json(clock_timestamp()), pg_export_snapshot()").ReadAll()
	if err != nil {
		return at, "", err
	}
	at.Position = uint64(point)
	err = at.At.UnmarshalJSON(results[0].Rows[0][0])
	return at, string(results[0].Rows[0][1]), err
}

// from gives the FROM clause that reads the rows which the publication sends.
func (t *sourceTable) from() string {
	from := t.sql()
	if !t.partitioned() {
		from = "ONLY " + from
	}
	if t.entry.Filter != "" {
		from += " WHERE " + t.entry.Filter
	}
	return from
}

// query reads the table as a trigger gets it, after some leading columns.
func (t *sourceTable) query(leading ...string) string {
	for _, a := range t.columns {
		leading = append(leading, quoteName(a.Name))
	}
	return "SELECT " + strings.Join(leading, ", ") + " FROM " + t.from()
}

func (t *sourceTable) describe(types typeCatalog) *cdc.Table {
	table := &cdc.Table{Schema: t.Schema, Name: t.Name}
	for _, a := range t.columns {
		table.Columns = append(table.Columns, types.column(a))
	}
	return table
}

// copier reads each table under a savepoint, so that its lock does not keep the application's DDL waiting for the other tables.
func (s *session) copier(conn *pgconn.PgConn) cdc.Copier[known] {
	return func(ctx context.Context, m *member, t *followed, to *cdc.CopyWriter) error {
		source := s.tables[t]
		err := conn.Exec(ctx, "SAVEPOINT copy; "+source.query()+" LIMIT 0").Close()
		if wasAltered(err) {
			err = cdc.ErrAltered
		} else if err == nil {
			err = s.checkUnaltered(ctx, source)
		}
		if err == nil {
			err = s.copyTable(ctx, conn, m, t, to)
		}
		if err != nil && !errors.Is(err, cdc.ErrAltered) {
			return err
		}
		return cmp.Or(conn.Exec(ctx, "ROLLBACK TO copy; RELEASE copy").Close(), err)
	}
}

// checkUnaltered comes once the table is locked. One that was rewritten after the snapshot looks empty in it.
func (s *session) checkUnaltered(ctx context.Context, before *sourceTable) error {
	found, err := s.catalog.relations(ctx, before.OID)
	if now := found[before.OID]; err == nil &&
		(now == nil || now.String() != before.String() || now.filesDigest() != before.filesDigest() || !slices.EqualFunc(now.Attributes, before.Attributes, sameColumn)) {
		return cdc.ErrAltered
	}
	return err
}

func sameColumn(a, b attribute) bool {
	return a.Name == b.Name && a.Number == b.Number && a.Type == b.Type && a.Modifier == b.Modifier
}

func (s *session) copyTable(ctx context.Context, conn *pgconn.PgConn, m *member, t *followed, to *cdc.CopyWriter) error {
	source := s.tables[t]
	table := source.describe(s.view.types)
	if m.HasEachTable() {
		table.Key = t.Key
	}
	to.Begin(table)
	if err := readRows(ctx, conn, source.query(), func(row []cdc.Cell) error { return to.Row(ctx, row) }); err != nil {
		return err
	}
	k := known{Added: t.Known.Added}
	k.noteExcluded(source)
	if k.notePublication(source); m.Mirror != nil {
		k.Table, k.Numbers, k.Spellings, k.Leaves = *table, map[string]int{}, s.view.types.spellings(source.columns), knownLeaves(source.relation)
		if k.noteColumns(source); source.partitioned() && !source.publication.keepsRemoved() {
			t.Rows = new(to.Rows())
		}
	}
	t.Known = k
	return nil
}

// readRows passes the same slice for each row.
func readRows(ctx context.Context, conn *pgconn.PgConn, query string, visit func([]cdc.Cell) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var row []cdc.Cell
	results := conn.Exec(ctx, query)
	for results.NextResult() {
		for rows := results.ResultReader(); rows.NextRow(); {
			row = row[:0]
			for _, value := range rows.Values() {
				row = append(row, cdc.Cell{Text: value})
			}
			if err := visit(row); err != nil {
				cancel()
				_ = results.Close() // It can only say that it was cancelled.
				return err
			}
		}
	}
	return results.Close()
}
