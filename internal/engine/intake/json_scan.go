package intake

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math/bits"
	"regexp"
	"strings"
)

// What the scanner's functions return in the place of an offset.
const (
	incomplete = -1
	malformed  = -2
)

const (
	deepestJSON = 500
	scanBuffer  = 256 << 10
)

var (
	malformedJSON = problem{"Malformed JSON", "correct the record, or send the file again if it is cut short"}
	repeatedKey   = problem{"has a key twice in one object", "remove one of them"}
	// errManyArrays says that the array with which a file starts is a record, and does not hold them.
	errManyArrays = errors.New("the file has more than one array")
)

// jsonScanner walks JSON records. It builds no values, which makes it several times quicker than a parser.
// With a root, it adds each record to that shape. Otherwise its visitor does what is wanted with them.
type jsonScanner struct {
	wrapping
	formats dateFormats
	root    *shape
	// visit, if set, takes each record in the place of root, or one that is malformed with its problem.
	visit func(line int, text []byte, p problem) error
	// checked is what visit's records are checked against.
	checked shape
	// converter, if set, takes the values in the place of the shapes.
	converter *jsonConverter
	shapes    int
	longest   int
	// flattens takes the elements of an array for the records. inArray is true within that, and wasArray from its start on.
	flattens, inArray, wasArray bool
	// irregular says that some record is not a line of its own.
	irregular       bool
	records, faults int
	line, lastLine  int
	// fault is what the latest record was malformed by, at the offset faultAt.
	fault   problem
	faultAt int
}

func (s *jsonScanner) scan(file File, r io.Reader, size int) error {
	buffer, held := make([]byte, size+1), 0
	for s.line = 1; ; {
		n, err := io.ReadFull(r, buffer[held:])
		held += n
		atEOF := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		if atEOF {
			// A cut stream gives the same error as a short read, but gives it again.
			if _, err = r.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
				buffer, err = append(buffer[:held], '\n'), nil
			}
		}
		if err != nil {
			return unreadable(file, err)
		}
		done, err := s.scanRecords(file, buffer, atEOF)
		if err == nil && atEOF && s.inArray {
			err = malformedJSON.at(file, s.line-1)
		}
		if err != nil || atEOF {
			return err
		}
		if held = copy(buffer, buffer[done:]); held > s.longest {
			return errLeftAlone
		}
		if held > len(buffer)/2 || len(buffer) < scanBuffer {
			buffer = append(buffer, make([]byte, len(buffer))...)
		}
	}
}

// scanRecords gives the length of the whole records at the start of b.
func (s *jsonScanner) scanRecords(file File, b []byte, atEOF bool) (i int, err error) {
	// One look at all the bytes usually spares one at each record.
	newline, allDecode := []byte{'\n'}, s.decodes(b)
	for err == nil {
		for start := skipSpace(b, i); i < start; i++ {
			if b[i] == '\n' {
				s.line++
			}
		}
		if i == len(b) {
			break
		}
		if b[i] == '[' && s.flattens && s.records == 0 && !s.wasArray || s.inArray && (b[i] == ']' || b[i] == ',') {
			s.inArray, s.wasArray, s.irregular = b[i] != ']', true, true
			i++
			continue
		}
		if s.wasArray && !s.inArray {
			return i, errManyArrays
		}
		s.fault, s.faultAt = malformedJSON, len(b)-1
		end := s.value(b, i, cmp.Or(s.root, &s.checked), 0)
		if end > 0 && s.fault == malformedJSON {
			s.fault = problem{}
		} else if end < 0 {
			// Only where each record is a line is it known where the next one starts.
			rest := bytes.IndexByte(b[i:], '\n')
			if !atEOF && (end == incomplete || rest < 0) {
				break
			}
			if s.fault = malformedJSON; s.irregular || rest <= len("{\r") && s.records == 0 {
				return i, s.fault.at(file, s.line+bytes.Count(b[i:max(i, s.faultAt)], newline))
			}
			end = i + rest
		}
		if !allDecode && !s.decodes(b[i:end]) {
			s.fault = s.undecodable()
		}
		if s.records++; s.fault.reason != "" {
			s.faults++
		}
		if s.visit != nil {
			err = s.visit(s.line, b[i:end], s.fault)
		}
		breaks := bytes.Count(b[i:end], newline)
		s.irregular = s.irregular || s.fault.reason == "" && (breaks > 0 || s.line == s.lastLine)
		s.line, s.lastLine, i = s.line+breaks, s.line+breaks, end
	}
	return i, err
}

