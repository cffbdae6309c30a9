package intake

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	// shownLength bounds a value that a message quotes.
	shownLength = 40
	// plainlyText is the number of words after which a column with few other values is no longer searched for spellings.
	plainlyText = 200
)

// example is a value for a message to point at.
type example struct {
	line  int
	value string
}

func (e *example) note(line int, cell []byte) {
	if e.value == "" {
		*e = example{line, strings.ToValidUTF8(string(cell[:min(len(cell), shownLength)]), "")}
	}
}

func (e example) String() string {
	if e.line == 0 {
		return fmt.Sprintf("%q", e.value)
	}
	return fmt.Sprintf("%q on line %d", e.value, e.line)
}

// tally is some of a column's values, and their number.
type tally struct {
	values
	count int
}

func (t *tally) take(v values) {
	t.add(v)
	t.count++
}

func (t *tally) join(other tally) {
	t.add(other.values)
	t.count += other.count
}

// profile is what a pass over a file found in one column, or at one place in JSON records.
type profile struct {
	count, words int
	// plain has the values that have one meaning, and no other spelling.
	plain values
	// marked counts the numbers that depend on the decimal mark, and byMark has those that each mark can read.
	marked int
	byMark [2]tally
	// dates has those in a spelling other than ISO's. They all fit layouts, and other dates fit otherLayouts.
	dates                 tally
	layouts, otherLayouts layouts
	clock                 string
	// formatted has the values in the call's own formats.
	formatted tally
	// grouped says that a number is not spelled as DuckDB spells it, and oddComma that one has a comma which is not before cents.
	grouped, oddComma bool
	// punctuated says that some number has a point or a comma, and spaceGrouped that some has a space.
	punctuated, spaceGrouped bool
	// storedText says that the file marks some value as text, and storedValue that it marks one as a number or the like.
	storedText, storedValue bool
	// varied says that the words for yes and no are not all the same.
	varied bool
	// first is the first value, word the first that is text, and the others the first of their sort with two meanings.
	first, word, doubtfulNumber, doubtfulDay, doubtfulYear example
}

// isOnlyWords is true once so many values have been text, and hardly any other, that more text needs no look.
func (p *profile) isOnlyWords() bool {
	return p.count > 25*plainlyText && p.plain.any(text) && p.words+p.count/100 >= p.count
}

// observe takes a value that is not NULL.
func (p *profile) observe(cell []byte, kind cellKind, line int, formats dateFormats) {
	p.count++
	p.first.note(line, cell)
	v := classify(cell)
	switch {
	case kind == durationCell:
		p.plain.kinds |= duration
		return
	case kind == valueCell:
		v.kinds &^= code
		p.plain.add(v)
		p.storedValue = true
		return
	case kind == textCell, kind == jsonString && v.any(numbers|boolean|yesNo) && formats.date == nil:
		p.storedText = true
	}
	if formats.date != nil || formats.timestamp != nil {
		if iso := formats.appendISO(nil, cell); iso != nil {
			if p.formatted.take(classify(iso)); v.any(text) {
				return
			}
		}
		p.storedText = p.storedText || kind == jsonString && v.any(numbers|boolean|yesNo) && p.formatted.count < p.count
	}
	searched := len(cell) > 0 && v.any(text) && (p.words < plainlyText || p.words < 2*(p.count-p.words))
	if kind != jsonString && (searched || v.any(fraction)) && p.observeNumber(cell, v, line) || searched && p.observeDate(cell, kind, line, formats) {
		return
	}
	if p.plain.add(v); v.any(text | padded | uuid) {
		p.words++
		p.word.note(line, cell)
	}
	p.varied = p.varied || v.any(yesNo) && string(cell) != p.first.value
}

