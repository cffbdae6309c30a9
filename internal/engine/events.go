package engine

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/sqltext"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// recordsTable holds the records as they were stored, unless they are read only once. Its rowid is their order.
	recordsTable = "_millrace_records"
	// searchPatience bounds the search for the record that a query fails on.
	searchPatience = 20 * time.Second
)

// Events are the batches that a script reads as trigger_events.
type Events struct {
	// Kind may be empty if there is no batch.
	Kind    string
	Batches []Batch
}

// Batch is one batch of a trigger.
type Batch struct {
	Stamp string
	// Files are its parts, on this machine.
	Files []string
	// From is the first record that is wanted, and Only says that no other is. A batch with either set comes alone.
	From int64
	Only bool
}

func (b Batch) identity() string {
	if b.From > 0 || b.Only {
		return fmt.Sprintf("batch %s from %d %t", b.Stamp, b.From, b.Only)
	}
	return "batch " + b.Stamp
}

// narrowEvents passes over the batches that the table has taken, in whatever company, and notes
// the others in the write. It reports whether none is left.
func (s *session) narrowEvents(ctx context.Context, target *openLake, write *lake.Write) (loaded bool, err error) {
	if s.Events == nil || len(s.Events.Batches) == 0 {
		return false, nil
	}
	asked := *write
	asked.Objects = nil
	for _, b := range s.Events.Batches {
		asked.Objects = append(asked.Objects, b.identity())
	}
	if !write.Repeats() {
		if asked.Objects, _, err = target.Unloaded(ctx, asked); err != nil {
			return false, err
		}
	}
	s.Events.Batches = slices.DeleteFunc(s.Events.Batches, func(b Batch) bool { return !slices.Contains(asked.Objects, b.identity()) })
	write.Objects = append(write.Objects, asked.Objects...)
	return len(asked.Objects) == 0, nil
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

var recordColumns = [][2]string{
	{"payload", "VARCHAR"}, {"payload_base64", "VARCHAR"}, {"key", "VARCHAR"}, {"key_base64", "VARCHAR"}, {"headers", "MAP(VARCHAR, VARCHAR)"},
	{"source", "VARCHAR"}, {"partition", "INTEGER"}, {"offset", "BIGINT"}, {"id", "VARCHAR"}, {"time", "TIMESTAMPTZ"},
}

func (s *session) defineRecords(ctx context.Context, copied bool) error {
	var declared, typed, files []string
	for _, column := range recordColumns {
		declared = append(declared, "NULL::"+column[1]+" AS "+sqltext.QuoteName(column[0]))
		typed = append(typed, sqltext.QuoteString(column[0])+": "+sqltext.QuoteString(column[1]))
	}
	rows, wanted := fmt.Sprintf("SELECT %s LIMIT 0", strings.Join(declared, ", ")), ""
	longest := int64(0)
	for _, b := range s.Events.Batches {
		for _, file := range b.Files {
			files, longest = append(files, sqltext.QuoteString(sqltext.LiteralPath(file))), max(longest, sizeOf(file))
		}
		if b.Only {
			wanted = fmt.Sprintf("LIMIT 1 OFFSET %d", b.From)
		} else if b.From > 0 {
			wanted = fmt.Sprintf("OFFSET %d", b.From)
		}
	}
	if len(files) > 0 {
		// The reader's buffers are a multiple of the longest line allowed, so small batches are read sooner with a low limit.
		rows = fmt.Sprintf("FROM read_json([%s], format = 'newline_delimited', compression = 'uncompressed', "+
			"hive_partitioning = false, maximum_object_size = %d, columns = {%s}) %s",
			strings.Join(files, ", "), min(longest+1024, 1<<31), strings.Join(typed, ", "), wanted)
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
	_, err := s.conn.ExecContext(ctx, fmt.Sprintf(`
		CREATE OR REPLACE TEMP VIEW trigger_events AS
		SELECT payload, coalesce(encode(payload), from_base64(payload_base64)) AS payload_bytes,
			coalesce("key", from_base64(key_base64)::VARCHAR) AS "key", coalesce(headers, MAP {}) AS headers, source, "partition", "offset", id, "time"
		FROM %s`, records))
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
		`SELECT coalesce(source, ''), "partition", "offset", coalesce(id, '') FROM temp.main.%s WHERE rowid = %d`, recordsTable, from),
	).Scan(&record.Source, &record.Partition, &record.Offset, &record.ID) != nil {
		return ""
	}
	if record.Offset == nil && record.ID == "" {
		return fmt.Sprintf("%s, number %d of the batch", record, from+1)
	}
	return record.String()
}

func sizeOf(file string) int64 {
	info, err := os.Stat(file)
	if err != nil {
		return 0 // DuckDB says what is wrong with it.
	}
	return info.Size()
}
