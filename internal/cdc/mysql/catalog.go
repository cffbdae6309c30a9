package mysql

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/millrace/millrace/internal/cdc"
)

// catalog is the server's tables as they were last looked at, which may be long after the stream's position.
type catalog struct {
	// definitions are those of the selected tables, less the excluded columns.
	definitions map[string]*definition
	digest      string
	// before and after are what the server had executed on either side of the look.
	before, after gtidSet
	// stale is set when the tables may have changed since, and uncompared until the stream has caught up with it.
	stale, uncompared bool
	// awaitsGrant is set if a grant on a table of any database may mend a fault.
	awaitsGrant bool
	// unlogged says why changes of a table that has its copy are not reaching the binlog.
	unlogged string

	// tables are the trigger's, by their folded names.
	tables map[tableName]*followed
	// cascades lists, by their parents, the tables that foreign keys change. It is made when it is needed.
	cascades map[tableName][]child
	// stored holds the latest columns of each table as they are stored, since a writer tells tables apart by their addresses.
	stored map[*followed]*cdc.Table
}

// digestCatalog gives an SQL list of the databases that may have selected tables, and a text that changes with their tables and columns.
func (s *session) digestCatalog() (databases, digest string, err error) {
	rows, err := s.conn.query("SHOW DATABASES")
	if err != nil {
		return "", "", err
	}
	databases = "''"
	for _, row := range rows {
		if s.maySelectFrom(row[0]) {
			databases += ", " + quoteString(row[0])
		}
	}
	row, err := s.conn.queryRow(`SELECT count(*), sum(crc32(concat_ws(' ', hex(table_schema), hex(table_name), hex(column_name), hex(column_type), hex(column_key), hex(privileges))))
		FROM information_schema.columns WHERE table_schema IN (` + databases + ")")
	return databases, strings.Join(row, " "), err
}

// describe gives nil if there is no such table.
func (c *conn) describe(name tableName) (*definition, error) {
	row, err := c.queryRow("SHOW CREATE TABLE " + name.sql())
	if hasCode(err, mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return new(parseDefinition(row[1], name.Schema)), nil
}

// describeSelected also makes sure that a table which needs a copy may be read, since any grant on it shows its definition.
func (s *session) describeSelected(name tableName, t *followed) (*definition, error) {
	d, err := s.conn.describe(name)
	if d == nil || t != nil && t.Following() {
		return d, err
	}
	selected := "1"
	for _, c := range d.stored() {
		if !s.excludes(name, c.Name) {
			selected += ", " + quoteName(c.Name)
		}
	}
	// The copy meets any other failure again.
	if err := s.conn.exec("SELECT " + selected + " FROM " + name.sql() + " LIMIT 0"); isDenied(err) {
		return nil, err
	}
	return d, nil
}

func isDenied(err error) bool {
	return hasCode(err, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR)
}

// match looks at the catalog, and brings the trigger's tables in line with it.
func (s *session) match() error {
	if s.member.Broken {
		return nil
	}
	found, warnings, err := s.inspect(s.member.Tables)
	if err != nil {
		return err
	}
	s.member.Match(found)
	s.member.Warnings = append(s.member.Warnings, warnings...)
	for name, t := range s.member.Tables {
		s.catalog.tables[s.server.fold(nameOf(t))] = t
		now := s.catalog.definitions[name]
		if now == nil {
			continue
		}
		// A foreign key counts from when either the stream or the catalog has it, until both have dropped it.
		t.Known.Cascades = mergeCascades(t.Known.Cascades, now.Cascades)
		if s.member.Mirror == nil {
			// Only a mirror's columns follow the stream.
			t.Known.Columns = now.Columns
		}
	}
	return nil
}

func nameOf(t *followed) tableName { return tableName{t.Schema, t.Name} }

// inspect renews the catalog, and describes each selected table. known are those that the trigger has.
func (s *session) inspect(known map[string]*followed) (found []cdc.Found, warnings []string, err error) {
	s.catalog = catalog{definitions: map[string]*definition{}, tables: map[tableName]*followed{}, stored: s.catalog.stored, uncompared: true}
	if s.catalog.before, err = s.conn.executed(); err != nil {
		return nil, nil, err
	}
	isUnlogged, err := s.conn.unloggedDatabases()
	if err != nil {
		return nil, nil, err
	}
	names, err := s.listTables(known)
	if err != nil {
		return nil, nil, err
	}
	parents := map[tableName]*definition{}
	for _, name := range names {
		f, t := cdc.Found{Schema: name.Schema, Name: name.Name}, known[name.String()]
		d, err := s.describeSelected(name, t)
		switch {
		case isDenied(err) && t != nil && t.Following():
			// The binlog needs no grant on the table, so nothing is missed.
			f.Key, f.Excluded = t.Key, t.Excluded
			warnings = append(warnings, fmt.Sprintf("the resource's user may no longer read %s, so it cannot be copied again; %s", name, s.grantFix(name)))
		case isDenied(err):
			f.Fault = cdc.TablesFault(s.grantFix(name), "the resource's user may not read %s", name)
		case err != nil:
			return nil, nil, err
		case d == nil:
			continue
		default:
			if err := s.inheritCascades(d, parents); err != nil {
				return nil, nil, err
			}
			if isUnlogged(name.Schema) && t != nil && t.Following() {
				s.catalog.unlogged = "the server has left the database " + name.Schema + " out of its binlog"
			}
			s.judge(&f, d, t, isUnlogged(name.Schema))
			s.catalog.definitions[name.String()], warnings = d, append(warnings, s.warningsFor(name, d)...)
		}
		found = append(found, f)
	}
	s.catalog.after, err = s.conn.written()
	return append(found, s.missingTables(found)...), warnings, err
}

// listTables includes those that are being followed, which the server leaves out once the user may not read them.
func (s *session) listTables(known map[string]*followed) (names []tableName, err error) {
	databases, digest, err := s.digestCatalog()
	if err != nil {
		return nil, err
	}
	s.catalog.digest = digest
	rows, err := s.conn.query("SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema IN (" + databases + ") AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')")
	for _, row := range rows {
		names = append(names, tableName{row[0], row[1]})
	}
	for _, t := range known {
		if t.Following() {
			names = append(names, nameOf(t))
		}
	}
	slices.SortFunc(names, func(a, b tableName) int { return cmp.Compare(a.String(), b.String()) })
	return slices.DeleteFunc(slices.Compact(names), func(name tableName) bool { return !s.selects(name) }), err
}

// tableOf gives the columns of a table that are stored. It gives the same address for as long as they stay the same.
func (s *session) tableOf(t *followed, d *definition) *cdc.Table {
	table := s.storedTable(t, d)
	if last := s.catalog.stored[t]; reflect.DeepEqual(last, table) {
		return last
	} else if s.catalog.stored == nil {
		s.catalog.stored = map[*followed]*cdc.Table{}
	}
	s.catalog.stored[t] = table
	return table
}

func (s *source) storedTable(t *followed, d *definition) *cdc.Table {
	table := &cdc.Table{Schema: t.Schema, Name: t.Name}
	if s.trigger.HasEachTable() {
		table.Key = t.Key
	}
	for _, c := range d.stored() {
		table.Columns = append(table.Columns, cdc.Column{Name: c.Name, Type: c.lakeType(), Before: c.Before})
	}
	return table
}
