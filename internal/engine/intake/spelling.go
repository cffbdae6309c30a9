package intake

import (
	"cmp"
	"math/bits"
	"regexp"
	"strings"
	"time"
)

// spellings is a set of ways to write a number or a date: with one of two decimal marks, in the call's own formats, or in one of dateLayouts.
type spellings uint32

const (
	point spellings = 1 << iota
	comma
	formatted
	firstLayout

	marks   = point | comma
	layouts = firstLayout<<len(dateLayouts) - firstLayout
	// dashed are the layouts in which DuckDB finds dates in JSON, and dotted those with points.
	dashed, dotted = firstLayout * 0b11, firstLayout * 0b11 << 8
)

func (s spellings) count() int       { return bits.OnesCount32(uint32(s)) }
func (s spellings) first() spellings { return s & -s }

// swapped gives the layouts that have the day and the month the other way round.
func (s spellings) swapped() spellings { return s&(firstLayout*0x55)<<1 | s&(firstLayout*0xaa)>>1 }

// layout is the first of them, as package time writes it.
func (s spellings) layout() string { return dateLayouts[bits.TrailingZeros32(uint32(s/firstLayout))] }

var (
	// Thousands are set apart by the other mark, a space of some width or an apostrophe.
	numberPatterns = map[spellings]*regexp.Regexp{
		point: regexp.MustCompile(`^[-−]?(0|[1-9]\d*|[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|([ \x{a0}\x{202f}'’]\d{3})+))(\.\d+)?$`),
		comma: regexp.MustCompile(`^[-−]?(0|[1-9]\d*|[1-9]\d{0,2}((\.\d{3})+|([ \x{a0}\x{202f}'’]\d{3})+))(,\d+([eE][-+]?\d+)?)?$`),
	}
	plainNumbers = map[spellings]*strings.Replacer{
		point: strings.NewReplacer("−", "-", ",", "", " ", "", "\u00a0", "", "\u202f", "", "'", "", "’", ""),
		comma: strings.NewReplacer("−", "-", ".", "", " ", "", "\u00a0", "", "\u202f", "", "'", "", "’", "", ",", "."),
	}
	// dateLayouts are those that spreadsheets write. The first eight are pairs that swap the day and the month. Nobody puts the month first between points.
	dateLayouts = [...]string{
		"2-1-2006", "1-2-2006", "2/1/2006", "1/2/2006", "2/1/06", "1/2/06", "02-01-06", "01-02-06", "2.1.2006", "02.01.06", "06-01-02",
		"2006/1/2", "2006.01.02", "2006-1-2", "2 Jan 2006", "2-Jan-2006", "2-Jan-06", "Jan 2, 2006", "2 January 2006", "January 2, 2006",
	}
	// toLayout and toFormat translate between DuckDB's formats and package time, which takes a fraction after seconds unasked.
	toLayout = strings.NewReplacer("%d", "2", "%m", "1", "%y", "06", "%Y", "2006", "%H", "15", "%I", "3", "%M", "4", "%S", "05",
		"%b", "Jan", "%h", "Jan", "%B", "January", "%a", "Mon", "%A", "Monday", "%p", "PM", ".%f", "", ".%g", "", ".%n", "")
	toFormat = strings.NewReplacer("2006", "%Y", "06", "%y", "January", "%B", "Jan", "%b", "15", "%H", "3", "%I", "04", "%M", "05", "%S", "PM", "%p",
		"02", "%d", "2", "%d", "01", "%m", "1", "%m")
	knownFormat = regexp.MustCompile(`^(%-?[dmyYHIMS]|%[bhBaApz]|\.%[fgn]|[-/.,: TZ])*$`)
)

// notation is what a call's options say of how values are spelled.
type notation struct {
	// mark is the decimal mark that they give or imply.
	mark spellings
	// dates and timestamps are the layouts of its formats, which take the place of dateLayouts for their sort of value.
	dates, timestamps []string
}

// notationOf leaves a read to DuckDB if its format has a rare specifier.
func notationOf(o options) (n notation, err error) {
	switch decimal, thousands := o.text("decimal_separator"), o.text("thousands"); {
	case decimal == ",", decimal == "" && thousands == ".":
		n.mark = comma
	case decimal == ".", thousands == ",":
		n.mark = point
	}
	for name, list := range map[string]*[]string{"dateformat": &n.dates, "timestampformat": &n.timestamps} {
		switch format := o.text(name); {
		case format == "", strings.EqualFold(format, "iso"), strings.EqualFold(format, "auto"):
		case !knownFormat.MatchString(format):
			return n, errLeftAlone
		default:
			for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
				*list = append(*list, strings.ReplaceAll(toLayout.Replace(strings.ReplaceAll(format, "%-", "%")), "%z", zone))
			}
		}
	}
	return n, nil
}

