package intake

import (
	"bytes"
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"time"
)

// mark is the character that a file takes for the decimal point.
type mark int

const (
	point mark = iota
	comma
)

// marks is a set with the bit 1<<mark for each.
type marks uint8

const eitherMark marks = 1<<point | 1<<comma

func (m marks) settled() bool { return m != 0 && m != eitherMark }

// Thousands are set apart by the other mark, a space of some width or an apostrophe.
var numberPatterns = [...]*regexp.Regexp{
	point: regexp.MustCompile(`^[-−]?(0|[1-9]\d*|[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|([ \x{a0}\x{202f}'’]\d{3})+))(\.\d+)?$`),
	comma: regexp.MustCompile(`^[-−]?(0|[1-9]\d*|[1-9]\d{0,2}((\.\d{3})+|([ \x{a0}\x{202f}'’]\d{3})+))(,\d+([eE][-+]?\d+)?)?$`),
}

// marksOf gives the marks with which a cell is a number. plain is what classify makes of it.
func marksOf(cell []byte, plain values) (found marks) {
	if digits := bytes.TrimPrefix(cell, []byte("-")); plain.any(fraction) {
		// Only a number such as 1.234 has a second meaning.
		if n := len(digits); n >= 5 && n <= 7 && digits[n-4] == '.' && digits[0] > '0' && !bytes.ContainsAny(digits, "eE") {
			return eitherMark
		}
		return 1 << point
	}
	for m, pattern := range numberPatterns {
		if isDigit(cell[len(cell)-1]) && pattern.Match(cell) {
			found |= 1 << m
		}
	}
	return found
}

// appendNumber spells a number as DuckDB does.
func appendNumber(to, cell []byte, decimal mark) []byte {
	for _, c := range string(cell) {
		switch {
		case c == '−':
			to = append(to, '-')
		case c == '.' && decimal == point, c == ',' && decimal == comma:
			to = append(to, '.')
		case '0' <= c && c <= '9', c == '-', c == '+', c == 'e', c == 'E':
			to = append(to, byte(c))
		}
	}
	return to
}

// dateLayouts are the spellings of dates that spreadsheets write. The first eight are pairs that swap the day and the month.
// Nobody puts the month first between points.
var dateLayouts = []struct{ layout, format string }{
	{"2-1-2006", "%d-%m-%Y"}, {"1-2-2006", "%m-%d-%Y"}, {"2/1/2006", "%d/%m/%Y"}, {"1/2/2006", "%m/%d/%Y"},
	{"2/1/06", "%d/%m/%y"}, {"1/2/06", "%m/%d/%y"}, {"02-01-06", "%d-%m-%y"}, {"01-02-06", "%m-%d-%y"},
	{"2.1.2006", "%d.%m.%Y"}, {"02.01.06", "%d.%m.%y"}, {"06-01-02", "%y-%m-%d"},
	{"2006/1/2", "%Y/%m/%d"}, {"2006.01.02", "%Y.%m.%d"}, {"2006-1-2", "%Y-%m-%d"},
	{"2 Jan 2006", "%d %b %Y"}, {"2-Jan-2006", "%d-%b-%Y"}, {"2-Jan-06", "%d-%b-%y"}, {"Jan 2, 2006", "%b %d, %Y"},
	{"2 January 2006", "%d %B %Y"}, {"January 2, 2006", "%B %d, %Y"},
}

var clockLayouts = []struct{ layout, format string }{
	{"15:04:05", " %H:%M:%S"}, {"15:04", " %H:%M"}, {"3:04:05 PM", " %I:%M:%S %p"}, {"3:04 PM", " %I:%M %p"},
}

// layouts is a set of indexes in dateLayouts.
type layouts uint32

const (
	anyLayout = ^layouts(0)
	// jsonLayouts are those in which DuckDB finds dates in JSON.
	jsonLayouts   layouts = 0b11
	dottedLayouts layouts = 0b11 << 8
)

func (l layouts) first() int       { return bits.TrailingZeros32(uint32(l)) }
func (l layouts) count() int       { return bits.OnesCount32(uint32(l)) }
func (l layouts) swapped() layouts { return l&0x55<<1 | l&0xaa>>1 }

