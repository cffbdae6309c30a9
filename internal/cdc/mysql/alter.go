package mysql

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// alteration is an ALTER TABLE of a followed table. The binlog has no rows for what that does to the rows that are there.
type alteration struct {
	statement
	table    tableName
	database string
	mode     sqlMode
	began    time.Time
	excludes func(column string) bool
}

// movesRows gives a cause if the statement adds or removes rows.
func (a alteration) movesRows() (cause string) {
	for _, t := range a.clauses {
		switch {
		case t.has("DROP", "PARTITION"), t.has("TRUNCATE", "PARTITION"), t.has("EXCHANGE", "PARTITION"), t.has("CONVERT", "PARTITION"), t.has("CONVERT", "TABLE"):
			return fmt.Sprintf("a partition of %s has been dropped, truncated or exchanged", a.table)
		case t.has("REORGANIZE", "PARTITION") && t.seek("INTO") && t.group().has("VALUES", "IN"):
			// The server deletes the rows whose values no list has.
			return fmt.Sprintf("a partition of %s has been given another list of values", a.table)
		case t.has("ENGINE") && (t.has("BLACKHOLE") || t.has("MEMORY")):
			return fmt.Sprintf("%s has been given an engine that does not keep its rows", a.table)
		case t.at(0).is("DISCARD", "IMPORT"):
			return fmt.Sprintf("a tablespace of %s has been discarded or imported", a.table)
		}
	}
	if a.ignoresErrors {
		return fmt.Sprintf("ALTER IGNORE may have removed rows of %s", a.table)
	}
	return ""
}

// apply gives the table's next definition, or else the cause for which a mirror with the given key cannot follow.
func (a alteration) apply(d definition, key []string) (next definition, cause string) {
	if cause := a.movesRows(); cause != "" {
		return d, cause
	}
	d.Columns, d.Keys, d.Dropped = slices.Clone(d.Columns), slices.Clone(d.Keys), slices.Clone(d.Dropped)
	// The server drops before it adds, whatever the order of the clauses.
	for _, t := range a.clauses {
		if t.accept("DROP") {
			d.drop(t)
		}
	}
	for _, t := range a.clauses {
		switch verb := t.next(); {
		case verb.is("ADD"):
			cause = a.add(&d, t)
		case verb.is("MODIFY", "CHANGE"):
			t.accept("COLUMN")
			t.accept("IF", "EXISTS")
			old := t.at(0).text
			if verb.is("CHANGE") {
				t.next()
			}
			cause = a.modify(&d, old, parseColumn(t, a.mode))
		case verb.is("RENAME") && t.accept("COLUMN"):
			t.accept("IF", "EXISTS")
			cause = a.rename(&d, t.at(0).text, t.at(2).text)
		case verb.is("RENAME") && t.skip("INDEX", "KEY"):
			for i := range d.Keys {
				if strings.EqualFold(d.Keys[i].Index, t.at(0).text) {
					d.Keys[i].Index = t.at(2).text
				}
			}
		case verb.is("CONVERT") && !t.has("utf8mb4") && (a.mode&strict == 0 || t.has("BINARY")):
			cause = fmt.Sprintf("%s has been converted to a character set that may not hold its text", a.table)
		}
		if cause != "" {
			return d, cause
		}
	}
	if !d.isUnique(key) {
		return d, fmt.Sprintf("the key %s is no longer unique in %s", strings.Join(key, ","), a.table)
	}
	return d, ""
}

func (d *definition) drop(t tokens) {
	index := ""
	switch {
	case t.accept("PRIMARY", "KEY"):
		index = primaryKey
	case t.skip("INDEX", "KEY", "CONSTRAINT"):
		t.accept("IF", "EXISTS")
		index = t.next().text
	case startsConstraint(t):
		return
	default:
		t.accept("COLUMN")
		t.accept("IF", "EXISTS")
		name := t.next().text
		if c := d.column(name); c != nil && !c.Virtual {
			d.Dropped = append(d.Dropped, name)
		}
		d.Columns = slices.DeleteFunc(d.Columns, func(c column) bool { return strings.EqualFold(c.Name, name) })
		return
	}
	d.Keys = slices.DeleteFunc(d.Keys, func(k uniqueKey) bool { return strings.EqualFold(k.Index, index) })
}

