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
	fault    string
	body     []byte
	tableMap *replication.TableMapEvent
	// fields has one for each stored column.
	fields   []field
	charsets []*charset
}

type field struct {
	// place is the column's among all that the binlog has.
	place  int
	encode encoder[any]
}

func (d *decoder) newMapping(t *followed, tableMap *replication.TableMapEvent) (*mapping, error) {
	m, declared := &mapping{tableMap: new(*tableMap)}, d.declared(t)
	// The library would otherwise work the signs out again for each row.
	m.tableMap.SignednessBitmap = nil
	if len(tableMap.ColumnName) == 0 {
		m.fault = fmt.Sprintf("rows of %s were logged while the server's binlog_row_metadata was not FULL", t)
		return m, nil
	}
	logged, fields := &definition{}, map[string]field{}
	unsigned, collations, memberCollations := tableMap.UnsignedMap(), tableMap.CollationMap(), tableMap.EnumSetCollationMap()
	enums, sets := tableMap.EnumStrValueMap(), tableMap.SetStrValueMap()
	for i, name := range tableMap.ColumnNameString() {
		known := declared.column(name)
		if known != nil && known.Virtual || known == nil && hiddenColumn.MatchString(name) || d.excludes(nameOf(t), name) {
			continue
		}
		text := &charset{name: binaryCharset}
		if collation := collations[i] + memberCollations[i]; collation != 0 {
			var err error
			if text, err = d.charsets.find(d.conn, collation); err != nil {
				return nil, err
			}
		}
		c := column{Name: name, columnType: binlogType(tableMap.ColumnType[i], tableMap.ColumnMeta[i], unsigned[i], text.name == binaryCharset)}
		if known != nil {
			c.Name, c.columnType = known.Name, c.as(known.columnType)
		}
		if c.Type == "" {
			m.fault = fmt.Sprintf("%s.%s is stored in an old format, which ALTER TABLE %s FORCE replaces", t, name, nameOf(t).sql())
			return m, nil
		}
		for _, member := range slices.Concat(enums[i], sets[i]) {
			c.Members = append(c.Members, string(text.appendUTF8(nil, []byte(member))))
		}
		if !slices.Contains(m.charsets, text) && text.conn != nil {
			m.charsets = append(m.charsets, text)
		}
		logged.Columns, fields[c.Name] = append(logged.Columns, c), field{i, c.binlogEncoder(text, d.conn.mariaDB)}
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
	for _, c := range m.Columns {
		m.fields = append(m.fields, fields[c.Name])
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

// isWhole reports whether a row image has all the stored columns.
func (m *mapping) isWhole(bitmap []byte) bool {
	return !slices.ContainsFunc(m.fields, func(f field) bool { return !hasBit(bitmap, f.place) })
}

// cells is the memory of one row, which is used again for the next.
type cells struct {
	row  []cdc.Cell
	text []byte
}

func (c *cells) reset() {
	const longestKept = 1 << 20
	if c.row, c.text = c.row[:0], c.text[:0]; c.text == nil || cap(c.text) > longestKept {
		c.text = make([]byte, 0, 1<<10)
	}
}

// add takes the row's text with one more value at its end. Earlier cells keep the memory that they had, if it has moved.
func (c *cells) add(text []byte) {
	c.row, c.text = append(c.row, cdc.Cell{Text: text[len(c.text):]}), text
}

func (c *cells) addNull() { c.row = append(c.row, cdc.Cell{}) }

func (c *cells) fill(m *mapping, image []any) []cdc.Cell {
	c.reset()
	for _, f := range m.fields {
		if value := image[f.place]; value == nil {
			c.addNull()
		} else {
			c.add(f.encode(c.text, value))
		}
	}
	return c.row
}