// respell gives a value as DuckDB spells it, or nothing if it is not in that one spelling.
func (n *notation) respell(text string, s spellings) string {
	switch {
	case s&marks != 0 && numberPatterns[s].MatchString(text):
		return plainNumbers[s].Replace(text)
	case s == formatted:
		return cmp.Or(isoTime(text, false, n.dates...), isoTime(text, true, n.timestamps...))
	case s&layouts == 0:
	case clockOf(text) == "" && n.dates == nil:
		return isoTime(text, false, s.layout())
	case clockOf(text) != "" && n.timestamps == nil:
		return isoTime(strings.ToUpper(text), true, s.layout()+clockOf(text))
	}
	return ""
}

// clockOf gives the layout of the time of day with which a value seems to end.
func clockOf(text string) string {
	colons := strings.Count(text, ":")
	if colons == 0 || colons > 2 {
		return ""
	} else if !isDigit(text[len(text)-1]) {
		return [...]string{" 3:04 PM", " 3:04:05 PM"}[colons-1]
	}
	return [...]string{" 15:04", " 15:04:05"}[colons-1]
}

func isoTime(text string, hasClock bool, layouts ...string) string {
	for _, layout := range layouts {
		switch at, err := time.Parse(layout, text); {
		case err != nil:
		case !hasClock:
			return at.Format(time.DateOnly)
		case strings.Contains(layout, "Z07"):
			return at.Format(time.RFC3339Nano)
		default:
			return at.Format("2006-01-02 15:04:05.999999999")
		}
	}
	return ""
}

// layoutsBy has the layouts by their first separator.
var layoutsBy = func() (found [256]spellings) {
	for i, layout := range dateLayouts {
		found[layout[strings.IndexAny(layout, "-/. ")]] |= firstLayout << i
	}
	return found
}()

// candidates are the spellings that are worth trying, which for most values is none.
func (n *notation) candidates(c cell, v values) (s spellings) {
	text, size := c.Text, len(c.Text)
	if n.dates != nil || n.timestamps != nil {
		s = formatted
	}
	switch {
	case c.Kind == jsonString && size == len("31-01-2027") && text[2] == '-':
		return s | dashed
	case c.Kind == jsonString:
	case v.any(fraction) && size > 4 && text[size-4] == '.':
		return s | comma
	case v.any(word) && size > 1 && size < 48 && (isDigit(text[size-1]) || clockOf(text) != ""):
		if i := strings.IndexAny(text, "-/. "); i > 0 {
			s |= layoutsBy[text[i]]
		}
		if isDigit(text[0]) || text[0] == '-' || strings.HasPrefix(text, "−") {
			s |= marks
		}
	}
	return s
}

// read says what a cell may be, in every spelling.
func (n *notation) read(c cell) values {
	v, earlier := classify(c.Text), ""
	switch {
	case c.Kind == durationCell:
		return valueOf(duration)
	case c.Kind == valueCell:
		v.kinds = v.kinds&^code | storedValue
		return v
	case c.Kind != jsonString && v.kinds&(fraction|padded) == fraction:
		v.kinds, v.spellings, earlier = v.kinds|marked, point, c.Text
	}
	v.kinds |= storedText.when(c.Kind == textCell || c.Kind == jsonString && v.any(numbers|booleans))
	for rest := n.candidates(c, v); rest != 0; rest &^= rest.first() {
		s := rest.first()
		plain := n.respell(c.Text, s)
		if plain == "" {
			continue
		}
		v.kinds, v.spellings, earlier = v.kinds|doubtful.when(earlier != "" && plain != earlier), v.spellings|s, plain
		if last := strings.LastIndexByte(c.Text, ','); s&marks != 0 {
			v.kinds |= marked.when(strings.ContainsAny(c.Text, ".,")) | spaced.when(strings.Contains(c.Text, " ")) | listLike.when(last >= 0 && last != len(c.Text)-3)
		} else if s == formatted {
			break
		} else if plain >= "2030" && !strings.Contains(s.layout(), "2006") {
			v.twoCenturies |= s // Spreadsheets put the years 30 to 68 in the 1900s, and DuckDB in the 2000s.
		}
	}
	return v
}
