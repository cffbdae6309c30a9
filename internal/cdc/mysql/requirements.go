package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (s *session) grantFix(name tableName) string {
	at := max(strings.LastIndex(s.account, "@"), 0)
	return fmt.Sprintf("run GRANT SELECT ON %s TO %s@%s", name.sql(), quoteString(s.account[:at]), quoteString(s.account[at+1:]))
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
	switch renamed := s.renameFault(f, d, t); {
	case renamed != nil:
		f.Fault = renamed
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
	case s.trigger.Mirror != nil && d.deniedParent.Name != "":
		f.Fault = cdc.TablesFault(s.grantFix(d.deniedParent), "changes of %s cascade to %s, and the resource's user may not see what cascades to that", d.deniedParent, name)
	case s.trigger.Mirror != nil:
		f.Key, f.Fault = s.keyOf(name, d, t)
	}
}

const orExclude = ", or add it to exclude_tables"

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
