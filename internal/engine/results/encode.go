package results

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/engine"
)

// jsonField marks a column that DuckDB has written as JSON already.
const jsonField = "_millrace_json"

// encoder writes the driver's values as JSON.
type encoder struct {
	dialect engine.Dialect
	out     []byte
}

func (e *encoder) raw(text string) { e.out = append(e.out, text...) }

func (e *encoder) text(text string) {
	e.raw(`"`)
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			e.out = append(e.out, '\\', byte(r))
		case r == '\n':
			e.raw(`\n`)
		case r < ' ':
			e.out = fmt.Appendf(e.out, `\u%04x`, r)
		default:
			e.raw(string(r))
		}
	}
	e.raw(`"`)
}

// each writes count things between brackets, with commas.
func (e *encoder) each(brackets string, count int, write func(i int)) {
	e.raw(brackets[:1])
	for i := range count {
		if i > 0 {
			e.raw(",")
		}
		write(i)
	}
	e.raw(brackets[1:])
}

func (e *encoder) object(fields []sqltype.Field, valueOf func(i int) any) {
	e.each("{}", len(fields), func(i int) {
		e.text(fields[i].Name)
		e.raw(":")
		e.value(valueOf(i), fields[i].Type)
	})
}

func (e *encoder) value(value any, t sqltype.Type) {
	switch v := value.(type) {
	case nil:
		e.raw("null")
	case string:
		e.text(v)
	case bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64:
		e.out = fmt.Append(e.out, v)
	case float32:
		e.float(float64(v), 32)
	case float64:
		e.float(v, 64)
	case *big.Int:
		e.longNumber(v.String())
	case duckdb.Decimal:
		e.longNumber(decimalText(v))
	case time.Time:
		e.text(e.timeText(v, t.Name))
	case duckdb.Interval:
		nanos := new(big.Int).Mul(big.NewInt(v.Micros), big.NewInt(1000))
		e.out = fmt.Appendf(e.out, `{"months":%d,"days":%d,"nanos":%s}`, v.Months, v.Days, nanos)
	case []byte:
		e.bytes(v, t)
	default:
		e.nested(value, t)
	}
}

func (e *encoder) nested(value any, t sqltype.Type) {
	part := func(i int) sqltype.Type {
		if i < len(t.Fields) {
			return t.Fields[i].Type
		}
		return sqltype.Type{}
	}
	switch v := value.(type) {
	case []any:
		e.each("[]", len(v), func(i int) { e.value(v[i], part(0)) })
	case map[string]any:
		if written, isJSON := v[jsonField]; isJSON {
			e.json(written)
		} else if t.Name == sqltype.Struct {
			e.object(t.Fields, func(i int) any { return v[t.Fields[i].Name] })
		} else {
			e.other(v)
		}
	case duckdb.OrderedMap:
		keys, values := v.Keys(), v.Values()
		e.each("{}", len(keys), func(i int) {
			key := encoder{dialect: e.dialect}
			if key.value(keys[i], part(0)); key.out[0] == '"' {
				e.raw(string(key.out))
			} else {
				e.text(string(key.out))
			}
			e.raw(":")
			e.value(values[i], part(1))
		})
	case duckdb.Union:
		var member sqltype.Type
		for _, field := range t.Fields {
			if field.Name == v.Tag {
				member = field.Type
			}
		}
		e.value(v.Value, member)
	case fmt.Stringer:
		e.text(v.String())
	default:
		e.other(v)
	}
}

// json writes DuckDB's JSON, or quotes it if it holds NaN, which nobody else's does.
func (e *encoder) json(value any) {
	var compact bytes.Buffer
	if text, ok := value.(string); ok && json.Compact(&compact, []byte(text)) == nil {
		e.raw(compact.String())
	} else {
		e.value(value, sqltype.Type{})
	}
}

// other writes what the driver parsed from JSON within a nested value.
func (e *encoder) other(value any) {
	if text, err := json.Marshal(value); err == nil {
		e.out = append(e.out, text...)
	} else {
		e.text(fmt.Sprint(value))
	}
}

// float writes the values that JSON lacks as the strings that DuckDB reads back.
func (e *encoder) float(v float64, bits int) {
	switch magnitude := math.Abs(v); {
	case math.IsNaN(v):
		e.text("NaN")
	case math.IsInf(v, 1):
		e.text("Infinity")
	case math.IsInf(v, -1):
		e.text("-Infinity")
	case magnitude >= 1e21 || magnitude != 0 && magnitude < 1e-6:
		e.raw(strconv.FormatFloat(v, 'e', -1, bits))
	default:
		text := strconv.FormatFloat(v, 'f', -1, bits)
		if e.raw(text); !strings.Contains(text, ".") {
			e.raw(".0") // Python then reads a float.
		}
	}
}

func (e *encoder) longNumber(digits string) {
	if e.dialect == engine.ExactJSON {
		e.raw(digits)
	} else {
		e.text(digits)
	}
}

// decimalText keeps the zeros that the scale calls for.
func decimalText(d duckdb.Decimal) string {
	digits, negative := strings.CutPrefix(d.Value.String(), "-")
	if scale := int(d.Scale); scale > 0 {
		digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
		digits = digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]
	}
	if negative {
		return "-" + digits
	}
	return digits
}

func (e *encoder) bytes(v []byte, t sqltype.Type) {
	if t.Name == "UUID" {
		e.text(fmt.Sprintf("%x-%x-%x-%x-%x", v[:4], v[4:6], v[6:8], v[8:10], v[10:]))
		return
	}
	e.each("[]", len(v), func(i int) { e.out = strconv.AppendInt(e.out, int64(v[i]), 10) })
}

func (e *encoder) timeText(v time.Time, typeName string) string {
	const clock = "15:04:05.999999999"
	if sign := infinity(v, typeName); sign != 0 {
		return map[int]string{1: "infinity", -1: "-infinity"}[sign]
	}
	switch {
	case typeName == "DATE":
		return v.Format(time.DateOnly)
	case typeName == "TIME":
		return v.Format(clock)
	case typeName == "TIMETZ":
		return v.Format(clock + "Z07:00")
	case typeName == "TIMESTAMPTZ" && e.dialect == engine.ExactJSON:
		return v.UTC().Format(time.RFC3339Nano)
	}
	return v.UTC().Format(time.DateOnly + "T" + clock)
}

// infinity gives the sign of an infinite date or timestamp, and 0 for any other.
// DuckDB stores them as the greatest count of their unit, which the driver takes for a date.
func infinity(v time.Time, typeName string) int {
	count, greatest := v.UnixMicro(), int64(math.MaxInt64)
	switch typeName {
	case "DATE":
		count, greatest = v.Unix()/(24*60*60), math.MaxInt32
	case "TIMESTAMP_S":
		count = v.Unix()
	case "TIMESTAMP_MS":
		count = v.UnixMilli()
	case "TIMESTAMP_NS":
		count = v.UnixNano()
	}
	switch count {
	case greatest:
		return 1
	case -greatest:
		return -1
	}
	return 0
}
