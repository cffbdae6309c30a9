package intake

import (
	"bytes"
	"regexp"
)

// marks is a set of the characters that may be a number's decimal mark.
type marks uint8

const (
	point marks = 1 << iota
	comma
)

// Thousands are set apart by the other mark, a space of some width or an apostrophe.
var (
	pointNumber = regexp.MustCompile(`^[-−]?(0|[1-9]\d*|[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|([ \x{a0}\x{202f}'’]\d{3})+))(\.\d+)?$`)
	commaNumber = regexp.MustCompile(`^[-−]?(0|[1-9]\d*|[1-9]\d{0,2}((\.\d{3})+|([ \x{a0}\x{202f}'’]\d{3})+))(,\d+([eE][-+]?\d+)?)?$`)
)

// otherBase starts a code that DuckDB takes for a hexadecimal or binary number.
var otherBase = regexp.MustCompile(`^0[xXbB]`)

// spelling is the ways in which a cell can be read as a number.
type spelling struct {
	marks marks
	// cents says that it ends in a comma and two digits.
	cents bool
}

func readNumber(cell []byte) (s spelling) {
	if len(cell) == 0 || !isDigit(cell[len(cell)-1]) {
		return s
	}
	if pointNumber.Match(cell) {
		s.marks |= point
	}
	if commaNumber.Match(cell) {
		s.marks |= comma
	}
	s.cents = len(cell) > 3 && cell[len(cell)-3] == ','
	return s
}

// plainMarks is readNumber for a fraction that DuckDB can read. Only one such as 1.234 has a second meaning.
func plainMarks(cell []byte) marks {
	cell = bytes.TrimPrefix(cell, []byte("-"))
	if n := len(cell); n >= 5 && n <= 7 && cell[n-4] == '.' && cell[0] != '0' && !bytes.ContainsAny(cell, "eE") {
		return point | comma
	}
	return point
}

// appendNumber spells a number as DuckDB does.
func appendNumber(to, cell []byte, decimal marks) []byte {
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

// kindOfCell classes a trimmed cell that is not empty.
func kindOfCell(cell []byte) kinds {
	start := 0
	if cell[0] == '-' || cell[0] == '+' {
		start++
	}
	end := skipDigits(cell, start)
	kind := whole
	if end < len(cell) && cell[end] == '.' {
		kind, end = fraction, skipDigits(cell, end+1)
	}
	hasDigits := end > start+1 || end > start && kind == whole
	if hasDigits && end+1 < len(cell) && cell[end]|0x20 == 'e' && isDigit(cell[len(cell)-1]) {
		if kind, end = fraction, end+1; cell[end] == '-' || cell[end] == '+' {
			end++
		}
		end = skipDigits(cell, end)
	}
	switch {
	case !hasDigits || end < len(cell):
		if bytes.EqualFold(cell, []byte("true")) || bytes.EqualFold(cell, []byte("false")) {
			return boolean
		}
		if kind = kindOfString(cell); kind == shortDate || len(cell) == 10 && cell[2] == '-' {
			return text // Its order is judged with the other spellings of dates.
		}
	case cell[start] == '0' && start+1 < len(cell) && isDigit(cell[start+1]), cell[0] == '+' && kind == whole:
		return padded
	case kind == whole && len(cell) >= int64Digits:
		return kindOfWhole(cell)
	}
	return kind
}

func skipDigits(b []byte, i int) int {
	for i < len(b) && isDigit(b[i]) {
		i++
	}
	return i
}
