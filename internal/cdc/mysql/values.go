package mysql

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/cdc"
)

// zeroDate stands for 0000-00-00. It sorts before every date as that does, and is not NULL.
const zeroDate = "-infinity"

// An encoder appends a value as cdc.Column describes. The copy and the binlog give a value in different forms, and must spell it the same.
type encoder[T any] func(stored []byte, value T) []byte

// copyEncoder gives what to select for a column, and the encoder of the result.
func (c column) copyEncoder() (selected string, encode encoder[*mysql.FieldValue]) {
	name := quoteName(c.Name)
	switch kind := c.lakeType(); {
	case c.Type == "float" || c.Type == "double":
		// The server rounds a FLOAT to six digits.
		return name + " * 1e0", func(stored []byte, v *mysql.FieldValue) []byte { return c.appendFloat(stored, v.AsFloat64()) }
	case c.Type == "bit":
		return "CAST(" + name + " AS UNSIGNED)", func(stored []byte, v *mysql.FieldValue) []byte { return c.appendBits(stored, v.AsUint64()) }
	case c.isInteger() || c.Type == "year":
		return name, func(stored []byte, v *mysql.FieldValue) []byte {
			if v.Type == mysql.FieldValueTypeUnsigned {
				return strconv.AppendUint(stored, v.AsUint64(), 10)
			}
			return strconv.AppendInt(stored, v.AsInt64(), 10)
		}
	case c.Type == "decimal":
		return name, func(stored []byte, v *mysql.FieldValue) []byte { return c.appendDecimal(stored, v.AsString()) }
	case kind == "BLOB":
		return name, func(stored []byte, v *mysql.FieldValue) []byte { return appendBlob(stored, v.AsString(), 0) }
	case kind == "DATE" || strings.HasPrefix(kind, "TIMESTAMP"):
		return name, func(stored []byte, v *mysql.FieldValue) []byte { return appendDate(stored, v.AsString(), kind) }
	case c.Type == "inet6":
		// The server and Go spell some addresses differently.
		return name, func(stored []byte, v *mysql.FieldValue) []byte {
			address, _ := netip.ParseAddr(string(v.AsString()))
			return address.AppendTo(stored)
		}
	}
	return name, func(stored []byte, v *mysql.FieldValue) []byte { return appendValid(stored, v.AsString()) }
}

func (c columnType) appendFloat(stored []byte, n float64) []byte {
	if c.Type == "float" {
		return strconv.AppendFloat(stored, n, 'g', -1, 32)
	}
	return strconv.AppendFloat(stored, n, 'g', -1, 64)
}

func (c columnType) appendBits(stored []byte, bits uint64) []byte {
	if c.Length == 1 {
		return append(stored, "ft"[bits&1])
	}
	return strconv.AppendUint(stored, bits, 10)
}

// appendDecimal leaves out the zeros of ZEROFILL. From a type that is too wide for DuckDB, it also
// leaves out those that end the fraction, since DECIMAL(65,30) would otherwise leave eight digits before the point.
func (c columnType) appendDecimal(stored, number []byte) []byte {
	for len(number) > 1 && number[0] == '0' && number[1] != '.' {
		number = number[1:]
	}
	if c.Length > cdc.DecimalDigits && c.Scale > 0 {
		number = bytes.TrimSuffix(bytes.TrimRight(number, "0"), []byte("."))
	}
	return append(stored, number...)
}

// appendBlob puts back the zeros at the end of a BINARY value, which the binlog leaves out.
func appendBlob(stored, value []byte, length int) []byte {
	return append(hex.AppendEncode(append(stored, `\x`...), value), strings.Repeat("00", max(0, length-len(value)))...)
}

// appendDate takes a date or a timestamp, in UTC if it has a zone.
func appendDate[T string | []byte](stored []byte, text T, lakeType string) []byte {
	const zero = "0000-00-00 00:00:00.000000"
	if len(text) <= len(zero) && string(text) == zero[:len(text)] {
		return append(stored, zeroDate...)
	}
	if stored = append(stored, text...); lakeType == "TIMESTAMPTZ" {
		return append(stored, "+00"...)
	}
	return stored
}

// appendMembers takes the number of an ENUM's member, of which 0 is the empty text, or the bits of a SET's.
func (c columnType) appendMembers(stored []byte, n uint64) []byte {
	if c.Type == "enum" {
		if n == 0 || n > uint64(len(c.Members)) {
			return stored
		}
		return append(stored, c.Members[n-1]...)
	}
	start := len(stored)
	for i, member := range c.Members {
		if n>>i&1 == 0 {
			continue
		}
		if len(stored) > start {
			stored = append(stored, ',')
		}
		stored = append(stored, member...)
	}
	return stored
}

func (c columnType) appendAddress(stored, value []byte) []byte {
	var padded [16]byte
	if copy(padded[:], value); c.Type == "uuid" {
		return append(stored, uuid.UUID(padded).String()...)
	}
	address, _ := netip.AddrFromSlice(padded[:c.Length])
	return address.AppendTo(stored)
}

// binaryInJSON matches the string that stands for a binary value in a document.
var binaryInJSON = regexp.MustCompile(`"base64:type\d+:[A-Za-z0-9+/=]+"`)

// breakLines gives such a string the line breaks that the server puts in it, and the library does not.
func breakLines(value []byte) []byte {
	const lineLength = 76
	start := bytes.LastIndexByte(value, ':') + 1
	lines := slices.Collect(slices.Chunk(value[start:len(value)-1], lineLength))
	return slices.Concat(value[:start], bytes.Join(lines, []byte(`\n`)), []byte(`"`))
}

// appendJSON turns the library's compact JSON into the server's, which has spaces and escapes only what it must.
func appendJSON(stored, compact []byte) []byte {
	if len(compact) == 0 {
		return append(stored, "null"...)
	}
	if bytes.Contains(compact, []byte(`"base64:type`)) {
		compact = binaryInJSON.ReplaceAllFunc(compact, breakLines)
	}
	start, inString := len(stored), false
	for i := 0; i < len(compact); i++ {
		switch b := compact[i]; {
		case b == '\\':
			const escapeLength = len(`\u0000`)
			if compact[i+1] == 'u' {
				if code, _ := strconv.ParseUint(string(compact[i+2:i+escapeLength]), 16, 16); code >= ' ' {
					stored, i = utf8.AppendRune(stored, rune(code)), i+escapeLength-1
					continue
				}
			}
			stored, i = append(stored, b, compact[i+1]), i+1
		case !inString && (b == ',' || b == ':'):
			stored = append(stored, b, ' ')
		default:
			stored, inString = append(stored, b), inString != (b == '"')
		}
	}
	return appendValid(stored[:start], stored[start:])
}

// appendValid replaces what is not UTF-8, such as a lone surrogate, which the server allows.
func appendValid(stored, text []byte) []byte {
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, []byte(string(utf8.RuneError)))
	}
	return append(stored, text...)
}