func (p *profile) observeNumber(cell []byte, plain values, line int) bool {
	found := marksOf(cell, plain)
	if found == 0 {
		return false
	}
	p.marked++
	for m := range p.byMark {
		if found&(1<<m) != 0 && mark(m) == point && plain.any(fraction) {
			p.byMark[m].take(plain)
		} else if found&(1<<m) != 0 {
			p.byMark[m].take(classify(appendNumber(nil, cell, mark(m))))
		}
	}
	if plain.any(fraction) {
		p.punctuated = true
	} else {
		p.grouped, p.punctuated = true, p.punctuated || bytes.ContainsAny(cell, ".,")
		p.spaceGrouped = p.spaceGrouped || bytes.IndexByte(cell, ' ') >= 0
		p.oddComma = p.oddComma || bytes.IndexByte(cell, ',') >= 0 && bytes.LastIndexByte(cell, ',') != len(cell)-3
	}
	if found == eitherMark && bytes.ContainsAny(cell, ".,") {
		p.doubtfulNumber.note(line, cell)
	}
	return true
}

func (p *profile) observeDate(cell []byte, kind cellKind, line int, formats dateFormats) bool {
	among := anyLayout
	if kind == jsonString {
		if among = jsonLayouts; len(cell) != len("31-01-2027") || cell[2] != '-' {
			return false
		}
	}
	d := readDate(cell, cmp.Or(p.layouts, among))
	if d.layouts == 0 && p.layouts != 0 {
		p.otherLayouts |= readDate(cell, among).layouts
	}
	if d.layouts == 0 || formats.covers(d) {
		return false
	}
	p.layouts, p.clock = d.layouts, cmp.Or(p.clock, d.clock)
	if p.dates.take(classify(d.appendISO(nil))); d.differs {
		p.doubtfulDay.note(line, cell)
	}
	if d.twoCenturies {
		p.doubtfulYear.note(line, cell)
	}
	return true
}

// merge adds what was found at the same place in other JSON records, which have no decimal marks.
func (p *profile) merge(other *profile) {
	p.count, p.words, p.storedText = p.count+other.count, p.words+other.words, p.storedText || other.storedText
	p.plain.add(other.plain)
	p.dates.join(other.dates)
	p.formatted.join(other.formatted)
	if p.otherLayouts |= other.otherLayouts; p.layouts&other.layouts != 0 {
		p.layouts &= other.layouts
	} else if p.layouts == 0 {
		p.layouts = other.layouts
	} else if other.layouts != 0 {
		p.otherLayouts, p.plain.kinds = p.otherLayouts|other.layouts, p.plain.kinds|text
	}
	p.first, p.word, p.doubtfulDay = cmp.Or(p.first, other.first), cmp.Or(p.word, other.word), cmp.Or(p.doubtfulDay, other.doubtfulDay)
}

// likelyMarks are those that can read the most of the numbers.
func (p *profile) likelyMarks() (likely marks) {
	for m := range p.byMark {
		if p.byMark[m].count >= p.byMark[1-m].count {
			likely |= 1 << m
		}
	}
	return likely
}

// guess gives the class that holds every value, for a column that has no type yet.
func (p *profile) guess() class {
	spelled := p.marked + p.dates.count + p.formatted.count
	switch {
	case p.storedText:
	case p.formatted.count == p.count:
		return asTime
	case p.plain.only(numbers) && p.byMark[point].only(numbers) && p.dates.count+p.formatted.count == 0:
		// Telephone numbers look like thousands that spaces set apart, and Inf may be a word.
		if max(p.byMark[point].count, p.byMark[comma].count) == p.marked && (p.punctuated || !p.spaceGrouped) && (p.marked > 0 || p.plain.kinds != nonFinite) {
			return asNumber
		}
	case p.plain.only(times) && p.marked == 0:
		return asTime
	case spelled > 0:
	case p.plain.only(boolean | yesNo):
		// A lone code is likelier a sex or a country.
		if p.varied || p.plain.any(boolean) || !slices.Contains([]string{"T", "F", "NO"}, p.first.value) {
			return asBoolean
		}
	case p.plain.only(clock):
		return asClock
	case p.plain.only(clock | duration):
		return asInterval
	}
	return asText
}

// has reports whether any value is of a class.
func (p *profile) has(c class) bool {
	return c == asNumber && p.marked > 0 || c == asTime && p.dates.count+p.formatted.count > 0 ||
		p.plain.any(classKinds[c]) && (c != asNumber || p.words < p.count)
}

// printsAsWritten is true of values that a cast to text gives back as the file has them.
func (p *profile) printsAsWritten() bool {
	return p.marked+p.dates.count+p.formatted.count == 0 && (p.plain.only(whole|huge|inexact) || p.plain.only(date))
}
