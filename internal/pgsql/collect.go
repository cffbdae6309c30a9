package pgsql

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

const resultLimit = 256 << 20

var collectionLine = regexp.MustCompile(`(?m)^--\s*result_collection\s*=\s*(\S+)`)

type collector struct {
	allStatements, firstRow, scalar, legacy bool

	types   *pgtype.Map
	size    int
	results []any
}

func newCollector(sql string) (*collector, error) {
	mode := "last_statement_all_rows"
	if line := collectionLine.FindStringSubmatch(sql); line != nil {
		mode = line[1]
	}
	return &collector{
		allStatements: strings.HasPrefix(mode, "all_statements"), firstRow: strings.Contains(mode, "first_row"),
		scalar: strings.HasSuffix(mode, "_scalar"), legacy: mode == "legacy", types: pgtype.NewMap(),
	}, nil
}

func (c *collector) read(reader *pgconn.ResultReader) error {
	rows := []json.RawMessage{}
	for reader.NextRow() {
		if c.firstRow && len(rows) > 0 {
			continue
		}
		fields, values := reader.FieldDescriptions(), reader.Values()
		row := rowJSON(c.types, fields, values)
		if c.scalar && len(fields) > 0 {
			row = valueJSON(c.types, fields[0].DataTypeOID, values[0])
		}
		if c.size += len(row); c.size > resultLimit {
			return fmt.Errorf("the result is over %d MiB; select fewer rows", resultLimit>>20)
		}
		rows = append(rows, row)
	}
	if _, err := reader.Close(); err != nil {
		return err
	}
	switch {
	case !c.firstRow:
		c.results = append(c.results, rows)
	case len(rows) == 0:
		c.results = append(c.results, nil)
	default:
		c.results = append(c.results, rows[0])
	}
	return nil
}

func (c *collector) result() (json.RawMessage, error) {
	if c.allStatements || len(c.results) == 0 || c.legacy && len(c.results) > 1 {
		return json.Marshal(append([]any{}, c.results...))
	}
	return json.Marshal(c.results[len(c.results)-1])
}
