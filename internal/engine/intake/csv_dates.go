package intake

import (
	"bytes"
	"math/bits"
	"regexp"
	"strings"
	"time"
)

// dateLayouts are the spellings of dates that spreadsheets write. Nobody puts the month first between points.
var dateLayouts = []struct{ layout, format string }{
	{"2/1/2006", "%d/%m/%Y"}, {"1/2/2006", "%m/%d/%Y"}, {"2-1-2006", "%d-%m-%Y"}, {"1-2-2006", "%m-%d-%Y"}, {"2.1.2006", "%d.%m.%Y"},
	{"2/1/06", "%d/%m/%y"}, {"1/2/06", "%m/%d/%y"}, {"02-01-06", "%d-%m-%y"}, {"01-02-06", "%m-%d-%y"}, {"06-01-02", "%y-%m-%d"}, {"02.01.06", "%d.%m.%y"},
	{"2006/1/2", "%Y/%m/%d"}, {"2006.01.02", "%Y.%m.%d"}, {"2006-1-2", "%Y-%m-%d"},
	{"2 Jan 2006", "%d %b %Y"}, {"2-Jan-2006", "%d-%b-%Y"}, {"2-Jan-06", "%d-%b-%y"}, {"Jan 2, 2006", "%b %d, %Y"},
	{"2 January 2006", "%d %B %Y"}, {"January 2, 2006", "%B %d, %Y"},
}

var clockLayouts = []struct{ layout, format string }{
	{"15:04:05", " %H:%M:%S"}, {"15:04", " %H:%M"}, {"3:04:05 PM", " %I:%M:%S %p"}, {"3:04 PM", " %I:%M %p"},
}

// dateLike is what DuckDB may take for a date, such as the version 1.2.10.
var dateLike = regexp.MustCompile(`^\d{1,4}[-/. ]\d\d?[-/. ]\d{1,4}( \d|$)`)

// layouts is a set of indexes in dateLayouts.
type layouts uint32

const anyLayout = ^layouts(0)

func (l layouts) first() int { return bits.TrailingZeros32(uint32(l)) }

func (l layouts) count() int { return bits.OnesCount32(uint32(l)) }

// parsedDate is a cell that was read as a date.
type parsedDate struct {
	// layouts are those that fit, and differs says that they give different days.
	layouts layouts
	differs bool
	time    time.Time
	// clock is the format of its time of day, if it has one.
	clock string
}

func isDate(cell []byte) bool { return readDate(cell, anyLayout).layouts != 0 }

func readDate(cell []byte, among layouts) (m parsedDate) {
	if len(cell) < len("1/1/26") || len(cell) > 48 {
		return m
	}
	day, sinceMidnight := string(cell), time.Duration(0)
	if colon := bytes.IndexByte(cell, ':'); colon >= 0 {
		space := strings.LastIndexByte(day[:colon], ' ')
		for _, c := range clockLayouts {
			if t, err := time.Parse(c.layout, strings.ToUpper(day[space+1:])); err == nil {
				m.clock, sinceMidnight = c.format, t.Sub(time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC))
				break
			}
		}
		if space < 0 || m.clock == "" {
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
			m.differs = m.differs || m.layouts != 0 && !t.Equal(m.time)
			m.layouts, m.time = m.layouts|1<<i, t
		}
	}
	return m
}

func appendDate(to []byte, t time.Time, timed bool) []byte {
	if timed {
		return t.AppendFormat(to, "2006-01-02 15:04:05.999999999")
	}
	return t.AppendFormat(to, time.DateOnly)
}