// parsedDate is a cell that was read as a date.
type parsedDate struct {
	// layouts are those that fit, and differs says that they give different days.
	layouts layouts
	differs bool
	// twoCenturies is for the years 30 to 68 in two digits, which spreadsheets put in the 1900s and DuckDB in the 2000s.
	twoCenturies bool
	time         time.Time
	// clock is the format of its time of day, if it has one.
	clock string
}

func readDate(cell []byte, among layouts) (d parsedDate) {
	if len(cell) < len("1/1/26") || len(cell) > 48 || !bytes.ContainsAny(cell, "0123456789") || !bytes.ContainsAny(cell, "-/. ") {
		return d
	}
	day, sinceMidnight := string(cell), time.Duration(0)
	if colon := bytes.IndexByte(cell, ':'); colon >= 0 {
		space := strings.LastIndexByte(day[:colon], ' ')
		for _, c := range clockLayouts {
			if t, err := time.Parse(c.layout, strings.ToUpper(day[space+1:])); err == nil {
				d.clock, sinceMidnight = c.format, t.Sub(time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC))
				break
			}
		}
		if space < 0 || d.clock == "" {
			return parsedDate{}
		}
		day = day[:space]
	}
	for i, candidate := range dateLayouts {
		if among&(1<<i) == 0 {
			continue
		}
		if t, err := time.Parse(candidate.layout, day); err == nil {
			t = t.Add(sinceMidnight)
			d.differs = d.differs || d.layouts != 0 && !t.Equal(d.time)
			d.layouts, d.time, d.twoCenturies = d.layouts|1<<i, t, t.Year() >= 2030 && strings.Contains(candidate.format, "%y")
		}
	}
	return d
}

func (d parsedDate) appendISO(to []byte) []byte {
	if d.clock != "" {
		return d.time.AppendFormat(to, "2006-01-02 15:04:05.999999999")
	}
	return d.time.AppendFormat(to, time.DateOnly)
}

// dateFormats are the call's dateformat and timestampformat, as layouts of the time package.
type dateFormats struct{ date, timestamp []string }

var (
	knownFormat = regexp.MustCompile(`^(%-?[dmyYHIMS]|%[bhBaApz]|\.%[fgn]|[-/.,: TZ])*$`)
	// The time package takes a fraction after seconds unasked.
	formatLayout = strings.NewReplacer("%d", "2", "%m", "1", "%y", "06", "%Y", "2006", "%H", "15", "%I", "3", "%M", "4", "%S", "05",
		"%b", "Jan", "%h", "Jan", "%B", "January", "%a", "Mon", "%A", "Monday", "%p", "PM", ".%f", "", ".%g", "", ".%n", "")
)

// formatsOf leaves a read to DuckDB if its format has a rare specifier.
func formatsOf(o options) (f dateFormats, err error) {
	for name, list := range map[string]*[]string{"dateformat": &f.date, "timestampformat": &f.timestamp} {
		format := o.text(name)
		if format == "" || strings.EqualFold(format, "iso") || strings.EqualFold(format, "auto") {
			continue
		}
		if !knownFormat.MatchString(format) {
			return f, errLeftAlone
		}
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			*list = append(*list, strings.ReplaceAll(formatLayout.Replace(strings.ReplaceAll(format, "%-", "%")), "%z", zone))
		}
		*list = slices.Compact(*list)
	}
	return f, nil
}

// appendISO gives nil for a cell in neither format.
func (f dateFormats) appendISO(to, cell []byte) []byte {
	for i, layout := range slices.Concat(f.date, f.timestamp) {
		t, err := time.Parse(layout, string(cell))
		switch {
		case err != nil:
		case i < len(f.date):
			return t.AppendFormat(to, time.DateOnly)
		case strings.Contains(layout, "Z07"):
			return t.AppendFormat(to, time.RFC3339Nano)
		default:
			return t.AppendFormat(to, "2006-01-02 15:04:05.999999999")
		}
	}
	return nil
}

// covers reports whether a date can only be in one of the formats, since the call gives one for its sort.
func (f dateFormats) covers(d parsedDate) bool {
	return d.clock == "" && f.date != nil || d.clock != "" && f.timestamp != nil
}