func skipSpace(b []byte, i int) int {
	for i < len(b) && b[i] <= ' ' && (b[i] == ' ' || b[i] == '\n' || b[i] == '\r' || b[i] == '\t') {
		i++
	}
	return i
}

func startsWith(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

// stop gives what is returned where a record has something unexpected, or nothing more.
func (s *jsonScanner) stop(b []byte, i int) int {
	if i >= len(b) {
		return incomplete
	}
	s.faultAt = i
	return malformed
}

// value takes the value that starts at b[i], and gives the offset after it. With no shape, it only passes over it.
func (s *jsonScanner) value(b []byte, i int, at *shape, depth int) (end int) {
	if i >= len(b) || depth > deepestJSON {
		return s.stop(b, i)
	}
	if s.converter != nil && at != nil && !s.converter.descends(b[i], at) {
		end = s.value(b, i, nil, depth)
		s.converter.convert(i, end, at)
		return end
	}
	if s.converter == nil && at != nil && (b[i] == '{' || b[i] == '[') {
		at.open(b[i], &s.shapes)
	}
	switch b[i] {
	case '{':
		return s.object(b, i+1, at, depth+1)
	case '[':
		return s.array(b, i+1, at, depth+1)
	case '"':
		if end = s.stringEnd(b, i); end > 0 && at != nil && s.root != nil && !at.isOnlyWords() {
			at.observe(unquoted(b[i:end]), jsonString, 0, s.formats)
		}
		return end
	}
	for end = i; end < len(b) && inWord[b[end]]; {
		end++
	}
	v, isShort := readShortNumber(b[i:end])
	isShort = isShort && b[end-1] != '.'
	switch {
	case end == len(b), !isShort && !isJSONWord(b[i:end]):
		return s.stop(b, end)
	case at == nil, s.root == nil, b[i] == 'n':
	case isShort && at.count > 0:
		at.count++
		at.plain.add(v)
	default:
		at.observe(b[i:end], valueCell, 0, s.formats)
	}
	return end
}

// inWord has the bytes of numbers and literals.
var inWord = func() (word [256]bool) {
	for c := range 256 {
		word[c] = isDigit(byte(c)) || c == '.' || c == '-' || c == '+' || c|0x20 >= 'a' && c|0x20 <= 'z'
	}
	return word
}()

// isJSONWord is true of a number or a literal, and of the words that Python writes for numbers which JSON lacks.
func isJSONWord(word []byte) bool {
	switch string(word) {
	case "null", "true", "false", "NaN", "Infinity", "-Infinity":
		return true
	}
	digits := bytes.TrimPrefix(word, []byte("-"))
	end := skipDigits(digits, 0)
	if end == 0 || end > 1 && digits[0] == '0' {
		return false
	}
	if end+1 < len(digits) && digits[end] == '.' {
		if skipDigits(digits, end+1) == len(digits) {
			return true
		}
	}
	return end == len(digits) || json.Valid(word)
}

// escape leaves out half a surrogate pair, which DuckDB refuses.
var escape = regexp.MustCompile(`^\\(["\\/bfnrt]|u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|u([0-9a-ce-fA-CE-F][[:xdigit:]]|[dD][0-7])[[:xdigit:]]{2})`)

// skipPlainText passes all but quotes, backslashes and control characters, eight bytes at a time.
func skipPlainText(b []byte, i int) int {
	const each = 0x0101010101010101
	for ; i+8 <= len(b); i += 8 {
		// Subtraction sets the top bit of a byte that is less than what is taken from it.
		w := binary.LittleEndian.Uint64(b[i:])
		if found := ((w - each*' ') | ((w ^ each*'"') - each) | ((w ^ each*'\\') - each)) &^ w & (each << 7); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(b) && b[i] >= ' ' && b[i] != '"' && b[i] != '\\' {
		i++
	}
	return i
}

func (s *jsonScanner) stringEnd(b []byte, start int) int {
	for i := start + 1; ; {
		if i = skipPlainText(b, i); i < len(b) && b[i] == '"' {
			return i + 1
		}
		switch rest := b[i:min(i+len(`\ud83d\ude00`), len(b))]; {
		case len(rest) > 1 && rest[0] == '\\' && strings.IndexByte(`"\/bfnrt`, rest[1]) >= 0:
			i += 2
		case escape.Match(rest):
			i += len(escape.Find(rest))
		case i+len(rest) == len(b) && bytes.IndexByte(rest, '\n') < 0:
			return incomplete
		default:
			return s.stop(b, i)
		}
	}
}

// unquoted gives a string's content. It undoes escapes only where they may hide a date.
func unquoted(quoted []byte) []byte {
	if len(quoted) < 64 && isDigit(quoted[1]) && bytes.IndexByte(quoted, '\\') >= 0 {
		return unescaped(quoted)
	}
	return quoted[1 : len(quoted)-1]
}

// unescaped allocates, so it is only for a string that has a backslash.
func unescaped(quoted []byte) []byte {
	var plain string
	if json.Unmarshal(quoted, &plain) != nil {
		return quoted[1 : len(quoted)-1]
	}
	return []byte(plain)
}

// next passes the comma after a member, and reports whether the closing bracket comes instead. As in DuckDB, it may follow the comma.
func (s *jsonScanner) next(b []byte, i int, first bool, closing byte) (after int, closed bool) {
	if i = skipSpace(b, i); !first && i < len(b) && b[i] == ',' {
		i, first = skipSpace(b, i+1), true
	}
	if i < len(b) && b[i] == closing {
		return i + 1, true
	}
	if !first || i == len(b) {
		return s.stop(b, i), true
	}
	return i, false
}

func (s *jsonScanner) object(b []byte, i int, at *shape, depth int) int {
	for expected, first := 0, true; ; first = false {
		var closed bool
		if i, closed = s.next(b, i, first, '}'); closed {
			return i
		}
		var field *shape
		start := i
		// Most records have their keys in the order of the first.
		if at != nil && expected < len(at.fields) && startsWith(b[i:], at.fields[expected].key) {
			field, i = at.fields[expected], i+len(at.fields[expected].key)
		} else if b[i] != '"' {
			return s.stop(b, i)
		} else if i = s.stringEnd(b, i); i < 0 {
			return i
		} else if at != nil {
			field = at.field(b[start:i], s.converter == nil, &s.shapes)
		}
		if field != nil && field != at.anyKey {
			if expected = field.position + 1; s.converter != nil {
				s.converter.rename(start, i, field)
			} else if field.lastObject == at.objects {
				s.fault = repeatedKey
			} else {
				field.lastObject, field.appearances = at.objects, field.appearances+1
			}
		}
		if i = skipSpace(b, i); i == len(b) || b[i] != ':' {
			return s.stop(b, i)
		}
		if i = s.value(b, skipSpace(b, i+1), field, depth); i < 0 {
			return i
		}
	}
}

func (s *jsonScanner) array(b []byte, i int, at *shape, depth int) int {
	if at != nil {
		at = at.element
	}
	for first := true; ; first = false {
		var closed bool
		if i, closed = s.next(b, i, first, ']'); closed {
			return i
		}
		if i = s.value(b, i, at, depth); i < 0 {
			return i
		}
	}
}
