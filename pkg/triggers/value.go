package triggers

import "slices"

// Decoded is what a record's payload holds, where that is in a schema registry's format or the trigger has a registry.
type Decoded struct {
	// JSON is nil for a payload that is to be read as it is, and for one that cannot be decoded.
	JSON []byte
	// Value is the JSON with each decimal in quotes, so that no parser takes it through a double. It is nil if that is the same.
	Value []byte
	// Fault says why the record has no value.
	Fault string
	// Type is that of the column value, and is nil without a registry.
	Type *ValueType
}

// TypeName is DuckDB's name for a type.
type TypeName string

// The types of values.
const (
	// NullType is that of a value about which nothing is known yet.
	NullType        TypeName = "NULL"
	BooleanType     TypeName = "BOOLEAN"
	IntegerType     TypeName = "INTEGER"
	BigintType      TypeName = "BIGINT"
	UbigintType     TypeName = "UBIGINT"
	FloatType       TypeName = "FLOAT"
	DoubleType      TypeName = "DOUBLE"
	DecimalType     TypeName = "DECIMAL"
	TextType        TypeName = "VARCHAR"
	BlobType        TypeName = "BLOB"
	UUIDType        TypeName = "UUID"
	DateType        TypeName = "DATE"
	TimeType        TypeName = "TIME"
	TimestampType   TypeName = "TIMESTAMP"
	TimestampTZType TypeName = "TIMESTAMPTZ"
	TimestampNSType TypeName = "TIMESTAMP_NS"
	JSONType        TypeName = "JSON"
	ListType        TypeName = "LIST"
	MapType         TypeName = "MAP"
	StructType      TypeName = "STRUCT"
)

// ValueType is the type of a decoded record, or of a part of one. It is never changed once it is made.
type ValueType struct {
	Name      TypeName `json:"name"`
	Precision int      `json:"precision,omitempty"`
	Scale     int      `json:"scale,omitempty"`
	// Element is that of a list, or the value of a map, whose keys are text.
	Element *ValueType `json:"element,omitempty"`
	Fields  []Field    `json:"fields,omitempty"`
	// Messages are the full names of the Protobuf messages that the records are.
	Messages []string `json:"messages,omitempty"`
}

// Field is one of a struct's.
type Field struct {
	Name string     `json:"name"`
	Type *ValueType `json:"type"`
}

// Decimal is the type with every digit of such numbers, which is text if they have more than a DECIMAL holds.
func Decimal(precision, scale int) *ValueType {
	if precision > 38 {
		return &ValueType{Name: TextType}
	}
	return &ValueType{Name: DecimalType, Precision: precision, Scale: scale}
}

// Widened gives a type that holds the values of both. Either may be nil.
func (t *ValueType) Widened(other *ValueType) *ValueType { return t.merged(other, true) }

// Filled gives the type with the fields that only the other has, at any depth. Either may be nil.
func (t *ValueType) Filled(other *ValueType) *ValueType { return t.merged(other, false) }

func (t *ValueType) merged(other *ValueType, widen bool) *ValueType {
	switch {
	case t == other || other == nil:
		return t
	case t == nil || t.Name == NullType:
		return other
	case other.Name == NullType:
		return t
	}
	both := *t
	switch {
	case t.Name == other.Name && t.Name != DecimalType:
		both.Element, both.Fields = t.Element.merged(other.Element, widen), mergedFields(t.Fields, other.Fields, widen)
	case widen:
		both = *commonType(t, other)
	}
	both.Messages = slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Messages, other.Messages))))
	return &both
}

func mergedFields(fields, others []Field, widen bool) []Field {
	fields = slices.Clone(fields)
	for _, other := range others {
		if i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == other.Name }); i >= 0 {
			fields[i].Type = fields[i].Type.merged(other.Type, widen)
		} else {
			fields = append(fields, other)
		}
	}
	return fields
}

// wholeDigits are those that each type of whole number may have.
var wholeDigits = map[TypeName]int{IntegerType: 10, BigintType: 19, UbigintType: 20}

// commonType follows Avro's promotions among numbers. Other types meet in text, or in JSON if either has parts.
func commonType(a, b *ValueType) *ValueType {
	both := func(names ...TypeName) bool { return slices.Contains(names, a.Name) && slices.Contains(names, b.Name) }
	hasParts := []TypeName{JSONType, ListType, MapType, StructType}
	switch {
	case slices.Contains(hasParts, a.Name) || slices.Contains(hasParts, b.Name):
		return &ValueType{Name: JSONType}
	case both(IntegerType, BigintType):
		return &ValueType{Name: BigintType}
	case both(IntegerType, BigintType, UbigintType, DecimalType):
		scale := max(a.Scale, b.Scale)
		return Decimal(scale+max(a.Precision-a.Scale, b.Precision-b.Scale, wholeDigits[a.Name], wholeDigits[b.Name]), scale)
	case both(IntegerType, BigintType, UbigintType, FloatType, DoubleType):
		return &ValueType{Name: DoubleType}
	}
	return &ValueType{Name: TextType}
}
