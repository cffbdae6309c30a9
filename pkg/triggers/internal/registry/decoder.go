package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// Decoded records share allocations of these sizes.
	chunkBytes   = 256 << 10
	chunkRecords = 512
	// rememberedKeys bounds what is kept of keys that only look framed, each of which may have another id.
	rememberedKeys = 10_000
)

// Decoder decodes the records of one connection.
type Decoder struct {
	// registry is nil if the trigger has none.
	registry *Registry
	topics   []string
	// known has every field that the trigger has met, so that a script which reads one can run on records that lack it.
	known *triggers.ValueType
	state json.RawMessage
	// types holds the type that each format's records are given. It is emptied when more fields are known. met holds all formats so far.
	types map[*format]*triggers.ValueType
	met   map[*format]bool
	// keys holds the schemas of keys, and nil for those that only look framed. unframedKeys holds the topics that are known to have only such.
	keys         map[keyKind]schema
	unframedKeys map[string]bool
	// plainTopics have had a record that names no schema.
	plainTopics []string
	// notices wait to be taken, and reported holds all so far.
	notices  []string
	reported map[string]bool

	writer  writer
	chunk   []byte
	decoded []triggers.Decoded
}

type keyKind struct {
	topic string
	id    schemaID
	// mayBeLong is set for eight bytes, which is how Kafka's own serializer writes a number.
	mayBeLong bool
}

// NewDecoder goes on from the State of an earlier one. The registry may be nil.
func NewDecoder(r *Registry, topics []string, from triggers.Progress) *Decoder {
	d := &Decoder{
		registry: r, topics: topics, types: map[*format]*triggers.ValueType{}, met: map[*format]bool{},
		keys: map[keyKind]schema{}, unframedKeys: map[string]bool{}, reported: map[string]bool{},
	}
	// A resync forgets the fields with the offsets, and a state that cannot be read costs only those.
	if len(from.Offsets) > 0 {
		_ = json.Unmarshal(from.State, &d.known)
	}
	for _, notice := range from.Notices {
		d.reported[notice.Text] = true
	}
	return d
}

// State is nil until there is something for the log to keep.
func (d *Decoder) State() json.RawMessage { return d.state }

// TakeNotices gives what has been found since the last call.
func (d *Decoder) TakeNotices() (notices []string) {
	notices, d.notices = d.notices, nil
	return notices
}

// report takes one notice for each subject.
func (d *Decoder) report(subject, notice string) {
	if !d.reported[subject] && !d.reported[notice] {
		d.notices = append(d.notices, notice)
	}
	d.reported[subject] = true
}

// Decode sets a record's Decoded, and replaces a framed key with its text. After an error, neither it nor a later record may be taken.
func (d *Decoder) Decode(ctx context.Context, r *triggers.Record) error {
	value, isFramed := frameOf(r.Payload, r.Headers[valueHeader])
	key, hasFramedKey := frameOf(r.Key, r.Headers[keyHeader])
	if d.registry == nil {
		if hasFramedKey && key.holdsJSON() {
			r.Key = keyText(key.rest)
		}
		if isFramed {
			d.readWithoutRegistry(r, value)
		}
		return nil
	}
	if len(d.decoded) == 0 {
		d.decoded = make([]triggers.Decoded, chunkRecords)
	}
	r.Decoded, d.decoded = &d.decoded[0], d.decoded[1:]
	var err error
	if isFramed {
		err = d.decodeValue(ctx, r, value)
	} else {
		d.passUnframed(r)
	}
	if err == nil && hasFramedKey {
		err = d.decodeKey(ctx, r, key)
	}
	return err
}

func (d *Decoder) readWithoutRegistry(r *triggers.Record, value frame) {
	if value.holdsJSON() {
		r.Decoded = &triggers.Decoded{JSON: value.rest}
	} else if value.isLikely() && !d.reported[r.Source] {
		d.report(r.Source, fmt.Sprintf("the topic %q has records in a schema registry's format, which are not decoded: a script gets only their bytes, and a filter finds no field in them; "+
			"add schema_registry to the resource", r.Source))
	}
}

var nothingKnown = named(triggers.NullType)

// passUnframed asks the registry nothing, so that a topic of plain records does not depend on it.
func (d *Decoder) passUnframed(r *triggers.Record) {
	if r.Decoded.Type = cmp.Or(d.known, nothingKnown); r.Payload != nil && !slices.Contains(d.plainTopics, r.Source) {
		d.plainTopics = append(d.plainTopics, r.Source)
		d.reportPlainTopics()
	}
}

// reportPlainTopics waits until some record has named a schema, since a resource with a registry also serves triggers that have none.
func (d *Decoder) reportPlainTopics() {
	for i := 0; i < len(d.plainTopics) && d.known != nil; i++ {
		d.report(d.plainTopics[i], fmt.Sprintf("the topic %q has records that name no schema: their payload is as it came, and their value is NULL", d.plainTopics[i]))
	}
}

