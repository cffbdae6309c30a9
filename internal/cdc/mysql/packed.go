package mysql

import (
	"encoding/binary"
	"math"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// This file reads values as the binlog packs them. The library would allocate for each, and take most of a backlog's time.

// packing is the room that a column's values take: a fixed size, or a length of so many bytes and then the value.
type packing struct{ size, lengthSize int }

var fixedSizes = map[string]int{"tinyint": 1, "year": 1, "smallint": 2, "mediumint": 3, "date": 3, "int": 4, "float": 4, "bigint": 8, "double": 8}

// wholeSeconds has the sizes of the types that end with a fraction of a second.
var wholeSeconds = map[string]int{"time": 3, "timestamp": 4, "datetime": 5}

// packingOf takes a column's type as binlogType gives it, and its metadata in the table map.
func packingOf(c columnType, meta uint16) packing {
	longest := int(meta)
	switch c.Type {
	case "time", "timestamp", "datetime":
		return packing{size: wholeSeconds[c.Type] + (c.Length+1)/2}
	case "decimal":
		return packing{size: decimalSize(c.Length-c.Scale) + decimalSize(c.Scale)}
	case "bit":
		return packing{size: (c.Length + 7) / 8}
	case "enum", "set":
		return packing{size: longest & 0xff}
	case "longtext", "longblob", "json", "geometry", "vector":
		return packing{lengthSize: longest}
	case "char", "binary":
		// Two more bits of the length are kept, inverted, among those of the type.
		longest = longest&0xff | (longest>>8&0x30^0x30)<<4
	case "varchar", "varbinary":
	default:
		return packing{size: fixedSizes[c.Type]}
	}
	return packing{lengthSize: 1 + min(1, longest>>8)}
}

// cut takes one value from the front of a row.
func (p packing) cut(data []byte) (value, rest []byte, ok bool) {
	if len(data) < p.lengthSize {
		return nil, nil, false
	}
	size, data := p.size+int(mysql.FixedLengthInt(data[:p.lengthSize])), data[p.lengthSize:]
	if len(data) < size {
		return nil, nil, false
	}
	return data[:size], data[size:], true
}

// binlogEncoder is for all but MySQL's own JSON. Text is in the given character set.
func (c columnType) binlogEncoder(text *charset) encoder[[]byte] {
	switch {
	case c.Unsigned:
		return func(stored, v []byte) []byte { return strconv.AppendUint(stored, mysql.FixedLengthInt(v), 10) }
	case c.isInteger():
		unused := 64 - 8*fixedSizes[c.Type]
		return func(stored, v []byte) []byte {
			return strconv.AppendInt(stored, int64(mysql.FixedLengthInt(v))<<unused>>unused, 10)
		}
	}
	switch c.Type {
	case "year":
		return func(stored, v []byte) []byte {
			return strconv.AppendInt(stored, int64(v[0])+1900*int64(min(v[0], 1)), 10)
		}
	case "float":
		return func(stored, v []byte) []byte {
			return c.appendFloat(stored, float64(math.Float32frombits(binary.LittleEndian.Uint32(v))))
		}
	case "double":
		return func(stored, v []byte) []byte {
			return c.appendFloat(stored, math.Float64frombits(binary.LittleEndian.Uint64(v)))
		}
	case "bit":
		return func(stored, v []byte) []byte { return c.appendBits(stored, mysql.BFixedLengthInt(v)) }
	case "decimal":
		return c.appendPackedDecimal
	case "date":
		return appendPackedDate
	case "datetime":
		return c.appendPackedDatetime
	case "timestamp":
		return c.appendPackedTimestamp
	case "time":
		return c.appendPackedTime
	case "enum", "set":
		return func(stored, v []byte) []byte { return c.appendMembers(stored, mysql.FixedLengthInt(v)) }
	case "binary":
		return func(stored, v []byte) []byte { return appendBlob(stored, v, c.Length) }
	case "varbinary", "longblob", "geometry", "vector":
		return func(stored, v []byte) []byte { return appendBlob(stored, v, 0) }
	case "uuid", "inet4", "inet6":
		return c.appendAddress
	}
	return text.appendUTF8
}

// A DECIMAL has nine digits in each four bytes. Those that are left over take the fewest bytes that hold them, at either end.
const groupDigits = 9

func decimalSize(digits int) int { return digits/groupDigits*4 + (digits%groupDigits+1)/2 }

func (c columnType) appendPackedDecimal(stored, packed []byte) []byte {
	// The first bit is set unless the number is negative, and then all are inverted.
	var inverted byte
	if packed[0]&0x80 == 0 {
		stored, inverted = append(stored, '-'), 0xff
	}
	var room [68]byte
	number, sign := append(room[:0], '0'), byte(0x80)
	group := func(digits int) {
		n := 0
		for range decimalSize(digits) {
			n, packed, sign = n<<8|int(packed[0]^sign^inverted), packed[1:], 0
		}
		number = appendDigits(number, n, digits)
	}
	group((c.Length - c.Scale) % groupDigits)
	for range (c.Length - c.Scale) / groupDigits {
		group(groupDigits)
	}
	if c.Scale > 0 {
		number = append(number, '.')
	}
	for left := c.Scale; left > 0; left -= groupDigits {
		group(min(left, groupDigits))
	}
	return c.appendDecimal(stored, number)
}

// appendDigits adds exactly so many.
func appendDigits(text []byte, n, digits int) []byte {
	text = append(text, "000000000"[:digits]...)
	for i := 1; i <= digits; i, n = i+1, n/10 {
		text[len(text)-i] = byte('0' + n%10)
	}
	return text
}

func appendDay(stored []byte, year, month, day int) []byte {
	return appendDigits(append(appendDigits(append(appendDigits(stored, year, 4), '-'), month, 2), '-'), day, 2)
}

// appendClock takes the fraction of a second as it is packed, which is with an even number of digits.
func (c columnType) appendClock(stored []byte, hour, minute, second, fraction int) []byte {
	if hour >= 100 {
		stored = append(stored, byte('0'+hour/100))
	}
	stored = appendDigits(append(appendDigits(append(appendDigits(stored, hour, 2), ':'), minute, 2), ':'), second, 2)
	if c.Length == 0 {
		return stored
	} else if c.Length%2 == 1 {
		fraction /= 10
	}
	return appendDigits(append(stored, '.'), fraction, c.Length)
}

func appendPackedDate(stored, packed []byte) []byte {
	n := int(mysql.FixedLengthInt(packed))
	if n == 0 {
		return append(stored, zeroDate...)
	}
	return appendDay(stored, n>>9, n>>5&15, n&31)
}

func (c columnType) appendPackedDatetime(stored, packed []byte) []byte {
	n, fraction := int(mysql.BFixedLengthInt(packed[:5]))&(1<<39-1), int(mysql.BFixedLengthInt(packed[5:]))
	if n == 0 && fraction == 0 {
		return append(stored, zeroDate...)
	}
	months := n >> 22
	return c.appendClock(append(appendDay(stored, months/13, months%13, n>>17&31), ' '), n>>12&31, n>>6&63, n&63, fraction)
}

func (c columnType) appendPackedTimestamp(stored, packed []byte) []byte {
	seconds, fraction := int(binary.BigEndian.Uint32(packed)), int(mysql.BFixedLengthInt(packed[4:]))
	if seconds == 0 && fraction == 0 {
		return append(stored, zeroDate...)
	}
	year, month, day := time.Unix(int64(seconds), 0).UTC().Date()
	stored = append(appendDay(stored, year, int(month), day), ' ')
	return append(c.appendClock(stored, seconds/3600%24, seconds/60%60, seconds%60, fraction), "+00"...)
}

// appendPackedTime reads the whole value as one number, which has half of its range added so that it sorts as bytes.
func (c columnType) appendPackedTime(stored, packed []byte) []byte {
	n, fractionBits := int(mysql.BFixedLengthInt(packed))-1<<(8*len(packed)-1), 8*(len(packed)-3)
	if n < 0 {
		stored, n = append(stored, '-'), -n
	}
	whole := n >> fractionBits
	return c.appendClock(stored, whole>>12, whole>>6&63, whole&63, n&(1<<fractionBits-1))
}

// unpackJSON has the library read one of MySQL's binary documents, as if that were the only column of an event like the given one.
func unpackJSON(like replication.RowsEvent, packed []byte) (compact []byte, err error) {
	const lengthSize = 4
	like.Table = &replication.TableMapEvent{ColumnCount: 1, ColumnType: []byte{mysql.MYSQL_TYPE_JSON}, ColumnMeta: []uint16{lengthSize}}
	like.ColumnCount, like.ColumnBitmap1, like.ColumnBitmap2 = 1, []byte{1}, []byte{0}
	if err := like.DecodeData(0, append(binary.LittleEndian.AppendUint32([]byte{0}, uint32(len(packed))), packed...)); err != nil {
		return nil, err
	}
	text, _ := like.Rows[0][0].(string) // An empty document is no string.
	return []byte(text), nil
}
