package session

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// recordsTable holds the records as they were stored, unless they are read only once. Its rowid is their order.
	recordsTable = "_millrace_records"
	// searchPatience bounds the search for the record that a query fails on.
	searchPatience = 20 * time.Second
)

// narrowEvents passes over the batches that the table has taken, in whatever company, and then the
// records. It notes the others in the write. It reports whether none is left.
func (s *session) narrowEvents(ctx context.Context, target *instance.Lake, write *lake.Write) (loaded bool, err error) {
	if s.Events == nil || len(s.Events.Batches) == 0 {
		return s.narrowPosition(ctx, target, write)
	}
	asked := *write
	asked.Objects = nil
	for _, b := range s.Events.Batches {
		asked.Objects = append(asked.Objects, b.Identity())
	}
	if !write.Repeats() {
		if asked.Objects, _, err = target.Unloaded(ctx, asked); err != nil {
			return false, err
		}
	}
	s.Events.Batches = slices.DeleteFunc(s.Events.Batches, func(b engine.Batch) bool { return !slices.Contains(asked.Objects, b.Identity()) })
	if write.Objects = append(write.Objects, asked.Objects...); len(asked.Objects) == 0 {
		return true, nil
	}
	return s.narrowPositions(ctx, target, write)
}

// defineEvents makes trigger_events, if the script names it.
func (s *session) defineEvents(ctx context.Context) error {
	if s.Events == nil {
		return nil
	}
	if s.Events.Kind == postgresKind {
		return s.defineChangeLog(ctx)
	}
	// A managed query is evaluated once, so it reads from the files only the columns that it uses.
	return s.defineRecords(ctx, s.Managed == nil)
}

// noRecords has the columns of a stored batch.
const noRecords = `SELECT ''::BLOB AS payload, ''::BLOB AS "key", 0 AS payload_form, 0 AS key_form, '' AS source, '' AS id, 0::BIGINT AS "partition",
	0::BIGINT AS "offset", false AS has_partition, false AS has_offset, now() AS "time", '' AS headers LIMIT 0`

// eventColumns are those of trigger_events. A form is 0 for none, 1 for text and 2 for other bytes.
const eventColumns = `CASE WHEN payload_form = 1 THEN decode(payload) END AS payload, CASE WHEN payload_form > 0 THEN payload END AS payload_bytes,
	CASE key_form WHEN 1 THEN decode("key") WHEN 2 THEN "key"::VARCHAR END AS "key",
	CASE WHEN headers = '' THEN MAP {} ELSE headers::JSON::MAP(VARCHAR, VARCHAR) END AS headers, nullif(source, '') AS source,
	CASE WHEN has_partition THEN "partition"::INTEGER END AS "partition", CASE WHEN has_offset THEN "offset" END AS "offset", nullif(id, '') AS id, "time"`

func (s *session) defineRecords(ctx context.Context, copied bool) error {
	var files []string
	rows, wanted := noRecords, ""
	for _, b := range s.Events.Batches {
		for _, file := range b.Files {
			files = append(files, sqltext.QuoteString(sqltext.LiteralPath(file)))
		}
		if b.Only {
			wanted = fmt.Sprintf("LIMIT 1 OFFSET %d", b.From)
		} else if b.From > 0 {
			wanted = fmt.Sprintf("OFFSET %d", b.From)
		}
	}
	if len(files) > 0 {
		rows = fmt.Sprintf("SELECT * EXCLUDE (extras) FROM read_parquet([%s], hive_partitioning = false, binary_as_string = false) %s", strings.Join(files, ", "), wanted)
	}
	if !copied {
		return s.showRecords(ctx, "("+rows+")")
	}
	if _, err := s.conn.ExecContext(ctx, "CREATE TEMP TABLE "+recordsTable+" AS "+rows); err != nil {
		return fmt.Errorf("read the trigger's batch: %w", err)
	}
	return s.showRecords(ctx, "temp.main."+recordsTable)
}

// showRecords makes trigger_events of some stored records.
func (s *session) showRecords(ctx context.Context, records string) error {
	_, err := s.conn.ExecContext(ctx, "CREATE OR REPLACE TEMP VIEW trigger_events AS SELECT "+eventColumns+" FROM "+records)
	return err
}

// blameRecord names the first record on which alone a managed query fails, if there is one.
// It halves the records, in transactions that it rolls back.
func (s *session) blameRecord(ctx context.Context, try func(context.Context) error) (name string) {
	var count int64
	if s.Events == nil || s.Events.Kind == postgresKind || s.defineRecords(ctx, true) != nil ||
		s.conn.QueryRowContext(ctx, "SELECT count(*) FROM temp.main."+recordsTable).Scan(&count) != nil {
		return ""
	}
	deadline := time.Now().Add(searchPatience)
	fails := func(from, to int64) bool {
		var fault error
		err := s.within(ctx, "BEGIN", "ROLLBACK", func(ctx context.Context) error {
			err := s.showRecords(ctx, fmt.Sprintf("temp.main.%s WHERE rowid >= %d AND rowid < %d", recordsTable, from, to))
			if err == nil {
				fault = try(ctx)
			}
			return err
		})
		return err == nil && fault != nil
	}
	if count == 0 || fails(0, 0) {
		return ""
	}
	from, to := int64(0), count
	for to-from > 1 && ctx.Err() == nil && time.Now().Before(deadline) {
		if middle := (from + to) / 2; fails(from, middle) {
			to = middle
		} else {
			from = middle
		}
	}
	var record triggers.Record
	if to-from > 1 || !fails(from, to) || s.conn.QueryRowContext(ctx, fmt.Sprintf(
		`SELECT coalesce(source, ''), "partition", "offset", coalesce(id, '') FROM (SELECT %s FROM temp.main.%s WHERE rowid = %d)`, eventColumns, recordsTable, from),
	).Scan(&record.Source, &record.Partition, &record.Offset, &record.ID) != nil {
		return ""
	}
	if record.Offset == nil && record.ID == "" {
		return fmt.Sprintf("%s, number %d of the batch", record, from+1)
	}
	return record.String()
}
