package intake

import (
	"cmp"
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/parquet-go/jsonlite"
)

const deepestJSON = 500

var (
	malformedJSON = problem{"Malformed JSON", "correct the record, or send the file again if it is cut short"}
	repeatedKey   = problem{"has a key twice in one object", "remove one of them"}
	// errManyArrays says that the array with which a file starts is a record, and does not hold them.
	errManyArrays = errors.New("the file has more than one array")
	isSpace       = [256]bool{' ': true, '\n': true, '\r': true, '\t': true}
	// validEscapes leaves out half a surrogate pair, which DuckDB refuses.
	validEscapes = regexp.MustCompile(`(?i)^([^\\]|\\[^u]|\\ud[89ab]..\\ud[c-f]|\\u([^d]|d[0-7]))*$`)
)

// jsonScanner walks JSON records. Unlike DuckDB it keeps every digit of a number, and it builds no tree.
type jsonScanner struct {
	// root gets the keys of every record, good or bad.
	root     *shape
	notation *notation
	// converts says that take's shape has been planned, and is only to be read.
	converts bool
	// flattens takes the elements of an array for the records.
	flattens bool
	// framing is the format in which DuckDB reads what has been scanned.
	framing string
	// take, if set, gets each value that has a place in the shape, from start to i, and each key that is renamed.
	take func(at *shape, v values, start int)
	// text is being read at the offset i. keys has the positions of the fields so far in the objects that are open.
	text  string
	atEOF bool
	i     int
	keys  []int
	fault problem
}

// scan visits each record, which is s.text from start to s.i. s.fault says what is wrong with it.
func (s *jsonScanner) scan(ctx context.Context, file File, from io.Reader, w wrapping, longest int, visit func(line, start int) error) error {
	line, lastLine, inArray := 1, 0, false
	err := feed(ctx, from, func(text string, atEOF bool) (taken int, err error) {
		s.text, s.i, s.atEOF = text, 0, atEOF
		for suspect := w.check(text).reason != ""; err == nil && s.skipSpace() < len(text); {
			start := s.i
			line, taken = line+strings.Count(text[taken:start], "\n"), start
			if s.flattens && s.framing == "" && s.takes('[') || inArray && (s.takes(']') || s.takes(',')) {
				s.framing, inArray, taken = "array", text[start] != ']', s.i
				continue
			} else if s.framing == "array" && !inArray {
				return 0, errManyArrays
			}
			s.keys, s.fault, s.framing = s.keys[:0], problem{}, cmp.Or(s.framing, standardJSON.framing)
			wellFormed := s.value(s.root, 0)
			// A record that a stray bracket closes early is not the whole row.
			if !inArray && s.i < len(text) && strings.IndexByte(",:]}", text[s.i]) >= 0 {
				wellFormed = false
			}
			first, endsLine := "", false
			if !wellFormed {
				first, _, endsLine = strings.Cut(text[start:], "\n")
			}
			if !atEOF && (s.i >= len(text) || !wellFormed && !endsLine) {
				break
			}
			if !wellFormed && (s.framing != standardJSON.framing || lastLine == 0 && len(first) <= len("{\r")) {
				// Only where each record is a line is it known where the next one starts.
				return 0, malformedJSON.at(file, line+strings.Count(text[start:s.i], "\n"))
			} else if !wellFormed {
				s.i, s.fault = start+len(first), malformedJSON
			}
			breaks := strings.Count(text[start:s.i], "\n")
			if !inArray && wellFormed && (breaks > 0 || line == lastLine) {
				s.framing = "unstructured"
			}
			if suspect {
				s.fault = cmp.Or(w.check(text[start:s.i]), s.fault)
			}
			err = visit(line, start)
			line, lastLine, taken = line+breaks, line, s.i
		}
		if err == nil && len(text)-taken > longest {
			err = errLeftAlone
		}
		return taken, err
	})
	if err == nil && inArray {
		return malformedJSON.at(file, line)
	}
	return err
}

// again goes through the record that starts at an offset, for a take that needs to know that it is well formed.
func (s *jsonScanner) again(start int, root *shape, converts bool, take func(at *shape, v values, start int)) {
	s.i, s.take, s.converts = start, take, converts
	s.value(root, 0)
	s.take, s.converts = nil, false
}

