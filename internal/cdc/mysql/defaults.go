package mysql

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These match a literal that the server stores as it is written, with no rounding and no other reading.
var (
	plainInteger = regexp.MustCompile(`^-?\d+$`)
	plainNumber  = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
	plainYear    = regexp.MustCompile(`^\d{4}$`)
	plainDate    = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)
	plainTime    = regexp.MustCompile(`^\d\d:\d\d:\d\d$`)
	plainMoment  = regexp.MustCompile(`^\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?$`)
)

// valueInOldRows gives the stored value that ADD COLUMN puts in the rows that are there, or nil for NULL.
// The binlog has only the statement, which began at the given time, so it reports false for any value that is not plain from that.
func (c column) valueInOldRows(began time.Time) (value *string, known bool) {
	t := c.attributes
	switch hasDefault := t.seek("DEFAULT"); {
	case c.Generated || c.AutoIncrement:
		return nil, false
	case !hasDefault && c.Type == "timestamp" && (c.NotNull || !t.has("NULL")):
		// It depends on explicit_defaults_for_timestamp.
		return nil, false
	case !hasDefault && c.NotNull:
		return c.implicitDefault()
	case !hasDefault, t.at(0).is("NULL"):
		return nil, true
	case t.at(0).is("CURRENT_TIMESTAMP", "NOW") && c.Type == "timestamp" && c.Length == 0:
		return new(began.UTC().Format(time.DateTime) + "+00"), true
	}
	parenthesised := t.at(0).is("(")
	if parenthesised {
		t = t.group()
	}
	literal, isText, ok := takeLiteral(&t)
	// MariaDB takes an expression with no parentheses.
	if !ok || len(t) > 0 && (parenthesised || t[0].kind != word && !t[0].is(";") || t[0].is("DIV", "MOD")) {
		return nil, false
	}
	stored, known := c.storedLiteral(literal, isText)
	return &stored, known
}

// implicitDefault is that of a column which is NOT NULL and has no DEFAULT.
func (c column) implicitDefault() (*string, bool) {
	literal := ""
	switch kind := c.lakeType(); {
	case c.Type == "enum" && len(c.Members) > 0:
		literal = c.Members[0]
	case c.Type == "year":
		literal = "0000"
	case c.Type == "time":
		literal = "00:00:00"
	case kind == "DATE" || kind == "TIMESTAMP":
		literal = "0000-00-00"
	case c.isInteger() || slices.Contains([]string{"bit", "decimal", "float", "double"}, c.Type):
		literal = "0"
	}
	stored, known := c.storedLiteral(literal, c.Type != "bit")
	return &stored, known
}

func takeLiteral(t *tokens) (literal string, isText, ok bool) {
	first := t.next()
	switch {
	case first.is("TRUE"):
		return "1", false, true
	case first.is("FALSE"):
		return "0", false, true
	case first.is("-"):
		literal = "-" + t.next().text
		return literal, false, plainNumber.MatchString(literal)
	case first.is("B") && t.at(0).kind == stringLiteral:
		bits, err := strconv.ParseUint(t.next().text, 2, 64)
		return strconv.FormatUint(bits, 10), false, err == nil
	case first.is("N", "_utf8", "_utf8mb3", "_utf8mb4"):
		first = t.next()
	}
	return first.text, first.kind == stringLiteral, first.kind == stringLiteral || plainNumber.MatchString(first.text)
}

func (c column) storedLiteral(literal string, isText bool) (stored string, known bool) {
	whole, fraction, _ := strings.Cut(literal, ".")
	fraction = strings.TrimRight(fraction, "0")
	withDigits := func(n int) string {
		return strings.TrimSuffix(whole+"."+fraction+strings.Repeat("0", max(0, n-len(fraction))), ".")
	}
	switch kind := c.lakeType(); {
	case c.isInteger():
		return literal, plainInteger.MatchString(literal)
	case c.Type == "bit":
		bits, err := strconv.ParseUint(literal, 10, 64)
		return string(c.appendBits(nil, bits)), err == nil && !isText
	case c.Type == "decimal":
		return string(c.appendDecimal(nil, []byte(withDigits(c.Scale)))), plainNumber.MatchString(literal) && len(fraction) <= c.Scale
	case c.Type == "float" || c.Type == "double":
		n, _ := strconv.ParseFloat(literal, 64)
		return string(c.appendFloat(nil, n)), plainNumber.MatchString(literal) && (c.Length == 0 || len(fraction) <= c.Scale)
	case c.Type == "year":
		return cmp.Or(strings.TrimLeft(literal, "0"), "0"), plainYear.MatchString(literal)
	case !isText:
		return literal, c.isText() && literal == "0"
	case c.Type == "char":
		return strings.TrimRight(literal, " "), true
	case c.isText():
		return literal, c.Type != "varchar" || len([]rune(literal)) <= c.Length
	case c.Type == "enum" || c.Type == "set":
		return literal, slices.Contains(c.Members, literal) || c.Type == "set" && literal == ""
	case c.Type == "time":
		return withDigits(c.Length), plainTime.MatchString(literal)
	case c.Type == "json":
		return literal, literal == "{}" || literal == "[]"
	case c.Type == "date":
		return string(appendDate(nil, literal, kind)), plainDate.MatchString(literal)
	case c.Type == "datetime" || c.Type == "timestamp":
		// A TIMESTAMP is read in the session's time zone.
		if plainDate.MatchString(literal) {
			whole += " 00:00:00"
		}
		stored = string(appendDate(nil, withDigits(c.Length), kind))
		return stored, plainMoment.MatchString(literal) && len(fraction) <= c.Length && (c.Type == "datetime" || stored == zeroDate)
	case c.Type == "binary":
		return string(appendBlob(nil, []byte(literal), c.Length)), literal == ""
	}
	return `\x`, literal == "" && (c.Type == "varbinary" || textSizes[c.Type] > 0)
}
