package registry

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millrace/millrace/pkg/triggers"
)

// Protobuf's own JSON has 64-bit numbers as text, leaves out zeros and renames fields, so filters and queries could not go by the schema.

const (
	timestampMessage = "google.protobuf.Timestamp"
	durationMessage  = "google.protobuf.Duration"
	decimalMessage   = "confluent.type.Decimal"
)

func isJSON(m protoreflect.MessageDescriptor) bool {
	return slices.Contains([]protoreflect.FullName{"google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue"}, m.FullName())
}

func isWrapper(m protoreflect.MessageDescriptor) bool {
	return m.ParentFile().Path() == "google/protobuf/wrappers.proto"
}

func messageType(m protoreflect.MessageDescriptor, e *expansion) *triggers.ValueType {
	switch {
	case m.FullName() == timestampMessage:
		return named(triggers.TimestampTZType)
	case m.FullName() == durationMessage:
		// These are its seconds. A lake's INTERVAL is never negative, nor finer than a millisecond.
		return triggers.Decimal(21, 9)
	case m.FullName() == decimalMessage:
		return unscaledDecimal
	case isJSON(m):
		return named(triggers.JSONType)
	case isWrapper(m):
		return fieldType(m.Fields().Get(0), e)
	}
	return e.expand(string(m.FullName()), func() *triggers.ValueType {
		message := named(triggers.StructType)
		for i := range m.Fields().Len() {
			var valueType *triggers.ValueType
			switch field := m.Fields().Get(i); {
			case field.IsMap():
				valueType = &triggers.ValueType{Name: triggers.MapType, Element: fieldType(field.MapValue(), e)}
			case field.IsList():
				valueType = &triggers.ValueType{Name: triggers.ListType, Element: fieldType(field, e)}
			default:
				valueType = fieldType(field, e)
			}
			message.Fields = append(message.Fields, triggers.Field{Name: string(m.Fields().Get(i).Name()), Type: valueType})
		}
		return message
	})
}

// fieldType is that of one of a field's values.
func fieldType(field protoreflect.FieldDescriptor, e *expansion) *triggers.ValueType {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return messageType(field.Message(), e)
	case protoreflect.BoolKind:
		return named(triggers.BooleanType)
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return named(triggers.IntegerType)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return named(triggers.UbigintType)
	case protoreflect.FloatKind:
		return named(triggers.FloatType)
	case protoreflect.DoubleKind:
		return named(triggers.DoubleType)
	case protoreflect.StringKind, protoreflect.EnumKind:
		return named(triggers.TextType)
	case protoreflect.BytesKind:
		return named(triggers.BlobType)
	}
	return named(triggers.BigintType)
}

func (w *writer) protobuf(descriptor protoreflect.MessageDescriptor, body []byte) {
	message := dynamicpb.NewMessage(descriptor)
	if err := (proto.UnmarshalOptions{AllowPartial: true, DiscardUnknown: true, RecursionLimit: maxDepth}).Unmarshal(body, message); err != nil {
		w.fail("%w", err)
		return
	}
	w.message(message)
}

func (w *writer) message(m protoreflect.Message) {
	descriptor := m.Descriptor()
	fields := descriptor.Fields()
	get := func(number protoreflect.FieldNumber) protoreflect.Value { return m.Get(fields.ByNumber(number)) }
	switch {
	case descriptor.FullName() == timestampMessage:
		w.time(time.Unix(get(1).Int(), get(2).Int()), time.RFC3339Nano)
	case descriptor.FullName() == decimalMessage:
		w.decimal(get(1).Bytes(), int(get(3).Int()), unscaledDecimal)
	case descriptor.FullName() == durationMessage:
		start := len(w.text)
		if w.canonical(m); w.err == nil {
			w.decimals = append(w.decimals, place{start + len(`"`), len(w.text) - len(`s"`), start, len(w.text)})
		}
	case isJSON(descriptor):
		w.canonical(m)
	case isWrapper(descriptor):
		w.single(fields.Get(0), get(1))
	default:
		w.open('{')
		for i := 0; i < fields.Len() && w.going(); i++ {
			w.raw(`"`)
			w.raw(string(fields.Get(i).Name()))
			w.raw(`":`)
			w.field(m, fields.Get(i))
			w.raw(",")
		}
		w.close('}')
	}
}

// canonical writes a well-known message as Protobuf's own JSON has it.
func (w *writer) canonical(m protoreflect.Message) {
	text, err := protojson.Marshal(m.Interface())
	compact := bytes.NewBuffer(w.text)
	if err == nil {
		err = json.Compact(compact, text)
	}
	if w.text = compact.Bytes(); err != nil {
		w.fail("%w", err)
	}
}

func (w *writer) field(m protoreflect.Message, field protoreflect.FieldDescriptor) {
	switch value := m.Get(field); {
	case field.IsMap():
		entries := map[string]protoreflect.Value{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = entry
		}
		w.open('{')
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			w.string([]byte(key))
			w.raw(":")
			w.single(field.MapValue(), entries[key])
			w.raw(",")
		}
		w.close('}')
	case field.IsList():
		w.open('[')
		for i := range value.List().Len() {
			w.single(field, value.List().Get(i))
			w.raw(",")
		}
		w.close(']')
	case field.HasPresence() && !m.Has(field) && !field.HasDefault():
		w.raw("null")
	default:
		w.single(field, value)
	}
}

func (w *writer) single(field protoreflect.FieldDescriptor, value protoreflect.Value) {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		w.message(value.Message())
	case protoreflect.BoolKind:
		w.text = strconv.AppendBool(w.text, value.Bool())
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind, protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		w.text = strconv.AppendUint(w.text, value.Uint(), 10)
	case protoreflect.FloatKind:
		w.float(value.Float(), 32)
	case protoreflect.DoubleKind:
		w.float(value.Float(), 64)
	case protoreflect.StringKind:
		w.string([]byte(value.String()))
	case protoreflect.BytesKind:
		w.blob(value.Bytes())
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			w.string([]byte(known.Name()))
		} else {
			w.integer(int64(value.Enum()))
		}
	default:
		w.integer(value.Int())
	}
}