func (a alteration) add(d *definition, t tokens) (cause string) {
	isColumn := t.accept("COLUMN")
	optional := t.accept("IF", "NOT", "EXISTS")
	items := []tokens{t}
	if t.at(0).is("(") {
		items = t.group().split()
	}
	for _, item := range items {
		if startsConstraint(item) && (!isColumn || len(items) > 1) {
			d.addConstraint(item, a.database)
			continue
		}
		c, known := parseColumn(item, a.mode), true
		if a.excludes(c.Name) || optional && d.column(c.Name) != nil {
			continue
		}
		if !c.Virtual {
			c.Before, known = c.valueInOldRows(a.began)
		}
		switch {
		case d.column(c.Name) != nil || containsFold(d.Dropped, c.Name) && !c.Virtual:
			return fmt.Sprintf("%s.%s has been dropped and added again", a.table, c.Name)
		case !known || !c.Virtual && (c.lakeType() == "" || a.alters(c.Name)):
			return fmt.Sprintf("%s has got the column %s, whose values in the older rows are not in the binlog", a.table, c.Name)
		}
		d.Columns = append(d.Columns, c)
	}
	return ""
}

// alters reports whether a clause changes a column or its default. MariaDB allows that for one which another clause adds.
func (a alteration) alters(column string) bool {
	return slices.ContainsFunc(a.clauses, func(t tokens) bool {
		verb := t.next()
		t.accept("COLUMN")
		t.accept("IF", "EXISTS")
		return verb.is("ALTER", "MODIFY", "CHANGE") && strings.EqualFold(t.at(0).text, column)
	})
}

// addConstraint takes up a unique index or a foreign key of ALTER TABLE.
func (d *definition) addConstraint(t tokens, database string) {
	d.addCascade(t, database)
	index := ""
	if t.accept("CONSTRAINT") && !startsConstraint(t) {
		index = t.next().text
	}
	if t.accept("PRIMARY", "KEY") {
		index = primaryKey
	} else if !t.accept("UNIQUE") {
		return
	}
	if t.skip("INDEX", "KEY"); index != primaryKey && !t.at(0).is("(", "USING") {
		index = t.at(0).text
	}
	for len(t) > 0 && !t.at(0).is("(") {
		t.next()
	}
	d.addKey(index, t)
}

func (a alteration) rename(d *definition, from, to string) (cause string) {
	switch old := d.column(from); {
	case strings.EqualFold(from, to), old == nil && a.excludes(to):
	case old != nil && old.Virtual:
		old.Name = to
	default:
		return fmt.Sprintf("a column of %s has been renamed from %s to %s", a.table, from, to)
	}
	return ""
}

func (a alteration) modify(d *definition, name string, c column) (cause string) {
	old := d.column(name)
	if cause := a.rename(d, name, c.Name); cause != "" || old == nil {
		return cause
	}
	inPrimaryKey := slices.ContainsFunc(d.Keys, func(k uniqueKey) bool { return k.Index == primaryKey && containsFold(k.Columns, name) })
	c.Name, c.Before, c.NotNull = old.Name, old.Before, c.NotNull || inPrimaryKey
	// Where a value does not fit, a strict session fails, and any other changes it. A NULL that becomes a number or a time is no failure.
	fillsNulls := c.NotNull && !old.NotNull && (a.mode&strict == 0 || c.Type == "timestamp")
	losesCharacters := a.mode&strict == 0 && c.lakeType() == "VARCHAR" && !c.attributes.has("utf8mb4")
	losesSign := a.mode&strict == 0 && c.Unsigned && !old.Unsigned
	addsSpaces := a.mode&padCharToFullLength != 0 && old.Type == "char" && c.Type != "char"
	switch {
	case old.Virtual && c.Virtual:
	case c.lakeType() != old.lakeType():
		return fmt.Sprintf("the type of %s.%s has changed from %s to %s", a.table, name, old.lakeType(), c.lakeType())
	case !c.keepsValuesOf(old.columnType), fillsNulls, losesCharacters, losesSign, addsSpaces, c.Generated, old.Virtual, c.AutoIncrement && !old.AutoIncrement:
		return fmt.Sprintf("%s.%s has been altered in a way that may have changed its values", a.table, name)
	}
	*old = c
	return ""
}
