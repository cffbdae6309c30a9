package intake

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// kinds is a set of the traits of values.
type kinds uint32

const (
	whole kinds = 1 << iota
	// fraction is written with a point or an exponent.
	fraction
	// huge is beyond 64 bits, and inexact has digits that a DOUBLE would change.
	huge
	inexact
	nonFinite
	// padded has a leading zero. code is another number that is more likely a code, such as +4420 or 12E3.
	padded
	code
	boolean
	// yesNo is yes, no, T or F.
	yesNo
	date
	timestamp
	// timed is not at midnight, zoned names a zone, and offset one other than UTC. nanos is finer than a microsecond.
	timed
	zoned
	offset
	nanos
	clock
	duration
	uuid
	text
	object
	array

	numbers    = whole | fraction | huge | inexact | nonFinite
	times      = date | timestamp | timed | zoned | offset | nanos
	containers = object | array

	// decimalDigits is the most digits that a lake holds exactly, and doubleDigits the most that any DOUBLE keeps.
	decimalDigits = 38
	doubleDigits  = 15
	floatDigits   = 6
)

// values sums up one value or many, so far as that decides which types hold them.
type values struct {
	kinds kinds
	// digits and scale are the most digits that count before and after the point. least and most bound the whole parts.
	digits, scale int
	least, most   int64
}

func (v *values) add(other values) {
	v.kinds, v.digits, v.scale = v.kinds|other.kinds, max(v.digits, other.digits), max(v.scale, other.scale)
	v.least, v.most = min(v.least, other.least), max(v.most, other.most)
}

func (v values) only(allowed kinds) bool { return v.kinds&^allowed == 0 }
func (v values) any(wanted kinds) bool   { return v.kinds&wanted != 0 }

// numberType is the type that holds the numbers exactly, if there is one.
func (v values) numberType() string {
	switch {
	case v.only(whole | inexact | code):
		return "BIGINT"
	case !v.any(fraction|nonFinite) && v.digits <= decimalDigits:
		return "HUGEINT"
	case v.any(fraction|nonFinite) && !v.any(inexact):
		return "DOUBLE"
	case !v.any(nonFinite) && v.digits+v.scale <= decimalDigits:
		return fmt.Sprintf("DECIMAL(%d,%d)", decimalDigits, v.scale)
	}
	return ""
}

var integerRanges = map[string][2]int64{
	"TINYINT": {math.MinInt8, math.MaxInt8}, "SMALLINT": {math.MinInt16, math.MaxInt16}, "INTEGER": {math.MinInt32, math.MaxInt32}, "BIGINT": {math.MinInt64, math.MaxInt64},
	"UTINYINT": {0, math.MaxUint8}, "USMALLINT": {0, math.MaxUint16}, "UINTEGER": {0, math.MaxUint32},
}

