package batches

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// recordsTable holds the records as they were stored, unless they are read only once. Its rowid is their order.
	recordsTable = "_millrace_records"
	// searchTimeout bounds the search for the record that a query fails on.
	searchTimeout = 20 * time.Second
)

// noStoredRecords has the columns of a stored batch.
const noStoredRecords = `SELECT ''::BLOB AS payload, ''::BLOB AS "key", 0 AS payload_form, 0 AS key_form, '' AS source, '' AS id, 0::BIGINT AS "partition",
	0::BIGINT AS "offset", false AS has_partition, false AS has_offset, now() AS "time", '' AS headers LIMIT 0`

// eventColumns are those of trigger_events. A form is 0 for none, 1 for text and 2 for other bytes.
const eventColumns = `CASE WHEN payload_form = 1 THEN decode(payload) END AS payload, CASE WHEN payload_form > 0 THEN payload END AS payload_bytes,
	CASE key_form WHEN 1 THEN decode("key") WHEN 2 THEN "key"::VARCHAR END AS "key",
	CASE WHEN headers = '' THEN MAP {} ELSE headers::JSON::MAP(VARCHAR, VARCHAR) END AS headers, nullif(source, '') AS source,
	CASE WHEN has_partition THEN "partition"::INTEGER END AS "partition", CASE WHEN has_offset THEN "offset" END AS "offset", nullif(id, '') AS id, "time"`

// NoRecords is a query with the columns that trigger_events has for a broker, and no rows.
const NoRecords = "SELECT " + eventColumns + " FROM (" + noStoredRecords + ")"

// recordSource is a struct with the columns that a quarantine table has for a record. Bytes that are no text are written as DuckDB writes a blob.
const recordSource = `{'text': CASE payload_form WHEN 1 THEN decode(payload) WHEN 2 THEN payload::VARCHAR END, 'source': nullif(source, ''),
	'partition': CASE WHEN has_partition THEN "partition"::INTEGER END, 'offset': CASE WHEN has_offset THEN "offset" END, 'id': nullif(id, ''),
	'key': CASE key_form WHEN 1 THEN decode("key") WHEN 2 THEN "key"::VARCHAR END, 'headers': nullif(headers, '')::JSON::MAP(VARCHAR, VARCHAR)}`

// Records gives a query of the stored records. It also gives the SQL, for one of those, of the columns of trigger_events and of a lake.SourceColumn.
func (e *Events) Records() (rows, columns, source string) {
	return e.storedRecords(), eventColumns, recordSource
}

func (e *Events) storedRecords() string {
	var files []string
	rows, wanted := noStoredRecords, ""
	for _, b := range e.Batches {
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
	return rows
}

func (e *Events) defineRecords(ctx context.Context, conn *sql.Conn, readOnce bool) error {
	rows := e.storedRecords()
	if readOnce {
		return defineRecordsView(ctx, conn, "("+rows+")")
	}
	if err := exec(ctx, conn, "CREATE TEMP TABLE "+recordsTable+" AS "+rows); err != nil {
		return err
	}
	return defineRecordsView(ctx, conn, "temp.main."+recordsTable)
}

// defineRecordsView makes trigger_events of some stored records.
func defineRecordsView(ctx context.Context, conn *sql.Conn, records string) error {
	return defineView(ctx, conn, "SELECT "+eventColumns+" FROM "+records)
}

// FailingRecord names the first record on which alone a managed query fails, if there is one.
// It bisects the records, in transactions that it rolls back.
func (e *Events) FailingRecord(ctx context.Context, conn *sql.Conn, query func(context.Context) error) (name string) {
	var count int64
	if e == nil || e.Changes || e.defineRecords(ctx, conn, false) != nil ||
		conn.QueryRowContext(ctx, "SELECT count(*) FROM temp.main."+recordsTable).Scan(&count) != nil {
		return ""
	}
	deadline := time.Now().Add(searchTimeout)
	fails := func(from, to int64) bool {
		if exec(ctx, conn, "BEGIN") != nil {
			return false
		}
		failed := defineRecordsView(ctx, conn, fmt.Sprintf("temp.main.%s WHERE rowid >= %d AND rowid < %d", recordsTable, from, to)) == nil && query(ctx) != nil
		return exec(context.WithoutCancel(ctx), conn, "ROLLBACK") == nil && failed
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
	if to-from > 1 || !fails(from, to) || conn.QueryRowContext(ctx, fmt.Sprintf(
		`SELECT coalesce(source, ''), "partition", "offset", coalesce(id, '') FROM (SELECT %s FROM temp.main.%s WHERE rowid = %d)`, eventColumns, recordsTable, from),
	).Scan(&record.Source, &record.Partition, &record.Offset, &record.ID) != nil {
		return ""
	}
	if record.Offset == nil && record.ID == "" {
		return fmt.Sprintf("%s, number %d of the batch", record, from+1)
	}
	return record.String()
}
