package pgsql

import (
	"encoding/json"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// rowJSON keeps the order of the columns.
func rowJSON(types *pgtype.Map, fields []pgconn.FieldDescription, values [][]byte) json.RawMessage {
	row := []byte{'{'}
	for i, field := range fields {
		if i > 0 {
			row = append(row, ',')
		}
		row = append(append(append(row, quote(field.Name)...), ':'), valueJSON(types, field.DataTypeOID, values[i])...)
	}
	return append(row, '}')
}

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text)
	return quoted
}

// valueJSON converts Postgres's text for a value, so that numbers keep every digit.
func valueJSON(types *pgtype.Map, oid uint32, text []byte) json.RawMessage {
	if text == nil {
		return json.RawMessage("null")
	}
	switch oid {
	case pgtype.BoolOID:
		if string(text) == "t" {
			return json.RawMessage("true")
		}
		return json.RawMessage("false")
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID,
		pgtype.JSONOID, pgtype.JSONBOID:
		// NaN and the infinities are not JSON, and stay text.
		if json.Valid(text) {
			return append(json.RawMessage{}, text...)
		}
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		iso := strings.Replace(string(text), " ", "T", 1)
		if strings.HasSuffix(iso, "+00") {
			iso += ":00"
		}
		return quote(iso)
	}
	if known, ok := types.TypeForOID(oid); ok {
		var elements pgtype.Array[*string]
		if codec, isArray := known.Codec.(*pgtype.ArrayCodec); isArray && types.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, text, &elements) == nil {
			return arrayJSON(types, codec.ElementType.OID, elements.Dims, elements.Elements)
		}
	}
	return quote(string(text))
}

func arrayJSON(types *pgtype.Map, oid uint32, dims []pgtype.ArrayDimension, elements []*string) json.RawMessage {
	list := []json.RawMessage{}
	for len(elements) > 0 && len(dims) > 0 {
		size := 1
		for _, inner := range dims[1:] {
			size *= int(inner.Length)
		}
		switch {
		case len(dims) > 1:
			list = append(list, arrayJSON(types, oid, dims[1:], elements[:size]))
		case elements[0] == nil:
			list = append(list, nil)
		default:
			list = append(list, valueJSON(types, oid, append([]byte{}, *elements[0]...)))
		}
		elements = elements[size:]
	}
	encoded, _ := json.Marshal(list)
	return encoded
}
