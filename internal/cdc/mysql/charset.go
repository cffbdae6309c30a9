package mysql

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// charset turns the binlog's text, which is in each column's character set, into UTF-8. It asks the server
// what each character is, once, so that the result is the same as in a copy, which the server converts.
type charset struct {
	name  string
	conn  *conn
	known map[string]string
	// err is set when the server could not be asked.
	err error
}

const binaryCharset = "binary"

// charsets holds those that have been needed, by collation.
type charsets map[uint64]*charset

func (all charsets) find(c *conn, collation uint64) (*charset, error) {
	if found := all[collation]; found != nil {
		return found, nil
	}
	const query = "SELECT character_set_name FROM information_schema.%s WHERE id = %d"
	rows, err := c.query(fmt.Sprintf(query, "collations", collation))
	if err == nil && len(rows) == 0 && c.mariaDB {
		// Those that serve several character sets have an id for each, in this table only.
		rows, err = c.query(fmt.Sprintf(query, "collation_character_set_applicability", collation))
	}
	if err != nil {
		return nil, err
	} else if len(rows) == 0 {
		return nil, fmt.Errorf("the binlog uses the collation %d, which the server does not know", collation)
	}
	all[collation] = &charset{name: rows[0][0], conn: c, known: map[string]string{}}
	return all[collation], nil
}

func (s *charset) appendUTF8(stored, text []byte) []byte {
	if strings.HasPrefix(s.name, "utf8") || s.name == binaryCharset || s.extendsASCII() && !slices.ContainsFunc(text, func(b byte) bool { return b >= utf8.RuneSelf }) {
		return appendValid(stored, text)
	}
	var unknown []string
	for rest := text; len(rest) > 0; rest = rest[s.width(rest):] {
		if _, ok := s.known[string(rest[:s.width(rest)])]; !ok {
			character := string(rest[:s.width(rest)])
			s.known[character], unknown = "", append(unknown, character)
		}
	}
	s.learn(unknown)
	start := len(stored)
	for rest := text; len(rest) > 0; rest = rest[s.width(rest):] {
		stored = append(stored, s.known[string(rest[:s.width(rest)])]...)
	}
	return appendValid(stored[:start], stored[start:])
}

func (s *charset) learn(characters []string) {
	const atOnce = 500
	for some := range slices.Chunk(characters, atOnce) {
		selected := make([]string, len(some))
		for i, character := range some {
			selected[i] = fmt.Sprintf("CONVERT(CONVERT(x'%x' USING %s) USING utf8mb4)", character, s.name)
		}
		row, err := s.conn.queryRow("SELECT " + strings.Join(selected, ", "))
		if err != nil {
			s.err = err
			return
		}
		for i, character := range some {
			s.known[character] = row[i]
		}
	}
}

func (s *charset) extendsASCII() bool {
	return s.name != "swe7" && s.name != "ucs2" && !strings.HasPrefix(s.name, "utf")
}

// width gives the number of bytes in the first character of some text.
func (s *charset) width(text []byte) int {
	first, second, n := text[0], text[min(1, len(text)-1)], 1
	isSurrogate := func(high byte) bool { return high&0xfc == 0xd8 }
	switch s.name {
	case "utf32":
		n = 4
	case "ucs2", "utf16", "utf16le":
		if n = 2; s.name == "utf16" && isSurrogate(first) || s.name == "utf16le" && isSurrogate(second) {
			n = 4
		}
	case "sjis", "cp932":
		if 0x81 <= first && first <= 0x9f || first >= 0xe0 {
			n = 2
		}
	case "big5", "euckr", "gb2312", "gbk", "gb18030", "ujis", "eucjpms":
		switch {
		case first <= 0x80:
		case s.name == "gb18030" && '0' <= second && second <= '9':
			n = 4
		case first == 0x8f && (s.name == "ujis" || s.name == "eucjpms"):
			n = 3
		default:
			n = 2
		}
	}
	return min(n, len(text))
}
