package mysql

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/cdc"
)

const (
	// longestOverlay bounds the bytes of changed rows that a snapshot holds. With more, their tables wait for the next.
	longestOverlay = 64 << 20
	// overlayTimeout bounds the wait for a transaction that has its GTID and is not committed, as on a replica.
	overlayTimeout = time.Minute
)

// snapshot shows tables as of one position, and takes no lock.
//
// MySQL does not say which transactions a consistent read sees. But each connection sees all that were executed before it
// began, and none that reached the binlog after. The few between are read from the binlog, and their rows laid over those that are selected.
type snapshot struct {
	conns    []*conn
	position gtidSet
	at       time.Time
	overlays map[*followed]*overlay
	size     int
}

// overlay is what the transactions in doubt do to one table.
type overlay struct {
	// rows has the last row of each key, which is nil if it was deleted.
	rows map[string][]cdc.Cell
	// unusable is set if that does not say it all.
	unusable bool
}

// openSnapshot sets what is known of the tables, which must have no copy.
func (s *session) openSnapshot(ctx context.Context, connections int, tables []*followed) (_ *snapshot, err error) {
	snap := &snapshot{overlays: map[*followed]*overlay{}}
	defer func() {
		if err != nil {
			snap.close()
		}
	}()
	for _, t := range tables {
		t.Known, snap.overlays[t] = *s.catalog.definitions[t.String()], &overlay{rows: map[string][]cdc.Cell{}}
	}
	s.catalog.cascades = nil
	for range connections {
		c, err := connect(ctx, s.resource)
		if len(snap.conns) > 1 && isOverLimit(err) {
			// One must be left for the binlog.
			snap.conns[0].close()
			snap.conns = snap.conns[1:]
			break
		} else if err != nil {
			return nil, err
		}
		snap.conns = append(snap.conns, c)
	}
	end, err := snap.begin()
	if err != nil || snap.position.covers(end) {
		return snap, err
	}
	return snap, snap.readUntil(ctx, s, end)
}

// begin starts the transactions. It sets the position to what all of them see, and gives one that none sees beyond.
func (snap *snapshot) begin() (end gtidSet, err error) {
	first := snap.conns[0]
	now, err := first.queryRow("SELECT now(6)")
	if err != nil {
		return end, err
	}
	if snap.at, err = time.Parse(time.DateTime, now[0]); err != nil {
		return end, err
	}
	if snap.position, err = first.executed(); err != nil {
		return end, err
	}
	for _, c := range snap.conns {
		if err := c.exec("START TRANSACTION WITH CONSISTENT SNAPSHOT"); err != nil {
			return end, err
		}
	}
	if end, err = first.written(); err != nil || !first.mariaDB {
		return end, err
	}
	// MariaDB counts a transaction before it can be seen, but it does say where in the binlog a snapshot stands.
	place, err := first.query("SHOW SESSION STATUS LIKE 'Binlog_snapshot_%'")
	if err != nil {
		return end, err
	}
	values := map[string]string{}
	for _, row := range place {
		values[row[0]] = quoteString(row[1])
	}
	row, err := first.queryRow(fmt.Sprintf("SELECT coalesce(binlog_gtid_pos(%s, %s), 'unknown')", values["Binlog_snapshot_file"], values["Binlog_snapshot_position"]))
	if err != nil {
		return end, err
	}
	if snap.position, err = parseGTIDs(true, row[0]); len(snap.conns) == 1 {
		end = snap.position
	}
	return end, err
}

func (snap *snapshot) readUntil(ctx context.Context, s *session, end gtidSet) error {
	ctx, cancel := context.WithTimeout(ctx, overlayTimeout)
	defer cancel()
	var failure error
	changes := newDecoder(s, snap)
	for piece := range readTransactions(ctx, s.resource, snap.position, &failure) {
		if err := changes.decode(ctx, piece); err != nil {
			return err
		}
		if piece.continues {
			continue
		}
		if snap.position.add(piece.id); snap.position.covers(end) {
			return nil
		}
	}
	// It is no gap in what the trigger has had.
	return errors.New("read the transactions during which the copy began: " + explain(failure).Error())
}

func (snap *snapshot) close() {
	for _, c := range snap.conns {
		c.close()
	}
}

func (snap *snapshot) takes(t *followed) bool {
	return snap.overlays[t] != nil && !snap.overlays[t].unusable
}

func (snap *snapshot) write(_ context.Context, t *followed, op string, table cdc.KeyedTable, row, old []cdc.Cell) error {
	o := snap.overlays[t]
	if op == cdc.Truncate || len(table.Key) == 0 || snap.size > longestOverlay {
		o.unusable, o.rows = true, nil
	}
	if o.unusable {
		return nil
	}
	if old != nil {
		o.rows[string(appendKey(nil, table.Key, old))] = nil
	}
	var kept []cdc.Cell
	for _, cell := range row {
		const cellSize = 32
		if snap.size += cellSize + len(cell.Text); op != cdc.Delete {
			kept = append(kept, cdc.Cell{Text: slices.Clone(cell.Text)})
		}
	}
	o.rows[string(appendKey(nil, table.Key, row))] = kept
	return nil
}

func (snap *snapshot) alter(t *followed, _ alteration) { snap.overlays[t].unusable = true }

func (snap *snapshot) lose(t *followed, _ string) { snap.overlays[t].unusable = true }

func (snap *snapshot) drift(t *followed, _ string) { snap.overlays[t].unusable = true }

func appendKey(key []byte, places []int, row []cdc.Cell) []byte {
	for _, i := range places {
		if key = append(binary.AppendUvarint(key, uint64(len(row[i].Text))), row[i].Text...); row[i].Text == nil {
			key = append(key, 0)
		}
	}
	return key
}
