package batches

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/triggers"
)

// ReadTypes sets Decoded and Value by what the batches hold.
func (e *Events) ReadTypes() error {
	for _, b := range e.Batches {
		for i := 0; i < len(b.Files) && !e.Changes && !b.Unlogged; i++ {
			decoded, valueType, err := storedType(b.Files[i])
			if err != nil {
				return fmt.Errorf("read the trigger's batch: %w", err)
			}
			// The latest batch has the latest order of fields.
			e.Decoded, e.Value = e.Decoded || decoded, valueType.Widened(e.Value)
		}
	}
	return nil
}

func storedType(file string) (decoded bool, valueType *triggers.ValueType, err error) {
	part, err := os.Open(file)
	if err != nil {
		return false, nil, err
	}
	defer part.Close()
	size, err := part.Seek(0, io.SeekEnd)
	if err != nil {
		return false, nil, err
	}
	return triggers.StoredType(part, size)
}

// valueColumn is the SQL of the column value. To read it fails for a record that should have one and has none.
func (e *Events) valueColumn() string {
	parsed, text := "NULL::"+typeSQL(e.Value, triggers.BlobType), `decode(CASE WHEN octet_length("value") > 0 THEN "value" ELSE decoded END)`
	undecoded := `WHEN octet_length(payload) > 4 AND hex(payload[1:5]) BETWEEN '0000000001' AND '0000FFFFFF' OR payload_form > 0 AND contains(headers, '"__value_schema_id":')
		THEN error('the record was read before its resource had a schema_registry; skip this run, and resync the trigger with --from-start')`
	if !e.Decoded {
		return fmt.Sprintf("CASE %s ELSE %s END", undecoded, parsed)
	}
	return fmt.Sprintf(`CASE WHEN payload_form = 3 THEN %s WHEN payload_form > 3 THEN error(decode("value")) %s END`, fromJSON(text, e.Value), undecoded)
}

func fromJSON(text string, t *triggers.ValueType) string {
	structure, _ := json.Marshal(typeSQL(t, triggers.TextType)) // Strings always have a JSON form.
	parsed := fmt.Sprintf("from_json(%s, %s)", text, sqltext.QuoteString(string(structure)))
	if converted := withBlobs("v0", t, 1); converted != "v0" {
		// The list lets the conversion name the parsed value, and so parse it once.
		return fmt.Sprintf("list_transform([%s], lambda v0: %s)[1]", parsed, converted)
	}
	return parsed
}

// isJSON is true of the types that DuckDB has no other for. It has no struct without fields, or with names that are empty or differ only in case.
func isJSON(t *triggers.ValueType) bool {
	names := []string{""}
	for _, field := range t.Fields {
		names = append(names, strings.ToLower(field.Name))
	}
	slices.Sort(names)
	return t.Name == triggers.NullType || t.Name == triggers.StructType && (len(t.Fields) == 0 || len(slices.Compact(names)) <= len(t.Fields))
}

// typeSQL writes a type, with another in place of each BLOB.
func typeSQL(t *triggers.ValueType, blob triggers.TypeName) string {
	switch {
	case isJSON(t):
		return "JSON"
	case t.Name == triggers.BlobType:
		return string(blob)
	case t.Name == triggers.DecimalType:
		return fmt.Sprintf("DECIMAL(%d,%d)", t.Precision, t.Scale)
	case t.Name == triggers.ListType:
		return typeSQL(t.Element, blob) + "[]"
	case t.Name == triggers.MapType:
		return "MAP(VARCHAR, " + typeSQL(t.Element, blob) + ")"
	case t.Name == triggers.StructType:
		fields := make([]string, len(t.Fields))
		for i, field := range t.Fields {
			fields[i] = sqltext.QuoteName(field.Name) + " " + typeSQL(field.Type, blob)
		}
		return "STRUCT(" + strings.Join(fields, ", ") + ")"
	}
	return string(t.Name)
}

// withBlobs is an expression that decodes the base64 within a parsed value. It is the value itself if its type has no BLOB.
func withBlobs(value string, t *triggers.ValueType, depth int) string {
	switch {
	case isJSON(t):
	case t.Name == triggers.BlobType:
		return "from_base64(" + value + ")"
	case t.Element != nil:
		element := fmt.Sprint("v", depth)
		if converted := withBlobs(element, t.Element, depth+1); converted != element && t.Name == triggers.ListType {
			return fmt.Sprintf("list_transform(%s, lambda %s: %s)", value, element, converted)
		} else if converted != element {
			return fmt.Sprintf("map(map_keys(%s), list_transform(map_values(%[1]s), lambda %s: %s))", value, element, converted)
		}
	case t.Name == triggers.StructType:
		var updates []string
		for _, field := range t.Fields {
			inner := fmt.Sprintf("struct_extract(%s, %s)", value, sqltext.QuoteString(field.Name))
			if converted := withBlobs(inner, field.Type, depth); converted != inner {
				updates = append(updates, sqltext.QuoteName(field.Name)+" := "+converted)
			}
		}
		if len(updates) > 0 {
			return fmt.Sprintf("CASE WHEN %s IS NOT NULL THEN struct_update(%[1]s, %s) END", value, strings.Join(updates, ", "))
		}
	}
	return value
}
