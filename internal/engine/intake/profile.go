package intake

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// example is a value for a message to point at.
type example struct {
	line  int
	value string
}

func (e example) String() string {
	if e.line == 0 {
		return fmt.Sprintf("%.40q", e.value)
	}
	return fmt.Sprintf("%.40q on line %d", e.value, e.line)
}

// group is some of a column's values.
type group struct {
	values
	count int
	first example
}

// profile has the values of a column, or of one place in JSON records, in a group for each way in which they can be read.
type profile []group

func (p *profile) add(v values, count int, first example) {
	for i := range *p {
		if g := &(*p)[i]; g.meaning == v.meaning {
			g.count, g.digits, g.scale, g.bits = g.count+count, max(g.digits, v.digits), max(g.scale, v.scale), max(g.bits, v.bits)
			return
		}
	}
	first.value = strings.Clone(strings.Trim(first.value[:min(len(first.value), 160)], `"`))
	*p = append(*p, group{v, count, first})
}

// isOnlyWords is true once so many values have been words, and none anything else, that more text needs no look.
func (p profile) isOnlyWords() bool {
	return len(p) == 1 && p[0].count > 5_000 && p[0].any(word) && p[0].spellings == 0
}

func (p *profile) merge(other profile) {
	for _, g := range other {
		p.add(g.values, g.count, g.first)
	}
}

// where sums up the values that match.
func (p profile) where(match func(values) bool) (sum group) {
	for _, g := range p {
		if match(g.values) {
			sum.add(g.values)
			sum.count, sum.first = sum.count+g.count, cmp.Or(sum.first, g.first)
		}
	}
	return sum
}

func (p profile) all() group { return p.where(func(values) bool { return true }) }

// isOf reports whether a value is of a class, if it is read in one of some spellings.
func (v values) isOf(c class, s spellings) bool {
	if own := v.spellings & classes[c].spellings; own != 0 {
		return own&s != 0
	}
	return v.only(classes[c].kinds)
}

func (p profile) countOf(c class, s spellings) int {
	return p.where(func(v values) bool { return v.isOf(c, s) }).count
}

// likeliest gives the spellings in which the most values are of a class, and the number of those.
func (p profile) likeliest(c class) (best spellings, most int) {
	most = p.countOf(c, 0)
	for rest := p.all().spellings & classes[c].spellings; rest != 0; rest &^= rest.first() {
		if count := p.countOf(c, rest.first()); count > most {
			best, most = rest.first(), count
		} else if count == most {
			best |= rest.first()
		}
	}
	return best, most
}

// guess gives the class that holds every value of a new column. Each of its files may have a spelling of its own.
func guess(merged profile, files ...profile) class {
	holds := func(c class) bool {
		return !slices.ContainsFunc(files, func(p profile) bool {
			_, count := p.likeliest(c)
			return count < p.all().count
		})
	}
	switch v := merged.all(); {
	case v.count == 0:
	case holds(asTime) && (!v.any(storedText) || v.spellings&formatted != 0) && (!v.any(nanos) || !v.any(offset)):
		return asTime
	case v.any(storedText):
	// Telephone numbers look like thousands that spaces set apart, and Inf may be a word.
	case holds(asNumber) && !v.any(code) && (v.any(marked) || !v.any(spaced)) && !v.only(nonFinite) && v.numberType() != "":
		return asNumber
	case v.only(booleans) && (len(merged) > 1 || !v.any(codeLike)):
		return asBoolean
	case v.only(clock):
		return asClock
	case v.only(clock | duration):
		return asInterval
	}
	return asText
}
