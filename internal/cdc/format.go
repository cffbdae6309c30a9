package cdc

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// format is the version of a stored part, and starts the Shape of a batch.
//
// A part is lines of JSON. The first is a Header. Each other is a change: its "op", the "lsn" of its commit, the time
// "at" which that was, its ordinal "n" in the transaction and the index "t" of its table. The value of column i is
// the string "c<i>", and its old one "o<i>"; NULL is left out. "u" lists the columns that the server did not send.
const format = "changes/2"

// EachTableShape is the shape of the batches that are read for a script with {table}.
const EachTableShape = format + " tables"

// firstFormat differs only in its name.
const firstFormat = "postgres/1"

// The operations of a change.
const (
	Copy     = "copy"
	Insert   = "insert"
	Update   = "update"
	Delete   = "delete"
	Truncate = "truncate"
)

// Header describes a part.
type Header struct {
	Format string `json:"format"`
	// Tables has an entry for each set of columns that a table has had, the latest last.
	Tables []Table `json:"tables"`
	// Key is set for a mirror. An update then has old values only if it changed the key, and only the key's.
	Key []string `json:"key,omitempty"`
	// CopiedAt is set if the rows are a copy.
	CopiedAt time.Time `json:"copied_at,omitzero"`
	// Revises is unset if the changes only add rows, each under a new key.
	Revises bool `json:"revises,omitempty"`
	// Unchanged names the columns of which some update lacks the value.
	Unchanged []string `json:"unchanged,omitempty"`
	// Longest is the length of the longest line.
	Longest int `json:"longest"`
}

// Table is a source table, with the columns that the server sends.
type Table struct {
	Schema  string   `json:"schema"`
	Name    string   `json:"name"`
	Columns []Column `json:"columns"`
	// Key is set for a mirror of each table. That of a mirror of one is in the Header.
	Key []string `json:"key,omitempty"`
}

func (t Table) String() string { return t.Schema + "." + t.Name }

// Index gives the position of a column, or -1.
func (t Table) Index(column string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == column })
}

// ReadHeader reads the start of a part.
func ReadHeader(part io.Reader) (Header, error) { return decodeHeader(json.NewDecoder(part)) }

func decodeHeader(lines *json.Decoder) (h Header, err error) {
	if err := lines.Decode(&h); err != nil {
		return h, fmt.Errorf("read a stored batch of changes: %w", err)
	}
	if h.Format != format && h.Format != firstFormat {
		return h, diagnostic.NewerFormat.Errorf("a stored batch has the format %q, and this version reads %q", h.Format, format).WithFix("upgrade Millrace")
	}
	return h, nil
}

// AllTables is the index of any table, in files that have only its changes, and no header.
const AllTables = -1

// Scan gives a DuckDB query of the changes that some parts hold of the table with the given index in their headers.
// Its columns are op, lsn, at, n, unchanged (a list of names), and c<i> and o<i> as stored.
func Scan(files []string, longest, index int, table Table) string {
	fields := []string{"op: 'VARCHAR'", "lsn: 'UBIGINT'", `"at": 'BIGINT'`, "n: 'BIGINT'", "t: 'INTEGER'", "u: 'VARCHAR[]'"}
	for i := range table.Columns {
		fields = append(fields, fmt.Sprintf("c%d: 'VARCHAR', o%[1]d: 'VARCHAR'", i))
	}
	quoted := make([]string, len(files))
	for i, file := range files {
		quoted[i] = sqltext.QuoteString(sqltext.LiteralPath(file))
	}
	filter := fmt.Sprintf(" WHERE t = %d", index)
	if index == AllTables {
		filter = ""
	}
	return fmt.Sprintf(`SELECT * EXCLUDE (t, u) REPLACE (make_timestamptz("at") AS "at"), u AS unchanged
		FROM read_json([%s], format = 'newline_delimited', compression = 'uncompressed', hive_partitioning = false, maximum_object_size = %d, columns = {%s})%s`,
		strings.Join(quoted, ", "), longest+1<<20, strings.Join(fields, ", "), filter)
}

// Digest is a short hash of plain data.
func Digest(value any) string {
	encoded, _ := json.Marshal(value) // Only plain data is given.
	return fmt.Sprintf("%x", sha256.Sum256(encoded))[:16]
}
