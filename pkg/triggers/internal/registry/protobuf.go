package registry

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	// A schema may import these without a reference.
	_ "google.golang.org/genproto/googleapis/type/calendarperiod"
	_ "google.golang.org/genproto/googleapis/type/color"
	_ "google.golang.org/genproto/googleapis/type/date"
	_ "google.golang.org/genproto/googleapis/type/datetime"
	_ "google.golang.org/genproto/googleapis/type/dayofweek"
	_ "google.golang.org/genproto/googleapis/type/decimal"
	_ "google.golang.org/genproto/googleapis/type/expr"
	_ "google.golang.org/genproto/googleapis/type/fraction"
	_ "google.golang.org/genproto/googleapis/type/interval"
	_ "google.golang.org/genproto/googleapis/type/latlng"
	_ "google.golang.org/genproto/googleapis/type/money"
	_ "google.golang.org/genproto/googleapis/type/month"
	_ "google.golang.org/genproto/googleapis/type/phone_number"
	_ "google.golang.org/genproto/googleapis/type/postaladdress"
	_ "google.golang.org/genproto/googleapis/type/quaternion"
	_ "google.golang.org/genproto/googleapis/type/timeofday"

	"github.com/millrace/millrace/pkg/triggers"
)

// confluentFiles are the others that need no reference. meta.proto has only options, which are not read.
var confluentFiles = map[string]string{
	"confluent/meta.proto":         `syntax = "proto3"; package confluent;`,
	"confluent/type/decimal.proto": `syntax = "proto3"; package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`,
	"confluent/type/variant.proto": `syntax = "proto3"; package confluent.type; message Variant { bytes metadata = 1; bytes value = 2; }`,
}

// protobufSchema is a file, any of whose messages a record may be.
type protobufSchema struct {
	file    protoreflect.FileDescriptor
	formats map[protoreflect.FullName]*format
}

func compileProtobuf(ctx context.Context, sources []source) (schema, error) {
	find := func(path string) (found protocompile.SearchResult, err error) {
		text, isKnown := confluentFiles[path]
		if i := slices.IndexFunc(sources, func(s source) bool { return s.name == path }); i >= 0 {
			text, isKnown = sources[i].text, true
		}
		// The linker takes a well-known file only if all who import it get the same.
		if strings.HasPrefix(path, "google/protobuf/") || strings.HasPrefix(path, "google/type/") {
			if found.Desc, err = protoregistry.GlobalFiles.FindFileByPath(path); err == nil {
				return found, nil
			}
		}
		if !isKnown {
			return protocompile.SearchResult{}, fmt.Errorf("it imports %s, and has no reference of that name", path)
		}
		file, err := parseProtobuf(path, text)
		return protocompile.SearchResult{Proto: file}, err
	}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(find))}
	files, err := compiler.Compile(ctx, sources[len(sources)-1].name)
	if err != nil {
		return nil, err
	}
	return &protobufSchema{file: files[0], formats: map[protoreflect.FullName]*format{}}, nil
}

// parseProtobuf takes a file as text, or as a descriptor in base64, which is how some serializers register it.
func parseProtobuf(path, text string) (*descriptorpb.FileDescriptorProto, error) {
	file := new(descriptorpb.FileDescriptorProto)
	if encoded, err := base64.StdEncoding.DecodeString(text); err == nil && proto.Unmarshal(encoded, file) == nil {
		file.Name = &path
		setJSONNames(file.MessageType)
		return file, nil
	}
	problems := reporter.NewHandler(nil)
	syntax, err := parser.Parse(path, strings.NewReader(text), problems)
	if err != nil {
		return nil, err
	}
	parsed, err := parser.ResultFromAST(syntax, true, problems)
	if err != nil {
		return nil, err
	}
	dropCustomOptions(parsed.FileDescriptorProto().ProtoReflect())
	return parsed.FileDescriptorProto(), nil
}

