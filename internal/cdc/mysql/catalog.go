package mysql

import (
	"cmp"
	"fmt"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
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

	// tables are the trigger's, by their folded names.
	tables map[tableName]*followed
	// cascades lists, by their parents, the tables that foreign keys change. It is made when it is needed.
	cascades map[tableName][]child
	// stored holds the latest columns of each table as they are stored, since a writer tells tables apart by their addresses.
	stored map[*followed]*cdc.Table
}

var (
	systemDatabases = []string{"information_schema", "mysql", "performance_schema", "sys"}
	// shadowTable matches those that gh-ost and pt-online-schema-change fill and then swap in or drop.
	shadowTable = regexp.MustCompile(`^_.+_(gho|ghc|ghk|del|new|old)$`)
)

// selects reports whether the trigger would follow a table of this name.
func (s *source) selects(name tableName) bool {
	if !slices.Contains(systemDatabases, name.Schema) && !shadowTable.MatchString(name.Name) {
		return s.trigger.Selects(name.Schema, name.Name)
	}
	return slices.ContainsFunc(s.trigger.Names(), func(entry string) bool { return s.names(entry, name) })
}

// names reports whether one entry of the trigger's tables is this table.
func (s *source) names(entry string, name tableName) bool {
	only := s.trigger
	only.Tables = []string{entry}
	return only.Selects(name.Schema, name.Name)
}

