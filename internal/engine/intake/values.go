package intake

import (
	"fmt"
	"math/bits"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// kinds is a set of what values are, and of traits of how they are written.
type kinds uint32

const (
	whole     kinds = 1 << iota
	fraction        // has a point or an exponent
	inexact         // has digits that a DOUBLE would change
	nonFinite       // NaN or an infinity
	padded          // has a leading zero
	code            // a number that is more likely a code, such as +4420 or 12E3
	boolean
	yes // yes or T
	no  // no or F
	date
	timestamp
	timed  // is not at midnight
	zoned  // names a zone
	offset // names one other than UTC
	nanos  // is finer than a microsecond
	clock
	duration
	uuid
	word // any other text
	object
	array
	objectKey

	negative
	loose       // a number that JSON does not allow, such as +1 or .5
	storedText  // the file marks it as text
	storedValue // the file marks it as a number or the like
	doubtful    // means different things in its spellings
	marked      // a number with a point or a comma
	spaced      // a number with a space
	listLike    // a number with a comma that is not before cents
	scientific  // a number with an exponent
	codeLike    // T, F or NO, which may be a sex or a country

	traits     = ^(negative - 1)
	numbers    = whole | fraction | inexact | nonFinite
	booleans   = boolean | yes | no
	times      = date | timestamp | timed | zoned | offset | nanos
	containers = object | array

	// decimalDigits is the most digits that a lake holds exactly. The others are the most that any DOUBLE or FLOAT keeps.
	decimalDigits, doubleDigits, floatDigits = 38, 15, 6
)

// values sums up one value or many, so far as that decides which types hold them.
type values struct {
	meaning
	// digits and scale are the most digits that count before and after the point, and bits is the size of the whole part.
	digits, scale, bits int32
}

// meaning is how values can be read.
type meaning struct {
	kinds kinds
	// spellings are those that fit them, and twoCenturies those that leave a year in doubt.
	spellings, twoCenturies spellings
}

func valueOf(k kinds) values { return values{meaning: meaning{kinds: k}} }

func (v *values) add(other values) {
	v.meaning = meaning{v.kinds | other.kinds, v.spellings | other.spellings, v.twoCenturies | other.twoCenturies}
	v.digits, v.scale, v.bits = max(v.digits, other.digits), max(v.scale, other.scale), max(v.bits, other.bits)
}

func (v values) only(allowed kinds) bool { return v.kinds&^(allowed|traits) == 0 }
func (v values) any(wanted kinds) bool   { return v.kinds&wanted != 0 }

// numberType is the type that holds the numbers exactly, if there is one.
func (v values) numberType() string {
	switch isWhole := !v.any(fraction | nonFinite); {
	case isWhole && v.bits < 64:
		return "BIGINT"
	case isWhole && v.digits <= decimalDigits:
		return "HUGEINT"
	case !isWhole && !v.any(inexact):
		return "DOUBLE"
	case !v.any(nonFinite) && v.digits+v.scale <= decimalDigits:
		return fmt.Sprintf("DECIMAL(%d,%d)", decimalDigits, v.scale)
	}
	return ""
}

// integerBits leaves out the sign.
var integerBits = map[string]int32{
	"TINYINT": 7, "SMALLINT": 15, "INTEGER": 31, "BIGINT": 63, "HUGEINT": 127, "UTINYINT": 8, "USMALLINT": 16, "UINTEGER": 32, "UBIGINT": 64, "UHUGEINT": 128,
}

// fit reports whether a type of the values' own class holds them exactly.
func (v values) fit(t sqltype.Type) bool {
	switch {
	case t.IsInteger():
		return v.scale == 0 && v.bits <= integerBits[t.Name] && v.digits <= decimalDigits && !v.any(nonFinite) && (t.Name[0] != 'U' || !v.any(negative))
	case t.Name == "FLOAT":
		return v.digits+v.scale <= floatDigits
	case t.Name == "DOUBLE":
		return !v.any(inexact)
	case t.Name == "DECIMAL":
		return !v.any(nonFinite) && int(v.scale) <= t.Scale && int(v.digits) <= t.Precision-t.Scale
	case t.Name == "DATE":
		return !v.any(timed | offset)
	}
	return !v.any(nanos) || t.Name == "TIMESTAMP_NS"
}

var (
	uuidPattern = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
	zonePattern = regexp.MustCompile(`^([-+][01]\d(:?[0-5]\d)?| (Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[\w/-]+)$`)
)

// classify reads a value that is spelled as DuckDB spells it. Anything else is a word.
func classify(text string) values {
	if v, size := readShortNumber(text); size > 0 && size == len(text) {
		return v
	}
	switch n := len(text); {
	case n == 36 && text[8] == '-' && uuidPattern.MatchString(text):
		return valueOf(uuid)
	case n == len(time.DateOnly) && isISODate(text):
		return valueOf(date)
	case n >= len("2027-01-31 1:00") && (text[10] == 'T' || text[10] == ' ') && isISODate(text[:10]):
		return valueOf(hourKinds(text[11:]))
	case n >= len("1:00") && (text[1] == ':' || text[2] == ':') && hourKinds(text)&^timed == timestamp:
		return valueOf(clock)
	case n > 0 && (isDigit(text[n-1]) || text[n-1] == '.'):
		return readNumber(text)
	}
	switch text {
	case "true", "false", "True", "False", "TRUE", "FALSE":
		return valueOf(boolean)
	case "yes", "Yes", "YES", "t", "T":
		return valueOf(yes | codeLike.when(text == "T"))
	case "no", "No", "NO", "f", "F":
		return valueOf(no | codeLike.when(text == "F" || text == "NO"))
	case "NaN", "nan", "inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity":
		return valueOf(nonFinite)
	}
	return valueOf(word)
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func cutDigits(text string) (digits, rest string) {
	i := 0
	for i < len(text) && isDigit(text[i]) {
		i++
	}
	return text[:i], text[i:]
}

// cutDecimals gives the digits after a point with which the text starts.
func cutDecimals(text string) (decimals, rest string, found bool) {
	if rest, found = strings.CutPrefix(text, "."); found {
		decimals, rest = cutDigits(rest)
	}
	return decimals, rest, found
}

// when gives the kinds if the condition holds, and otherwise none.
func (k kinds) when(condition bool) kinds {
	if condition {
		return k
	}
	return 0
}

// readShortNumber is a quicker readNumber for the usual ones: positive, not padded, and with no more digits than any DOUBLE keeps.
// It gives the length of the one with which the text starts, or 0.
func readShortNumber(text string) (v values, size int) {
	var integer uint64
	for ; size < len(text) && isDigit(text[size]); size++ {
		integer = integer*10 + uint64(text[size]-'0')
	}
	v.kinds, v.digits, v.bits = whole, int32(size), int32(bits.Len64(integer))
	if size+1 < len(text) && text[size] == '.' && isDigit(text[size+1]) {
		for v.kinds, size = fraction, size+1; size < len(text) && isDigit(text[size]); size++ {
			if text[size] != '0' {
				v.scale = int32(size) - v.digits
			}
		}
	}
	if v.digits == 0 || size > doubleDigits || text[0] == '0' {
		return v, 0
	}
	return v, size
}

func readNumber(text string) (v values) {
	unsigned := text
	if text[0] == '-' || text[0] == '+' {
		unsigned = text[1:]
	}
	integer, rest := cutDigits(unsigned)
	decimals, power, hasPoint := cutDecimals(rest)
	if integer == "" && decimals == "" || power != "" && (power[0]|0x20 != 'e' || len(power) > len("e-308")) {
		return valueOf(word)
	}
	v.kinds = whole.when(!hasPoint && power == "") | fraction.when(hasPoint || power != "") | padded.when(len(integer) > 1 && integer[0] == '0') |
		code.when(!hasPoint && text[0] == '+') | loose.when(text[0] == '+' || integer == "" || hasPoint && decimals == "") | negative.when(text[0] == '-')
	if power != "" {
		exponent, err := strconv.Atoi(power[1:])
		if err != nil {
			return valueOf(word)
		}
		all, point := strings.Repeat("0", max(-exponent, 0))+integer+decimals+strings.Repeat("0", max(exponent, 0)), len(integer)+max(exponent, 0)
		integer, decimals, v.kinds = all[:point], all[point:], v.kinds|scientific|code.when(!hasPoint && power[0] == 'E' && isDigit(power[1]))
	}
	integer, decimals = strings.TrimLeft(integer, "0"), strings.TrimRight(decimals, "0")
	v.digits, v.scale = int32(len(integer)), int32(len(decimals))
	v.kinds |= inexact.when(v.digits+v.scale > doubleDigits && !survivesDouble(unsigned, strings.Trim(integer+decimals, "0"), power != ""))
	if integer != "" {
		size, err := strconv.ParseUint(integer, 10, 64)
		if v.any(negative) {
			size-- // A signed type has one negative number more.
		}
		if v.bits = int32(bits.Len64(size)); err != nil {
			v.bits = integerBits["HUGEINT"]
		}
	}
	return v
}

// survivesDouble reports whether a number's DOUBLE has the same digits. Programs print one in scientific notation with more than it needs.
func survivesDouble(text, digits string, scientific bool) bool {
	number, err := strconv.ParseFloat(text, 64)
	same := func(precision int) bool {
		printed, _, _ := strings.Cut(strconv.FormatFloat(number, 'e', precision, 64), "e")
		return strings.Replace(printed, ".", "", 1) == digits
	}
	return err == nil && (same(-1) || scientific && same(len(digits)-1))
}

// twoDigits gives the number at an offset, or one that is too large for any part of a date.
func twoDigits(text string, i int) int {
	if !isDigit(text[i]) || !isDigit(text[i+1]) {
		return 10_000
	}
	return int(text[i]-'0')*10 + int(text[i+1]-'0')
}

// isISODate is given ten bytes. It is several times quicker than time.Parse.
func isISODate(text string) bool {
	year, month, day := twoDigits(text, 0)*100+twoDigits(text, 2), twoDigits(text, 5), twoDigits(text, 8)
	return text[4] == '-' && text[7] == '-' && year >= 1 && year <= 9999 && month >= 1 && month <= 12 && day >= 1 &&
		(day <= 28 || time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC).Day() == day)
}

// hourKinds reads the time of day in a timestamp, which may have a zone.
func hourKinds(hour string) kinds {
	const seconds = len(time.TimeOnly)
	if hour[1] == ':' {
		hour = "0" + hour
	}
	if len(hour) == len("15:04") {
		hour += ":00" // DuckDB takes a zone only after seconds.
	}
	if len(hour) < seconds || hour[2] != ':' || hour[5] != ':' || twoDigits(hour, 0) > 23 || twoDigits(hour, 3) > 59 || twoDigits(hour, 6) > 59 {
		return word
	}
	decimals, zone, hasPoint := cutDecimals(hour[seconds:])
	scale := len(strings.TrimRight(decimals, "0"))
	found := timestamp | timed.when(scale > 0 || hour[:seconds] != "00:00:00") | nanos.when(scale > 6) | zoned.when(zone != "")
	switch {
	case hasPoint && decimals == "", scale > 9:
	case zone == "", zone == "Z", zone == " UTC", zone == "+00", zone == "+00:00", zone == "+0000", zone == "-00:00":
		return found
	case zonePattern.MatchString(zone):
		return found | offset
	}
	return word
}
