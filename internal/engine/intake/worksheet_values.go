package intake

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/jsonlite"
	"github.com/xuri/excelize/v2"
)

// numberFormat is what a cell's style makes of its number: a date, a timestamp, a clock, a duration, or else nothing.
// A workbook stores each of those as a count of days.
type numberFormat = kinds

// builtInFormats are those that a workbook names only by number. Those from 27 on, but for 45 to 47, are East Asian or Thai.
// Some are dates in one language and times in another, which the size of the number settles.
var builtInFormats = map[numberFormat][]int{
	date: {14, 15, 16, 17, 27, 28, 29, 30, 31, 36, 50, 51, 54, 57, 58, 71, 72, 73, 74, 81}, timestamp: {22, 77},
	clock: {18, 19, 20, 21, 32, 33, 34, 35, 45, 47, 52, 53, 55, 56, 75, 76, 78, 80}, duration: {46, 79},
}

// numberFormats has each style's, by the attribute s that names it.
func numberFormats(book *excelize.File) map[string]numberFormat {
	byID, formats := map[int]numberFormat{}, map[string]numberFormat{}
	for format, ids := range builtInFormats {
		for _, id := range ids {
			byID[id] = format
		}
	}
	if custom := book.Styles.NumFmts; custom != nil {
		for _, format := range custom.NumFmt {
			byID[format.NumFmtID] = customFormat(format.FormatCode)
		}
	}
	for i := 0; book.Styles.CellXfs != nil && i < len(book.Styles.CellXfs.Xf); i++ {
		if id := book.Styles.CellXfs.Xf[i].NumFmtID; id != nil {
			formats[strconv.Itoa(i)] = byID[*id]
		}
	}
	formats[""] = formats["0"]
	return formats
}

var (
	// notCodes are a format's own text, its colours and currencies, the fraction of a second, and its sections after that of positive numbers.
	notCodes = regexp.MustCompile(`"[^"]*"|[\\_*].|\[([^hms\]][^\]]*|magenta)\]|am/pm|a/p|(s\]?)[.,]0+|;.*`)
	// escapedCharacter is how a formula's text has a carriage return, as _x000D_. excelize decodes only those of other cells.
	escapedCharacter = regexp.MustCompile(`(_x[[:xdigit:]]{4}_)+`)
)

func customFormat(format string) numberFormat {
	// An m is a minute beside an hour or a second, and otherwise a month.
	codes := notCodes.ReplaceAllString(strings.ToLower(format), "$2")
	hasDay, hasTime := strings.ContainsAny(codes, "yd"), strings.ContainsAny(codes, "hs")
	switch {
	case strings.ContainsAny(codes, "0#?"), strings.Contains(codes, "general"):
		return 0
	case strings.Contains(codes, "["):
		return duration
	case hasDay && hasTime:
		return timestamp
	case hasTime:
		return clock
	}
	return date.when(hasDay || strings.Contains(codes, "m"))
}

const (
	timeLayout      = "15:04:05.999999"
	timestampLayout = time.DateOnly + " " + timeLayout
	// longestDuration is the count of days from which a number that is shown as a time of day is a date with its day hidden.
	longestDuration = 10_000
	// firstDay and lastDay are those of the years 1 and 9999.
	firstDay, lastDay = -693_593, 2_958_465
)

// cellValue spells a cell's stored value. kind is its attribute t.
func cellValue(stored, kind string, format numberFormat, from1904 bool) cell {
	number, err := strconv.ParseFloat(strings.TrimSpace(stored), 64)
	switch size := math.Abs(number); {
	case kind == "b":
		return cell{strconv.FormatBool(number != 0 || stored == "true"), valueCell}
	case kind == "str":
		return cell{escapedCharacter.ReplaceAllStringFunc(stored, func(escapes string) string {
			text, _ := jsonlite.Unquote(`"` + strings.NewReplacer("_x", `\u`, "_", "").Replace(escapes) + `"`) // Each has four hexadecimal digits.
			return text
		}), textCell}
	case kind == "d" && strings.ContainsAny(stored, "0123456789"): // A strict workbook has its dates as text.
		text := strings.TrimSpace(strings.NewReplacer("T", " ", "Z", "").Replace(stored))
		if at, err := time.Parse(timestampLayout, text); err == nil {
			return instantCell(at, format)
		}
		return cell{text, valueCell}
	case kind != "n", err != nil, math.IsNaN(number), math.IsInf(number, 0):
		return cell{stored, textCell}
	case format != 0 && number >= firstDay && number < lastDay+1:
		return daysCell(number, format, from1904)
	case size >= 1<<53 && strings.Trim(stored, "-0123456789") == "": // A whole number keeps every digit that its writer gave it.
		return cell{stored, valueCell}
	case size >= 1e21 || size > 0 && size < 1e-9:
		return cell{strconv.FormatFloat(number, 'e', -1, 64), valueCell}
	}
	return cell{strconv.FormatFloat(number, 'f', -1, 64), valueCell} // The shortest text of the same double makes 1.1 of 1.1000000000000001.
}

// instantCell keeps a time of day that the format hides.
func instantCell(at time.Time, format numberFormat) cell {
	if format != timestamp && at.Equal(at.Truncate(24*time.Hour)) {
		return cell{at.Format(time.DateOnly), valueCell}
	}
	return cell{at.Format(timestampLayout), valueCell}
}

// daysCell spells a count of days to the millisecond, as Excel keeps it.
func daysCell(days float64, format numberFormat, from1904 bool) cell {
	const hour = 60 * 60 * 1000
	milliseconds, start := int64(math.Round(days*24*hour)), time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)
	switch size := max(milliseconds, -milliseconds); {
	case format == clock && milliseconds >= 0 && milliseconds < 24*hour:
		return cell{time.UnixMilli(size).UTC().Format(timeLayout), valueCell}
	case format == duration, format == clock && days < longestDuration:
		text := fmt.Sprintf("%02d%s", size/hour, time.UnixMilli(size).UTC().Format(":04:05.999"))
		if milliseconds < 0 {
			text = "-" + text
		}
		return cell{text, durationCell}
	case from1904:
		start = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
	case days >= 60 && days < 61: // Excel counts a 29 February 1900, which never was.
		return cell{"1900-02-29", textCell}
	case days >= 1 && days < 60:
		start = start.AddDate(0, 0, 1)
	}
	return instantCell(time.UnixMilli(start.UnixMilli()+milliseconds).UTC(), format)
}
