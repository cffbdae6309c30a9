package yamltext

import (
	"regexp"
	"strconv"
	"strings"
)

const largestSize = 1 << 40

var sizeText = regexp.MustCompile(`(?i)^([1-9]\d{0,11}) ?(?:([kmg])i?)?b?$`)

// Size reads a number of bytes, such as 65536, 512KB or 16MiB. Both kinds of unit are powers of 1,024.
func Size(text string) (bytes int64, ok bool) {
	parts := sizeText.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	number, _ := strconv.ParseInt(parts[1], 10, 64)
	shift := map[string]int{"k": 10, "m": 20, "g": 30}[strings.ToLower(parts[2])]
	return number << shift, number <= largestSize>>shift
}

// SizeText writes a number of bytes in the largest unit that keeps it exact.
func SizeText(bytes int64) string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		if shift := 30 - 10*i; bytes%(1<<shift) == 0 {
			return strconv.FormatInt(bytes>>shift, 10) + " " + unit
		}
	}
	return strconv.FormatInt(bytes, 10) + " B"
}
