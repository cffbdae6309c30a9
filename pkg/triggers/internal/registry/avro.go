package registry

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/avro"

	"github.com/millrace/millrace/pkg/triggers"
)

// avroSchema is parsed by the library. Its records go straight from Avro to JSON, since Go's maps in between would take longer than all else that is done to them.
type avroSchema struct {
	// definitions holds the named types, and steps the compiled ones, by their full names.
	definitions map[string]*avro.SchemaNode
	steps       map[string]*avroStep
	expansion
}

// avroStep reads one value, and writes it.
type avroStep func(*avroReader)

// compileAvro is given each schema after those that it refers to.
func compileAvro(sources []source) (schema, error) {
	s := &avroSchema{definitions: map[string]*avro.SchemaNode{}, steps: map[string]*avroStep{}}
	var cache avro.SchemaCache
	var root *avro.SchemaNode
	for _, source := range sources {
		parsed, err := cache.Parse(withoutDefaults(source.text), avro.WithLaxNames(func(string) error { return nil }))
		if err != nil {
			return nil, err
		}
		root = parsed.Root()
		s.define(root)
	}
	step, reader := s.step(root, ""), new(avroReader)
	f := &format{valueType: s.typeOf(root, ""), write: func(w *writer, body []byte) {
		reader.writer, reader.rest = w, body
		if step(reader); len(reader.rest) > 0 {
			w.fail("%d bytes follow its last field", len(reader.rest))
		}
	}}
	if root.Type == "bytes" && !root.OkLogicalType() {
		// Confluent's serializers send plain bytes without their length.
		f.write = (*writer).blob
	}
	return f, nil
}

// withoutDefaults drops what plays no part in reading a record. Registries hold schemas whose defaults the library refuses.
func withoutDefaults(schema string) string {
	var parsed any
	if json.Unmarshal([]byte(schema), &parsed) != nil {
		return schema
	}
	var drop func(any)
	drop = func(part any) {
		switch part := part.(type) {
		case []any:
			for _, inner := range part {
				drop(inner)
			}
		case map[string]any:
			delete(part, "default")
			for _, inner := range part {
				drop(inner)
			}
		}
	}
	drop(parsed)
	text, _ := json.Marshal(parsed) // It came from JSON.
	return string(text)
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}

// namespaceOf gives the one in which a record's fields name their types. A name with dots has its own.
func namespaceOf(n *avro.SchemaNode) string {
	if dot := strings.LastIndexByte(n.Name, '.'); dot >= 0 {
		return n.Name[:dot]
	}
	return n.Namespace
}

func (s *avroSchema) define(n *avro.SchemaNode) {
	switch n.Type {
	case "record", "error", "enum", "fixed":
		s.definitions[fullName(n.Name, n.Namespace)] = n
		for i := range n.Fields {
			s.define(&n.Fields[i].Type)
		}
	case "array":
		s.define(n.Items)
	case "map":
		s.define(n.Values)
	case "union":
		for i := range n.Branches {
			s.define(&n.Branches[i])
		}
	}
}

// resolve gives the definition that a node names, or else the node, and its logical type if that is valid.
func (s *avroSchema) resolve(n *avro.SchemaNode, namespace string) (_ *avro.SchemaNode, kind string) {
	if n.Name == "" && n.Branches == nil && n.Items == nil && n.Values == nil {
		n = cmp.Or(s.definitions[fullName(n.Type, namespace)], s.definitions[n.Type], n)
	}
	if n.OkLogicalType() {
		return n, n.LogicalType
	}
	return n, n.Type
}

var avroTypes = map[string]triggers.TypeName{
	"null": triggers.NullType, "boolean": triggers.BooleanType, "int": triggers.IntegerType, "long": triggers.BigintType, "float": triggers.FloatType, "double": triggers.DoubleType,
	"string": triggers.TextType, "enum": triggers.TextType, "bytes": triggers.BlobType, "fixed": triggers.BlobType, "uuid": triggers.UUIDType,
	"date": triggers.DateType, "time-millis": triggers.TimeType, "time-micros": triggers.TimeType,
	"timestamp-millis": triggers.TimestampTZType, "timestamp-micros": triggers.TimestampTZType, "timestamp-nanos": triggers.TimestampNSType,
	"local-timestamp-millis": triggers.TimestampType, "local-timestamp-micros": triggers.TimestampType, "local-timestamp-nanos": triggers.TimestampNSType,
}

