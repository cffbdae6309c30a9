package postgres

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// failoverSince is the first version in which a slot can follow to a standby.
	failoverSince = 17
	// reportEvery is the number of rows after which a copy says how far it is.
	reportEvery = 50_000
)

// join gives each new trigger its starting point, and its copy from that point. It makes the slot if there is none.
// A crash before the hand-off leaves no trace of either, so an unfinished copy starts again.
func (s *session) join(ctx context.Context) error {
	defer s.keepSlotInUse(ctx)()
	fresh := s.state.Position == 0
	if slot := s.server.Slot; fresh && slot != nil {
		if s.state.Position = slot.Confirmed; slot.Confirmed == 0 {
			return fmt.Errorf("the slot %s is still being made", s.slot)
		}
	}
	var joining []*member
	for _, m := range s.members {
		switch inherits := fresh && s.server.Slot != nil && !slices.Contains(s.madePublications, m.Publication); {
		case m.membership != nil:
		case inherits && (m.PerMessage || m.Mirror == nil && !s.state.Made && !s.wantsResync(m.subscriber)):
			// It carries on from whoever read the slot before.
			s.register(m, s.state.Position)
		default:
			joining = append(joining, m)
		}
	}
	if len(joining) == 0 {
		if s.state.Evidence == nil {
			if err := s.recordEvidence(ctx, s.state.Position); err != nil {
				return err
			}
		}
		return s.handOff(ctx)
	}
	s.report("waiting for the open transactions of the source to end")
	point, err := s.openSnapshot(ctx)
	if err != nil {
		return err
	}
	if err := s.recordEvidence(ctx, point.lsn); err != nil {
		return err
	}
	var batches []triggers.Batch
	for _, m := range joining {
		if s.register(m, point.lsn); m.PerMessage || len(m.tables) == 0 {
			continue
		}
		batch, err := s.copyTables(ctx, m, point)
		if err != nil {
			return err
		}
		batches = append(batches, batch)
	}
	if err := s.replication.Exec(ctx, "COMMIT").Close(); err != nil {
		return err
	}
	earliest := point.lsn
	for _, m := range s.members {
		earliest = min(earliest, m.From)
	}
	s.state.Position = max(s.state.Position, earliest)
	return s.handOff(ctx, batches...)
}

func (s *session) register(m *member, from pglogrepl.LSN) {
	m.membership = &membership{From: from, PublishedIn: m.Publication, Version: m.version(), Resyncs: s.resyncs[m.Path], LastScript: m.Script}
	s.state.Members[m.Path] = m.membership
}

// snapshot shows every commit before a position, and none from there on.
type snapshot struct {
	lsn pglogrepl.LSN
	at  time.Time
}

// openSnapshot begins a transaction on the replication connection. Only a new slot gives a snapshot, so a later copy makes a temporary one.
func (s *session) openSnapshot(ctx context.Context) (point snapshot, err error) {
	name, options := "millrace_copy_"+strings.ToLower(rand.Text()), "TEMPORARY LOGICAL pgoutput USE_SNAPSHOT"
	if s.server.Slot == nil {
		name, options, s.state.Made = s.slot, "LOGICAL pgoutput USE_SNAPSHOT", true
		if s.server.Version >= failoverSince && !s.server.Standby {
			options = "LOGICAL pgoutput (SNAPSHOT 'use', FAILOVER true)"
		}
		if err := s.handOff(ctx); err != nil {
			return point, err
		}
	}
	if err := s.replication.Exec(ctx, "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").Close(); err != nil {
		return point, err
	}
	made, err := pglogrepl.ParseCreateReplicationSlot(s.replication.Exec(ctx, "CREATE_REPLICATION_SLOT "+quoteName(name)+" "+options))
	if err != nil {
		return point, err
	}
	if point.lsn, err = pglogrepl.ParseLSN(made.ConsistentPoint); err != nil {
		return point, err
	}
	// The snapshot outlasts the slot, whose invalidation during a long copy would end the connection.
	if name != s.slot {
		if err := pglogrepl.DropReplicationSlot(ctx, s.replication, name, pglogrepl.DropReplicationSlotOptions{}); err != nil {
			return point, err
		}
	}
	return point, s.querySnapshot(ctx, &point.at, "SELECT to_json(clock_timestamp())")
}

