package postgres

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace/millrace/internal/cdc"
)

const (
	text = "VARCHAR"
	// headerSize is what Postgres adds to the length or the precision in a type modifier.
	headerSize = 4
	moneyOID   = 790
)

// exactTypes hold every value of their Postgres type. What is not here stays text.
// That goes for intervals and times with zones too, of which Parquet would keep only some.
var exactTypes = map[uint32]string{
	pgtype.BoolOID: "BOOLEAN", pgtype.Int2OID: "SMALLINT", pgtype.Int4OID: "INTEGER", pgtype.Int8OID: "BIGINT", pgtype.OIDOID: "UINTEGER",
	pgtype.Float4OID: "FLOAT", pgtype.Float8OID: "DOUBLE", pgtype.ByteaOID: "BLOB", pgtype.UUIDOID: "UUID", pgtype.JSONOID: "JSON", pgtype.JSONBOID: "JSON",
	pgtype.DateOID: "DATE", pgtype.TimeOID: "TIME", pgtype.TimestampOID: "TIMESTAMP", pgtype.TimestamptzOID: "TIMESTAMPTZ",
}

func scalarType(oid uint32, modifier int32) string {
	if oid == pgtype.NumericOID {
		// A negative scale reads as a huge one.
		if precision, scale := (modifier-headerSize)>>16, (modifier-headerSize)&0xffff; modifier >= headerSize && precision <= cdc.DecimalDigits && scale <= precision {
			return fmt.Sprintf("DECIMAL(%d,%d)", precision, scale)
		}
		return cdc.AnyDecimal
	}
	if exact, ok := exactTypes[oid]; ok {
		return exact
	}
	return text
}

// Encode implements cdc.Adapter. With sessionSettings, only an array's text differs from the stored one.
func (Adapter) Encode(c cdc.Column, value []byte) []byte {
	if _, isList := c.Element(); !isList {
		return value
	}
	elements, flat := splitArray(string(value))
	if !flat {
		return append([]byte(cdc.NestedMark), value...)
	}
	list, _ := json.Marshal(elements) // It holds only strings.
	return list
}

// splitArray reads an array of one dimension, as the server spells it. It drops the bounds.
func splitArray(array string) (elements []*string, flat bool) {
	_, rest, _ := strings.Cut(array, "{")
	for elements = []*string{}; rest != "" && rest != "}"; {
		var element *string
		end := 1
		switch rest[0] {
		case '{':
			return nil, false
		case '"':
			var unquoted []byte
			for ; end < len(rest)-1 && rest[end] != '"'; end++ {
				if rest[end] == '\\' {
					end++
				}
				unquoted = append(unquoted, rest[end])
			}
			element, end = new(string(unquoted)), end+1
		default:
			if end = strings.IndexAny(rest, ",}"); end < 0 {
				return nil, false
			} else if rest[:end] != "NULL" {
				element = new(rest[:end])
			}
		}
		elements, rest = append(elements, element), rest[min(end+1, len(rest)):]
	}
	return elements, true
}
