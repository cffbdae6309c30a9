package intake

import (
	"bytes"
	"errors"
	"io"
	"time"
)

// What the scanner's functions return in the place of an offset.
const (
	incomplete = -1
	malformed  = -2
)

const (
	deepestJSON = 500
	// mostShapes bounds the memory for objects whose keys are data.
	mostShapes = 20_000
	scanBuffer = 256 << 10
)

// jsonScanner finds the shape of JSON records. It builds no values and leaves validation
// to DuckDB, which makes it several times quicker than a parser.
type jsonScanner struct {
	root    shape
	records int
	shapes  int
	// limit, if set, is the most records to scan.
	limit   int
	longest int
	// inArray is true within an array that holds the records.
	inArray bool
	// skippedLine says that a line was passed over, and spansLines that the first record is no line of its own.
	skippedLine, spansLines bool
}

func (s *jsonScanner) scan(r io.Reader) error {
	buffer, held := make([]byte, headSize), 0
	for {
		n, err := io.ReadAtLeast(r, buffer[held:], len(buffer)-held)
		held += n
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			// A cut stream gives the same error as a short read, but gives it again.
			if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				return err
			}
			buffer = append(buffer[:held], '\n')
			s.skippedLine = s.scanRecords(buffer) < len(buffer) && !s.full() || s.skippedLine
			return nil
		} else if err != nil {
			return err
		}
		done := s.scanRecords(buffer)
		if s.full() {
			return nil
		}
		held = copy(buffer, buffer[done:])
		if held > s.longest {
			return errLeftAlone
		}
		if held > len(buffer)/2 || len(buffer) < scanBuffer {
			buffer = append(buffer, make([]byte, len(buffer))...)
		}
	}
}

func (s *jsonScanner) full() bool { return s.limit > 0 && s.records >= s.limit }

// scanRecords gives the length of the whole records at the start of b.
func (s *jsonScanner) scanRecords(b []byte) int {
	i := 0
	for !s.full() {
		if i = skipSpace(b, i); i == len(b) {
			break
		}
		if b[i] == '[' && !s.inArray || s.inArray && (b[i] == ']' || b[i] == ',') {
			s.inArray, s.spansLines = b[i] != ']', true
			i++
			continue
		}
		end := s.value(b, i, &s.root, 0)
		if end == malformed {
			// A script may have asked DuckDB to pass over such lines.
			end, s.skippedLine = incomplete, true
			if line := bytes.IndexByte(b[i:], '\n'); line >= 0 {
				end = i + line + 1
			}
		}
		if end == incomplete {
			break
		}
		if s.records++; s.records == 1 && bytes.IndexByte(b[i:end], '\n') >= 0 {
			s.spansLines = true
		}
		i = end
	}
	return i
}

func skipSpace(b []byte, i int) int {
	for i < len(b) && b[i] <= ' ' {
		i++
	}
	return i
}

// value notes the value that starts at b[i] in a shape, and gives the offset after it.
func (s *jsonScanner) value(b []byte, i int, at *shape, depth int) int {
	switch c := b[i]; {
	case c == '"':
		end := stringEnd(b, i)
		if end > 0 && at.kinds&text == 0 {
			kind := kindOfString(b[i+1 : end-1])
			if at.kinds |= kind; kind&isoTimes != 0 {
				at.styles |= styleOf(b[i+1+len(time.DateOnly) : end-1])
			}
		}
		return end
	case isDigit(c), c == '-':
		return number(b, i, at)
	case depth > deepestJSON:
		return malformed
	case c == '{':
		return s.object(b, i+1, at, depth+1)
	case c == '[':
		return s.array(b, i+1, at, depth+1)
	}
	end := wordEnd(b, i)
	switch {
	case end == i:
		return malformed
	case end < 0, b[i] == 'n' && end == i+len("null"):
	case b[i] == 't', b[i] == 'f':
		at.kinds |= boolean
	default:
		at.kinds |= fraction // NaN or Infinity.
	}
	return end
}

func stringEnd(b []byte, start int) int {
	for i := start + 1; ; i++ {
		next := bytes.IndexByte(b[i:], '"')
		if next < 0 {
			return incomplete
		}
		i += next
		escapes := 0
		for b[i-1-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			return i + 1
		}
	}
}

func wordEnd(b []byte, i int) int {
	for ; i < len(b); i++ {
		if c := b[i]; !isDigit(c) && c != '.' && c != '-' && c != '+' && (c|0x20 < 'a' || c|0x20 > 'z') {
			return i
		}
	}
	return incomplete
}

func number(b []byte, start int, at *shape) int {
	i := start + 1
	for i < len(b) && isDigit(b[i]) {
		i++
	}
	end := wordEnd(b, i)
	switch {
	case end < 0:
	case end > i:
		at.kinds |= fraction
	case end-start < int64Digits:
		at.kinds |= whole
	default:
		at.kinds |= kindOfWhole(b[start:end])
	}
	return end
}

func (s *jsonScanner) object(b []byte, i int, at *shape, depth int) int {
	at.kinds |= object
	for next := 0; ; {
		if i = skipSpace(b, i); i == len(b) {
			return incomplete
		}
		if b[i] == '}' {
			return i + 1
		}
		var field *shape
		// Most records have their keys in the order of the first.
		if next < len(at.fields) && startsWith(b[i:], at.fields[next].key) {
			field = at.fields[next]
			i += len(field.key)
		} else {
			if b[i] != '"' {
				return malformed
			}
			end := stringEnd(b, i)
			if end < 0 {
				return end
			}
			field, i = at.field(b[i:end], &s.shapes), end
		}
		next = field.position + 1
		if i = skipSpace(b, i); i < len(b) && b[i] != ':' {
			return malformed
		}
		if i = skipSpace(b, i+1); i >= len(b) {
			return incomplete
		}
		if i = s.value(b, i, field, depth); i < 0 {
			return i
		}
		if i = skipSpace(b, i); i < len(b) && b[i] == ',' {
			i++
		}
	}
}

func startsWith(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

func (s *jsonScanner) array(b []byte, i int, at *shape, depth int) int {
	at.kinds |= array
	if at.element == nil {
		at.element = &shape{}
		s.shapes++
	}
	for {
		switch i = skipSpace(b, i); {
		case i == len(b):
			return incomplete
		case b[i] == ']':
			return i + 1
		case b[i] == ',':
			i++
		default:
			if i = s.value(b, i, at.element, depth); i < 0 {
				return i
			}
		}
	}
}
