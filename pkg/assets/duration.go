package assets

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"
)

var (
	durationSyntax = regexp.MustCompile(`^\+?(\d+)([smhd]?)$`)
	durationUnits  = map[string]time.Duration{"": time.Second, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}
)

// ParseDuration reads a positive whole number with an optional unit: s (the default), m, h or d.
func ParseDuration(text string) (time.Duration, error) {
	parts := durationSyntax.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%q is not a duration, which is a whole number and one of s, m, h and d, such as 90s", text)
	}
	unit := durationUnits[parts[2]]
	count, err := strconv.ParseInt(parts[1], 10, 32)
	if err != nil || count == 0 || count*int64(unit/time.Second) > math.MaxInt32 {
		return 0, fmt.Errorf("the duration %s is out of range: it must be between 1 second and 68 years", text)
	}
	return time.Duration(count) * unit, nil
}

// Duration is a length of time from an annotation. The zero value means that there was none.
type Duration struct {
	Value time.Duration `json:"value"`
	// Text is as written.
	Text string `json:"text"`
	Line int    `json:"line"`
}
