package intake

import (
	"bytes"
	"math/bits"
)

// timeStyles is a set of the ways of writing an ISO date or time. DuckDB reads a JSON field in only one of them,
// though most programs leave out a fraction that is zero.
type timeStyles uint16

// The lowest bits stand for each combination of the traits of a timestamp.
const (
	withT = 1 << iota
	withFraction
	withZone
)

const (
	dateOnly timeStyles = 1 << (8 + iota)
	// oddTime is anything that a cast would refuse or cut short.
	oddTime
	// offsetTime is no style, and says that some time is not in UTC.
	offsetTime
)

// styleOf judges a value by what follows its date.
func styleOf(rest []byte) (style timeStyles) {
	const seconds, micros = len("T00:00:00"), len("T00:00:00.000000")
	if len(rest) == 0 {
		return dateOnly
	}
	if len(rest) < seconds || rest[6] != ':' || rest[0] != 'T' && rest[0] != ' ' {
		return oddTime
	}
	traits, end := 0, seconds
	if rest[0] == 'T' {
		traits |= withT
	}
	if end < len(rest) && rest[end] == '.' {
		if traits, end = traits|withFraction, skipDigits(rest, end+1); end > micros {
			style = oddTime
		}
	}
	switch zone := rest[end:]; {
	case len(zone) == 0:
		return style | 1<<traits
	case string(zone) == "Z":
	case zone[0] != '+' && zone[0] != '-', len(zone) < len("+00"), len(zone) > len("+00:00"):
		return oddTime
	case len(bytes.Trim(zone[1:], "0:")) > 0:
		style |= offsetTime
	}
	return style | 1<<(traits|withZone)
}

// hasMixedTimes is true of a place with nothing but times, in more than one style.
func (s *shape) hasMixedTimes() bool {
	return s.kinds&^isoTimes == 0 && s.styles&oddTime == 0 && bits.OnesCount16(uint16(s.styles&^offsetTime)) > 1
}

// timeType is the type to name for a place. A cast to TIMESTAMP would drop an offset.
func (s *shape) timeType() string {
	if s.styles&offsetTime != 0 {
		return "TIMESTAMPTZ"
	}
	return "TIMESTAMP"
}