// durationParts are a struct's fields, since a lake's INTERVAL does not hold all their values.
var durationParts = []string{"months", "days", "milliseconds"}

func (s *avroSchema) typeOf(n *avro.SchemaNode, namespace string) *triggers.ValueType {
	switch n, kind := s.resolve(n, namespace); kind {
	case "record", "error":
		return s.expand(fullName(n.Name, n.Namespace), func() *triggers.ValueType {
			record := named(triggers.StructType)
			for i, field := range n.Fields {
				record.Fields = append(record.Fields, triggers.Field{Name: field.Name, Type: s.typeOf(&n.Fields[i].Type, namespaceOf(n))})
			}
			return record
		})
	case "array":
		return &triggers.ValueType{Name: triggers.ListType, Element: s.typeOf(n.Items, namespace)}
	case "map":
		return &triggers.ValueType{Name: triggers.MapType, Element: s.typeOf(n.Values, namespace)}
	case "union":
		union := named(triggers.NullType)
		for i := range n.Branches {
			union = union.Widened(s.typeOf(&n.Branches[i], namespace))
		}
		return union
	case "decimal":
		return triggers.Decimal(n.Precision, n.Scale)
	case "big-decimal":
		return unscaledDecimal
	case "duration":
		duration := named(triggers.StructType)
		for _, name := range durationParts {
			duration.Fields = append(duration.Fields, triggers.Field{Name: name, Type: named(triggers.BigintType)})
		}
		return duration
	default:
		return named(cmp.Or(avroTypes[kind], triggers.JSONType))
	}
}

func (s *avroSchema) step(n *avro.SchemaNode, namespace string) avroStep {
	switch n, kind := s.resolve(n, namespace); kind {
	case "record", "error":
		return s.recordStep(n)
	case "array":
		item := s.step(n.Items, namespace)
		return func(r *avroReader) { r.blocks('[', ']', item) }
	case "map":
		value := s.step(n.Values, namespace)
		entry := func(r *avroReader) {
			r.string(r.sized())
			r.raw(":")
			value(r)
		}
		return func(r *avroReader) { r.blocks('{', '}', entry) }
	case "union":
		var branches []avroStep
		for i := range n.Branches {
			branches = append(branches, s.step(&n.Branches[i], namespace))
		}
		return oneOf(branches)
	case "enum":
		var symbols []avroStep
		for _, symbol := range n.Symbols {
			text := quoted(symbol)
			symbols = append(symbols, func(r *avroReader) { r.raw(text) })
		}
		return oneOf(symbols)
	default:
		return scalarStep(n, kind)
	}
}

func (s *avroSchema) recordStep(n *avro.SchemaNode) avroStep {
	name := fullName(n.Name, n.Namespace)
	if known := s.steps[name]; known != nil {
		return func(r *avroReader) { (*known)(r) }
	}
	keys, fields := make([]string, len(n.Fields)), make([]avroStep, len(n.Fields))
	step := avroStep(func(r *avroReader) {
		r.open('{')
		for i := 0; i < len(fields) && r.going(); i++ {
			r.raw(keys[i])
			fields[i](r)
			r.raw(",")
		}
		r.close('}')
	})
	s.steps[name] = &step
	for i, field := range n.Fields {
		keys[i], fields[i] = quoted(field.Name)+":", s.step(&n.Fields[i].Type, namespaceOf(n))
	}
	return step
}

func oneOf(choices []avroStep) avroStep {
	return func(r *avroReader) {
		if i := r.long(); 0 <= i && i < int64(len(choices)) {
			choices[i](r)
		} else {
			r.fail("it has the choice %d of a union or an enum with %d", i, len(choices))
		}
	}
}