func (s *jsonScanner) skipSpace() int {
	for s.i < len(s.text) && isSpace[s.text[s.i]] {
		s.i++
	}
	return s.i
}

// takes passes a mark, if that comes next.
func (s *jsonScanner) takes(mark byte) bool {
	if s.skipSpace() == len(s.text) || s.text[s.i] != mark {
		return false
	}
	s.i++
	return true
}

// token gives the next one, with the text that it spells if it is a valid string.
func (s *jsonScanner) token() (text string, isString bool) {
	token, _ := jsonlite.Tokenize(s.text[s.i:]).Next()
	if s.i += len(token); token == "" || token[0] != '"' {
		return token, false
	}
	text, err := jsonlite.Unquote(token)
	if err != nil || len(text) < len(token)-2 && strings.Contains(text, "\uFFFD") && !validEscapes.MatchString(token) {
		return token, false
	}
	return text, true
}

// value reads the next one, and reports whether it is well formed. With no shape, it only passes over it.
func (s *jsonScanner) value(at *shape, depth int) (ok bool) {
	start := s.skipSpace()
	v, size := readShortNumber(s.text[start:])
	if end := start + size; size > 0 && end < len(s.text) && (s.text[end] == ',' || s.text[end] == '}') {
		s.i, ok = end, true
	} else {
		v, ok = s.otherValue(at, depth)
	}
	// A value at the end of a piece may be cut. Those before it in its record are taken twice, which changes no type.
	if at != nil && s.take != nil && ok && (s.i < len(s.text) || s.atEOF) {
		s.take(at, v, start)
	}
	return ok
}

func (s *jsonScanner) otherValue(at *shape, depth int) (values, bool) {
	switch text, isString := s.token(); {
	case isString && (at == nil || s.take == nil || at.profile.isOnlyWords()):
		return valueOf(word), true
	case isString:
		return s.notation.read(cell{text, jsonString}), true
	case text == "{":
		return valueOf(object), depth < deepestJSON && s.members(s.enter(at, object), depth+1)
	case text == "[":
		return valueOf(array), depth < deepestJSON && s.elements(s.enter(at, array), depth+1)
	case text == "null", text == "":
		return values{}, text != ""
	// Python writes these words for numbers that JSON lacks.
	case text == "true", text == "false", text == "NaN", text == "Infinity", text == "-Infinity":
		return classify(text), true
	default:
		v := readNumber(text)
		v.kinds &^= code
		return v, !v.any(word | padded | loose)
	}
}

// enter gives no shape for a container that is converted as one value.
func (s *jsonScanner) enter(at *shape, container kinds) *shape {
	if at == nil || s.converts && at.container != container {
		return nil
	} else if container == array && at.element == nil {
		at.element = &shape{}
	}
	return at
}

func (s *jsonScanner) elements(at *shape, depth int) bool {
	if at != nil {
		at = at.element
	}
	// As in DuckDB, a comma may follow the last.
	for !s.takes(']') {
		if ok := s.value(at, depth); !ok || !s.takes(',') {
			return ok && s.takes(']')
		}
	}
	return true
}

func (s *jsonScanner) members(at *shape, depth int) bool {
	first := len(s.keys)
	for next := 0; !s.takes('}'); {
		var field *shape
		start := s.i
		// Most records have their keys in the order of the first.
		if at != nil && next < len(at.fields) && strings.HasPrefix(s.text[start:], at.fields[next].key) {
			field, s.i = at.fields[next], start+len(at.fields[next].key)
		} else if name, isString := s.token(); !isString {
			return false
		} else if at != nil {
			field = at.field(name, !s.converts)
		}
		if field != nil && field != at.anyKey {
			if field.position < next && slices.Contains(s.keys[first:], field.position) {
				s.fault = repeatedKey
			}
			if s.keys, next = append(s.keys, field.position), max(next, field.position+1); s.converts && field.Column != nil && field.Name != field.name {
				s.take(field, valueOf(objectKey), start)
			}
		}
		count := len(s.keys)
		if ok := s.takes(':') && s.value(field, depth); !ok || !s.takes(',') {
			return ok && s.takes('}')
		}
		s.keys = s.keys[:count]
	}
	return true
}