// setJSONNames gives the compiler what it expects of each field, and generated code leaves out. No JSON is written by them.
func setJSONNames(messages []*descriptorpb.DescriptorProto) {
	for _, message := range messages {
		for _, field := range message.Field {
			field.JsonName = field.Name
		}
		setJSONNames(message.NestedType)
	}
}

// dropCustomOptions drops what plays no part in reading a record. Registries hold schemas that do not import their options.
func dropCustomOptions(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case !field.IsList():
			dropCustomOptions(value.Message())
		default:
			list, kept := value.List(), 0
			for i := range list.Len() {
				option, _ := list.Get(i).Message().Interface().(*descriptorpb.UninterpretedOption)
				if !slices.ContainsFunc(option.GetName(), (*descriptorpb.UninterpretedOption_NamePart).GetIsExtension) {
					dropCustomOptions(list.Get(i).Message())
					list.Set(kept, list.Get(i))
					kept++
				}
			}
			list.Truncate(kept)
		}
		return true
	})
}

var errMessageIndexes = errors.New("its message indexes name no message of the schema")

// choose reads the message indexes: their count, and then the place of each message within the one before. A count of 0 stands for the file's first message.
func (s *protobufSchema) choose(framed []byte) (_ *format, rest []byte, err error) {
	r := avroReader{new(writer), framed} // They are written as Avro's numbers are.
	var message protoreflect.MessageDescriptor
	count, within := r.long(), s.file.Messages()
	for range max(count, 1) {
		var index int64
		if count != 0 {
			index = r.long()
		}
		if message = messageAt(within, index); message == nil || count < 0 || r.err != nil {
			return nil, nil, errMessageIndexes
		}
		within = message.Messages()
	}
	return s.formatOf(message), r.rest, nil
}

// messageAt counts the entries of maps among the messages, as a descriptor does, unless that gives one. Some serializers count those of the text.
func messageAt(messages protoreflect.MessageDescriptors, index int64) protoreflect.MessageDescriptor {
	if index < 0 || index >= int64(messages.Len()) {
		return nil
	} else if message := messages.Get(int(index)); !message.IsMapEntry() {
		return message
	} else if written := declared(messages); index < int64(len(written)) {
		return written[index]
	}
	return nil
}

func declared(messages protoreflect.MessageDescriptors) (written []protoreflect.MessageDescriptor) {
	for i := range messages.Len() {
		if !messages.Get(i).IsMapEntry() {
			written = append(written, messages.Get(i))
		}
	}
	return written
}

func (s *protobufSchema) formatOf(message protoreflect.MessageDescriptor) *format {
	if s.formats[message.FullName()] == nil {
		valueType := *messageType(message, new(expansion))
		valueType.Messages = []string{string(message.FullName())}
		s.formats[message.FullName()] = &format{valueType: &valueType, write: func(w *writer, body []byte) { w.protobuf(message, body) }}
	}
	return s.formats[message.FullName()]
}

// typeOf guesses, if it is given no names, that records are the one top-level message that is no other's field.
func (s *protobufSchema) typeOf(names []string) (valueType *triggers.ValueType, guessed bool) {
	all, isField := declared(s.file.Messages()), map[protoreflect.FullName]bool{}
	roots := slices.Clone(all)
	for i := 0; i < len(all); i++ {
		message := all[i]
		if all = append(all, declared(message.Messages())...); slices.Contains(names, string(message.FullName())) {
			valueType = valueType.Widened(s.formatOf(message).valueType)
		}
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			if field.IsMap() {
				field = field.MapValue()
			}
			if field.Message() != nil && field.Message().FullName() != message.FullName() {
				isField[field.Message().FullName()] = true
			}
		}
	}
	if len(names) > 0 {
		return valueType, false
	}
	if roots = slices.DeleteFunc(roots, func(m protoreflect.MessageDescriptor) bool { return isField[m.FullName()] }); len(roots) == 1 {
		valueType = s.formatOf(roots[0]).valueType
	}
	return valueType, len(all) > 1
}
