package mysql

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/millrace/millrace/internal/cdc"
)

// hiddenColumn matches those that the server adds for an index on an expression or on long text.
var hiddenColumn = regexp.MustCompile(`^(!hidden!|DB_ROW_HASH_\d+$)`)

// mapping is how the rows that follow one table map become a table's stored rows.
type mapping struct {
	cdc.KeyedTable
	// fault says why they cannot.
	fault string
	// body is that of the table map.
	body []byte
	// fields has one for each column of the binlog.
	fields   []field
	charsets []*charset
}

type field struct {
	packing
	// place is the column's among those that are stored, or -1. encode is nil for MySQL's binary JSON.
	place  int
	encode encoder[[]byte]
}

func (d *decoder) newMapping(t *followed, tableMap *replication.TableMapEvent) (*mapping, error) {
	m, declared := &mapping{}, d.declared(t)
	if len(tableMap.ColumnName) == 0 {
		m.fault = fmt.Sprintf("rows of %s were logged while the server's binlog_row_metadata was not FULL", t)
		return m, nil
	}
	logged, places := &definition{}, map[string]int{}
	unsigned, collations, memberCollations := tableMap.UnsignedMap(), tableMap.CollationMap(), tableMap.EnumSetCollationMap()
	enums, sets := tableMap.EnumStrValueMap(), tableMap.SetStrValueMap()
	for i, name := range tableMap.ColumnNameString() {
		text := &charset{name: binaryCharset}
		if collation := collations[i] + memberCollations[i]; collation != 0 {
			var err error
			if text, err = d.charsets.find(d.conn, collation); err != nil {
				return nil, err
			}
		}
		c := column{Name: name, columnType: binlogType(tableMap.ColumnType[i], tableMap.ColumnMeta[i], unsigned[i], text.name == binaryCharset)}
		if c.Type == "" {
			m.fault = fmt.Sprintf("%s.%s is stored in an old format, which ALTER TABLE %s FORCE replaces", t, name, nameOf(t).sql())
			return m, nil
		}
		m.fields = append(m.fields, field{packing: packingOf(c.columnType, tableMap.ColumnMeta[i]), place: -1})
		known, isBinaryJSON := declared.column(name), c.Type == "json"
		if known != nil && known.Virtual || known == nil && hiddenColumn.MatchString(name) || d.excludes(nameOf(t), name) {
			continue
		} else if known != nil {
			c.Name, c.columnType = known.Name, c.as(known.columnType)
		}
		for _, member := range slices.Concat(enums[i], sets[i]) {
			c.Members = append(c.Members, string(text.appendUTF8(nil, []byte(member))))
		}
		if !slices.Contains(m.charsets, text) && text.conn != nil {
			m.charsets = append(m.charsets, text)
		}
		if logged.Columns, places[c.Name] = append(logged.Columns, c), i; !isBinaryJSON {
			m.fields[i].encode = c.binlogEncoder(text)
		}
	}
	if d.trigger.Mirror != nil || t.From == 0 {
		// A mirror has followed each ALTER TABLE, and the rows of a copy must all have the same columns.
		if !declared.hasColumnsOf(logged) {
			m.fault = fmt.Sprintf("%s has been altered in a way that the binlog does not show", t)
			return m, nil
		}
		logged = declared
	}
	m.Table = d.tableOf(t, logged)
	for i, c := range m.Columns {
		m.fields[places[c.Name]].place = i
	}
	m.Key = keyPlaces(t, declared, m.Table)
	return m, nil
}

// keyPlaces finds the columns that identify a row: a mirror's key, or else the table's own if it has one.
func keyPlaces(t *followed, d *definition, table *cdc.Table) (places []int) {
	key := t.Key
	if key == nil && len(d.Keys) > 0 {
		key = d.Keys[0].Columns
	}
	for _, name := range key {
		if places = append(places, table.Index(name)); table.Index(name) < 0 {
			return nil
		}
	}
	return places
}

// fieldsOf gives those that an event's row images have, and reports whether all the stored columns are among them.
func (m *mapping) fieldsOf(bitmap []byte) (fields []field, whole bool) {
	for i, f := range m.fields {
		if hasBit(bitmap, i) {
			fields = append(fields, f)
		} else if f.place >= 0 {
			return nil, false
		}
	}
	return fields, true
}

func hasBit(bitmap []byte, i int) bool { return bitmap[i/8]>>(i%8)&1 != 0 }

// cells is the memory of one row, which is used again for the next.
type cells struct {
	row  []cdc.Cell
	text []byte
}

// reset makes a row of NULLs.
func (c *cells) reset(columns int) {
	const longestKept = 1 << 20
	if c.row, c.text = slices.Grow(c.row[:0], columns)[:columns], c.text[:0]; c.text == nil || cap(c.text) > longestKept {
		c.text = make([]byte, 0, 1<<10)
	}
	clear(c.row)
}

// set takes the row's text with one more value at its end. Earlier cells keep the memory that they had, if it has moved.
func (c *cells) set(place int, text []byte) { c.row[place].Text, c.text = text[len(c.text):], text }

// read takes one row image from the front of an event's rows. It starts with a bit for each field that says whether it is NULL.
func (c *cells) read(rows *replication.RowsEvent, columns int, fields []field, data []byte) (rest []byte, ok bool) {
	nulls, data, ok := packing{size: (len(fields) + 7) / 8}.cut(data)
	c.reset(columns)
	for i := 0; ok && i < len(fields); i++ {
		if hasBit(nulls, i) {
			continue
		}
		var value []byte
		f := &fields[i]
		switch value, data, ok = f.cut(data); {
		case !ok || f.place < 0:
		case f.encode != nil:
			c.set(f.place, f.encode(c.text, value))
		default:
			compact, err := unpackJSON(*rows, value)
			c.set(f.place, appendJSON(c.text, compact))
			ok = err == nil
		}
	}
	return data, ok
}