// fit reports whether a type of the values' own class holds them exactly.
func (v values) fit(t sqltype.Type) bool {
	if limits, known := integerRanges[t.Name]; known {
		return v.scale == 0 && !v.any(huge|nonFinite) && v.least >= limits[0] && v.most <= limits[1]
	}
	switch t.Name {
	case "UBIGINT", "HUGEINT", "UHUGEINT":
		return v.scale == 0 && !v.any(nonFinite) && (v.least == 0 || t.Name == "HUGEINT")
	case "FLOAT":
		return v.digits+v.scale <= floatDigits
	case "DOUBLE":
		return !v.any(inexact)
	case "DECIMAL":
		return !v.any(nonFinite) && v.scale <= t.Scale && v.digits <= t.Precision-t.Scale
	case "DATE":
		return !v.any(timed | offset)
	}
	return !v.any(nanos) || t.Name == "TIMESTAMP_NS"
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func skipDigits(b []byte, i int) int {
	for i < len(b) && isDigit(b[i]) {
		i++
	}
	return i
}

var uuidPattern = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// classify reads a value that is spelled as DuckDB spells it. Anything else is text.
func classify(cell []byte) values {
	if v, ok := readShortNumber(cell); ok {
		return v
	}
	n := len(cell)
	switch {
	case n == 0:
		return values{kinds: text}
	case n == 36 && cell[8] == '-' && uuidPattern.Match(cell):
		return values{kinds: uuid}
	case n >= len(time.DateOnly) && cell[4] == '-' && cell[7] == '-':
		return values{kinds: kindsOfISO(cell)}
	case n >= len("1:00") && (cell[1] == ':' || cell[2] == ':'):
		if kind, rest := readClock(cell); len(rest) == 0 && kind&nanos == 0 {
			return values{kinds: kind & (clock | text)}
		}
	case isDigit(cell[n-1]) || cell[n-1] == '.':
		return readNumber(cell)
	case n <= len("-Infinity"):
		return values{kinds: kindOfWord(cell)}
	}
	return values{kinds: text}
}

func kindOfWord(cell []byte) kinds {
	switch string(cell) {
	case "true", "false", "True", "False", "TRUE", "FALSE":
		return boolean
	case "yes", "no", "Yes", "No", "YES", "NO", "t", "f", "T", "F":
		return yesNo
	case "NaN", "nan", "inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity":
		return nonFinite
	}
	return text
}

// readShortNumber is a quicker readNumber for the usual ones: positive, not padded, and with no more digits than any DOUBLE keeps.
func readShortNumber(cell []byte) (v values, ok bool) {
	if len(cell) == 0 || len(cell) > doubleDigits || cell[0]-'1' > 8 {
		return v, false
	}
	for ; v.digits < len(cell) && isDigit(cell[v.digits]); v.digits++ {
		v.most = v.most*10 + int64(cell[v.digits]-'0')
	}
	if v.kinds = whole; v.digits == len(cell) {
		return v, true
	}
	end := len(cell)
	for cell[end-1] == '0' {
		end--
	}
	v.kinds, v.scale = fraction, end-v.digits-1
	return v, cell[v.digits] == '.' && skipDigits(cell, v.digits+1) == len(cell)
}

func readNumber(cell []byte) values {
	v, start := values{kinds: whole}, 0
	if cell[0] == '-' || cell[0] == '+' {
		start++
	}
	end := skipDigits(cell, start)
	integer, decimals, exponent := cell[start:end], cell[:0], 0
	if end < len(cell) && cell[end] == '.' {
		decimals = cell[end+1 : skipDigits(cell, end+1)]
		v.kinds, end = fraction, end+1+len(decimals)
	}
	scientific := end < len(cell)
	if len(integer)+len(decimals) == 0 || scientific && (cell[end]|0x20 != 'e' || len(cell)-end > len("e-308")) {
		return values{kinds: text}
	}
	if v.kinds == whole && (cell[0] == '+' || scientific && cell[end] == 'E' && isDigit(cell[end+1])) {
		v.kinds |= code
	}
	if len(integer) > 1 && integer[0] == '0' {
		v.kinds |= padded
	}
	if scientific {
		var err error
		if exponent, err = strconv.Atoi(string(cell[end+1:])); err != nil {
			return values{kinds: text}
		}
		v.kinds |= fraction
	}
	digits := bytes.TrimLeft(append(append(make([]byte, 0, 64), integer...), decimals...), "0")
	point := len(digits) - len(decimals) + exponent
	if digits = bytes.TrimRight(digits, "0"); len(digits) == 0 {
		return v
	}
	v.digits, v.scale = max(point, 0), max(len(digits)-point, 0)
	if (len(digits) > doubleDigits || v.digits+v.scale > decimalDigits) && !survivesDouble(cell, digits, scientific) {
		v.kinds |= inexact
	}
	var size uint64
	for i := range min(point, 19) {
		if size *= 10; i < len(digits) {
			size += uint64(digits[i] - '0')
		}
	}
	switch {
	case point <= 19 && cell[0] == '-' && size <= 1<<63:
		v.least = int64(-size)
	case point <= 19 && size < 1<<63:
		v.most = int64(size)
	default:
		v.kinds |= huge
	}
	return v
}

// survivesDouble reports whether a number's DOUBLE has the same digits. Programs print one in scientific notation with more than it needs.
func survivesDouble(cell, digits []byte, scientific bool) bool {
	number, err := strconv.ParseFloat(string(cell), 64)
	same := func(precision int) bool {
		printed := strconv.AppendFloat(make([]byte, 0, 64), math.Abs(number), 'e', precision, 64)
		printed = printed[:bytes.IndexByte(printed, 'e')]
		return printed[0] == digits[0] && bytes.Equal(printed[min(2, len(printed)):], digits[1:])
	}
	return err == nil && (same(-1) || scientific && same(len(digits)-1))
}

// twoDigits gives the number at b[i:], or one that is too large for any part of a date.
func twoDigits(b []byte, i int) int {
	if i+2 > len(b) || !isDigit(b[i]) || !isDigit(b[i+1]) {
		return 10_000
	}
	return int(b[i]-'0')*10 + int(b[i+1]-'0')
}

// readClock reads the time of day with which b starts.
func readClock(b []byte) (kind kinds, rest []byte) {
	end := skipDigits(b, 0)
	if end == 0 || end > 2 || end == 2 && twoDigits(b, 0) > 23 || !startsWith(b[end:], ":") || twoDigits(b, end+1) > 59 {
		return text, nil
	}
	if kind, end = clock, end+3; startsWith(b[end:], ":") && twoDigits(b, end+1) <= 59 {
		if end += 3; startsWith(b[end:], ".") {
			decimals := b[end+1 : skipDigits(b, end+1)]
			if count := len(bytes.TrimRight(decimals, "0")); len(decimals) == 0 || count > 9 {
				return text, nil
			} else if count > 6 {
				kind |= nanos
			}
			end += 1 + len(decimals)
		}
	} else if end < len(b) {
		return text, nil // DuckDB takes a zone only after seconds.
	}
	if slices.ContainsFunc(b[:end], func(c byte) bool { return '1' <= c && c <= '9' }) {
		kind |= timed
	}
	return kind, b[end:]
}

var zonePattern = regexp.MustCompile(`^([-+][01]\d(:?[0-5]\d)?| (Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[\w/-]+)$`)

func kindsOfISO(cell []byte) kinds {
	year, month, day := twoDigits(cell, 0)*100+twoDigits(cell, 2), twoDigits(cell, 5), twoDigits(cell, 8)
	rest := cell[len(time.DateOnly):]
	switch {
	case year < 1 || year > 9999 || month < 1 || month > 12 || day < 1 || day > 28 && time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC).Day() != day:
		return text
	case len(rest) == 0:
		return date
	case rest[0] != 'T' && rest[0] != ' ':
		return text
	}
	kind, zone := readClock(rest[1:])
	if kind == text {
		return text
	}
	switch kind = kind&^clock | timestamp; string(zone) {
	case "":
		return kind
	case "Z", " UTC", "+00", "+00:00", "+0000", "-00:00":
		return kind | zoned
	}
	if zonePattern.Match(zone) {
		return kind | zoned | offset
	}
	return text
}