func (s *session) querySnapshot(ctx context.Context, into any, query string) error {
	results, err := s.replication.Exec(ctx, query).ReadAll()
	if err != nil {
		return err
	}
	if len(results[0].Rows) == 0 {
		return errChanged
	}
	return json.Unmarshal(results[0].Rows[0][0], into)
}

func (s *session) copyTables(ctx context.Context, m *member, point snapshot) (triggers.Batch, error) {
	w := m.newWriter(s.sink)
	in := w.BeginCopy(uint64(point.lsn), point.at)
	for _, table := range m.tables {
		if err := s.copyTable(ctx, m, table, w, in); err != nil {
			return triggers.Batch{}, err
		}
	}
	return w.Finish(ctx)
}

// publishedRows describes what the publication sends of a table, and gives the SELECT list and the FROM clause that read it.
func (s *session) publishedRows(ctx context.Context, m *member, source *relation) (table *cdc.Table, columns, from string, err error) {
	var names []string
	table, from = &cdc.Table{Schema: source.Schema, Name: source.Name}, source.sql()
	for _, a := range m.publishedColumns(source) {
		kind, err := s.catalog.typeOf(ctx, a.Type, a.Modifier, a.Dimensions)
		if err != nil {
			return nil, "", "", err
		}
		table.Columns, names = append(table.Columns, cdc.Column{Name: a.Name, Type: kind}), append(names, quoteName(a.Name))
	}
	if !source.partitioned() {
		from = "ONLY " + from
	}
	if entry, _ := m.publication.find(source.OID); entry.Filter != "" {
		from += " WHERE " + entry.Filter
	}
	return table, strings.Join(names, ", "), from, nil
}

func (s *session) copyTable(ctx context.Context, m *member, source *relation, w *cdc.Writer, in *cdc.Transaction) error {
	table, columns, from, err := s.publishedRows(ctx, m, source)
	if err != nil {
		return err
	}
	w.Declare(table)
	if err := s.copyRows(ctx, "SELECT "+columns+" FROM "+from, table, w, in); err != nil {
		return err
	}
	// A table that was rewritten after the snapshot looks empty in it. The copy's lock now keeps it still.
	var then *relation
	if err := s.querySnapshot(ctx, &then, fmt.Sprintf(relationQuery, strconv.FormatUint(uint64(source.OID), 10))); err != nil {
		return err
	}
	now, err := s.catalog.relation(ctx, source.OID)
	if err != nil {
		return err
	}
	if now == nil || now.filesDigest() != then.filesDigest() || !slices.EqualFunc(then.Attributes, source.Attributes, sameColumn) {
		return fmt.Errorf("%s was altered or truncated as its copy began, so the copy starts again", source)
	}
	if m.Mirror != nil {
		m.Mirrored = &mirrored{
			Table: *table, OID: source.OID, Numbers: map[string]int{}, Definitions: definitionsOf(then),
			Files: then.filesDigest(), Entry: m.entry(source), Partitions: then.partitions(),
		}
		for _, a := range m.publishedColumns(source) {
			m.Mirrored.Numbers[a.Name] = a.Number
		}
	}
	return nil
}

func sameColumn(a, b attribute) bool {
	return a.Name == b.Name && a.Number == b.Number && a.Type == b.Type && a.Modifier == b.Modifier
}

func (s *session) copyRows(ctx context.Context, query string, table *cdc.Table, w *cdc.Writer, in *cdc.Transaction) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.report("copying " + table.String())
	results, row := s.replication.Exec(ctx, query), make([]cdc.Cell, len(table.Columns))
	for results.NextResult() {
		for rows := results.ResultReader(); rows.NextRow(); {
			for i, value := range rows.Values() {
				row[i].Text = value
			}
			if in.Ordinal++; in.Ordinal%reportEvery == 0 {
				s.report(fmt.Sprintf("copying %s: %d rows so far", table, in.Ordinal))
			}
			if err := w.Write(ctx, in, cdc.Copy, cdc.KeyedTable{Table: table}, row, nil); err != nil {
				cancel()
				_ = results.Close() // It can only say that it was cancelled.
				return err
			}
		}
	}
	return results.Close()
}
