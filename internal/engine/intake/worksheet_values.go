package intake

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/xuri/nfp"
)

// numberFormat is what a cell's style makes of its number. A workbook stores every date and time as a count of days.
type numberFormat uint8

const (
	plainNumber numberFormat = iota
	dateFormat
	timeFormat
	timestampFormat
	durationFormat
)

// numberFormats has an entry for each style.
func (b *workbook) numberFormats() (formats []numberFormat) {
	if b.Styles == nil || b.Styles.CellXfs == nil {
		return nil
	}
	custom := map[int]numberFormat{}
	if b.Styles.NumFmts != nil {
		for _, format := range b.Styles.NumFmts.NumFmt {
			custom[format.NumFmtID] = customFormat(format.FormatCode)
		}
	}
	formats = make([]numberFormat, len(b.Styles.CellXfs.Xf))
	for i, style := range b.Styles.CellXfs.Xf {
		if id := style.NumFmtID; id != nil {
			var isCustom bool
			if formats[i], isCustom = custom[*id]; !isCustom {
				formats[i] = builtInFormat(*id)
			}
		}
	}
	return formats
}

// builtInFormat knows the formats that a workbook names only by number. Those from 27 on, but for 45 to 47, are East Asian or Thai.
func builtInFormat(id int) numberFormat {
	switch id {
	case 14, 15, 16, 17, 27, 28, 29, 30, 31, 36, 50, 51, 54, 57, 58, 71, 72, 73, 74, 81:
		return dateFormat
	// Some of these are dates in one language and times in another, which the size of the number settles.
	case 18, 19, 20, 21, 32, 33, 34, 35, 45, 47, 52, 53, 55, 56, 75, 76, 78, 80:
		return timeFormat
	case 22, 77:
		return timestampFormat
	case 46, 79:
		return durationFormat
	}
	return plainNumber
}

// customFormat goes by the format's first section, which is that of positive numbers.
func customFormat(code string) numberFormat {
	parser := nfp.NumberFormatParser()
	sections := parser.Parse(code)
	if len(sections) == 0 {
		return plainNumber
	}
	letters := ""
	for _, token := range sections[0].Items {
		switch token.TType {
		case nfp.TokenTypeElapsedDateTimes:
			return durationFormat
		case nfp.TokenTypeDateTimes:
			letters += strings.ToLower(token.TValue)
		case nfp.TokenTypeZeroPlaceHolder, nfp.TokenTypeHashPlaceHolder, nfp.TokenTypeDigitalPlaceHolder, nfp.TokenTypeGeneral:
			// Only the fraction of a second is written with digits.
			if token.TType != nfp.TokenTypeZeroPlaceHolder || !strings.HasSuffix(letters, "ss") && letters != "s" {
				return plainNumber
			}
		}
	}
	// An m is a minute beside an hour or a second, and otherwise a month.
	switch hasDay, hasTime := strings.ContainsAny(letters, "yd"), strings.ContainsAny(letters, "hs"); {
	case hasDay && hasTime:
		return timestampFormat
	case hasTime:
		return timeFormat
	case hasDay, strings.Contains(letters, "m"):
		return dateFormat
	}
	return plainNumber
}

func (b *workbook) countsFrom1904() bool {
	return b.WorkBook.WorkbookPr != nil && b.WorkBook.WorkbookPr.Date1904
}

const (
	timeLayout      = "15:04:05.999999"
	timestampLayout = time.DateOnly + " " + timeLayout
)

// cellValue spells a cell's stored value. kind is its attribute t.
func cellValue(stored, kind string, format numberFormat, from1904 bool) (string, cellKind) {
	switch kind {
	case "b":
		if value, err := strconv.ParseBool(strings.TrimSpace(stored)); err == nil {
			return strconv.FormatBool(value), valueCell
		}
	case "str":
		return unescapeResult(stored), textCell
	case "d":
		return isoCellValue(stored, format)
	case "", "n":
		stored = strings.TrimSpace(stored)
		number, err := strconv.ParseFloat(stored, 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			break
		}
		if text, kind := daysValue(number, format, from1904); text != "" {
			return text, kind
		}
		return numberText(stored, number), valueCell
	}
	return stored, textCell
}

