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

// A form is 0 for none, 1 for text and 2 for other bytes. A payload's is 3 if it is decoded, 4 if it then has no value, and 5 if it cannot be decoded.
const (
	plainPayload   = `CASE WHEN payload_form = 1 THEN decode(payload) END`
	decodedPayload = `CASE WHEN payload_form = 1 THEN decode(payload) WHEN payload_form = 5 THEN error(decode("value")) WHEN payload_form > 2 THEN decode(decoded) END`
)

// eventColumns are those of trigger_events, between payload and value.
const eventColumns = `CASE WHEN payload_form > 0 THEN payload END AS payload_bytes,
	CASE key_form WHEN 1 THEN decode("key") WHEN 2 THEN "key"::VARCHAR END AS "key",
	CASE WHEN headers = '' THEN MAP {} ELSE headers::JSON::MAP(VARCHAR, VARCHAR) END AS headers, nullif(source, '') AS source,
	CASE WHEN has_partition THEN "partition"::INTEGER END AS "partition", CASE WHEN has_offset THEN "offset" END AS "offset", nullif(id, '') AS id, "time"`

// columns are those of trigger_events. Only decoded batches are sure to have the stored columns decoded and value.
func (e *Events) columns() string {
	columns := plainPayload
	if e.Decoded {
		columns = decodedPayload
	}
	if columns += " AS payload, " + eventColumns; e.Value != nil {
		columns += ", " + e.valueColumn() + ` AS "value"`
	}
	return columns
}

// NoRecords is a query with the columns that trigger_events has for a broker, and no rows. value is nil without a schema registry.
func NoRecords(value *triggers.ValueType) string {
	return "SELECT " + (&Events{Value: value}).columns() + " FROM (" + noStoredRecords + ")"
}

// recordSource is a struct with the columns that a quarantine table has for a record. Bytes that are no text are written as DuckDB writes a blob.
const recordSource = `{'text': CASE payload_form WHEN 0 THEN NULL WHEN 1 THEN decode(payload) %s ELSE payload::VARCHAR END, 'source': nullif(source, ''),
	'partition': CASE WHEN has_partition THEN "partition"::INTEGER END, 'offset': CASE WHEN has_offset THEN "offset" END, 'id': nullif(id, ''),
	'key': CASE key_form WHEN 1 THEN decode("key") WHEN 2 THEN "key"::VARCHAR END, 'headers': nullif(headers, '')::JSON::MAP(VARCHAR, VARCHAR)}`

// Records gives a query of the stored records. It also gives the SQL, for one of those, of the columns of trigger_events and of a lake.SourceColumn.
func (e *Events) Records() (rows, columns, source string) {
	var decoded string
	if e.Decoded {
		decoded = "WHEN 3 THEN decode(decoded) WHEN 4 THEN decode(decoded)"
	}
	return e.storedRecords(), e.columns(), fmt.Sprintf(recordSource, decoded)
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
		return e.defineRecordsView(ctx, conn, "("+rows+")")
	}
	if err := exec(ctx, conn, "CREATE TEMP TABLE "+recordsTable+" AS "+rows); err != nil {
		return err
	}
	return e.defineRecordsView(ctx, conn, "temp.main."+recordsTable)
}

// defineRecordsView makes trigger_events of some stored records.
func (e *Events) defineRecordsView(ctx context.Context, conn *sql.Conn, records string) error {
	return defineView(ctx, conn, "SELECT "+e.columns()+" FROM "+records)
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
		failed := e.defineRecordsView(ctx, conn, fmt.Sprintf("temp.main.%s WHERE rowid >= %d AND rowid < %d", recordsTable, from, to)) == nil && query(ctx) != nil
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
