package mysql

import (
	"slices"
	"strings"
)

// definition is a table's CREATE TABLE statement, as far as CDC needs it.
type definition struct {
	Columns []column `json:"columns"`
	// Keys are the unique indexes with no column that may be NULL, the primary key first.
	Keys []uniqueKey `json:"keys,omitempty"`
	// Cascades are the foreign keys by which the server changes this table's rows.
	Cascades []cascade `json:"cascades,omitempty"`
	// Dropped names the columns that a mirror has had.
	Dropped []string `json:"dropped,omitempty"`

	engine    string
	versioned bool
	// deniedParent is a table whose changes cascade to this one, and whose own foreign keys the user may not see.
	deniedParent tableName
}

type column struct {
	Name string `json:"name"`
	columnType
	NotNull       bool `json:"not_null,omitempty"`
	AutoIncrement bool `json:"auto_increment,omitempty"`
	Generated     bool `json:"generated,omitempty"`
	// Virtual marks a generated column that is not stored. It is left out.
	Virtual bool `json:"virtual,omitempty"`
	// Before is as in cdc.Column.
	Before *string `json:"before,omitempty"`

	compressed bool
	// attributes are what follows the type.
	attributes tokens
}

const primaryKey = "PRIMARY"

type uniqueKey struct {
	Index   string   `json:"index"`
	Columns []string `json:"columns"`
}

// startsConstraint reports whether an item of a table's definition is anything but a column.
func startsConstraint(t tokens) bool {
	return t.at(0).is("PRIMARY", "UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL", "CONSTRAINT", "FOREIGN", "CHECK", "PARTITION") ||
		t.at(0).is("PERIOD") && t.at(1).is("FOR") || t.at(0).is("VECTOR") && t.at(1).is("KEY", "INDEX") || t.at(0).is("SYSTEM") && t.at(1).is("VERSIONING")
}

// parseDefinition reads the result of SHOW CREATE TABLE.
func parseDefinition(text, database string) (d definition) {
	t := tokenize(text, 0, true)
	t.seek("TABLE")
	t.tableName(database)
	for _, item := range t.group().split() {
		switch {
		case !startsConstraint(item):
			d.Columns = append(d.Columns, parseColumn(item, 0))
		case item.accept("PRIMARY", "KEY"):
			d.addKey(primaryKey, item)
		case item.accept("UNIQUE", "KEY"):
			d.addKey(item.next().text, item)
		default:
			d.addCascade(item, database)
		}
	}
	if d.versioned = t.has("SYSTEM", "VERSIONING"); t.seek("ENGINE", "=") {
		d.engine = t.next().text
	}
	return d
}

func (d *definition) addKey(index string, t tokens) {
	names := firstNames(t.group())
	if !slices.ContainsFunc(names, func(name string) bool { c := d.column(name); return c == nil || !c.NotNull || c.Virtual }) {
		d.Keys = append(d.Keys, uniqueKey{index, names})
	}
}

// addCascade takes up a foreign key that changes rows, if there is one in the tokens. It never changes the list in place.
func (d *definition) addCascade(t tokens, database string) {
	if !t.seek("FOREIGN", "KEY") {
		return
	}
	for len(t) > 0 && !t.at(0).is("(") {
		t.next()
	}
	c := cascade{Columns: firstNames(t.group())}
	t.accept("REFERENCES")
	c.Parent, c.Referenced = t.tableName(database), firstNames(t.group())
	action := func(event string) string {
		switch {
		case t.has("ON", event, "CASCADE"):
			return actionCascade
		case t.has("ON", event, "SET", "NULL"):
			return actionSetNull
		}
		return ""
	}
	if c.OnDelete, c.OnUpdate = action("DELETE"), action("UPDATE"); c.OnDelete+c.OnUpdate != "" {
		d.Cascades = append(slices.Clip(d.Cascades), c)
	}
}

// firstNames gives the name with which each item of a list starts.
func firstNames(list tokens) (names []string) {
	for _, item := range list.split() {
		names = append(names, item.at(0).text)
	}
	return names
}

// column finds a column as the server does, whatever the case.
func (d *definition) column(name string) *column {
	if i := slices.IndexFunc(d.Columns, func(c column) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
		return &d.Columns[i]
	}
	return nil
}

func parseColumn(t tokens, mode sqlMode) column {
	c := column{Name: t.next().text}
	serial := t.at(0).is("SERIAL") || t.has("SERIAL", "DEFAULT", "VALUE")
	c.columnType = parseType(&t, mode)
	c.attributes, c.compressed = t, t.has("COMPRESSED")
	c.AutoIncrement = serial || t.has("AUTO_INCREMENT")
	c.NotNull = serial || t.has("NOT", "NULL") || t.has("PRIMARY", "KEY")
	c.Generated = t.has("AS")
	c.Virtual = c.Generated && !t.has("STORED") && !t.has("PERSISTENT")
	// MariaDB's JSON is text with this check.
	if c.Type == "longtext" && t.seek("CHECK") && t.group().at(0).is("JSON_VALID") {
		c.Type = "json"
	}
	return c
}

// stored gives the columns that reach the lake.
func (d *definition) stored() []column {
	return slices.DeleteFunc(slices.Clone(d.Columns), func(c column) bool { return c.Virtual })
}

// isUnique reports whether the columns identify a row.
func (d *definition) isUnique(columns []string) bool {
	lacks := func(name string) bool { return !containsFold(columns, name) }
	return !slices.ContainsFunc(columns, func(name string) bool { c := d.column(name); return c == nil || !c.NotNull || c.Virtual }) &&
		slices.ContainsFunc(d.Keys, func(k uniqueKey) bool { return !slices.ContainsFunc(k.Columns, lacks) })
}

// hasColumnsOf reports whether two definitions give the lake the same columns, in whatever order. MariaDB's JSON counts as text.
func (d *definition) hasColumnsOf(other *definition) bool {
	mine := d.stored()
	return len(mine) == len(other.stored()) && !slices.ContainsFunc(mine, func(c column) bool {
		theirs := other.column(c.Name)
		return theirs == nil || theirs.Virtual || theirs.as(c.columnType).lakeType() != c.as(theirs.columnType).lakeType()
	})
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}