// maySelectFrom errs towards true.
func (s *source) maySelectFrom(database string) bool {
	return slices.ContainsFunc(s.trigger.Tables, func(entry string) bool {
		pattern, _, qualified := strings.Cut(strings.ToLower(strings.ReplaceAll(entry, `"`, "")), ".")
		start, _, _ := strings.Cut(strings.ToLower(database), ".")
		matches, _ := path.Match(pattern, start)
		return qualified && (matches || pattern == start) || (!qualified || entry[0] == '"') && strings.EqualFold(database, s.trigger.DefaultSchema)
	})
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
		// A foreign key counts from when either the stream or the catalog has it, until both have dropped it.
		if now := s.catalog.definitions[name]; now != nil {
			t.Known.Cascades = mergeCascades(t.Known.Cascades, now.Cascades)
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
		d, err := s.conn.describe(name)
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
			if d.Cascades, err = s.allCascades(d, parents); err != nil {
				return nil, nil, err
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

// missingTables gives an entry for each name in the trigger file that no table has.
func (s *session) missingTables(found []cdc.Found) (missing []cdc.Found) {
	for _, entry := range s.trigger.Selection.Tables {
		name := tableName{s.trigger.DefaultSchema, entry}
		if database, table, qualified := strings.Cut(entry, "."); qualified {
			name = tableName{database, table}
		}
		name = tableName{strings.Trim(name.Schema, `"`), strings.Trim(name.Name, `"`)}
		f := cdc.Found{Schema: name.Schema, Name: name.Name, Missing: true}
		switch {
		case name.Schema == "":
			f.Fault = cdc.TablesFault("write it as <database>.<table>, or give the resource a database", "%s names no database", entry)
		case cdc.IsPattern(entry), s.trigger.ExcludesTable(name.Schema, name.Name),
			slices.ContainsFunc(found, func(f cdc.Found) bool { return s.names(entry, tableName{f.Schema, f.Name}) }):
			continue
		default:
			f.Fault = cdc.TablesFault("correct its name, or "+s.grantFix(name), "there is no table %s that the resource's user may read", name)
		}
		missing = append(missing, f)
	}
	return missing
}

func (s *source) grantFix(name tableName) string {
	return fmt.Sprintf("run GRANT SELECT ON %s TO %s", name.sql(), quoteString(s.resource.User))
}

// judge fills in what was found of a table, and takes the excluded columns out of its definition. t is nil if it is new.
func (s *session) judge(f *cdc.Found, d *definition, t *followed, unlogged bool) {
	name := tableName{f.Schema, f.Name}
	for _, c := range d.Columns {
		if f.Columns = append(f.Columns, c.Name); s.excludes(name, c.Name) {
			f.Excluded = append(f.Excluded, c.Name)
		}
	}
	hasCompressed := slices.ContainsFunc(d.Columns, func(c column) bool { return c.compressed })
	s.leaveOutExcluded(name, d)
	unknown := slices.IndexFunc(d.Columns, func(c column) bool { return !c.Virtual && c.lakeType() == "" })
	switch {
	case unlogged:
		f.Fault = cdc.TablesFault("change the server's binlog_do_db or binlog_ignore_db, and restart it", "the server leaves the database of %s out of its binlog", name)
	case !strings.EqualFold(d.engine, "InnoDB"):
		f.Fault = cdc.TablesFault("run ALTER TABLE "+name.sql()+" ENGINE = InnoDB"+orExclude, "%s uses the engine %s, which gives no consistent snapshot", name, d.engine)
	case d.versioned:
		f.Fault = cdc.TablesFault("add it to exclude_tables", "%s is system-versioned, so the binlog mixes its past rows with its present ones", name)
	case hasCompressed:
		f.Fault = cdc.TablesFault("take COMPRESSED off its columns"+orExclude, "%s has a compressed column, which cannot be read from the binlog", name)
	case unknown >= 0:
		f.Fault = cdc.TablesFault("add it to exclude_columns", "%s.%s has the type %s, which cannot be read", name, d.Columns[unknown].Name, d.Columns[unknown].Type)
	case s.tooBusy[name] && len(d.Keys) == 0:
		f.Fault = cdc.TablesFault("give it a primary key, by which its changes can be told from its copy"+orExclude, "%s changed each time that its copy began", name)
	case s.trigger.Mirror != nil:
		f.Key, f.Fault = s.keyOf(name, d, t)
	}
}

const orExclude = ", or add it to exclude_tables"

func (s *source) excludes(table tableName, column string) bool {
	return s.trigger.ExcludesColumn(table.Schema, table.Name, column)
}

func (s *source) leaveOutExcluded(name tableName, d *definition) {
	excluded := func(column string) bool { return s.excludes(name, column) }
	d.Columns = slices.DeleteFunc(d.Columns, func(c column) bool { return excluded(c.Name) })
	d.Keys = slices.DeleteFunc(d.Keys, func(k uniqueKey) bool { return slices.ContainsFunc(k.Columns, excluded) })
}

// keyOf gives the columns by which a mirror tells a table's rows apart.
func (s *source) keyOf(name tableName, d *definition, t *followed) (key []string, fault *diagnostic.Diagnostic) {
	switch wanted := s.trigger.Mirror.Key; {
	case t != nil && t.From != 0 && d.isUnique(t.Key):
		return t.Key, nil
	case len(wanted) == 0 && len(d.Keys) == 0:
		return nil, cdc.TablesFault("run ALTER TABLE "+name.sql()+" ADD PRIMARY KEY (…)"+orExclude, "%s has no primary key, nor any unique index on columns that are NOT NULL and not excluded", name)
	case len(wanted) == 0:
		return d.Keys[0].Columns, nil
	case !d.isUnique(wanted):
		return nil, cdc.TablesFault("use the table's primary key in key=, or add a unique index on columns that are NOT NULL and not excluded", "the key %s is not unique in %s", strings.Join(wanted, ","), name)
	}
	for _, column := range s.trigger.Mirror.Key {
		key = append(key, d.column(column).Name)
	}
	return key, nil
}

func (s *source) warningsFor(name tableName, d *definition) (warnings []string) {
	for _, c := range d.Columns {
		if c.Virtual {
			warnings = append(warnings, fmt.Sprintf("%s.%s is a virtual column, so it is left out", name, c.Name))
		}
	}
	if i := slices.IndexFunc(d.Cascades, func(c cascade) bool { return c.OnDelete != "" }); i >= 0 {
		warning := fmt.Sprintf("a delete from %s cascades to %s, and the server leaves that out of its binlog", d.Cascades[i].Parent, name)
		if s.trigger.Mirror != nil {
			warning += ", so the table then needs a resync"
		}
		warnings = append(warnings, warning)
	}
	return warnings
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