var escapedCharacters = regexp.MustCompile(`(_x[[:xdigit:]]{4}_)+`)

// unescapeResult decodes a formula's text, in which a carriage return is _x000D_. excelize decodes only that of other cells.
func unescapeResult(stored string) string {
	return escapedCharacters.ReplaceAllStringFunc(stored, func(escapes string) string {
		var units []uint16
		for digits := range strings.FieldsFuncSeq(escapes, func(r rune) bool { return r == '_' || r == 'x' }) {
			unit, _ := strconv.ParseUint(digits, 16, 16) // They are four hexadecimal digits.
			units = append(units, uint16(unit))
		}
		return string(utf16.Decode(units))
	})
}

// numberText is the shortest text of the same double, so 1.1000000000000001 is 1.1. A whole number keeps every digit that its writer gave it.
func numberText(stored string, number float64) string {
	switch size := math.Abs(number); {
	case size == 0:
		return "0"
	case size >= 1<<53 && strings.Trim(stored, "-0123456789") == "":
		return stored
	case size >= 1e21 || size < 1e-9:
		return strconv.FormatFloat(number, 'e', -1, 64)
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

// isoCellValue reads a date that is stored as text, as in a strict workbook.
func isoCellValue(stored string, format numberFormat) (string, cellKind) {
	text := strings.TrimPrefix(strings.TrimSuffix(strings.Replace(stored, "T", " ", 1), "Z"), " ")
	if at, err := time.Parse(timestampLayout, text); err == nil {
		return instantText(at, format), valueCell
	}
	for _, layout := range []string{time.DateOnly, timeLayout} {
		if at, err := time.Parse(layout, text); err == nil {
			return at.Format(layout), valueCell
		}
	}
	return stored, textCell
}

// instantText keeps a time of day that the format hides.
func instantText(at time.Time, format numberFormat) string {
	if format != timestampFormat && at.Equal(at.Truncate(24*time.Hour)) {
		return at.Format(time.DateOnly)
	}
	return at.Format(timestampLayout)
}

const (
	dayInMilliseconds = 24 * 60 * 60 * 1000
	// longestDuration is the count of days from which a number that is shown as a time of day is a date with its day hidden.
	longestDuration = 10_000
	// firstDay and lastDay are those of the years 1 and 9999.
	firstDay, lastDay = -693_593, 2_958_465
)

// daysValue spells a count of days to the millisecond, as Excel keeps it. The text is empty for a plain number.
func daysValue(days float64, format numberFormat, from1904 bool) (string, cellKind) {
	if format == plainNumber || days < firstDay || days >= lastDay+1 {
		return "", valueCell
	}
	milliseconds := int64(math.Round(days * dayInMilliseconds))
	start := time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)
	switch {
	case format == timeFormat && milliseconds >= 0 && milliseconds < dayInMilliseconds:
		return time.UnixMilli(milliseconds).UTC().Format(timeLayout), valueCell
	case format == durationFormat, format == timeFormat && days < longestDuration:
		return durationText(milliseconds), durationCell
	case from1904:
		start = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
	// Excel counts a 29 February 1900, which never was.
	case days >= 60 && days < 61:
		return "1900-02-29", textCell
	case days >= 1 && days < 60:
		start = start.AddDate(0, 0, 1)
	}
	return instantText(time.UnixMilli(start.UnixMilli()+milliseconds).UTC(), format), valueCell
}

func durationText(milliseconds int64) string {
	if milliseconds < 0 {
		return "-" + durationText(-milliseconds)
	}
	return fmt.Sprintf("%02d%s", milliseconds/time.Hour.Milliseconds(), time.UnixMilli(milliseconds).UTC().Format(":04:05.999"))
}
