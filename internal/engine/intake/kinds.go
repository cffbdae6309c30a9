package intake

import (
	"bytes"
	"strconv"
)

// kinds is a set of the classes of value that lead DuckDB to different types.
type kinds uint32

const (
	whole kinds = 1 << iota
	// huge is a whole number beyond 64 bits, and tooManyDigits is one beyond what a lake holds.
	huge
	tooManyDigits
	fraction
	boolean
	// padded is a number with a leading zero or a plus sign, as codes and telephone numbers have.
	padded
	isoDate
	isoTimestamp
	zonedTimestamp
	clock
	uuid
	// dayFirst, monthFirst and eitherFirst are dates such as 03-04-2026 in JSON.
	dayFirst
	monthFirst
	eitherFirst
	// shortDate is such as 12-11-10, which may as well be a code.
	shortDate
	// spelled is a number or a date in a CSV file, in a spelling other than DuckDB's own.
	spelled
	text
	object
	array

	wholes   = whole | huge | tooManyDigits
	numbers  = wholes | fraction
	isoTimes = isoDate | isoTimestamp | zonedTimestamp
	// int64Digits is the length from which a whole number may not fit 64 bits.
	int64Digits = 19
)

// covers reports whether a type that was chosen for these kinds also suits the others.
func (k kinds) covers(others kinds) bool {
	if k&text != 0 {
		k |= padded | isoTimes | clock | uuid | dayFirst | monthFirst | eitherFirst | shortDate
	}
	if k&(fraction|huge) != 0 {
		k |= whole
	}
	return others&^k == 0
}

// exactType gives the type for whole numbers that DuckDB would round, if these are such.
func (k kinds) exactType() string {
	switch {
	case k&^wholes != 0 || k&(huge|tooManyDigits) == 0:
		return ""
	case k&tooManyDigits != 0:
		return "VARCHAR"
	}
	return "HUGEINT"
}

const roundedNote = "warning: %q has fractions beside whole numbers beyond 64 bits, which were rounded; give it a type such as DECIMAL(38, 4) or VARCHAR"

func (k kinds) isRounded() bool {
	return k&^numbers == 0 && k&fraction != 0 && k&(huge|tooManyDigits) != 0
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func kindOfWhole(number []byte) kinds {
	if len(bytes.TrimPrefix(number, []byte("-"))) > exactDigits {
		return tooManyDigits
	}
	if _, err := strconv.ParseInt(string(number), 10, 64); err != nil {
		return huge
	}
	return whole
}

// kindOfString goes by a few characters. Where that is too hopeful, DuckDB refuses the value aloud.
func kindOfString(s []byte) kinds {
	switch n := len(s); {
	case n == 36 && s[8] == '-' && s[13] == '-' && s[23] == '-':
		return uuid
	case n < 4 || !isDigit(s[0]):
		return text
	case n >= 10 && s[4] == '-' && s[7] == '-' && string(s[5:7]) != "00":
		return kindOfISO(s[10:])
	case (s[2] == ':' || s[1] == ':') && isDigit(s[n-1]):
		return clock
	case n < 10 && (s[1] == '-' || s[2] == '-') && dateLike.Match(s):
		return shortDate
	case n == 10 && s[2] == '-' && s[5] == '-' && isDigit(s[8]):
		first, second := string(s[:2]), string(s[3:5])
		switch {
		case first > "31" || second > "31" || first > "12" && second > "12":
			return text
		case first > "12":
			return dayFirst
		case second > "12":
			return monthFirst
		case first != second:
			return eitherFirst
		}
		return isoDate
	}
	return text
}

// kindOfISO judges a value by what follows its date.
func kindOfISO(rest []byte) kinds {
	switch n := len(rest); {
	case n == 0:
		return isoDate
	case n < len(" 00:00") || rest[3] != ':':
		return text
	case !isDigit(rest[n-1]), rest[n-3] < '.' && rest[n-3] > ' ', rest[n-5] < '.' && rest[n-5] > ' ', rest[n-6] < '.' && rest[n-6] > ' ':
		return zonedTimestamp // It ends in a letter, or has a + or a - near its end.
	}
	return isoTimestamp
}