func (d *Decoder) decodeValue(ctx context.Context, r *triggers.Record, value frame) error {
	s, err := d.registry.schema(ctx, value.id)
	if err != nil {
		return err
	} else if s == nil {
		return d.wrongRegistry(r, "has no schema %s, which %s names", value.id, r)
	}
	f, err := d.write(s, value)
	if err != nil {
		return d.passUndecodable(ctx, r, value.id, err)
	}
	if r.Decoded.Type = d.types[f]; r.Decoded.Type == nil {
		if r.Decoded.Type, err = d.typeOf(ctx, f); err != nil {
			return err
		}
	}
	w := &d.writer
	if size := 2 * (len(w.text) + len(w.decimals)); cap(d.chunk)-len(d.chunk) < size {
		d.chunk = make([]byte, 0, max(size, chunkBytes))
	}
	start := len(d.chunk)
	d.chunk = append(d.chunk, w.text...)
	r.Decoded.JSON = slices.Clip(d.chunk[start:])
	if w.misfit != "" {
		d.noteFault(r, fmt.Sprintf("does not fit its schema %s: %s", value.id, w.misfit))
	} else if len(w.decimals) > 0 {
		start, d.chunk = len(d.chunk), w.appendValue(d.chunk)
		r.Decoded.Value = slices.Clip(d.chunk[start:])
	}
	return nil
}

// write leaves the JSON in the writer.
func (d *Decoder) write(s schema, framed frame) (*format, error) {
	f, body, err := s.choose(framed.rest)
	if err != nil {
		return nil, err
	}
	d.writer.reset(body)
	f.write(&d.writer, body)
	return f, d.writer.err
}

// passUndecodable leaves a damaged record to the script, which can quarantine it or pass over it. It stops at what looks like another registry's id.
func (d *Decoder) passUndecodable(ctx context.Context, r *triggers.Record, id schemaID, cause error) error {
	if checked := r.Source + " " + id.String(); !d.reported[checked] {
		if isFor, err := d.registry.isFor(ctx, id, r.Source+"-value"); err != nil {
			return err
		} else if !isFor {
			return d.wrongRegistry(r, "has another topic's schema under the id %s, which does not decode %s: %v", id, r, cause)
		}
		d.reported[checked] = true
	}
	r.Decoded.Type = nothingKnown.Filled(d.known)
	d.noteFault(r, fmt.Sprintf("cannot be decoded with its schema %s: %v", id, cause))
	return nil
}

func (d *Decoder) noteFault(r *triggers.Record, fault string) {
	r.Decoded.Fault = r.String() + " " + fault
	d.report(r.Source+" fault", r.Decoded.Fault+"; it has no value, and later records may have none either")
}

func (d *Decoder) wrongRegistry(r *triggers.Record, format string, args ...any) error {
	return diagnostic.TriggerError.New(d.registry.name+" "+fmt.Sprintf(format, args...)).WithField(d.registry.field).WithFixf(
		"set schema_registry.url to the registry that the producers use, or restore the schema there; to skip the record, pause the trigger, move the group to offset %d of that partition, and resume it", *r.Offset+1)
}

// typeOf gives the type of a format's records. A format that is new may come with new versions of the topics' subjects.
func (d *Decoder) typeOf(ctx context.Context, f *format) (*triggers.ValueType, error) {
	if !d.met[f] {
		registered, _, err := d.registry.Type(ctx, d.topics, f.valueType.Filled(d.known).Messages)
		if err != nil && !errors.Is(err, errForbidden) {
			return nil, err
		}
		d.met[f], d.known = true, registered.Filled(f.valueType).Filled(d.known)
		d.state, _ = json.Marshal(d.known) // It is text and numbers.
		clear(d.types)
		d.reportPlainTopics()
	}
	d.types[f] = d.known.Widened(f.valueType)
	return d.types[f], nil
}

// decodeKey leaves a key that does not decode as it is, since a number or a UUID in bytes may look framed.
func (d *Decoder) decodeKey(ctx context.Context, r *triggers.Record, key frame) error {
	kind := keyKind{r.Source, key.id, len(r.Key) == 8 && !key.inHeader}
	s, known := d.keys[kind]
	if !known && (key.inHeader || !d.unframedKeys[r.Source]) {
		var err error
		if s, err = d.keySchema(ctx, r, key, kind); err != nil {
			return err
		}
		if len(d.keys) == rememberedKeys {
			clear(d.keys)
		}
		d.keys[kind] = s
	}
	if s != nil {
		if _, err := d.write(s, key); err == nil {
			r.Key = keyText(bytes.Clone(d.writer.text))
		}
	}
	return nil
}

// keySchema is nil for a key that only looks framed.
func (d *Decoder) keySchema(ctx context.Context, r *triggers.Record, key frame, kind keyKind) (schema, error) {
	s, err := d.registry.schema(ctx, key.id)
	if err != nil || s != nil && !kind.mayBeLong {
		return s, err
	}
	subject := r.Source + "-key"
	versions, err := d.registry.versionsOf(ctx, subject)
	switch hasSchemas := len(versions) > 0 || key.inHeader; {
	case err != nil && !errors.Is(err, errForbidden):
		return nil, err
	case s == nil && hasSchemas:
		return nil, d.wrongRegistry(r, "has no schema %s, which the key of %s names", key.id, r)
	case s == nil:
		d.unframedKeys[r.Source] = true
		return nil, nil
	case hasSchemas:
		return s, nil
	}
	if isFor, err := d.registry.isFor(ctx, key.id, subject); !isFor {
		return nil, err
	}
	return s, nil
}

// keyText gives a key that is a string without its quotes, as one that has no schema comes.
func keyText(key []byte) []byte {
	var text string
	if len(key) > 0 && key[0] == '"' && json.Unmarshal(key, &text) == nil {
		return []byte(text)
	}
	return key
}
