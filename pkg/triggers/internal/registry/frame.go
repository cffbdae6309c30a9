package registry

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"github.com/google/uuid"
)

// The headers in which a serializer may put a schema's id, instead of before the key or the value.
const (
	keyHeader   = "__key_schema_id"
	valueHeader = "__value_schema_id"
)

// schemaID has either a number or a GUID.
type schemaID struct {
	number int
	guid   string
}

func (id schemaID) String() string {
	if id.guid != "" {
		return id.guid
	}
	return strconv.Itoa(id.number)
}

// frame is a key or a value in Confluent's wire format: a zero byte, the schema's id in four, for Protobuf the message indexes, and the body.
// A header has the same without the body, or a byte of 1 and a GUID in place of the first five.
type frame struct {
	id       schemaID
	inHeader bool
	// rest follows the id, and includes the body.
	rest []byte
}

// frameOf reports false for content that names no schema. No registry gives out the id 0.
func frameOf(content []byte, header string) (frame, bool) {
	if content == nil {
		return frame{}, false
	}
	switch {
	case len(header) >= 17 && header[0] == 1:
		return frame{schemaID{guid: uuid.UUID([]byte(header[1:17])).String()}, true, append([]byte(header[17:]), content...)}, true
	case len(header) >= 5 && header[0] == 0:
		return frame{schemaID{number: int(binary.BigEndian.Uint32([]byte(header[1:5])))}, true, append([]byte(header[5:]), content...)}, true
	case len(content) >= 5 && content[0] == 0:
		number := int(binary.BigEndian.Uint32(content[1:]))
		return frame{id: schemaID{number: number}, rest: content[5:]}, number != 0
	}
	return frame{}, false
}

// isLikely tells a frame from most other bytes that start with a zero, where no registry can be asked. Ids are given out in order.
func (f frame) isLikely() bool { return f.inHeader || f.id.number < 1<<24 }

// holdsJSON takes no bare number, since a byte of Avro often looks like a digit.
func (f frame) holdsJSON() bool {
	body := bytes.TrimSpace(f.rest)
	return len(body) > 0 && bytes.IndexByte([]byte(`{["`), body[0]) >= 0 && isValidJSON(body)
}