func scalarStep(n *avro.SchemaNode, kind string) avroStep {
	content := (*avroReader).sized
	if n.Type == "fixed" {
		content = func(r *avroReader) []byte { return r.take(int64(n.Size)) }
	}
	switch kind {
	case "null":
		return func(r *avroReader) { r.raw("null") }
	case "boolean":
		return func(r *avroReader) {
			if r.fixed(1)[0] != 0 {
				r.raw("true")
			} else {
				r.raw("false")
			}
		}
	case "int":
		return func(r *avroReader) { r.integer(r.int()) }
	case "long":
		return func(r *avroReader) { r.integer(r.long()) }
	case "float":
		return func(r *avroReader) {
			r.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(r.fixed(4)))), 32)
		}
	case "double":
		return func(r *avroReader) { r.float(math.Float64frombits(binary.LittleEndian.Uint64(r.fixed(8))), 64) }
	case "string":
		return func(r *avroReader) { r.string(r.sized()) }
	case "bytes", "fixed":
		return func(r *avroReader) { r.blob(content(r)) }
	case "decimal":
		as := triggers.Decimal(n.Precision, n.Scale)
		return func(r *avroReader) { r.decimal(content(r), n.Scale, as) }
	case "big-decimal":
		return func(r *avroReader) {
			inner := avroReader{r.writer, r.sized()}
			unscaled := inner.sized()
			r.decimal(unscaled, int(inner.int()), unscaledDecimal)
		}
	case "uuid":
		if n.Type == "fixed" {
			return func(r *avroReader) { r.raw(`"` + uuid.UUID(r.fixed(16)).String() + `"`) }
		}
		return (*avroReader).uuid
	case "duration":
		return (*avroReader).duration
	}
	return timeStep(kind)
}

func timeStep(kind string) avroStep {
	what, unit, _ := strings.Cut(strings.TrimPrefix(kind, "local-"), "-")
	perSecond, layout := map[string]int64{"millis": 1e3, "micros": 1e6, "nanos": 1e9}[unit], time.RFC3339Nano
	switch {
	case kind == "date":
		return func(r *avroReader) { r.time(time.Unix(r.int()*86400, 0), time.DateOnly) }
	case perSecond == 0:
		return func(r *avroReader) { r.fail("its schema has the unknown type %s", kind) }
	case what == "time":
		return func(r *avroReader) {
			if n := r.long(); 0 <= n && n < 86400*perSecond {
				r.time(time.Unix(0, n*(1e9/perSecond)), "15:04:05.999999")
			} else if n == 86400*perSecond {
				r.raw(`"24:00:00"`)
			} else {
				r.integer(n)
				r.doesNotFit("%d is no %s", n, kind)
			}
		}
	case strings.HasPrefix(kind, "local-"):
		layout = "2006-01-02T15:04:05.999999999"
	}
	return func(r *avroReader) {
		// A TIMESTAMP_NS ends just short of a long, whose own ends stand for "never".
		if n := r.long(); n > 9.2233e18 || n < -9.2232e18 {
			r.time(time.Unix(n/1000, 0), layout)
		} else {
			r.time(time.Unix(n/perSecond, n%perSecond*(1e9/perSecond)), layout)
		}
	}
}

// avroReader gives zeros once the record has failed.
type avroReader struct {
	*writer
	rest []byte
}

func (r *avroReader) long() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.fail("it ends within a number, or has one of over 64 bits")
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *avroReader) int() int64 {
	n := r.long()
	if n != int64(int32(n)) {
		r.fail("it has %d for an int", n)
		return 0
	}
	return n
}

func (r *avroReader) take(size int64) (taken []byte) {
	if size < 0 || size > int64(len(r.rest)) {
		r.fail("it has %d bytes left for a value of %d", len(r.rest), size)
		return nil
	}
	taken, r.rest = r.rest[:size], r.rest[size:]
	return taken
}

func (r *avroReader) fixed(size int64) []byte {
	if taken := r.take(size); taken != nil {
		return taken
	}
	return make([]byte, size)
}

func (r *avroReader) sized() []byte { return r.take(r.long()) }

// blocks reads the members of an array or a map.
func (r *avroReader) blocks(opening, closing byte, member avroStep) {
	r.open(opening)
	for count := r.long(); count != 0 && r.going(); count = r.long() {
		// A negative count is followed by the block's size.
		if count < 0 {
			count = -count
			r.long()
		}
		for ; count > 0 && r.going(); count-- {
			member(r)
			r.raw(",")
		}
	}
	r.close(closing)
}

func (r *avroReader) uuid() {
	text := r.sized()
	if _, err := uuid.ParseBytes(text); err != nil || len(text) > 36 {
		r.doesNotFit("%.100q is no UUID", text)
	}
	r.string(text)
}

func (r *avroReader) duration() {
	r.open('{')
	for _, name := range durationParts {
		r.raw(`"` + name + `":`)
		r.integer(int64(binary.LittleEndian.Uint32(r.fixed(4))))
		r.raw(",")
	}
	r.close('}')
}
